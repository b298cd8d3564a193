use super::{CallerHandle, bytes, c_functions, required, returning};
use opdock_abi::*;
use opdock_core::internal::{decrement, guard, new_object, try_collect};
use opdock_core::{BigInt, Bytes, DType, Object, Value, ensure, fail};
use std::sync::atomic::{AtomicPtr, Ordering};

/// The allocator that C++ headers may ask for. Our own objects do not use it.
static CUSTOM_ALLOCATOR: AtomicPtr<TVMFFICustomAllocator> = AtomicPtr::new(std::ptr::null_mut());
static mut DEFAULT_ALLOCATOR: TVMFFICustomAllocator =
    TVMFFICustomAllocator { allocate: Some(allocate_space), context: std::ptr::null_mut() };

/// The two words before the space hold the allocation's start and the ABI's header.
unsafe extern "C" fn allocate_space(
    size: usize,
    alignment: usize,
    _: i32,
    _: *mut c_void,
) -> *mut c_void {
    unsafe extern "C" fn delete_space(space: *mut c_void) {
        // SAFETY: `allocate_space` stored `malloc`'s pointer two words before `space`.
        unsafe { libc::free(space.cast::<*mut c_void>().sub(2).read()) }
    }
    let mut space = std::ptr::null_mut();
    guard(|| {
        let alignment = alignment.max(16);
        // SAFETY: the allocation has room for two words and then `size` aligned bytes.
        unsafe {
            let start = libc::malloc(size.saturating_add(alignment).saturating_add(16));
            ensure!(!start.is_null(), MemoryError, "out of memory for an object of {size} bytes");
            space = start.map_addr(|address| (address + 16).next_multiple_of(alignment));
            space.cast::<[*mut c_void; 2]>().sub(1).write([start, delete_space as *mut c_void]);
        }
        Ok(())
    });
    space
}

c_functions! {
    fn TVMFFIGetVersion(out: *mut TVMFFIVersion) {
        returning(out, || Ok(ABI_VERSION));
    }

    fn TVMFFIObjectIncRef(object: TVMFFIObjectHandle) -> c_int {
        std::mem::forget(Object::borrow_raw(&object).cloned());
        0
    }

    fn TVMFFIObjectDecRef(object: TVMFFIObjectHandle) -> c_int {
        if let Some(header) = std::ptr::NonNull::new(object) {
            decrement(header);
        }
        0
    }

    fn TVMFFIObjectCreateOpaque(
        handle: *mut c_void,
        type_index: i32,
        deleter: Option<TVMFFIDeleter>,
        out: *mut TVMFFIObjectHandle,
    ) -> c_int {
        returning(out, || {
            let is_opaque = type_index == kTVMFFIOpaquePyObject;
            ensure!(is_opaque, RuntimeError, "type {type_index} is not an opaque object type");
            Ok(new_object(type_index, CallerHandle(handle, deleter)).into_raw())
        })
    }

    fn TVMFFIGetCustomAllocator() -> *mut TVMFFICustomAllocator {
        let chosen = CUSTOM_ALLOCATOR.load(Ordering::Acquire);
        if chosen.is_null() { &raw mut DEFAULT_ALLOCATOR } else { chosen }
    }

    fn TVMFFISetCustomAllocator(allocator: *mut TVMFFICustomAllocator) -> c_int {
        CUSTOM_ALLOCATOR.store(allocator, Ordering::Release);
        0
    }

    fn TVMFFIAnyViewToOwnedAny(view: *const TVMFFIAny, out: *mut TVMFFIAny) -> c_int {
        returning(out, || {
            let value = required(view.cast::<Value>())?;
            // A `DLTensor*` cannot be owned, so it is copied as it is, and C keeps it alive.
            let is_borrowed_tensor = value.type_index() == kTVMFFIDLTensorPtr;
            Ok(if is_borrowed_tensor { *view } else { value.try_clone()?.into_raw() })
        })
    }

    fn TVMFFIStringFromByteArray(input: *const TVMFFIByteArray, out: *mut TVMFFIAny) -> c_int {
        returning(out.cast(), || Value::try_string(bytes(input)?))
    }

    fn TVMFFIBytesFromByteArray(input: *const TVMFFIByteArray, out: *mut TVMFFIAny) -> c_int {
        returning(out.cast(), || Bytes::try_new(bytes(input)?).map(Value::from))
    }

    fn TVMFFIBigIntFromByteArray(input: *const TVMFFIByteArray, out: *mut TVMFFIAny) -> c_int {
        returning(out, || {
            let (words, []) = bytes(input)?.as_chunks() else {
                fail!(ValueError, "an integer's bytes must be whole 64-bit words");
            };
            let words = try_collect(words.iter().map(|word| Ok(i64::from_ne_bytes(*word))))?;
            Ok(Value::from(BigInt::try_from_words(&words)?).into_raw())
        })
    }

    fn TVMFFIBigIntGetContentByteArray(value: *const TVMFFIAny) -> TVMFFIByteArray {
        let words = value.cast::<Value>().as_ref().and_then(Value::integer_words);
        let words = words.unwrap_or_default();
        TVMFFIByteArray { data: words.as_ptr().cast(), size: size_of_val(words) }
    }

    fn TVMFFIDataTypeFromString(text: *const TVMFFIByteArray, out: *mut DLDataType) -> c_int {
        returning(out, || Ok(String::from_utf8_lossy(bytes(text)?).parse::<DType>()?.into()))
    }

    fn TVMFFIDataTypeToString(dtype: *const DLDataType, out: *mut TVMFFIAny) -> c_int {
        returning(out, || Ok(Value::from(DType::from(*required(dtype)?).to_string()).into_raw()))
    }
}
