//! Capturing a stream's work as a graph.

use crate::context::Context;
use crate::driver::*;
use crate::pool::Time;
use crate::status::{ask, call};
use opdock_core::Result;
use opdock_core::internal::lock;
use std::ptr::null_mut;
use std::sync::Mutex;

pub(crate) struct Graph {
    context: &'static Context,
    /// Null if the capture failed. Only one thread at a time may use it.
    executable: Mutex<CUgraphExec>,
    ended: Time,
}

// SAFETY: any thread may use a graph.
unsafe impl Send for Graph {}
// SAFETY: the executable graph is used only under its lock.
unsafe impl Sync for Graph {}

/// # Safety
/// The current stream is one of ours, and is this thread's alone.
pub(crate) unsafe fn begin(context: &'static Context) -> Result<()> {
    let (stream, pool) = (context.current_stream(), &mut lock(&context.memory).pool);
    context.settle(pool)?;
    // SAFETY: the stream is live. This mode puts no limit on other threads.
    context.run(|| unsafe {
        call!(context.driver, cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
    })?;
    pool.begin_capture(stream.addr());
    Ok(())
}

/// # Safety
/// This thread has begun a capture, on the stream that is current.
pub(crate) unsafe fn end(context: &'static Context) -> Result<Graph> {
    let (driver, stream, mut recorded) = (context.driver, context.current_stream(), null_mut());
    // SAFETY: the stream is capturing, and the graph that it gives is ours to destroy.
    let executable = context.run_beside_captures(|| unsafe {
        call!(driver, cuStreamEndCapture(stream, &mut recorded))?;
        let executable = ask!(driver, cuGraphInstantiateWithFlags(recorded, 0));
        (driver.cuGraphDestroy)(recorded);
        executable
    });
    let ended = lock(&context.memory).pool.end_capture(stream.addr());
    let graph = Graph { context, executable: executable.clone().unwrap_or_default().into(), ended };
    executable.map(|_| graph)
}

impl Graph {
    pub(crate) fn replay(&self) -> Result<()> {
        let context = self.context;
        context.refuse_capture("the replay of another")?;
        let (stream, executable) = (context.stream_for_work(), lock(&self.executable));
        // SAFETY: the graph is live, and the pool keeps the memory that it uses.
        context.run(|| unsafe { call!(context.driver, cuGraphLaunch(*executable, stream)) })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let (context, executable) = (self.context, *lock(&self.executable));
        if !executable.is_null() {
            // SAFETY: the graph is ours. The driver lets a replay that is queued finish.
            _ = context.run_beside_captures(|| unsafe {
                call!(context.driver, cuGraphExecDestroy(executable))
            });
        }
        lock(&context.memory).pool.drop_graph(self.ended);
    }
}
