//! Python objects to values and back, and what one call's arrays say about how it should run.

mod inward;
mod outward;

pub use inward::scalar;

use crate::arrays::exchange::Exchange;
use crate::arrays::shared;
use crate::errors::Raise;
use crate::interpreter::Released;
use opdock::{Device, StreamGuard, Value};
use pyo3::exceptions::PyRecursionError;
use pyo3::prelude::*;
use smallvec::SmallVec;

/// Deeper than this, a container is taken to contain itself.
const MAX_DEPTH: u32 = 128;

/// A call's arguments. The tensors that the callee did not keep are used again.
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
        self.1.iter_mut().for_each(|value| shared::recycle(self.0, value));
    }
}

/// Runs native code, with or without the GIL.
#[inline(always)]
pub fn native<T: Send>(
    py: Python<'_>,
    release_gil: bool,
    body: impl FnOnce() -> opdock::Result<T> + Send,
) -> PyResult<T> {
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
    Exchange(Exchange),
    /// That of this array.
    Other(Bound<'py, PyAny>),
}

/// Converts one call's arguments, and then its result.
pub struct Converter<'py> {
    py: Python<'py>,
    /// That of the first array.
    family: Option<Family<'py>>,
    /// The library whose allocator the call uses, and the device whose stream it does.
    lender: Option<(Exchange, Device)>,
}

impl<'py> Converter<'py> {
    #[inline]
    pub fn new(py: Python<'py>) -> Self {
        Self { py, family: None, lender: None }
    }

    /// Runs native code with the arrays' stream and allocator.
    #[inline(always)]
    pub fn run<T: Send>(
        &self,
        release_gil: bool,
        body: impl FnOnce() -> opdock::Result<T> + Send,
    ) -> PyResult<T> {
        let _lent = match self.lender {
            Some((library, device)) => {
                Some((library.lend_allocator().raise()?, self.enter_stream(library, device)?))
            }
            None => None,
        };
        native(self.py, release_gil, body)
    }

    #[inline]
    fn enter_stream(&self, library: Exchange, device: Device) -> PyResult<Option<StreamGuard>> {
        if device.is_cpu() {
            return Ok(None);
        }
        let stream = library.current_stream(self.py, device)?;
        // SAFETY: the library is using this stream for the device.
        unsafe { StreamGuard::new(device, stream) }.map(Some).raise()
    }
}

fn deeper(depth: u32) -> PyResult<u32> {
    let message = || format!("containers are nested over {MAX_DEPTH} deep, or one contains itself");
    (depth < MAX_DEPTH).then_some(depth + 1).ok_or_else(|| PyRecursionError::new_err(message()))
}
