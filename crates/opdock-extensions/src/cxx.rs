//! The functions of `cxx.cc`.

use opdock_core::{Error, Result};
use opdock_torch_abi::{Kernel, c_text};
use std::ffi::{CStr, c_char, c_void};

/// The body of a parallel loop, which gets a range and its context.
pub(crate) type RangeBody = unsafe extern "C-unwind" fn(i64, i64, *mut c_void);
type Report = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char);

unsafe extern "C" {
    fn opdock_try_kernel(
        kernel: Kernel,
        stack: *mut u64,
        arguments: u64,
        results: u64,
        report: Report,
        error: *mut c_void,
    );
    fn opdock_try_range(
        body: RangeBody,
        begin: i64,
        end: i64,
        context: *mut c_void,
        report: Report,
        error: *mut c_void,
    );
    /// Constructs `std::cerr` and its kin, to which an extension prints its failures.
    pub(crate) safe fn opdock_make_streams();
    /// Extensions for releases before 2.13 make and free an optional's box with `new` and `delete`.
    pub(crate) safe fn opdock_new_box() -> *mut u64;
    pub(crate) fn opdock_delete_box(place: *mut u64);
}

unsafe extern "C-unwind" {
    fn opdock_throw(message: *const c_char) -> !;
}

unsafe extern "C" fn report(outcome: *mut c_void, kind: *const c_char, message: *const c_char) {
    // SAFETY: `catching` passes back its outcome, with two C strings.
    unsafe {
        let [kind, message] = [kind, message].map(|it| CStr::from_ptr(it).to_string_lossy());
        // The real PyTorch adds its own backtrace.
        let message = message.split("\nException raised from").next().unwrap_or_default();
        *outcome.cast::<Result<()>>() = Err(Error::new(&kind, message.trim_end()));
    }
}

fn catching(call: impl FnOnce(Report, *mut c_void)) -> Result<()> {
    let mut outcome = Ok(());
    call(report, (&raw mut outcome).cast());
    outcome
}

/// # Safety
/// The stack holds that many arguments for the kernel, and has room for its results.
pub(crate) unsafe fn try_kernel(
    kernel: Kernel,
    stack: *mut u64,
    arguments: usize,
    results: usize,
) -> Result<()> {
    // SAFETY: the caller's stack has the kernel's arguments, and room for its results.
    catching(|report, error| unsafe {
        opdock_try_kernel(kernel, stack, arguments as u64, results as u64, report, error)
    })
}

/// # Safety
/// The body may be called with this range and context.
pub(crate) unsafe fn try_range(
    body: RangeBody,
    begin: i64,
    end: i64,
    context: *mut c_void,
) -> Result<()> {
    // SAFETY: the caller's `body` accepts this range and context, and C++ catches what it throws.
    catching(|report, error| unsafe { opdock_try_range(body, begin, end, context, report, error) })
}

/// # Safety
/// Every frame up to the extension's may be unwound.
pub(crate) unsafe fn throw(message: &str) -> ! {
    // SAFETY: the text is copied, and the frames may be unwound.
    unsafe { opdock_throw(c_text(message).as_ptr()) }
}
