use super::{bytes, c_functions, required, returning};
use crate::registry::pending::fail_for_good;
use crate::types::{self, TypeRequest};
use opdock_abi::*;
use opdock_core::internal::guard;
use opdock_core::{Value, error};

/// As `parent`, this looks an index up without allocating one. As a result, it means "not found".
const QUERY_ONLY: i32 = -2;

c_functions! {
    fn TVMFFITypeKeyToIndex(key: *const TVMFFIByteArray, out: *mut i32) -> c_int {
        returning(out, || {
            let key = bytes(key)?;
            types::index_of(key).ok_or_else(|| error!(InternalError, "Cannot find type `{}`", key.escape_ascii()))
        })
    }

    fn TVMFFITypeGetOrAllocIndex(
        key: *const TVMFFIByteArray,
        fixed_index: i32,
        _depth: i32,
        spare_indices: i32,
        _can_overflow: i32,
        parent: i32,
    ) -> i32 {
        let mut index = -1;
        guard(|| {
            let key = bytes(key)?;
            if parent == QUERY_ONLY {
                index = types::index_of(key).unwrap_or(QUERY_ONLY);
                return Ok(());
            }
            let declared = types::declare(TypeRequest { key, fixed_index, parent, spare_indices });
            declared.map(|declared| index = declared).or_else(fail_for_good)
        });
        index
    }

    fn TVMFFIGetTypeInfo(index: i32) -> *const TVMFFITypeInfo {
        types::info(index)
    }

    fn TVMFFITypeRegisterField(index: i32, info: *const TVMFFIFieldInfo) -> c_int {
        guard(|| types::add_field(index, required(info)?))
    }

    fn TVMFFITypeRegisterMethod(index: i32, info: *const TVMFFIMethodInfo) -> c_int {
        guard(|| types::add_method(index, required(info)?))
    }

    fn TVMFFITypeRegisterMetadata(index: i32, metadata: *const TVMFFITypeMetadata) -> c_int {
        guard(|| types::set_metadata(index, required(metadata)?))
    }

    fn TVMFFITypeRegisterAttr(index: i32, name: *const TVMFFIByteArray, value: *const TVMFFIAny) -> c_int {
        let none = Value::NONE;
        guard(|| types::set_attribute(index, bytes(name)?, value.cast::<Value>().as_ref().unwrap_or(&none)))
    }

    fn TVMFFIGetTypeAttrColumn(name: *const TVMFFIByteArray) -> *const TVMFFITypeAttrColumn {
        bytes(name).map_or(std::ptr::null(), types::column)
    }
}
