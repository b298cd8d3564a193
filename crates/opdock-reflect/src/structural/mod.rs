//! Equality and hashing of programs, up to the names of their variables.

mod equal;
mod hash;
mod key;
mod rules;

pub(crate) use key::register;
pub(crate) use rules::{IGNORED, Region, Role};

use crate::AccessPath;
use opdock_core::{Result, TensorRef, Value};

/// Compares and hashes by structure. Variables match if they are defined in the same places, and
/// sharing matters where a type says so.
///
/// Each object's type must declare how it takes part. A cycle is an error.
#[derive(Clone, Copy, Debug, Default)]
pub struct Structural {
    map_free_vars: bool,
    skip_tensor_content: bool,
}

impl Structural {
    /// Free variables match only themselves, and tensors' elements count.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether a variable that nothing defines is defined by its first use.
    pub fn map_free_vars(self, map_free_vars: bool) -> Self {
        Self { map_free_vars, ..self }
    }

    /// Whether tensors count by their shape and dtype alone.
    pub fn skip_tensor_content(self, skip_tensor_content: bool) -> Self {
        Self { skip_tensor_content, ..self }
    }

    /// Whether the two have the same structure.
    pub fn equal(self, a: &Value, b: &Value) -> Result<bool> {
        Ok(equal::mismatch(self, false, a, b)?.is_none())
    }

    /// The paths, in `a` and in `b`, of the first difference.
    pub fn first_mismatch(self, a: &Value, b: &Value) -> Result<Option<(AccessPath, AccessPath)>> {
        let Some(steps) = equal::mismatch(self, true, a, b)? else { return Ok(None) };
        let path = |side: usize| {
            AccessPath::from_steps(steps.0.iter().rev().map(|pair| pair[side].clone()))
        };
        Ok(Some((path(0)?, path(1)?)))
    }

    /// A hash that equal values share. Unless it depends on a free variable, it is the same in every
    /// process, and the same as the reference's on Linux.
    pub fn hash(self, value: &Value) -> Result<u64> {
        hash::hash(self, value)
    }

    fn outermost_region(self) -> Region {
        if self.map_free_vars { Region::Pattern } else { Region::Use }
    }
}

/// Lends the elements of a CPU tensor, in order.
fn with_content<R>(tensor: &TensorRef, read: impl FnOnce(&[u8]) -> Result<R>) -> Result<R> {
    if tensor.is_contiguous() {
        read(tensor.as_bytes()?)
    } else {
        read(tensor.to_contiguous()?.as_bytes()?)
    }
}
