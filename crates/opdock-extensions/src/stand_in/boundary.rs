//! How the C functions take their arguments, and how they fail.

use crate::cxx;
use opdock_core::internal;
use opdock_core::{Error, Result};
use opdock_torch_abi::c_text;
use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char};
use std::io::Write;
use std::mem::MaybeUninit;

/// Defines C functions that give a status, from bodies that give a `Result`, and lists them.
macro_rules! c_functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {
        $crate::stand_in::c_functions!(FUNCTIONS: $(fn $name($($argument: $type),*) $body)*);
    };
    ($list:ident: $(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {
        $(
            #[allow(non_snake_case, unused_unsafe, reason = "PyTorch's names, and bodies of each kind")]
            unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
                // SAFETY: the extension passes what PyTorch's header requires for each pointer.
                $crate::stand_in::status(move || unsafe { $body })
            }
        )*

        pub(super) const $list: &[(&str, *mut std::ffi::c_void)] = &[$((stringify!($name), $name as _)),*];
    };
}
pub(crate) use c_functions;

/// Lists C functions that give no status.
macro_rules! plain_functions {
    ($($name:ident),* $(,)?) => {
        pub(super) const PLAIN_FUNCTIONS: &[(&str, *mut std::ffi::c_void)] = &[$((stringify!($name), $name as _)),*];
    };
}
pub(super) use plain_functions;

pub(crate) type Text = *const c_char;
pub(super) type Sizes = *const i64;

/// Where a C function leaves its result.
#[repr(transparent)]
pub(crate) struct Out<'a, T>(&'a mut MaybeUninit<T>);

impl<T> Out<'_, T> {
    #[inline]
    pub(crate) fn set(self, value: T) -> Result<()> {
        self.0.write(value);
        Ok(())
    }
}

/// # Safety
/// The pointer is null or a C string.
pub(crate) unsafe fn text<'a>(start: *const c_char) -> Cow<'a, str> {
    // SAFETY: it is not null, so it is a C string.
    if start.is_null() { "".into() } else { unsafe { CStr::from_ptr(start) }.to_string_lossy() }
}

/// # Safety
/// There are that many numbers, if the count is positive.
pub(super) unsafe fn numbers<'a>(start: *const i64, count: i64) -> &'a [i64] {
    // SAFETY: the caller's `start` has `count` numbers, and any other count becomes zero.
    unsafe { opdock_core::abi::slice_or_empty(start, count.max(0) as usize) }
}

thread_local! {
    /// The latest error of a C function on this thread, until `Operator::launch` takes it.
    static FAILURE: Cell<Option<Error>> = const { Cell::new(None) };
    static FAILURE_TEXT: RefCell<CString> = RefCell::default();
}

#[inline]
pub(crate) fn status(body: impl FnOnce() -> Result<()>) -> i32 {
    #[cold]
    fn note(error: Error) -> i32 {
        _ = FAILURE_TEXT.try_with(|it| it.replace(c_text(&error.message())));
        _ = FAILURE.try_with(|it| it.set(Some(error)));
        1
    }
    internal::status(internal::guard(body)).map_or_else(note, |()| 0)
}

pub(crate) fn take_failure() -> Option<Error> {
    FAILURE.try_with(Cell::take).ok()?
}

extern "C" fn torch_exception_get_what() -> *const c_char {
    FAILURE_TEXT.try_with(|it| it.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

extern "C" fn torch_exception_get_what_without_backtrace() -> *const c_char {
    torch_exception_get_what()
}

unsafe extern "C-unwind" fn aoti_torch_check(
    holds: bool,
    _function: Text,
    _file: Text,
    _line: u32,
    message: Text,
) {
    if !holds {
        // SAFETY: the message is a C string, and the caller expects an exception.
        unsafe { cxx::throw(&text(message)) }
    }
}

unsafe extern "C" fn aoti_torch_warn(function: Text, _file: Text, _line: u32, message: Text) {
    // SAFETY: both are C strings.
    let (function, message) = unsafe { (text(function), text(message)) };
    _ = writeln!(std::io::stderr(), "warning: {function}: {message}");
}

extern "C" fn torch_is_warn_always_enabled() -> bool {
    false
}

plain_functions! {
    torch_exception_get_what, torch_exception_get_what_without_backtrace, aoti_torch_check,
    aoti_torch_warn, torch_is_warn_always_enabled,
}
