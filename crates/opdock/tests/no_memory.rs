//! Under a limit on memory, what would need more gives a `MemoryError`, and the process goes on.

#![cfg(target_os = "linux")]

use opdock::abi::{TVMFFIAny, TVMFFIByteArray, kTVMFFIByteArrayPtr};
use opdock::{Array, BigInt, Bytes, Dict, Function, List, Map, Result, Shape, Tensor, Value};
use opdock::{json, registry};
use opdock_testkit::is_own_process;

const BIG: usize = 24 << 20;

/// Leaves the process a few megabytes more than it has.
fn limit_memory() {
    unsafe extern "C" {
        fn setrlimit(resource: i32, limits: &[u64; 2]) -> i32;
    }
    const ADDRESS_SPACE: i32 = 9;
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    let bytes = size.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10;
    // SAFETY: the function only reads the two limits.
    assert_eq!(unsafe { setrlimit(ADDRESS_SPACE, &[bytes + (4 << 20); 2]) }, 0);
}

/// A thread's own arena would have room to spare, and an emulator keeps the limit to itself.
fn is_limited_process() -> bool {
    std::env::var_os("OPDOCK_TEST_EMULATOR").is_none()
        && is_own_process(&[("MALLOC_ARENA_MAX", "1"), ("RUST_BACKTRACE", "0")])
}

#[track_caller]
fn assert_no_memory<T>(result: Result<T>) {
    let Err(error) = result else { panic!("expected a MemoryError") };
    assert_eq!(error.kind(), "MemoryError", "{error}");
}

fn global(name: &str, args: impl opdock::Args) -> Result<Value> {
    registry::get(name)?.call(args)
}

#[test]
fn a_large_value_is_a_memory_error() -> Result<()> {
    if !is_limited_process() {
        return Ok(());
    }
    let (text, words) = ("x".repeat(BIG), vec![1_i64; BIG / 8]);
    let items = vec![Value::NONE; BIG / 16];
    let (string, quoted) = (Value::from(&text), format!("\"{text}\""));
    let (array, list) = (Value::from(Array::new(&items)), List::from_iter(items.iter().cloned()));
    let tensor = Tensor::zeros::<u8>(&[BIG])?;
    let copy = Function::new(|text: &str| Bytes::new(text));
    let bytes = TVMFFIByteArray::new(&text);
    let borrowed = [TVMFFIAny::from_ptr(kTVMFFIByteArrayPtr, &bytes)];
    // SAFETY: the bytes outlive the value.
    let borrowed = unsafe { Value::borrow_raw(&borrowed) };
    global("ffi.List", ())?;
    limit_memory();

    assert_no_memory(Value::try_string(&text));
    assert_no_memory(Bytes::try_new(&text));
    assert_no_memory(BigInt::try_from_words(&words));
    assert_no_memory(Shape::try_new(&words));
    assert_no_memory(Array::try_new(&items));
    assert_no_memory(Map::from_entries((0..BIG).map(|key| (key.into(), Value::NONE))));
    assert_no_memory(string.get::<String>());
    assert_no_memory(array.get::<Vec<Value>>());
    assert_no_memory(array.get::<List>());
    assert_no_memory(tensor.to_vec::<u8>());
    assert_no_memory(tensor.to_contiguous());
    assert_no_memory(copy.call((&text,)));
    assert_no_memory(copy.call((&string,)));
    assert_no_memory(json::parse(&quoted));
    assert_no_memory(json::stringify(&string, None));
    assert_no_memory(global("ffi.Bytes", borrowed));
    assert_no_memory(global("ffi.Array", borrowed));
    assert_no_memory(global("ffi.List", &items[..]));
    assert_no_memory(global("ffi.ListAppend", (&list, 1)));
    assert_no_memory(global("ffi.ListInsert", (&list, 0, 1)));
    assert_eq!(list.len(), items.len());
    let mut made = TVMFFIAny::NONE;
    // SAFETY: both pointers are valid.
    let status = unsafe { opdock::runtime::entry::TVMFFIStringFromByteArray(&bytes, &mut made) };
    assert_no_memory(opdock::internal::status(status));
    #[cfg(feature = "reflect")]
    {
        assert_no_memory(opdock::reflect::repr(&string));
        assert_no_memory(opdock::reflect::deep_copy(&array));
        assert_no_memory(opdock::reflect::hash(&array));
        assert_no_memory(opdock::reflect::to_json_graph(&array, &Value::NONE));
    }

    let dict = Dict::new();
    assert_no_memory((0..BIG).try_for_each(|key| dict.insert(key, ()).map(drop)));
    assert!((0..dict.len()).all(|key| dict.get(key).is_ok_and(|found| found.is_some())));
    Ok(())
}

#[test]
fn many_small_values_are_a_memory_error() -> Result<()> {
    if !is_limited_process() {
        return Ok(());
    }
    let nested = |inner: String| format!("[{}]", vec![inner; 60].join(","));
    let document = nested(nested(nested(r#"["longer than seven bytes"]"#.to_owned())));
    let (parse, document) = (registry::get("ffi.json.Parse")?, Value::from(document));
    let mut kept = Vec::with_capacity(1 << 20);
    limit_memory();

    assert_no_memory(parse.call((&document,)));
    // Here nothing is freed before the error is made.
    let fill = |_| Value::try_string("longer than seven bytes").map(|text| kept.push(text));
    assert_no_memory((0..1 << 20).try_for_each(fill));
    kept.clear();
    assert_eq!(parse.call_as::<Vec<i64>>(("[1]",))?, [1]);
    Ok(())
}
