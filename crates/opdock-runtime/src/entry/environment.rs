use super::{c_functions, c_text, null_argument, required, returning, tensors};
use crate::modules::{context, system};
use crate::services::{environment, once};
use opdock_abi::*;
use opdock_core::internal::{guard, status};
use opdock_core::{Device, TensorRef, ensure};
use std::sync::atomic::{AtomicPtr, Ordering};

c_functions! {
    fn TVMFFIHandleInitOnce(
        slot: *mut *mut c_void,
        init: Option<unsafe extern "C" fn(*mut *mut c_void) -> c_int>,
    ) -> c_int {
        guard(|| {
            once::fill(required(slot.cast())?, || {
                let mut handle = std::ptr::null_mut();
                status(init.ok_or_else(null_argument)?(&mut handle))?;
                ensure!(!handle.is_null(), RuntimeError, "an initialiser returned a NULL handle");
                Ok(handle)
            })
        })
    }

    fn TVMFFIHandleDeinitOnce(
        slot: *mut *mut c_void,
        deinit: Option<unsafe extern "C" fn(*mut c_void) -> c_int>,
    ) -> c_int {
        guard(|| {
            let deinit = deinit.ok_or_else(null_argument)?;
            let slot: &AtomicPtr<c_void> = required(slot.cast())?;
            let handle = slot.swap(std::ptr::null_mut(), Ordering::AcqRel);
            if handle.is_null() { Ok(()) } else { status(deinit(handle)) }
        })
    }

    fn TVMFFIEnvSetStream(
        device_type: i32,
        device_id: i32,
        stream: TVMFFIStreamHandle,
        previous: *mut TVMFFIStreamHandle,
    ) -> c_int {
        let old = environment::set_stream(Device::new(device_type, device_id), stream);
        if !previous.is_null() {
            previous.write(old);
        }
        0
    }

    fn TVMFFIEnvGetStream(device_type: i32, device_id: i32) -> TVMFFIStreamHandle {
        environment::stream(Device::new(device_type, device_id))
    }

    fn TVMFFIEnvSetDLPackManagedTensorAllocator(
        allocator: Option<DLPackManagedTensorAllocator>,
        globally: c_int,
        previous: *mut Option<DLPackManagedTensorAllocator>,
    ) -> c_int {
        let old = environment::set_allocator(allocator, globally != 0);
        if !previous.is_null() {
            previous.write(old);
        }
        0
    }

    fn TVMFFIEnvGetDLPackManagedTensorAllocator() -> Option<DLPackManagedTensorAllocator> {
        Some(environment::allocator())
    }

    fn TVMFFIEnvTensorAlloc(prototype: *mut DLTensor, out: *mut TVMFFIObjectHandle) -> c_int {
        returning(out, || environment::allocate(TensorRef::borrow_raw(required(prototype)?)?).map(tensors::handle))
    }

    fn TVMFFIEnvCheckSignals() -> c_int {
        environment::check_signals()
    }

    fn TVMFFIEnvRegisterCAPI(name: *const c_char, symbol: *mut c_void) -> c_int {
        guard(|| environment::register_python_function(c_text(name), symbol))
    }

    fn TVMFFIEnvModLookupFromImports(context: *mut c_void, name: *const c_char, out: *mut TVMFFIObjectHandle) -> c_int {
        returning(out, || context::lookup_from_imports(context, &String::from_utf8_lossy(c_text(name))))
    }

    fn TVMFFIEnvModRegisterContextSymbol(name: *const c_char, symbol: *mut c_void) -> c_int {
        guard(|| context::register(c_text(name), symbol))
    }

    fn TVMFFIEnvModRegisterSystemLibSymbol(name: *const c_char, symbol: *mut c_void) -> c_int {
        guard(|| system::register(c_text(name), symbol))
    }
}
