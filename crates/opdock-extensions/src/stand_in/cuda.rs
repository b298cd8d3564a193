//! The C functions for devices, streams and their guards, on opdock's `cuda` backend.

use super::boundary::{Out, Text, c_functions, plain_functions, text};
use super::constants;
use opdock_backend::internal::{Entered, lock, serving};
use opdock_backend::{Handle, Stream};
use opdock_core::{DType, Device, Result, StreamGuard, Tensor, error};
use opdock_torch_abi::c_text;
use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CString, c_char, c_void};
use std::sync::Mutex;

/// How many streams a device's pool hands out in turn.
const POOLED_STREAMS: usize = 4;

thread_local! {
    static CURRENT: Cell<i32> = const { Cell::new(0) };
}

/// A negative index stands for the current device.
pub(super) fn device(index: i32) -> Device {
    Device::cuda(if index < 0 { CURRENT.get() } else { index })
}

pub(crate) fn backend(device: Device) -> Result<&'static Handle> {
    static OPENED: Mutex<BTreeMap<i32, &Handle>> = Mutex::new(BTreeMap::new());
    if let Some(known) = lock(&OPENED).get(&device.index()) {
        return Ok(known);
    }
    let handle = serving(device)?
        .ok_or_else(|| error!(RuntimeError, "no backend serves {device}; create one first"))?;
    Ok(lock(&OPENED).entry(device.index()).or_insert_with(|| Box::leak(handle.into())))
}

/// Makes a device's context current, which is how CUDA's runtime learns of the device.
struct DeviceGuard {
    outer: i32,
    entered: Option<Entered<'static>>,
}

impl DeviceGuard {
    /// # Safety
    /// This thread drops its guards, in the reverse of their order.
    unsafe fn new(index: i32) -> Result<Box<Self>> {
        let mut guard = Box::new(Self { outer: CURRENT.get(), entered: None });
        // SAFETY: the guard has just been made, so it is this thread's latest.
        unsafe { guard.set(index) }.map(|()| guard)
    }

    /// # Safety
    /// It is this thread's latest guard.
    unsafe fn set(&mut self, index: i32) -> Result<()> {
        let backend = backend(device(index))?;
        self.entered = None;
        // SAFETY: this is the thread's latest guard, so contexts are left in reverse order.
        self.entered = Some(unsafe { backend.enter() }?);
        CURRENT.set(backend.device().index());
        Ok(())
    }
}

impl Drop for DeviceGuard {
    fn drop(&mut self) {
        CURRENT.set(self.outer);
    }
}

fn pooled_stream(device: Device) -> Result<*mut c_void> {
    static POOLS: Mutex<BTreeMap<i32, VecDeque<Stream>>> = Mutex::new(BTreeMap::new());
    let (backend, mut pools) = (backend(device)?, lock(&POOLS));
    let pool = pools.entry(device.index()).or_default();
    let oldest = if pool.len() < POOLED_STREAMS { None } else { pool.pop_front() };
    let stream = oldest.map_or_else(|| backend.stream(), Ok)?;
    let raw = stream.as_raw();
    pool.push_back(stream);
    Ok(raw)
}

/// The blocks that extensions have asked for by size, by their addresses.
static BLOCKS: Mutex<BTreeMap<usize, Tensor>> = Mutex::new(BTreeMap::new());

/// The CUDA runtime's text for an error code. This also clears the runtime's last error.
fn describe(code: i32) -> String {
    let ask = |name: &std::ffi::CStr| {
        // SAFETY: this loads nothing, and the two functions have these types in every release.
        unsafe {
            let runtime = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let runtime = std::ptr::NonNull::new(runtime)?.as_ptr();
            let forget: Option<extern "C" fn() -> i32> =
                std::mem::transmute(libc::dlsym(runtime, c"cudaGetLastError".as_ptr()));
            let name_of: Option<extern "C" fn(i32) -> *const c_char> =
                std::mem::transmute(libc::dlsym(runtime, c"cudaGetErrorString".as_ptr()));
            forget?();
            Some(text(name_of?(code)).into_owned())
        }
    };
    [c"libcudart.so.13", c"libcudart.so.12"]
        .into_iter()
        .find_map(ask)
        .unwrap_or_else(|| format!("code {code}"))
}

type RawStream = *mut c_void;
type BothGuards = (StreamGuard, Box<DeviceGuard>);

c_functions! {
    fn torch_parse_device_string(name: Text, kind: Out<i32>, index: Out<i32>) {
        let name = text(name);
        let (family, number) = name.split_once(':').map_or((&*name, Some(-1)), |(family, number)| {
            (family, number.parse::<u8>().ok().map(i32::from))
        });
        let found = [("cpu", constants::CPU), ("cuda", constants::CUDA)].into_iter().find(|it| it.0 == family);
        let unknown = || error!(ValueError, "`{name}` is not a device such as `cpu` or `cuda:0`");
        found.zip(number).ok_or_else(unknown).and_then(|((_, family), number)| kind.set(family).and(index.set(number)))
    }
    fn aoti_torch_get_current_device_index(out: Out<i32>) { out.set(CURRENT.get()) }
    fn aoti_torch_synchronize_device(index: i32) { backend(device(index))?.synchronize_device() }

    fn aoti_torch_create_device_guard(index: i32, out: Out<Box<DeviceGuard>>) { out.set(DeviceGuard::new(index)?) }
    fn aoti_torch_create_cuda_guard(index: i32, out: Out<Box<DeviceGuard>>) { out.set(DeviceGuard::new(index)?) }
    fn aoti_torch_device_guard_set_index(guard: &mut DeviceGuard, index: i32) { guard.set(index) }
    fn aoti_torch_cuda_guard_set_index(guard: &mut DeviceGuard, index: i32) { guard.set(index) }
    fn aoti_torch_delete_device_guard(_guard: Option<Box<DeviceGuard>>) { Ok(()) }
    fn aoti_torch_delete_cuda_guard(_guard: Option<Box<DeviceGuard>>) { Ok(()) }
    fn aoti_torch_create_cuda_stream_guard(stream: RawStream, index: i32, out: Out<Box<BothGuards>>) {
        // Entering comes second, so that the backend's pool learns of the stream.
        let current = StreamGuard::new(device(index), stream)?;
        out.set(Box::new((current, DeviceGuard::new(index)?)))
    }
    fn aoti_torch_delete_cuda_stream_guard(_guard: Option<Box<BothGuards>>) { Ok(()) }

    fn aoti_torch_get_current_cuda_stream(index: i32, out: Out<RawStream>) { out.set(device(index).current_stream()) }
    fn torch_set_current_cuda_stream(stream: RawStream, index: i32) {
        StreamGuard::new(device(index), stream).map(std::mem::forget)
    }
    fn torch_get_cuda_stream_from_pool(_is_urgent: bool, index: i32, out: Out<RawStream>) {
        out.set(pooled_stream(device(index))?)
    }
    fn torch_cuda_stream_synchronize(stream: RawStream, index: i32) {
        let _current = StreamGuard::new(device(index), stream)?;
        backend(device(index))?.synchronize()
    }
    fn aoti_torch_get_current_stream(index: i32, out: Out<Box<RawStream>>) {
        out.set(device(index).current_stream().into())
    }
    fn aoti_torch_stream_id(stream: &RawStream, out: Out<usize>) { out.set(stream.addr()) }
    fn torch_stream_native_handle(stream: &RawStream, out: Out<RawStream>) { out.set(*stream) }
    fn aoti_torch_delete_stream(_stream: Option<Box<RawStream>>) { Ok(()) }

    fn aoti_torch_cuda_caching_allocator_raw_alloc(bytes: usize, out: Out<*mut c_void>) {
        let block = backend(device(-1))?.empty(DType::U8, &[bytes.max(1)])?;
        out.set(block.data_ptr()).map(|()| _ = lock(&BLOCKS).insert(block.data_ptr().addr(), block))
    }
    fn aoti_torch_cuda_caching_allocator_raw_delete(start: *mut c_void) {
        let is_known = lock(&BLOCKS).remove(&start.addr()).is_some() || start.is_null();
        is_known.then_some(()).ok_or_else(|| error!(ValueError, "{start:?} is not from the allocator"))
    }

    fn torch_c10_cuda_check_msg(code: i32, file: Text, _function: Text, line: u32, _more: bool, out: Out<*mut c_char>) {
        let message = || c_text(&format!("CUDA error: {}, at {}:{line}", describe(code), text(file))).into_raw();
        out.set(if code == 0 { std::ptr::null_mut() } else { message() })
    }
}

unsafe extern "C" fn torch_c10_cuda_free_error_msg(message: *mut c_char) {
    if !message.is_null() {
        // SAFETY: the extension gives back, once, what `torch_c10_cuda_check_msg` allocated.
        drop(unsafe { CString::from_raw(message) });
    }
}

plain_functions!(torch_c10_cuda_free_error_msg);
