//! What a framework lends to kernels: current streams, its allocator, and its signal check.

use opdock_abi::*;
use opdock_core::internal::{PerThread, guard, status};
use opdock_core::{DType, Device, Error, Result, Tensor, TensorRef, ensure, error, fail};
use std::cell::Cell;
use std::ffi::CString;
use std::sync::atomic::{AtomicPtr, Ordering};

thread_local! {
    static STREAMS: PerThread<Vec<(Device, *mut c_void)>> =
        const { PerThread::new(Vec::new(), || STREAMS.with(PerThread::clear)) };
    static ALLOCATOR: Cell<Option<DLPackManagedTensorAllocator>> = const { Cell::new(None) };
}

pub(crate) fn stream(device: Device) -> *mut c_void {
    let find = |&(known, stream): &(Device, _)| (known == device).then_some(stream);
    STREAMS.with(|streams| streams.borrow_mut().iter().find_map(find)).unwrap_or_default()
}

/// Returns the stream that was current before.
pub(crate) fn set_stream(device: Device, new: *mut c_void) -> *mut c_void {
    let previous = stream(device);
    STREAMS.with(|streams| {
        let mut streams = streams.borrow_mut();
        streams.retain(|(known, _)| *known != device);
        streams.push((device, new));
    });
    previous
}

/// A C function that some thread may install.
struct Hook(AtomicPtr<c_void>);

impl Hook {
    const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    fn set(&self, function: *mut c_void) {
        self.0.store(function, Ordering::Release);
    }

    /// # Safety
    /// `F` is the type of function pointer that is installed here.
    unsafe fn get<F>(&self) -> Option<F> {
        // SAFETY: `F` is the installed function pointer's type, and null is `None` for such a type.
        unsafe { std::mem::transmute_copy(&self.0.load(Ordering::Acquire)) }
    }
}

static GLOBAL_ALLOCATOR: Hook = Hook::new();

/// Returns this thread's previous allocator.
pub(crate) fn set_allocator(
    new: Option<DLPackManagedTensorAllocator>,
    globally: bool,
) -> Option<DLPackManagedTensorAllocator> {
    if globally {
        GLOBAL_ALLOCATOR.set(new.map_or(std::ptr::null_mut(), |function| function as *mut c_void));
    }
    ALLOCATOR.replace(new)
}

fn chosen_allocator() -> Option<DLPackManagedTensorAllocator> {
    // SAFETY: only `set_allocator` installs this hook, with a `DLPackManagedTensorAllocator`.
    ALLOCATOR.get().or_else(|| unsafe { GLOBAL_ALLOCATOR.get() })
}

pub(crate) fn allocator() -> DLPackManagedTensorAllocator {
    chosen_allocator().unwrap_or(default_allocator)
}

/// Zeros on the CPU. Another device needs the global function that its backend registers.
fn allocate_by_default(dtype: DType, shape: &[usize], device: Device) -> Result<Tensor> {
    if device.is_cpu() {
        return Tensor::zeros_of(dtype, shape);
    }
    let name = format!("opdock.allocate.{}", device.kind_name().unwrap_or_default());
    let Some(allocate) = crate::registry::function(name.as_bytes()) else {
        fail!(RuntimeError, "cannot allocate a tensor on {device}: no allocator is set for it")
    };
    // Safe code can register the function, and a kernel will write to what it returns.
    let mut tensor: Tensor = allocate.call_as((shape, dtype, device))?;
    ensure!(
        (tensor.dtype(), tensor.shape(), tensor.device()) == (dtype, shape, device)
            && tensor.is_contiguous()
            && tensor.view_mut().is_ok(),
        RuntimeError,
        "`{name}` must return a new contiguous {dtype}{shape:?} on {device}, not {tensor:?}"
    );
    Ok(tensor)
}

unsafe extern "C" fn default_allocator(
    prototype: *mut DLTensor,
    out: *mut *mut DLManagedTensorVersioned,
    context: *mut c_void,
    set_error: DLPackSetError,
) -> c_int {
    // SAFETY: DLPack passes a valid prototype, a writable `out`, and `set_error`'s own context.
    unsafe { answer_allocation(prototype, out, context, set_error, allocate_by_default) }
}

/// The body of a DLPack allocator that gets its tensors from `make`.
///
/// # Safety
/// The other arguments are those that the allocator was called with.
pub unsafe fn answer_allocation(
    prototype: *mut DLTensor,
    out: *mut *mut DLManagedTensorVersioned,
    context: *mut c_void,
    set_error: DLPackSetError,
    make: impl FnOnce(DType, &[usize], Device) -> Result<Tensor>,
) -> c_int {
    let outcome = status(guard(|| {
        // SAFETY: DLPack passes a valid prototype and a result slot. No element is read.
        unsafe {
            let like = TensorRef::borrow_raw(&*prototype)?;
            out.write(make(like.dtype(), like.shape(), like.device())?.into_dlpack());
        }
        Ok(())
    }));
    let Err(error) = outcome else { return 0 };
    let [kind, message] =
        [error.kind(), &error.message()].map(|text| CString::new(text).unwrap_or_default());
    // SAFETY: the callback is given its own context and two C strings.
    unsafe { set_error(context, kind.as_ptr(), message.as_ptr()) };
    -1
}

/// A tensor like `prototype`, from the allocator in force.
pub(crate) fn allocate(prototype: &TensorRef) -> Result<Tensor> {
    unsafe extern "C" fn keep_error(
        slot: *mut c_void,
        kind: *const c_char,
        message: *const c_char,
    ) {
        // SAFETY: `slot` is `allocate`'s `error`, and the allocator passes two C strings.
        unsafe {
            let [kind, message] = [kind, message].map(|text| crate::entry::c_text(text));
            *slot.cast::<Option<Error>>() = Some(Error::from_parts(kind, message, b"", None, None));
        }
    }
    let Some(allocator) = chosen_allocator() else {
        return allocate_by_default(prototype.dtype(), prototype.shape(), prototype.device());
    };
    let (mut raw, mut managed, mut error) =
        (*prototype.as_raw(), std::ptr::null_mut(), None::<Error>);
    // SAFETY: setting an allocator requires one that keeps to DLPack, and returns new memory.
    unsafe {
        if allocator(&mut raw, &mut managed, (&raw mut error).cast(), keep_error) != 0 {
            return Err(error
                .unwrap_or_else(|| error!(MemoryError, "the allocator failed for {prototype:?}")));
        }
        Ok(Tensor::from_dlpack(managed)?.assume_exclusive())
    }
}

static CHECK_SIGNALS: Hook = Hook::new();
static TAKE_GIL: Hook = Hook::new();
static RELEASE_GIL: Hook = Hook::new();

/// # Safety
/// `function` is the function of Python's C API with this name.
pub(crate) unsafe fn register_python_function(name: &[u8], function: *mut c_void) -> Result<()> {
    match name {
        b"PyErr_CheckSignals" => CHECK_SIGNALS.set(function),
        b"PyGILState_Ensure" => TAKE_GIL.set(function),
        b"PyGILState_Release" => RELEASE_GIL.set(function),
        _ => fail!(ValueError, "unknown environment function `{}`", name.escape_ascii()),
    }
    Ok(())
}

/// Not zero if the host language has an interrupt pending.
pub(crate) fn check_signals() -> c_int {
    // SAFETY: each hook is Python's function of that name and type, and `check` runs with the GIL.
    unsafe {
        let (Some(check), Some(take), Some(release)) = (
            CHECK_SIGNALS.get::<unsafe extern "C" fn() -> c_int>(),
            TAKE_GIL.get::<unsafe extern "C" fn() -> c_int>(),
            RELEASE_GIL.get::<unsafe extern "C" fn(c_int)>(),
        ) else {
            return 0;
        };
        let state = take();
        let pending = check();
        release(state);
        pending
    }
}
