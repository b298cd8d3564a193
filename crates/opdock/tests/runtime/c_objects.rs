//! The C functions for values, counts, functions, errors and types.

use crate::support::{c, oracle, out};
use opdock::abi::*;
use opdock::internal::{body, status};
use opdock::runtime::entry::*;
use opdock::types::TypeInfo;
use opdock::{DType, Error, Function, Object, Result, Value};
use opdock_testkit::assert_fails;
use std::ptr::{null, null_mut};

fn text(text: &str) -> TVMFFIByteArray {
    TVMFFIByteArray::new(text)
}

/// A deleter whose handle is a counter.
unsafe extern "C" fn count_call(counter: *mut c_void) {
    // SAFETY: `counter` points to a `u32` that outlives the object, and is not borrowed meanwhile.
    unsafe { *counter.cast::<u32>() += 1 }
}

#[test]
fn every_dtype_parses_and_prints_as_under_the_reference() -> Result<()> {
    let names = "bool int int1 int4 int8 uint16 uint64 float float16 float64 bfloat16 handle \
        int8x4 float32x16 boolx4 float8_e3m4 float8_e4m3 float8_e4m3b11fnuz float8_e4m3fn \
        float8_e4m3fnx4 float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float6_e2m3fn \
        float6_e3m2fn float4_e2m1fn float4_e2m1fnx2 float32xvscalex4 void";
    let names = Vec::from_iter(names.split(' '));
    let Some(reference) = oracle(&[&["dtypes"], &names[..]].concat()) else { return Ok(()) };
    for (at, name) in names.into_iter().enumerate() {
        // SAFETY: the pointers are valid, and the string is handed over.
        let (dtype, printed) = unsafe {
            let dtype = out(|dtype| c!(TVMFFIDataTypeFromString(&text(name), dtype)))?;
            (dtype, Value::from_raw(out(|printed| c!(TVMFFIDataTypeToString(&dtype, printed)))?))
        };
        let ours = serde_json::json!([dtype.code, dtype.bits, dtype.lanes, printed.to_str()?]);
        assert_eq!(ours, reference[at], "{name}");
    }
    Ok(())
}

#[test]
fn unusual_dtypes_print_as_they_parse() -> Result<()> {
    assert_eq!(DType::new(130, 16, 1).to_string().parse::<DType>()?, DType::new(130, 16, 1));
    assert_eq!("complex64".parse::<DType>()?, DType::new(5, 64, 1));
    assert_eq!("handle32".parse::<DType>()?.to_string(), "handle32");
    assert_eq!(DType::new(5, 128, 2).to_string(), "complex128x2");
    Ok(())
}

#[test]
fn a_bad_dtype_is_an_error() {
    for name in ["flaot32", "int0", "int300", "float32x0", "int8x", "x4", "float32 ", "é"] {
        assert_fails(name.parse::<DType>(), &["unknown dtype", name]);
    }
}

#[test]
fn big_integers_take_their_shortest_form() -> Result<()> {
    let cases: [(&[i64], &[i64], i32); 5] = [
        (&[], &[0], kTVMFFIInt),
        (&[-5, -1, -1], &[-5], kTVMFFIInt),
        (&[5, 0], &[5], kTVMFFIInt),
        (&[-1, 0, 0], &[-1, 0], kTVMFFIBigInt),
        (&[1, 2, -3], &[1, 2, -3], kTVMFFIBigInt),
    ];
    let bytes = |words: &[i64]| Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes()));
    // SAFETY: the pointers are valid, and each integer is handed over.
    unsafe {
        let make = |bytes: &[u8]| {
            out(|value| c!(TVMFFIBigIntFromByteArray(&TVMFFIByteArray::new(bytes), value)))
        };
        for (given, kept, type_index) in cases {
            let value = Value::from_raw(make(&bytes(given))?);
            assert_eq!(value.type_index(), type_index);
            assert_eq!(TVMFFIBigIntGetContentByteArray(value.as_raw()).as_slice(), bytes(kept));
        }
        assert_fails(make(&[1, 2, 3]), &["whole 64-bit words"]);
    }
    Ok(())
}

#[test]
fn borrowed_text_becomes_owned_and_ends_in_nul() -> Result<()> {
    let (short, long) = (c"7 bytes", text("eight by"));
    let views = [
        TVMFFIAny::from_ptr(kTVMFFIRawStr, short.as_ptr()),
        TVMFFIAny::from_ptr(kTVMFFIByteArrayPtr, &raw const long),
    ];
    // SAFETY: the pointers are valid, each result is handed over, and the NUL follows the text.
    unsafe {
        let [short, long] =
            views.map(|view| out(|owned| c!(TVMFFIAnyViewToOwnedAny(&view, owned))));
        let (short, long) = (short?, Value::from_raw(long?));
        assert_eq!((short.type_index, short.small_str_len), (kTVMFFISmallStr, 7));
        assert_eq!(short.v_uint64.to_le_bytes(), *b"7 bytes\0");
        assert_eq!(long.type_index(), kTVMFFIBytes);
        let cell = *body::<TVMFFIByteArray>(long.as_raw().ptr());
        assert_eq!(std::ffi::CStr::from_ptr(cell.data.cast()), c"eight by");
    }
    Ok(())
}

#[test]
fn a_weak_reference_splits_the_deleter_into_two_phases() {
    #[repr(C)]
    struct Foreign(TVMFFIObject, Vec<c_int>);
    unsafe extern "C" fn record(object: *mut c_void, flags: c_int) {
        // SAFETY: this is the deleter of a `Foreign`.
        unsafe { (*object.cast::<Foreign>()).1.push(flags) }
    }
    let phases = |with_weak: bool, deleter| {
        let (combined_ref_count, type_index) = (1 << 32 | 1, kTVMFFIObject);
        let header = TVMFFIObject { combined_ref_count, type_index, __padding: 0, deleter };
        let mut foreign = Foreign(header, Vec::new());
        let handle: TVMFFIObjectHandle = (&raw mut foreign).cast();
        // SAFETY: the object outlives its references, each of which is released once.
        unsafe {
            let weak = with_weak.then(|| Object::borrow_raw(&handle).unwrap().downgrade());
            TVMFFIObjectIncRef(handle);
            assert_eq!((*handle).combined_ref_count, (1 + u64::from(with_weak)) << 32 | 2);
            TVMFFIObjectDecRef(handle);
            assert!(weak.iter().all(|weak| weak.upgrade().is_some()));
            TVMFFIObjectDecRef(handle);
            assert!(weak.iter().all(|weak| weak.upgrade().is_none()));
        }
        foreign.1
    };
    assert_eq!(phases(false, Some(record)), [kTVMFFIObjectDeleterFlagBitMaskBoth]);
    assert_eq!(
        phases(true, Some(record)),
        [kTVMFFIObjectDeleterFlagBitMaskStrong, kTVMFFIObjectDeleterFlagBitMaskWeak]
    );
    assert_eq!(phases(true, None), [0; 0]);
}

#[test]
fn a_function_and_an_opaque_object_free_their_handles_once() -> Result<()> {
    unsafe extern "C" fn count_args(
        _: *mut c_void,
        _: *const TVMFFIAny,
        count: i32,
        result: *mut TVMFFIAny,
    ) -> c_int {
        // SAFETY: the ABI passes a result slot.
        unsafe { result.write(TVMFFIAny::new(kTVMFFIInt, count as u64)) };
        0
    }
    let mut freed = 0_u32;
    let (counter, free) = ((&raw mut freed).cast(), Some(count_call as TVMFFIDeleter));
    // SAFETY: the counter outlives both objects, which are handed over.
    unsafe {
        let handle = out(|made| c!(TVMFFIFunctionCreate(counter, Some(count_args), free, made)))?;
        let function: Function = Object::from_raw(handle).unwrap().downcast().unwrap();
        assert_eq!(function.call_as::<i32>((0, 0, 0))?, 3);
        assert_eq!(
            out(|result| c!(TVMFFIFunctionCall(handle, null_mut(), 0, result)))?.type_index,
            kTVMFFIInt
        );

        let opaque =
            out(|made| c!(TVMFFIObjectCreateOpaque(counter, kTVMFFIOpaquePyObject, free, made)))?;
        assert_eq!((*body::<TVMFFIOpaqueObjectCell>(opaque)).handle, counter);
        assert_fails(
            out(|result| c!(TVMFFIFunctionCall(opaque, null_mut(), 0, result))),
            &["not a function"],
        );
        TVMFFIObjectDecRef(opaque);
    }
    assert_eq!(freed, 2);
    Ok(())
}

#[test]
fn errors_are_raised_per_thread_and_taken_once() -> Result<()> {
    let mut parts = [c"two ".as_ptr(), null(), c"parts".as_ptr()];
    // SAFETY: the strings end in NUL, and a null part is skipped.
    unsafe { TVMFFIErrorSetRaisedFromCStrParts(c"TypeError".as_ptr(), parts.as_mut_ptr(), 3) };
    assert_fails(std::thread::spawn(|| status(-1)).join().unwrap(), &["without raising"]);
    let cause = status(-1).unwrap_err();
    assert_eq!((cause.kind(), &*cause.message()), ("TypeError", "two parts"));
    assert_fails(status(-1), &["without raising"]);

    let (kind, message, first) = (text("Custom"), text("outer"), text("first\n"));
    let cause = cause.as_object().as_raw();
    // SAFETY: the pointers are valid, the error is handed over, and nothing else uses it.
    unsafe {
        let handle = out(|made| {
            c!(TVMFFIErrorCreateWithCauseAndExtraContext(
                &kind,
                &message,
                &first,
                cause,
                null_mut(),
                made
            ))
        })?;
        let error: Error = Object::from_raw(handle).unwrap().downcast().unwrap();
        let update = (*body::<TVMFFIErrorCell>(handle)).update_backtrace.unwrap();
        update(handle, &text("second\n"), kTVMFFIBacktraceUpdateModeAppend);
        assert_eq!(error.backtrace(), "first\nsecond\n");
        update(handle, &text("only"), kTVMFFIBacktraceUpdateModeReplace);
        assert_eq!(format!("{error:?}"), "Custom: outer\ncaused by TypeError: two parts\nonly");
    }
    Ok(())
}

#[test]
fn a_null_pointer_is_an_error() {
    // SAFETY: the runtime checks each of these pointers.
    let outcomes = unsafe {
        [
            c!(TVMFFIFunctionGetGlobal(null(), &mut null_mut())),
            c!(TVMFFIFunctionGetGlobal(&text("ffi.Array"), null_mut())),
            c!(TVMFFIFunctionSetGlobal(&text("c_objects.null"), null_mut(), 0)),
            c!(TVMFFIFunctionCall(null_mut(), null_mut(), 0, &mut TVMFFIAny::default())),
            c!(TVMFFITensorFromDLPackVersioned(null_mut(), 0, 0, &mut null_mut())),
            c!(TVMFFITypeRegisterField(kTVMFFIObject, null())),
        ]
    };
    assert!(outcomes.iter().all(Result::is_err), "{outcomes:?}");
}

#[test]
fn types_have_ancestors_and_attributes() -> Result<()> {
    // SAFETY: the pointers are valid, and the runtime copies what it keeps.
    unsafe {
        let declare =
            |key, depth, parent| TVMFFITypeGetOrAllocIndex(&text(key), -1, depth, 0, 1, parent);
        let base = declare("c_objects.Base", 1, kTVMFFIObject);
        let derived = declare("c_objects.Derived", 2, base);
        assert_eq!(declare("c_objects.Base", 1, kTVMFFIObject), base);
        assert_eq!(
            out(|index| c!(TVMFFITypeKeyToIndex(&text("c_objects.Derived"), index)))?,
            derived
        );
        assert!(out(|index| c!(TVMFFITypeKeyToIndex(&text("c_objects.None"), index))).is_err());

        let name = text("c_objects.colour");
        assert!(TVMFFIGetTypeAttrColumn(&name).is_null());
        c!(TVMFFITypeRegisterAttr(base, &name, Value::from("ultramarine").as_raw()))?;
        assert_eq!((*TVMFFIGetTypeAttrColumn(&name)).begin_index, 0);
    }
    let [base, derived] =
        ["c_objects.Base", "c_objects.Derived"].map(|key| TypeInfo::get(key).unwrap());
    let lineage = Vec::from_iter(derived.lineage().map(TypeInfo::key));
    assert_eq!(lineage, ["ffi.Object", "c_objects.Base", "c_objects.Derived"]);
    assert_eq!(base.attribute("c_objects.colour").unwrap().to_str()?, "ultramarine");
    assert!(derived.attribute("c_objects.colour").is_none() && !base.is_a(derived));
    Ok(())
}

#[test]
fn the_default_object_allocator_aligns_and_frees() {
    // SAFETY: the header that frees a space comes right before it.
    unsafe {
        let allocator = &*TVMFFIGetCustomAllocator();
        let space = allocator.allocate.unwrap()(100, 128, kTVMFFIObject, allocator.context);
        assert!(space.addr().is_multiple_of(128));
        space.write_bytes(0xff, 100);
        (*space.cast::<TVMFFIObjectAllocHeader>().sub(1)).delete_space.unwrap()(space);
    }
}
