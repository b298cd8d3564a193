//! The order of work on a device: streams, and the events between them.

use crate::Handle;
use crate::handle::{Methods, optional};
use opdock_core::{Context, Function, Result, StreamGuard, Value, ensure};
use std::ffi::c_void;
use std::ptr::null_mut;

impl Handle {
    /// A new stream, or the default one on a backend that has no others. Fails if the backend does.
    pub fn stream(&self) -> Result<Stream> {
        // SAFETY: `Backend::create_stream` is a safe method.
        let raw = unsafe { optional(&self.methods()?.create_stream, ()) }?.get()?;
        Ok(Stream { backend: self.clone(), raw })
    }

    /// Waits for the work on this thread's current stream. Fails if it did, or during a capture.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: `Backend::synchronize` is a safe method.
        unsafe { optional(&self.methods()?.synchronize, ()) }.map(drop)
    }

    /// Waits for the work on every stream, those of other libraries too if the driver can. Fails if
    /// that work did, or during a capture.
    pub fn synchronize_device(&self) -> Result<()> {
        let methods = self.methods()?;
        let method = methods.synchronize_device.as_ref().or(methods.synchronize.as_ref());
        // SAFETY: `Backend::synchronize_device` and `Backend::synchronize` are safe methods.
        unsafe { optional(&method.cloned(), ()) }.map(drop)
    }

    /// An event after the work that is on the current stream now. A backend without events waits
    /// for that work. Fails if the backend does.
    pub fn record(&self) -> Result<Event> {
        let raw = match &self.methods()?.record_event {
            // SAFETY: `Backend::record_event` is a safe method.
            Some(record) => unsafe { record.call_unchecked(()) }?.get()?,
            None => self.synchronize().map(|()| null_mut())?,
        };
        Ok(Event { backend: self.clone(), raw, is_captured: self.is_capturing()? })
    }

    /// Makes another library's stream current, in order with the stream that is current now: see
    /// [`Stream::scope`]. Fails if the backend cannot order the two.
    ///
    /// # Safety
    /// As for [`StreamGuard::new`].
    pub unsafe fn enter_stream(&self, stream: *mut c_void) -> Result<Scope> {
        // SAFETY: the caller passes a stream of this device that outlives the scope, and ends
        // scopes in reverse order.
        unsafe { Scope::enter(self, stream, false) }
    }
}

/// A point in a stream's work.
#[derive(Debug)]
pub struct Event {
    backend: Handle,
    /// Null if the work was done when it was recorded.
    raw: *mut c_void,
    /// Whether it is a point in a graph, and not in work that runs.
    is_captured: bool,
}

// SAFETY: any thread may use a backend's events.
unsafe impl Send for Event {}
// SAFETY: any number of threads may wait for one event, which is never recorded again.
unsafe impl Sync for Event {}

impl Event {
    fn call(&self, pick: fn(&Methods) -> &Option<Function>) -> Result<Value> {
        let method = if self.raw.is_null() { &None } else { pick(self.backend.methods()?) };
        // SAFETY: the event is this backend's, and only `drop` destroys it.
        unsafe { optional(method, (self.raw,)) }
    }

    /// Makes later work on the current stream wait for it. The calling thread does not wait, unless
    /// the stream is being captured: a graph cannot wait for work outside it. Fails if the backend
    /// does, as it may when the event is in a graph and the stream is not part of that capture.
    pub fn wait(&self) -> Result<()> {
        if self.is_captured {
            let what = || "the event is in a graph, so only that capture's streams can wait for it";
            return self.call(|it| &it.wait_event).map(drop).context(what);
        }
        if self.backend.is_capturing()? {
            self.synchronize()
        } else {
            self.call(|it| &it.wait_event).map(drop)
        }
    }

    /// Makes the calling thread wait for it. Fails if the work did, or the event is in a graph.
    pub fn synchronize(&self) -> Result<()> {
        self.check_runs()?;
        self.call(|it| &it.synchronize_event).map(drop)
    }

    /// Whether the work before it has finished. Fails if it failed, or the event is in a graph.
    pub fn is_done(&self) -> Result<bool> {
        self.check_runs()?;
        Ok(self.call(|it| &it.is_event_done)?.get::<Option<bool>>()?.unwrap_or(true))
    }

    fn check_runs(&self) -> Result<()> {
        ensure!(
            !self.is_captured,
            RuntimeError,
            "the event is in a graph: record another after `replay`"
        );
        Ok(())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        _ = self.call(|it| &it.destroy_event);
    }
}

/// A stream that is current on this thread. Leaving it, or dropping it, brings back the outer one.
#[derive(Debug)]
#[must_use = "the outer stream comes back when the scope is dropped"]
pub struct Scope {
    backend: Handle,
    stream: *mut c_void,
    /// None if the stream was current already, or has been left.
    current: Option<StreamGuard>,
    is_own: bool,
    /// Whether the outer stream waits for this one at the end.
    joins: bool,
}

impl Scope {
    /// # Safety
    /// As for [`StreamGuard::new`]. `is_own` says that the backend created the stream.
    unsafe fn enter(backend: &Handle, stream: *mut c_void, is_own: bool) -> Result<Self> {
        let mut scope =
            Self { backend: backend.clone(), stream, current: None, is_own, joins: true };
        if backend.device().current_stream() == stream {
            return Ok(scope);
        }
        let earlier = backend.record()?;
        // SAFETY: the stream is the device's, and outlives the scope.
        unsafe {
            scope.current = Some(StreamGuard::new(backend.device(), stream)?);
            if is_own {
                optional(&backend.methods()?.open_scope, (stream,))?;
            }
        }
        // If the outer stream is not being captured, it cannot wait for one that is.
        scope.joins = earlier.is_captured || !backend.is_capturing()?;
        earlier.wait().map(|()| scope)
    }

    /// Like dropping it, but fails if the outer stream cannot be made to wait for this one.
    pub fn leave(mut self) -> Result<()> {
        self.end()
    }

    /// Leaves it, and does not make the outer stream wait for its work.
    pub fn detach(mut self) {
        self.joins = false;
    }

    fn end(&mut self) -> Result<()> {
        let Some(current) = self.current.take().filter(|_| self.joins) else { return Ok(()) };
        let last = self.backend.record();
        drop(current);
        last?.wait()?;
        if self.is_own {
            // SAFETY: `enter` opened the scope, and the current stream now waits for its work.
            unsafe { optional(&self.backend.methods()?.close_scope, (self.stream,)) }?;
        }
        Ok(())
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        _ = self.end();
    }
}

/// A queue of work on a device. Dropping it waits for that work.
#[derive(Debug)]
pub struct Stream {
    backend: Handle,
    raw: *mut c_void,
}

// SAFETY: any thread may use a backend's streams.
unsafe impl Send for Stream {}
// SAFETY: a driver orders the work that several threads put on one stream.
unsafe impl Sync for Stream {}

impl Stream {
    /// The driver's own handle, such as a `CUstream` or a `cl_command_queue`.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw
    }

    /// Makes this the thread's current stream while `body` runs. Its work comes after what is on
    /// the outer stream, and before what is put there next. The thread waits for neither. Fails if
    /// `body` does, or the backend cannot order the two streams.
    pub fn scope<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the scope ends here.
        let scope = unsafe { self.enter() }?;
        let result = body()?;
        scope.leave().map(|()| result)
    }

    /// Like [`Stream::scope`], but the outer stream goes on meanwhile. Wait for the event before
    /// using what `body` writes, or writing what it reads. Fails as `scope` does.
    pub fn spawn<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<(T, Event)> {
        // SAFETY: the scope ends here.
        let scope = unsafe { self.enter() }?;
        let spawned = (body()?, self.backend.record()?);
        scope.detach();
        Ok(spawned)
    }

    /// Like [`Stream::scope`], until the result is dropped. Fails if the backend does.
    ///
    /// # Safety
    /// The stream outlives the scope, and a thread's scopes end in the reverse of their order.
    pub unsafe fn enter(&self) -> Result<Scope> {
        // SAFETY: the stream is this device's. The caller keeps it alive, and ends scopes in order.
        unsafe { Scope::enter(&self.backend, self.raw, !self.raw.is_null()) }
    }

    /// Waits for the work on this stream. Fails as [`Handle::synchronize`] does.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is this device's, and outlives the guard.
        let _current = unsafe { StreamGuard::new(self.backend.device(), self.raw) }?;
        self.backend.synchronize()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        _ = self.synchronize();
        if let Ok(methods) = self.backend.methods()
            && !self.raw.is_null()
        {
            // SAFETY: the stream came from this backend, and is current on no thread.
            _ = unsafe { optional(&methods.destroy_stream, (self.raw,)) };
        }
    }
}
