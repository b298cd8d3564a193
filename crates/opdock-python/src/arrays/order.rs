//! Keeps the work of other libraries' streams in order with the work on opdock's current one.

use opdock::backends::Scope;
use opdock::backends::internal::serving;
use opdock::{Device, Result, StreamGuard, Tensor, ensure};
use std::ffi::c_void;

/// What DLPack calls CUDA's legacy stream. Null is the same one.
const LEGACY: usize = 1;

pub fn is_cuda(device: Device) -> bool {
    device.kind() == Device::cuda(0).kind()
}

/// The `stream` with which to ask a producer for an array on a device.
pub fn stream_to_ask_for(device: Device) -> Option<usize> {
    is_cuda(device).then(|| device.current_stream().addr().max(LEGACY))
}

/// A library's stream, which is current while this lives.
#[expect(dead_code, reason = "each is kept only to be dropped")]
pub enum Current {
    Alone(StreamGuard),
    InOrder(Scope),
}

/// Ordering two streams makes them take turns, so that is left out if the call has only the
/// library's own arrays, and the program has entered no stream of ours.
///
/// # Safety
/// As for [`StreamGuard::new`].
pub unsafe fn enter(device: Device, stream: *mut c_void, is_mixed: bool) -> Result<Current> {
    let outer = device.current_stream();
    let needs_order = outer != stream && (is_mixed || !outer.is_null());
    let Some(backend) = needs_order.then(|| serving(device)).transpose()?.flatten() else {
        // SAFETY: the contract is the same.
        return unsafe { StreamGuard::new(device, stream) }.map(Current::Alone);
    };
    ensure!(
        !backend.is_capturing()?,
        RuntimeError,
        "a graph is capturing opdock's stream, but these arrays would run on their own library's: \
         capture with that library, or pass each as an `opdock.Tensor`"
    );
    // SAFETY: the contract is the same.
    unsafe { backend.enter_stream(stream) }.map(Current::InOrder)
}

/// Gives a tensor to a library that will use it on `stream`, or that sees to the order itself.
///
/// # Safety
/// `stream` is one of the tensor's device.
pub unsafe fn hand_over(tensor: &Tensor, stream: Option<*mut c_void>) -> Result<()> {
    let device = tensor.device();
    let Some(backend) = (!device.is_cpu()).then(|| serving(device)).transpose()?.flatten() else {
        return Ok(());
    };
    backend.share(tensor)?;
    match stream {
        Some(stream) if is_cuda(device) => {
            // SAFETY: the stream is the device's.
            unsafe { backend.enter_stream(stream.map_addr(|it| if it == LEGACY { 0 } else { it })) }
                .map(Scope::detach)
        }
        // DLPack has no way to name another device's stream.
        Some(_) => backend.synchronize(),
        None => Ok(()),
    }
}

/// Waits for the work on arrays whose library cannot be told to wait for it. That library might
/// otherwise read them too early, or free them.
pub fn finish(device: Device) -> Result<()> {
    match serving(device)? {
        Some(backend) if !backend.is_capturing()? => backend.synchronize(),
        _ => Ok(()),
    }
}
