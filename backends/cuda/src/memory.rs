//! Takes memory from the driver, and gives it back. Freeing never waits for the device: a block
//! goes to the pool, and a later allocation waits if it must.

use crate::context::Context;
use crate::driver::*;
use crate::event::Event;
use crate::pool::{Pool, Queue, Time, size_class};
use crate::status::{ask, call};
use opdock_core::internal::lock;
use opdock_core::{Error, Result, ensure, fail};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::{null_mut, with_exposed_provenance_mut};

/// Past any of these, an allocation waits for the device, to reclaim freed blocks and modules.
const MAX_EXPOSED_BLOCKS: usize = 1024;
const MAX_EXPOSED_BYTES: usize = 256 << 20;
const MAX_RETIRED_MODULES: usize = 64;

#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) pool: Pool,
    /// An event on each of the pool's streams, and the pool's time when they were recorded.
    fence: Option<(Time, Vec<Event>)>,
    /// Idle pinned blocks, with their sizes.
    pinned: Vec<(usize, usize)>,
    /// Modules that have been dropped, whose kernels may still be running.
    retired: Vec<usize>,
    allocations: usize,
    driver_allocations: usize,
    retries: usize,
}

fn is_out_of_memory<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == "MemoryError")
}

impl Context {
    /// The current stream, which the caller is about to give work.
    #[inline]
    pub(crate) fn stream_for_work(&self) -> CUstream {
        let stream = self.current_stream();
        lock(&self.memory).pool.note_use(stream.expose_provenance());
        stream
    }

    /// A block for the current stream.
    pub(crate) fn allocate(&'static self, bytes: usize) -> Result<CUdeviceptr> {
        let (stream, memory) = (self.current_stream(), &mut *lock(&self.memory));
        memory.pool.note_use(stream.addr());
        memory.allocations += 1;
        let queue = self.queue(&memory.pool, stream)?;
        if let Some(start) = memory.pool.take(bytes, queue, false) {
            return Ok(start);
        }
        if !matches!(queue, Queue::Capturing { .. })
            && let Some(start) = self.reuse(memory, bytes, queue)?
        {
            return Ok(start);
        }
        memory.driver_allocations += 1;
        let new = |bytes| {
            // SAFETY: the size is not zero.
            self.run_beside_captures(|| unsafe { ask!(self.driver, cuMemAlloc_v2(bytes)) })
                .map(|it| (it, bytes))
        };
        let mut block = new(size_class(bytes));
        if is_out_of_memory(&block) {
            memory.retries += 1;
            self.release_idle(memory)?;
            block = new(bytes);
        }
        let (start, bytes) = block.map_err(|error| {
            error.with_note(format_args!("the pool has {:?}", BTreeMap::from(memory.pool.stats())))
        })?;
        Ok(memory.pool.add(start, bytes, queue))
    }

    fn queue(&self, pool: &Pool, stream: CUstream) -> Result<Queue> {
        let (handle, own) = (stream.addr(), pool.own(stream.addr()));
        match (own, self.is_capturing()?) {
            (Some(queue @ Queue::Capturing { .. }), _) | (Some(queue), false) => return Ok(queue),
            // A scope within the capture has joined it.
            (Some(_), true) if pool.is_capturing() => {
                return Ok(Queue::Capturing { handle, since: 0 });
            }
            // Fails, as the pool cannot know how long another library's graph will use the block.
            (_, true) => fail!(
                RuntimeError,
                "another library's graph cannot have memory from opdock's pool: pass the outputs and the workspace, or let that library allocate them"
            ),
            (None, false) => {}
        }
        let mut id = 0;
        // SAFETY: `StreamGuard::new` requires the current stream to be a live one of this device.
        self.run(|| unsafe { call!(self.driver, cuStreamGetId(stream, &mut id)) })?;
        Ok(Queue::Foreign { handle, id })
    }

    /// An idle block that other streams may have used.
    fn reuse(
        &'static self,
        memory: &mut Memory,
        bytes: usize,
        queue: Queue,
    ) -> Result<Option<CUdeviceptr>> {
        if memory.pool.has_waiting(bytes) {
            let current = self.current_stream().addr();
            if self
                .running_streams(&memory.pool)?
                .iter()
                .all(|it| it.addr() == current || it.is_null())
            {
                if current != 0 {
                    // SAFETY: the legacy stream is always there.
                    unsafe { Event::record(self, null_mut()) }?.wait()?;
                }
                return Ok(memory.pool.take(bytes, queue, true));
            }
            // Waiting for other threads' streams would serialise them, so they are only polled.
            self.check_fence(memory)?;
        }
        let (blocks, bytes_exposed) = memory.pool.exposed();
        let is_due = blocks > MAX_EXPOSED_BLOCKS
            || bytes_exposed > MAX_EXPOSED_BYTES
            || memory.retired.len() > MAX_RETIRED_MODULES;
        if is_due && !memory.pool.is_capturing() {
            self.wait_for_device(memory)?;
        }
        Ok(memory.pool.take(bytes, queue, false))
    }

    /// The pool's streams, without capturing ones, which can be neither polled nor awaited.
    fn running_streams(&self, pool: &Pool) -> Result<SmallVec<[CUstream; 4]>> {
        let mut running = SmallVec::new();
        for stream in pool.streams().map(with_exposed_provenance_mut) {
            // SAFETY: the pool forgets a stream before it is destroyed.
            if !unsafe { self.is_captured(stream) }? {
                running.push(stream);
            }
        }
        Ok(running)
    }

    fn new_fence(&'static self, pool: &mut Pool) -> Result<(Time, Vec<Event>)> {
        // SAFETY: the pool forgets a stream before it is destroyed.
        let record = |stream| unsafe { Event::record(self, stream) };
        Ok((
            pool.tick(),
            self.running_streams(pool)?.into_iter().map(record).collect::<Result<_>>()?,
        ))
    }

    /// Once the fence's events are done, marks earlier work as finished and records a new fence.
    fn check_fence(&'static self, memory: &mut Memory) -> Result<()> {
        if let Some((time, events)) = &memory.fence {
            if !events.iter().try_fold(true, |all, it| Ok::<_, Error>(all && it.is_done()?))? {
                return Ok(());
            }
            memory.pool.settle(*time);
        }
        memory.fence = Some(self.new_fence(&mut memory.pool)?);
        Ok(())
    }

    /// Waits for our own streams, after which any of them, or a graph, can have what is idle now.
    pub(crate) fn settle(&'static self, pool: &mut Pool) -> Result<()> {
        let (time, events) = self.new_fence(pool)?;
        events.iter().try_for_each(Event::synchronize)?;
        pool.settle(time);
        Ok(())
    }

    pub(crate) fn wait_for_device(&self, memory: &mut Memory) -> Result<()> {
        self.refuse_capture("a wait for the device")?;
        ensure!(
            !memory.pool.is_capturing(),
            RuntimeError,
            "cannot wait for the whole device while a graph is being captured"
        );
        // SAFETY: the context is current, and after the wait no retired kernel is running.
        self.run_beside_captures(|| unsafe {
            call!(self.driver, cuCtxSynchronize())?;
            memory.pool.settle_all();
            memory.retired.drain(..).try_for_each(|it| {
                call!(self.driver, cuModuleUnload(with_exposed_provenance_mut(it)))
            })
        })
    }

    /// Frees idle memory. During a capture, it keeps blocks that need a wait for the whole device.
    pub(crate) fn release_idle(&'static self, memory: &mut Memory) -> Result<()> {
        if memory.pool.is_capturing() {
            self.settle(&mut memory.pool)
        } else {
            self.wait_for_device(memory)
        }?;
        // SAFETY: the blocks are the driver's, and nothing is using them.
        self.run_beside_captures(|| unsafe {
            memory
                .pool
                .drain()
                .into_iter()
                .try_for_each(|it| call!(self.driver, cuMemFree_v2(it)))?;
            memory.pinned.drain(..).try_for_each(|(_, it)| {
                call!(self.driver, cuMemFreeHost(with_exposed_provenance_mut(it)))
            })
        })
    }

    /// Main memory, full of zeros.
    pub(crate) fn allocate_pinned(&'static self, bytes: usize) -> Result<*mut c_void> {
        let (size, mut memory) = (size_class(bytes), lock(&self.memory));
        let new = || {
            // SAFETY: the size is not zero.
            self.run_beside_captures(|| unsafe {
                ask!(self.driver, cuMemHostAlloc(size, CU_MEMHOSTALLOC_PORTABLE))
            })
        };
        let idle = memory.pinned.extract_if(.., |(own, _)| *own == size).next();
        let mut data = idle.map_or_else(new, |(_, it)| Ok(with_exposed_provenance_mut(it)));
        if is_out_of_memory(&data) {
            data = self.release_idle(&mut memory).and_then(|()| new());
        }
        drop(memory);
        // SAFETY: the block has at least that many bytes, and nothing else is using it.
        data.inspect(|data| unsafe { data.cast::<u8>().write_bytes(0, bytes) })
    }
}

impl Memory {
    pub(crate) fn free_pinned(&mut self, data: *mut c_void, bytes: usize) {
        self.pinned.push((size_class(bytes), data.expose_provenance()));
    }

    pub(crate) fn retire(&mut self, module: CUmodule) {
        self.retired.push(module.expose_provenance());
    }

    pub(crate) fn stats(&self) -> BTreeMap<String, u64> {
        let own = [
            ("pinned_bytes_idle", self.pinned.iter().map(|(bytes, _)| bytes).sum()),
            ("allocations", self.allocations),
            ("driver_allocations", self.driver_allocations),
            ("retries", self.retries),
        ];
        let all = self.pool.stats().into_iter().chain(own);
        all.map(|(name, count)| (name.to_owned(), count as u64)).collect()
    }
}
