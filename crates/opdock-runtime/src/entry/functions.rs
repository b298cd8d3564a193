use super::{CallerHandle, bytes, c_functions, null_argument, required, returning, shared};
use crate::registry::{self, Details, IfTaken, Registered, Space};
use opdock_abi::*;
use opdock_core::internal::{call_handle, guard, is_own_function};
use opdock_core::{Function, Object, Result, Value};

fn set_global(name: &[u8], entry: Registered, replace: c_int) -> Result<()> {
    let if_taken = if replace != 0 { IfTaken::Replace } else { IfTaken::Fail };
    registry::set(Space::Global, name, entry, if_taken)
}

/// The name of a global function, and what to register under it.
///
/// # Safety
/// The pointers in `info` are valid.
pub(crate) unsafe fn read_method(info: &TVMFFIMethodInfo) -> Result<(&[u8], Registered)> {
    // SAFETY: the caller keeps the three texts and the function in `info` valid during the borrow.
    unsafe {
        let text = |array: &TVMFFIByteArray| String::from_utf8_lossy(array.as_slice()).into_owned();
        let details = Details { doc: text(&info.doc), metadata: text(&info.metadata) };
        let function: Function = Value::borrow_raw(&[info.method])[0].get()?;
        Ok((info.name.as_slice(), Registered::new(function.into(), Some(details))))
    }
}

/// Calls any handle that is not one of our own functions. It is out of line to keep the rest short.
#[cold]
#[inline(never)]
unsafe extern "C" fn call_other(
    function: TVMFFIObjectHandle,
    args: *mut TVMFFIAny,
    count: i32,
    result: *mut TVMFFIAny,
) -> c_int {
    // SAFETY: `function` is null or live, `args` has `count` values, and `result` is writable.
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
        guard(|| {
            let entry = Registered::new(shared::<Function>(function)?.into(), None);
            set_global(bytes(name)?, entry, allow_override)
        })
    }

    fn TVMFFIFunctionSetGlobalFromMethodInfo(info: *const TVMFFIMethodInfo, allow_override: c_int) -> c_int {
        guard(|| {
            let (name, entry) = read_method(required(info)?)?;
            set_global(name, entry, allow_override)
        })
    }
}
