//! The `cpu` backend.

use super::{Backend, DeviceInfo, Options};
use crate::internal::PerThread;
use crate::{Device, Result, TensorRef, error};
use opdock_ops::Isa;
use opdock_runtime::{parallel_threads, set_thread_limit};
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ffi::c_void;
use std::num::NonZero;

pub(super) struct Cpu {
    threads: usize,
    isa: Isa,
}

thread_local! {
    /// The limit that was in force before each `enter`.
    static OUTER_LIMITS: PerThread<Vec<usize>> =
        const { PerThread::new(Vec::new(), || OUTER_LIMITS.with(PerThread::clear)) };
}

impl Cpu {
    pub(super) fn new(options: &str) -> Result<Self> {
        let options = Options::parse(options, &["device", "threads", "isa"])?;
        options.device(1)?;
        let threads = options.get("threads")?.map_or(usize::MAX, NonZero::get);
        let isa = options.get("isa")?.map_or(Ok(Isa::best()), Isa::checked)?;
        Ok(Self { threads, isa })
    }
}

/// The value on a line such as `MemTotal: 16384 kB`, where the system has such a file.
fn system_fact(file: &str, key: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    let (_, value) = text.lines().find(|line| line.starts_with(key))?.split_once(':')?;
    Some(value.trim().to_owned())
}

fn memory_bytes() -> Option<u64> {
    let total = system_fact("/proc/meminfo", "MemTotal")?;
    Some(total.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), 64).ok()
}

// SAFETY: the memory is the allocator's, and all work is done by the time a call returns.
unsafe impl Backend for Cpu {
    fn device(&self) -> Device {
        Device::CPU
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        let name = system_fact("/proc/cpuinfo", "model name");
        let mut info = DeviceInfo::new(Device::CPU, name.unwrap_or(std::env::consts::ARCH.into()))
            .with("type", "cpu")
            .with("isa", self.isa.to_string())
            .with("threads", self.threads.min(parallel_threads()));
        if let Some(bytes) = memory_bytes() {
            info = info.with("memory_bytes", bytes);
        }
        Ok(vec![info])
    }

    fn allocate(&self, bytes: usize) -> Result<*mut c_void> {
        // SAFETY: the layout is not empty.
        let data = layout(bytes).map(|layout| unsafe { alloc_zeroed(layout) }.cast::<c_void>());
        let data = data.filter(|data| !data.is_null());
        data.ok_or_else(|| error!(MemoryError, "out of memory for {bytes} bytes"))
    }

    unsafe fn free(&self, data: *mut c_void, bytes: usize) {
        if let Some(layout) = layout(bytes) {
            // SAFETY: `allocate(bytes)` made `data` with this layout, and it is not used again.
            unsafe { dealloc(data.cast(), layout) }
        }
    }

    unsafe fn copy(&self, from: &TensorRef, to: &TensorRef) -> Result<()> {
        // SAFETY: both are contiguous on the CPU, equal in size and disjoint; `to` is writable.
        unsafe { to.data_ptr().copy_from_nonoverlapping(from.data_ptr(), from.byte_len()) };
        Ok(())
    }

    fn enter(&self) -> Result<()> {
        OUTER_LIMITS.with(|limits| limits.borrow_mut().push(set_thread_limit(self.threads)));
        Ok(())
    }

    unsafe fn leave(&self) {
        let outer = OUTER_LIMITS.with(|limits| limits.borrow_mut().pop());
        set_thread_limit(outer.unwrap_or(usize::MAX));
    }
}
