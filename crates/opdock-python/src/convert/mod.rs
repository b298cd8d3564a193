//! Python objects to values and back, and what one call's arrays say about how it should run.

mod inward;
mod outward;
mod simple;

pub use simple::scalar;

use crate::arrays::exchange::{Exchange, Lender};
use crate::arrays::{order, shared};
use crate::callback;
use crate::errors::Raise;
use crate::interpreter::{Released, prepare_thread};
use crate::torch::{Access, Loans};
use opdock::{Device, Function, Value};
use pyo3::exceptions::PyRecursionError;
use pyo3::prelude::*;
use smallvec::SmallVec;

/// Deeper than this, a container is taken to contain itself.
const MAX_DEPTH: u32 = 128;

/// A call's arguments.
pub struct Values<'py>(Python<'py>, SmallVec<[Value; 8]>);

impl<'py> Values<'py> {
    #[inline]
    pub fn new(py: Python<'py>) -> Self {
        Self(py, SmallVec::new())
    }
}

impl std::ops::Deref for Values<'_> {
    type Target = [Value];

    #[inline]
    fn deref(&self) -> &[Value] {
        &self.1
    }
}

impl Drop for Values<'_> {
    #[inline]
    fn drop(&mut self) {
        self.1.iter_mut().for_each(|value| shared::release(self.0, value));
    }
}

/// Runs native code, with or without the GIL.
#[inline(always)]
pub fn native<T: Send>(
    py: Python<'_>,
    release_gil: bool,
    body: impl FnOnce() -> opdock::Result<T> + Send,
) -> PyResult<T> {
    if !release_gil {
        prepare_thread(py);
    }
    // SAFETY: a `Send` closure has no token, and callbacks take the GIL for themselves.
    let released = release_gil.then(|| unsafe { Released::new(py) });
    let outcome = body();
    drop(released);
    outcome.raise()
}

/// The kind of array that tensors come back as.
enum Family<'py> {
    Own,
    NumPy,
    Torch(Option<Exchange>),
    Exchange(Exchange),
    /// That of this array.
    Other(Bound<'py, PyAny>),
}

/// Converts one call's arguments, and then its result. It must outlive the values that the callee
/// does not keep.
pub struct Converter<'py> {
    py: Python<'py>,
    /// That of the first array.
    family: Option<Family<'py>>,
    /// The library whose allocator the call uses, and the device whose stream it does.
    lender: Option<(Exchange, Device)>,
    /// Whether work on opdock's own stream may touch one of the call's tensors on a device.
    is_mixed: bool,
    /// The device of an array whose library does not say which stream it uses.
    unordered: Option<Device>,
    loans: Loans<'py>,
    /// The position of the argument that is being converted.
    argument: usize,
    /// Whether that argument is declared to be a tensor, as a NumPy scalar then is.
    wants_tensor: bool,
    has_scalar_tensor: bool,
    has_callback: bool,
}

impl<'py> Converter<'py> {
    #[inline]
    pub fn new(py: Python<'py>) -> Self {
        Self {
            py,
            family: None,
            lender: None,
            is_mixed: false,
            unordered: None,
            loans: Loans::default(),
            argument: 0,
            wants_tensor: false,
            has_scalar_tensor: false,
            has_callback: false,
        }
    }

    pub fn py(&self) -> Python<'py> {
        self.py
    }

    /// Takes note of a function that the call will run, or may.
    #[inline]
    pub fn note_function(&mut self, function: &Function) {
        self.has_callback |= callback::is_callback(function);
    }

    /// Whether the call is known to be able to run Python code.
    #[inline]
    pub fn has_callback(&self) -> bool {
        self.has_callback
    }

    /// Like [`Converter::run`], for code that computes with the arguments and may write them.
    #[inline(always)]
    pub fn call<T: Send>(
        &mut self,
        release_gil: bool,
        access: impl Fn(usize) -> Access,
        body: impl FnOnce() -> opdock::Result<T> + Send,
    ) -> PyResult<T> {
        if !self.loans.is_empty() {
            self.loans.before_call(&access, self.has_callback)?;
        }
        let outcome = self.run(release_gil, body);
        if !self.loans.is_empty() {
            self.loans.after_call()?;
        }
        outcome
    }

    /// Runs native code with the arrays' stream and allocator.
    #[inline(always)]
    pub fn run<T: Send>(
        &self,
        release_gil: bool,
        body: impl FnOnce() -> opdock::Result<T> + Send,
    ) -> PyResult<T> {
        let lender = self.lender.map(|(library, device)| Lender::new(self.py, library, device));
        let lender = lender.transpose()?;
        let (is_mixed, unordered) = (self.is_mixed, self.unordered);
        native(self.py, release_gil, || {
            let _lent = lender.map(|it| it.lend(is_mixed)).transpose()?;
            let Some(device) = unordered else { return body() };
            let outcome = body();
            order::finish(device).and(outcome)
        })
    }

    /// Makes opdock's own stream on a device wait for that of the arrays' library.
    pub fn catch_up(&self, device: Device) -> PyResult<()> {
        match self.lender.filter(|(_, lent)| *lent == device && !device.is_cpu()) {
            Some((library, _)) => {
                let lender = Lender::new(self.py, library, device)?;
                native(self.py, true, || lender.lend(true).map(drop))
            }
            None => Ok(()),
        }
    }

    /// Whether tensors come back as PyTorch's.
    #[inline]
    pub fn is_for_torch(&self) -> bool {
        matches!(self.family, Some(Family::Torch(_)))
    }
}

fn deeper(depth: u32) -> PyResult<u32> {
    let message = || format!("containers are nested over {MAX_DEPTH} deep, or one contains itself");
    (depth < MAX_DEPTH).then_some(depth + 1).ok_or_else(|| PyRecursionError::new_err(message()))
}
