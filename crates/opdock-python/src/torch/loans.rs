//! The PyTorch tensors that one call lends to native code, and what PyTorch must learn of it.

use super::memory::Storage;
use super::observers;
use crate::arrays::shared;
use crate::errors::{Raise, blame};
use crate::interpreter::attached;
use foldhash::quality::FixedState;
use opdock::{Tensor, Value};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use std::hash::BuildHasher;

/// Hashing this many bytes is quicker than finding out that there is no need.
const FEW_BYTES: usize = 16 << 10;

/// What a callee does with an argument.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Reads,
    Writes,
    /// A raw function does not say.
    Unknown,
}

impl Access {
    pub fn of(is_written: bool) -> Self {
        if is_written { Self::Writes } else { Self::Reads }
    }
}

struct Loan<'py> {
    array: Bound<'py, PyAny>,
    storage: Storage<'py>,
    tensor: Tensor,
    argument: usize,
    /// It came as an `opdock.Tensor`, which is outside autograd's graph as `detach()` is.
    is_detached: bool,
    /// That of its memory before the call, if only a change will show whether it was written.
    hash: Option<u64>,
}

impl Loan<'_> {
    fn is_small(&self) -> bool {
        shared::addresses(&self.tensor).len() <= FEW_BYTES
    }

    fn hash(&self) -> u64 {
        let tensor = &self.tensor;
        // SAFETY: the tensor is in main memory, inside a storage that has not moved.
        let hash = || FixedState::default().hash_one(unsafe { shared::spanned_bytes(tensor) });
        if self.is_small() { hash() } else { self.array.py().detach(hash) }
    }

    /// Reporting a write that did not happen would fail a backward pass that is right. So a raw
    /// function's tensor is compared, unless the report is harmless or the memory is out of reach.
    #[inline]
    fn before_call(&mut self, access: Access) -> PyResult<()> {
        let is_compared = access == Access::Unknown
            && self.tensor.device().is_cpu()
            && (self.is_small() || observers::may_be_saved(&self.array, &self.storage.object)?);
        if is_compared {
            self.hash = Some(self.hash());
        } else if access != Access::Reads {
            observers::report_write(&self.array)?;
        }
        Ok(())
    }

    #[inline]
    fn after_call(&self) -> PyResult<()> {
        if self.storage.has_moved()? {
            let message = "the tensor's memory was moved during the call, as `resize_` does";
            return Err(PyBufferError::new_err(message));
        }
        match self.hash {
            Some(before) if before != self.hash() => observers::report_write(&self.array),
            _ => Ok(()),
        }
    }

    #[cold]
    fn fix_size(&self) -> PyResult<()> {
        if self.tensor.device().is_cpu() { self.storage.fix_size() } else { Ok(()) }
    }
}

/// Dropping this, after the arguments, protects each tensor that native code has kept.
#[derive(Default)]
pub struct Loans<'py>(Vec<Loan<'py>>);

impl<'py> Loans<'py> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn add(
        &mut self,
        array: &Bound<'py, PyAny>,
        storage: Storage<'py>,
        tensor: &Tensor,
        argument: usize,
    ) -> PyResult<()> {
        let (array, tensor) = (array.clone(), tensor.clone());
        self.0.try_reserve(1).map_err(opdock::Error::from).raise()?;
        self.0.push(Loan { array, storage, tensor, argument, is_detached: false, hash: None });
        Ok(())
    }

    /// Adds the tensor inside an `opdock.Tensor`, if it is PyTorch's.
    pub fn add_detached(
        &mut self,
        py: Python<'py>,
        tensor: &Tensor,
        argument: usize,
    ) -> PyResult<()> {
        let Some((array, storage)) = shared::array_and_storage(py, tensor) else { return Ok(()) };
        let storage = Storage::new(storage)?;
        storage.check_holds(tensor)?;
        self.add(&array, storage, tensor, argument)?;
        self.0.last_mut().into_iter().for_each(|loan| loan.is_detached = true);
        Ok(())
    }

    /// Fails if a trace would take what comes of the tensors for a constant.
    #[inline]
    pub fn check_untraced(&self) -> PyResult<()> {
        self.0.first().map_or(Ok(()), |loan| observers::check_untraced(&loan.array))
    }

    /// Fails if a trace or autograd would miss what is done with the tensors.
    #[inline]
    pub fn check_unobserved(&self) -> PyResult<()> {
        let Some(py) = self.0.first().map(|loan| loan.array.py()) else { return Ok(()) };
        self.check_untraced()?;
        let forward_mode = observers::is_in_forward_mode(py)?;
        let mut attached = self.0.iter().filter(|loan| !loan.is_detached);
        attached.try_for_each(|loan| observers::check_no_gradient(&loan.array, forward_mode))
    }

    /// Prepares for a call. One that `calls_python` could resize a tensor while it uses it.
    pub fn before_call(
        &mut self,
        access: &dyn Fn(usize) -> Access,
        calls_python: bool,
    ) -> PyResult<()> {
        self.check_unobserved()?;
        if calls_python {
            self.0.iter().try_for_each(Loan::fix_size)?;
        }
        self.0.iter_mut().try_for_each(|loan| loan.before_call(access(loan.argument)))
    }

    /// Reports the writes that are known only now. A call that failed may have written too.
    pub fn after_call(&self) -> PyResult<()> {
        let check = |loan: &Loan<'_>| {
            loan.after_call().map_err(|error| blame(loan.array.py(), error, loan.argument))
        };
        self.0.iter().map(check).fold(Ok(()), Result::and)
    }

    #[inline(never)]
    fn end(&mut self) {
        for loan in self.0.drain(..) {
            let py = loan.array.py();
            if loan.tensor.as_object().is_unique() {
                shared::release(py, &mut Value::from(loan.tensor));
            } else if !loan.is_detached {
                attached(py, || {
                    loan.fix_size().unwrap_or_else(|error| error.write_unraisable(py, None))
                });
            }
        }
    }
}

impl Drop for Loans<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            self.end();
        }
    }
}
