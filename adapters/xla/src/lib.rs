//! Ops as custom calls of XLA, through its foreign function interface, for Python's `opdock.jax`.
//!
//! One handler serves every op on a platform. A call has one attribute, `call`, which is JSON:
//!
//! | Key | Value |
//! | --- | --- |
//! | `format` | 1 |
//! | `op`, `schema`, `pure` | The op's full name, and what it was when the call was traced. |
//! | `params` | Each parameter that is given, by name. |
//! | `tensors` | For each tensor input and each output that is there, how many buffers it has. |
//!
//! The operands are the inputs' tensors in order. The results are the tensors that are written, in
//! order, and then one `int64` or `int32` vector of the sizes that the data decides, if there are
//! any. A written input's results must alias its operands.

mod abi;
mod buffers;
mod call_site;
mod cuda;

pub use abi::{Handler, TypeInfo};

use abi::{CallFrame, Failure};
use call_site::CallSite;
use opdock_adapter::without_panics;
use opdock_core::{Result, fail};
use std::ffi::c_void;
use std::sync::atomic::AtomicI64;

/// The handler for the CPU, for the stages `instantiate` and `execute`.
pub const CPU: Handler = handle::<false>;
/// The same for CUDA.
pub const CUDA: Handler = handle::<true>;

/// The number of the type of a call's state, which XLA writes when that type is registered.
pub static STATE_TYPE: AtomicI64 = AtomicI64::new(0);
/// How XLA frees that state.
pub static STATE_INFO: TypeInfo = TypeInfo::new(delete_site);

unsafe extern "C" fn delete_site(site: *mut c_void) {
    _ = without_panics(|| {
        // SAFETY: XLA gives back the box that `instantiate` made, once.
        drop(unsafe { Box::from_raw(site.cast::<CallSite>()) });
        Ok(())
    });
}

unsafe extern "C" fn handle<const IS_CUDA: bool>(frame: *mut CallFrame) -> *mut Failure {
    // SAFETY: XLA passes a frame that is valid until this returns.
    let frame = unsafe { &*frame };
    if frame.answer_about_handler() {
        return std::ptr::null_mut();
    }
    let outcome = without_panics(|| match frame.stage {
        abi::INSTANTIATE => instantiate(frame),
        // SAFETY: the state is the site from `instantiate`, which outlives its executable's runs.
        abi::EXECUTE => unsafe { &*frame.state()?.cast::<CallSite>() }.execute(frame, IS_CUDA),
        stage => fail!(RuntimeError, "opdock has no handler for XLA's stage {stage}"),
    });
    outcome.map_or_else(|error| frame.failure(&error), |()| std::ptr::null_mut())
}

fn instantiate(frame: &CallFrame) -> Result<()> {
    let site = Box::into_raw(Box::new(CallSite::from_json(frame.only_attribute()?)?));
    // SAFETY: the state is of the type that `delete_site` frees. After a failure it is still ours.
    unsafe { frame.set_state(site.cast()).inspect_err(|_| drop(Box::from_raw(site))) }
}
