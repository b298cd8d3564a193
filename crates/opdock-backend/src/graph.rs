//! Work that is recorded once, and queued again at little cost.

use crate::Handle;
use crate::fork::Unforked;
use crate::handle::optional;
use opdock_core::{Function, Result, ensure, fail};

/// What [`Handle::capture`] has recorded.
#[derive(Debug)]
pub struct Graph(Unforked<Function>);

impl Graph {
    /// Queues the work on the current stream, with the same addresses and parameters. Fails if the
    /// driver refuses, as CUDA's does during another capture.
    pub fn replay(&self) -> Result<()> {
        // SAFETY: the backend keeps the memory and the code that its graph uses.
        unsafe { self.0.get()?.call_unchecked(()) }.map(drop)
    }
}

/// Ends a capture after an error or a panic.
struct Abandon<'a>(&'a Function);

impl Drop for Abandon<'_> {
    fn drop(&mut self) {
        // SAFETY: this thread has begun a capture, on the stream that is still current.
        _ = unsafe { self.0.call_unchecked(()) };
    }
}

impl Handle {
    /// Records the work that `body` queues on the device, and runs none of it. Tensors that it
    /// makes get their values at each replay. Run it once beforehand, to load its code.
    ///
    /// While the graph lasts, the backend reuses none of its memory that `body` could have used.
    ///
    /// Fails with a `NotImplementedError` if the backend has no graphs, with a `RuntimeError`
    /// during another capture, and if `body` or the driver fails.
    pub fn capture<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<(T, Graph)> {
        let methods = self.methods()?;
        let (Some(begin), Some(end)) = (&methods.begin_capture, &methods.end_capture) else {
            fail!(NotImplementedError, "the backend of {} cannot capture graphs", self.device());
        };
        ensure!(!self.is_capturing()?, RuntimeError, "a graph is being captured already");
        self.stream()?.scope(|| {
            // SAFETY: the current stream is a new one of the backend's.
            unsafe { begin.call_unchecked(()) }?;
            let abandon = Abandon(end);
            let result = body()?;
            std::mem::forget(abandon);
            // SAFETY: this thread has begun a capture, on the stream that is still current.
            let replay = unsafe { end.call_unchecked(()) }?.get()?;
            Ok((result, Graph(Unforked::new(self.device(), replay)?)))
        })
    }

    /// Whether work on the current stream goes into a graph, this backend's or another library's.
    /// Fails if the backend does.
    pub fn is_capturing(&self) -> Result<bool> {
        // SAFETY: `Backend::is_capturing` is a safe method.
        let answer: Option<bool> = unsafe { optional(&self.methods()?.is_capturing, ()) }?.get()?;
        Ok(answer.unwrap_or(false))
    }
}
