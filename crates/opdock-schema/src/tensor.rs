//! What a schema asks of a tensor.

use crate::{Condition, Dim};
use opdock_abi::DLDataType;

/// What is asked of a tensor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorType {
    /// Its dtype.
    pub dtype: DTypeRule,
    /// Its dimensions apart from `...`, or `None` if any shape will do.
    pub dims: Option<Vec<Dim>>,
    /// How many of the dimensions come before `...`, if that is there.
    pub batch_at: Option<usize>,
    /// How many tensors there are.
    pub arity: Arity,
    /// Whether the op writes it: an output, or an input marked `mut`.
    pub written: bool,
    /// The strides that its kernels take, if the schema says.
    pub layout: Option<Layout>,
    /// Whether it is in main memory, whatever device the op runs on.
    pub on_cpu: bool,
    /// The range of its elements.
    pub range: Option<ValueRange>,
    /// Whether its elements never decrease along the last axis.
    pub sorted: bool,
    /// For an optional output, when the op gives it.
    pub condition: Option<Condition>,
}

/// What is asked of a tensor's dtype.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum DTypeRule {
    /// Nothing.
    Any,
    /// That it is one of these.
    OneOf(Vec<DLDataType>),
    /// That it is the schema's dtype variable at this position.
    Variable(usize),
}

/// How many tensors an input or an output stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    /// Exactly one.
    One,
    /// One or none, written `?`.
    Optional,
    /// An array of any length, written `*`.
    Variadic,
}

/// The strides that a kernel takes. Each allows more than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layout {
    /// `packed`: row-major order with no gaps.
    Packed,
    /// `rows`: a contiguous last axis, and any other strides.
    Rows,
    /// `strided`: any.
    Strided,
}

impl Layout {
    pub(crate) const ALL: [Self; 3] = [Self::Packed, Self::Rows, Self::Strided];

    /// The word for it in a schema.
    pub fn name(self) -> &'static str {
        match self {
            Self::Packed => "packed",
            Self::Rows => "rows",
            Self::Strided => "strided",
        }
    }
}

/// The values that an integer tensor's elements may have, written `in start..end`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ValueRange {
    /// The least.
    pub start: Dim,
    /// One more than the greatest, if there is one.
    pub end: Option<Dim>,
}

impl TensorType {
    /// Pairs each declared dimension with its size in `shape`, and gives the sizes that `...`
    /// stands for. `None` if the number of dimensions is wrong.
    #[inline(always)]
    #[allow(clippy::type_complexity, reason = "two results that have no meaning apart")]
    pub fn split<'a, 's, T>(
        &'a self,
        shape: &'s [T],
    ) -> Option<(impl Iterator<Item = (&'a Dim, &'s T)> + use<'a, 's, T>, Option<&'s [T]>)> {
        let dims = self.dims.as_deref().unwrap_or_default();
        let extra = shape.len().checked_sub(dims.len())?;
        let at = self.batch_at.or((extra == 0 || self.dims.is_none()).then_some(0))?;
        let pairs = dims
            .iter()
            .enumerate()
            .map(move |(axis, dim)| (dim, &shape[if axis < at { axis } else { axis + extra }]));
        Some((pairs, self.batch_at.map(|_| &shape[at..at + extra])))
    }
}
