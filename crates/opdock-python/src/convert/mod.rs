//! Python objects to values and back, and what one call's arrays say about how it should run.

mod inward;
mod outward;

use crate::arrays::exchange::Exchange;
use crate::errors::Raise;
use opdock::{Device, StreamGuard, Value};
use pyo3::exceptions::PyRecursionError;
use pyo3::prelude::*;
use smallvec::SmallVec;

/// Deeper than this, a container is taken to contain itself.
const MAX_DEPTH: u32 = 128;

pub type Values = SmallVec<[Value; 8]>;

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
        if release_gil { self.py.detach(body) } else { body() }.raise()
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
