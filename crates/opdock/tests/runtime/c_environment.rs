//! What a host lends to kernels: streams, a tensor allocator, and handles that are set once.

use crate::support::{c, out};
use opdock::abi::*;
use opdock::runtime::entry::*;
use opdock::{DType, Device, Object, Result, StreamGuard, Tensor};
use opdock_testkit::{assert_fails, is_own_process};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};

#[test]
fn streams_belong_to_a_thread_and_a_device() -> Result<()> {
    let current = |index| Device::cuda(index).current_stream().addr();
    // SAFETY: nothing uses these streams, and the guards nest.
    let guard =
        |stream| unsafe { StreamGuard::new(Device::cuda(0), without_provenance_mut(stream)) };
    let outer = guard(1)?;
    let inner = guard(2)?;
    assert_eq!([current(0), current(1), Device::opencl(0).current_stream().addr()], [2, 0, 0]);
    assert_eq!(std::thread::spawn(move || current(0)).join().unwrap(), 0);
    drop(inner);
    assert_eq!(current(0), 1);
    drop(outer);
    assert_eq!(current(0), 0);
    Ok(())
}

fn allocate(len: i64, device: Device) -> Result<Tensor> {
    let mut shape = [len];
    let mut prototype = DLTensor {
        data: null_mut(),
        device: device.into(),
        ndim: 1,
        dtype: DType::I32.into(),
        shape: shape.as_mut_ptr(),
        strides: null_mut(),
        byte_offset: 0,
    };
    // SAFETY: the prototype is valid, and the tensor is handed over.
    let object =
        unsafe { Object::from_raw(out(|made| c!(TVMFFIEnvTensorAlloc(&mut prototype, made)))?) };
    Ok(object.unwrap().downcast().unwrap())
}

/// Gives tensors of sevens, up to ten long.
unsafe extern "C" fn sevens(
    prototype: *mut DLTensor,
    made: *mut *mut DLManagedTensorVersioned,
    context: *mut c_void,
    set_error: DLPackSetError,
) -> c_int {
    // SAFETY: DLPack passes valid pointers, and every prototype here has one axis.
    unsafe {
        let len = *(*prototype).shape as usize;
        if len > 10 {
            set_error(context, c"MemoryError".as_ptr(), c"too many sevens".as_ptr());
            return -1;
        }
        made.write(Tensor::from_vec(vec![7; len], &[len]).unwrap().into_dlpack());
    }
    0
}

#[test]
fn the_allocator_is_the_threads_then_the_global_one_then_ours() -> Result<()> {
    if !is_own_process(&[]) {
        return Ok(());
    }
    let first = || allocate(2, Device::CPU).unwrap().as_mut_slice::<i32>().unwrap()[0];
    let here_and_elsewhere = || (first(), std::thread::spawn(first).join().unwrap());
    // SAFETY: each allocator keeps to DLPack.
    let set = |allocator, globally| unsafe {
        out(|previous| c!(TVMFFIEnvSetDLPackManagedTensorAllocator(allocator, globally, previous)))
    };
    assert_eq!(here_and_elsewhere(), (0, 0));
    assert_fails(allocate(2, Device::new(7, 0)), &["vulkan:0", "no allocator"]);
    assert_fails(allocate(-1, Device::CPU), &["negative"]);
    // SAFETY: the function takes no arguments, and only reads the current allocator.
    let default = unsafe { TVMFFIEnvGetDLPackManagedTensorAllocator() };

    assert!(set(Some(sevens), 0)?.is_none());
    assert_eq!(here_and_elsewhere(), (7, 0));
    assert_fails(allocate(11, Device::CPU), &["too many sevens"]);
    assert!(set(Some(sevens), 1)?.is_some());
    set(default, 0)?;
    assert_eq!(here_and_elsewhere(), (0, 7));
    assert_fails(allocate(2, Device::new(7, 0)), &["no allocator"]);
    Ok(())
}

#[test]
fn a_handle_is_initialised_once_and_again_after_a_failure() -> Result<()> {
    static SLOT: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    static RELEASED: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn init(handle: *mut *mut c_void) -> c_int {
        let run = RUNS.fetch_add(1, SeqCst);
        std::thread::yield_now();
        // SAFETY: the runtime passes a place for the handle. The first run asks for its own result.
        unsafe {
            if run == 0 {
                return TVMFFIHandleInitOnce(SLOT.as_ptr(), Some(init));
            }
            handle.write(without_provenance_mut(100 + run));
        }
        0
    }
    extern "C" fn deinit(handle: *mut c_void) -> c_int {
        RELEASED.fetch_add(handle.addr(), SeqCst);
        0
    }
    // SAFETY: the slot is a static.
    let fill = || unsafe { c!(TVMFFIHandleInitOnce(SLOT.as_ptr(), Some(init))) };
    assert_fails(fill(), &["needs the handle that it is initialising"]);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(fill().map(|()| SLOT.load(SeqCst).addr()).unwrap(), 101));
        }
    });
    for _ in 0..2 {
        // SAFETY: the slot is a static, and `deinit` does not dereference the handle.
        unsafe { c!(TVMFFIHandleDeinitOnce(SLOT.as_ptr(), Some(deinit))) }?;
    }
    assert_eq!((RUNS.load(SeqCst), RELEASED.load(SeqCst), SLOT.load(SeqCst)), (2, 101, null_mut()));
    Ok(())
}

#[test]
fn signals_are_checked_with_the_interpreter_lock_held() -> Result<()> {
    static LOCKED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn take() -> c_int {
        LOCKED.fetch_add(1, SeqCst) as c_int
    }
    extern "C" fn release(_: c_int) {
        LOCKED.fetch_sub(1, SeqCst);
    }
    extern "C" fn check() -> c_int {
        -(LOCKED.load(SeqCst) as c_int)
    }
    if is_own_process(&[]) {
        // SAFETY: each function has the signature of the one that it stands for.
        unsafe {
            assert_eq!(TVMFFIEnvCheckSignals(), 0);
            c!(TVMFFIEnvRegisterCAPI(c"PyGILState_Ensure".as_ptr(), take as _))?;
            c!(TVMFFIEnvRegisterCAPI(c"PyGILState_Release".as_ptr(), release as _))?;
            c!(TVMFFIEnvRegisterCAPI(c"PyErr_CheckSignals".as_ptr(), check as _))?;
            assert_eq!((TVMFFIEnvCheckSignals(), LOCKED.load(SeqCst)), (-1, 0));
            assert_fails(
                c!(TVMFFIEnvRegisterCAPI(c"Py_Other".as_ptr(), check as _)),
                &["Py_Other"],
            );
        }
    }
    Ok(())
}
