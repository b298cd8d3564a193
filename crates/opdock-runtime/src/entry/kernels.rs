use super::{TVMFFIEnvModLookupFromImports, c_functions, null_argument, required};
use crate::modules::context;
use crate::services::{once, pool, workspace};
use opdock_abi::*;
use opdock_core::internal::{guard, status};
use opdock_core::{Device, Result, error};

/// Our workspace is main memory. For a device, another runtime must have registered `slot`.
fn device_service(slot: &str, ours: *mut c_void, device: Device) -> Result<*mut c_void> {
    let theirs =
        context::registered(slot.as_bytes()).filter(|theirs| *theirs != ours && !theirs.is_null());
    theirs.ok_or_else(|| error!(RuntimeError, "nothing provides a workspace on {device}"))
}

type Allocate = unsafe extern "C" fn(c_int, c_int, u64, c_int, c_int) -> *mut c_void;
type Free = unsafe extern "C" fn(c_int, c_int, *mut c_void) -> c_int;

c_functions! {
    fn TVMBackendParallelLaunch(task: Option<FTVMParallelLambda>, data: *mut c_void, count: c_int) -> c_int {
        guard(|| pool::launch(task.ok_or_else(null_argument)?, data, count.max(0) as usize))
    }

    fn TVMBackendParallelBarrier(_task: c_int, group: *mut TVMParallelGroupEnv) -> c_int {
        guard(|| required(required(group)?.sync_handle.cast::<pool::Group>())?.barrier())
    }

    fn TVMBackendAllocWorkspace(
        device_type: c_int,
        device_id: c_int,
        bytes: u64,
        dtype_code: c_int,
        dtype_bits: c_int,
    ) -> *mut c_void {
        let (device, mut space) = (Device::new(device_type, device_id), std::ptr::null_mut());
        guard(|| {
            space = if device.is_cpu() {
                workspace::allocate(bytes as usize)?
            } else {
                let theirs = device_service("__TVMBackendAllocWorkspace", TVMBackendAllocWorkspace as _, device)?;
                std::mem::transmute::<*mut c_void, Allocate>(theirs)(device_type, device_id, bytes, dtype_code, dtype_bits)
            };
            Ok(())
        });
        space
    }

    fn TVMBackendFreeWorkspace(device_type: c_int, device_id: c_int, space: *mut c_void) -> c_int {
        let device = Device::new(device_type, device_id);
        guard(|| {
            if device.is_cpu() {
                workspace::free(space);
                return Ok(());
            }
            let theirs = device_service("__TVMBackendFreeWorkspace", TVMBackendFreeWorkspace as _, device)?;
            status(std::mem::transmute::<*mut c_void, Free>(theirs)(device_type, device_id, space))
        })
    }

    fn TVMBackendRunOnce(
        flag: *mut *mut c_void,
        body: Option<unsafe extern "C" fn(*mut c_void) -> c_int>,
        data: *mut c_void,
        _size: c_int,
    ) -> c_int {
        guard(|| {
            let body = body.ok_or_else(null_argument)?;
            once::fill(required(flag.cast())?, || status(body(data)).map(|()| std::ptr::dangling_mut()))
        })
    }

    fn TVMBackendGetFuncFromEnv(context: *mut c_void, name: *const c_char, out: *mut TVMFFIObjectHandle) -> c_int {
        TVMFFIEnvModLookupFromImports(context, name, out)
    }
}
