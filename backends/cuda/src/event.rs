//! Points in a stream's work.

use crate::context::Context;
use crate::driver::*;
use crate::status::{ask, call};
use opdock_core::Result;
use std::mem::ManuallyDrop;

pub(crate) struct Event(&'static Context, CUevent);

// SAFETY: any thread may use an event.
unsafe impl Send for Event {}

impl Event {
    /// # Safety
    /// The stream is one of the context's.
    pub(crate) unsafe fn record(context: &'static Context, stream: CUstream) -> Result<Self> {
        // SAFETY: the context is current, and both handles are its own.
        context.run(|| unsafe {
            let event =
                Self(context, ask!(context.driver, cuEventCreate(CU_EVENT_DISABLE_TIMING))?);
            call!(context.driver, cuEventRecord(event.1, stream)).map(|()| event)
        })
    }

    pub(crate) fn into_raw(self) -> CUevent {
        ManuallyDrop::new(self).1
    }

    /// # Safety
    /// The handle is from `into_raw` in this context, and has not been destroyed.
    pub(crate) unsafe fn borrow_raw(context: &'static Context, raw: CUevent) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self(context, raw))
    }

    /// Makes the current stream wait for it.
    pub(crate) fn wait(&self) -> Result<()> {
        let stream = self.0.current_stream();
        // SAFETY: the event is live, and `StreamGuard::new` requires the current stream to be.
        self.0.run(|| unsafe { call!(self.0.driver, cuStreamWaitEvent(stream, self.1, 0)) })
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is live.
        self.0.run_beside_captures(|| unsafe { call!(self.0.driver, cuEventSynchronize(self.1)) })
    }

    pub(crate) fn is_done(&self) -> Result<bool> {
        // SAFETY: the event is live.
        self.0.run_beside_captures(|| match unsafe { (self.0.driver.cuEventQuery)(self.1) } {
            CUDA_ERROR_NOT_READY => Ok(false),
            status => self.0.driver.check(status, "cuEventQuery").map(|()| true),
        })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours. The driver keeps it for streams that still wait for it.
        _ = self.0.run(|| unsafe { call!(self.0.driver, cuEventDestroy_v2(self.1)) });
    }
}
