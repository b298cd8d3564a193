use super::{CallerHandle, bytes, c_functions, null_argument, required, returning, shared};
use crate::registry::{self, Details, Entry, IfTaken, Space};
use opdock_abi::*;
use opdock_core::internal::{call_handle, guard, is_own_function};
use opdock_core::{Function, Object, Result, Value};

fn set_global(
    name: &[u8],
    function: Function,
    details: Option<Details>,
    replace: c_int,
) -> Result<()> {
    let if_taken = if replace != 0 { IfTaken::Replace } else { IfTaken::Fail };
    registry::set(Space::Global, name, Entry::new(function.into(), details), if_taken)
}

/// The path for any handle but one of our own functions, kept apart so that theirs is short.
#[cold]
#[inline(never)]
unsafe extern "C" fn call_other(
    function: TVMFFIObjectHandle,
    args: *mut TVMFFIAny,
    count: i32,
    result: *mut TVMFFIAny,
) -> c_int {
    // SAFETY: the caller passes pointers as for `TVMFFIFunctionCall`.
    unsafe {
        if function.is_null() || (*function).type_index != kTVMFFIFunction {
            return not_a_function();
        }
        call_handle(function, args, count, result)
    }
}

#[cold]
#[inline(never)]
extern "C" fn not_a_function() -> c_int {
    guard(|| Err(opdock_core::error!(TypeError, "the handle that was called is not a function")))
}

c_functions! {
    fn TVMFFIFunctionCreate(
        handle: *mut c_void,
        call: Option<TVMFFISafeCallType>,
        deleter: Option<TVMFFIDeleter>,
        out: *mut TVMFFIObjectHandle,
    ) -> c_int {
        returning(out, || {
            let call = call.ok_or_else(null_argument)?;
            let function = Function::from_extern(call, handle, CallerHandle(handle, deleter));
            Ok(Object::from(function).into_raw())
        })
    }

    fn TVMFFIFunctionCall(
        function: TVMFFIObjectHandle,
        args: *mut TVMFFIAny,
        count: i32,
        result: *mut TVMFFIAny,
    ) -> c_int {
        if function.is_null() || !is_own_function(function) {
            return call_other(function, args, count, result);
        }
        call_handle(function, args, count, result)
    }

    fn TVMFFIFunctionGetGlobal(name: *const TVMFFIByteArray, out: *mut TVMFFIObjectHandle) -> c_int {
        returning(out, || {
            let function = registry::function(bytes(name)?);
            Ok(function.map_or(std::ptr::null_mut(), |found| Object::from(found).into_raw()))
        })
    }

    fn TVMFFIFunctionSetGlobal(
        name: *const TVMFFIByteArray,
        function: TVMFFIObjectHandle,
        allow_override: c_int,
    ) -> c_int {
        guard(|| set_global(bytes(name)?, shared(function)?, None, allow_override))
    }

    fn TVMFFIFunctionSetGlobalFromMethodInfo(info: *const TVMFFIMethodInfo, allow_override: c_int) -> c_int {
        guard(|| {
            let info = required(info)?;
            let text = |array: &TVMFFIByteArray| String::from_utf8_lossy(array.as_slice()).into_owned();
            let details = Details { doc: text(&info.doc), metadata: text(&info.metadata) };
            let function = Value::borrow_raw(&[info.method])[0].get()?;
            set_global(info.name.as_slice(), function, Some(details), allow_override)
        })
    }
}
