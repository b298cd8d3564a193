use super::{c_functions, null_argument, required};
use crate::modules::context;
use crate::services::pool::{self, Tasks};
use crate::services::{once, workspace};
use opdock_abi::*;
use opdock_core::internal::{calls, guard, status};
use opdock_core::{Device, error};

/// What another runtime has registered for `slot`. For device memory it is used instead of ours.
fn other_service(slot: &[u8], ours: *mut c_void) -> Option<*mut c_void> {
    context::registered(slot).filter(|theirs| *theirs != ours && !theirs.is_null())
}

type Allocate = unsafe extern "C" fn(c_int, c_int, u64, c_int, c_int) -> *mut c_void;
type Free = unsafe extern "C" fn(c_int, c_int, *mut c_void) -> c_int;

c_functions! {
    fn TVMBackendParallelLaunch(task: Option<FTVMParallelLambda>, data: *mut c_void, count: c_int) -> c_int {
        let tasks = if count > 0 { Tasks::Exactly(count as usize) } else { Tasks::AtMost(usize::MAX) };
        guard(|| pool::launch(task.ok_or_else(null_argument)?, data, tasks))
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
            } else if let Some(theirs) = other_service(b"__TVMBackendAllocWorkspace", TVMBackendAllocWorkspace as _) {
                std::mem::transmute::<*mut c_void, Allocate>(theirs)(device_type, device_id, bytes, dtype_code, dtype_bits)
            } else {
                workspace::allocate_on(device, bytes as usize)?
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
            if workspace::free_on(device, space) {
                return Ok(());
            }
            let theirs = other_service(b"__TVMBackendFreeWorkspace", TVMBackendFreeWorkspace as _);
            let theirs = theirs.ok_or_else(|| error!(ValueError, "{space:p} is not a workspace on {device}"))?;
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
        guard(|| status(calls::TVMFFIEnvModLookupFromImports(context, name, out)?))
    }
}
