//! The `ffi.*` global functions, as a language without the C++ headers uses them.

use crate::support::{global, load, show};
use opdock::{
    Array, Bytes, DType, Device, Dict, Function, List, Map, Object, Result, Tensor, Value,
};
use opdock_testkit::{assert_fails, cached_plugin, prerequisite};

fn error_kind(name: &str, args: impl opdock::Args) -> String {
    global::<Value>(name, args).unwrap_err().kind().to_owned()
}

#[test]
fn arrays_shapes_and_text() -> Result<()> {
    let array: Array = global("ffi.Array", (1, "a long enough string", ()))?;
    assert_eq!(global::<usize>("ffi.ArraySize", (&array,))?, 3);
    assert_eq!(global::<String>("ffi.ArrayGetItem", (&array, 1))?, "a long enough string");
    assert!(global::<bool>("ffi.ArrayContains", (&array, "a long enough string"))?);
    assert!(!global::<bool>("ffi.ArrayContains", (&array, 1.0))?);
    for index in [-1, 3] {
        assert_eq!(error_kind("ffi.ArrayGetItem", (&array, index)), "IndexError");
    }
    assert_eq!(*global::<opdock::Shape>("ffi.Shape", (2, 3))?, [2, 3]);
    assert_eq!(error_kind("ffi.Shape", (2, "3")), "ValueError");
    assert_eq!(global::<String>("ffi.String", ("text",))?, "text");
    assert_eq!(*global::<Bytes>("ffi.Bytes", (Bytes::new([0, 255]),))?, [0, 255]);
    Ok(())
}

#[test]
fn lists() -> Result<()> {
    let list: List = global("ffi.List", (0, 1, 2))?;
    let now = || show(list.clone());
    global::<()>("ffi.ListAppend", (&list, 3))?;
    global::<()>("ffi.ListInsert", (&list, 0, "first"))?;
    global::<()>("ffi.ListSetItem", (&list, 2, 10))?;
    global::<()>("ffi.ListReserve", (&list, 100))?;
    assert_eq!(now(), r#"["first", 0, 10, 2, 3]"#);
    assert_eq!(global::<String>("ffi.ListPop", (&list, 0))?, "first");
    global::<()>("ffi.ListReplaceSlice", (&list, 1, 2, [7, 8, 9]))?;
    global::<()>("ffi.ListReverse", (&list,))?;
    assert_eq!(now(), "[3, 2, 9, 8, 7, 0]");
    global::<()>("ffi.ListErase", (&list, 5))?;
    global::<()>("ffi.ListEraseRange", (&list, 0, 2))?;
    assert_eq!(global::<i64>("ffi.ListGetItem", (&list, 2))?, 7);
    assert!(global::<bool>("ffi.ListContains", (&list, 8))?);

    for index in [-1, 3, i64::MAX] {
        for name in ["ffi.ListGetItem", "ffi.ListPop", "ffi.ListErase"] {
            assert_eq!(error_kind(name, (&list, index)), "IndexError");
        }
        assert_eq!(error_kind("ffi.ListSetItem", (&list, index, 0)), "IndexError");
    }
    assert_eq!(error_kind("ffi.ListEraseRange", (&list, 2, 1)), "IndexError");
    assert_eq!(now(), "[9, 8, 7]");
    global::<()>("ffi.ListClear", (&list,))?;
    assert_eq!(global::<usize>("ffi.ListSize", (&list,))?, 0);
    Ok(())
}

#[test]
fn maps_and_dicts() -> Result<()> {
    let missing: Object = global("ffi.GetInvalidObject", ())?;
    for kind in ["ffi.Map", "ffi.Dict"] {
        let named = |action: &str| format!("{kind}{action}");
        let table: Value = global(kind, ("a", 1, u64::MAX, 2, "a", 3))?;
        assert_eq!(global::<usize>(&named("Size"), (&table,))?, 2);
        assert_eq!(global::<usize>(&named("Count"), (&table, "b"))?, 0);
        assert_eq!(global::<i64>(&named("GetItem"), (&table, u64::MAX))?, 2);
        assert_eq!(global::<Object>(&named("GetItemOrMissing"), (&table, "b"))?, missing);
        assert_eq!(error_kind(&named("GetItem"), (&table, "b")), "KeyError");
        assert_eq!(error_kind(kind, ("a key alone",)), "TypeError");

        let cursor: Function = global(&named("ForwardIterFunctor"), (&table,))?;
        let steps = [0, 1, 2, 1, 2].map(|command| cursor.call((command,)).unwrap());
        assert_eq!(show(steps), r#"["a", 3, true, 2, false]"#);
    }
    let dict = Dict::new();
    global::<()>("ffi.DictSetItem", (&dict, "kept", 1))?;
    global::<()>("ffi.DictSetItem", (&dict, "erased", 2))?;
    global::<()>("ffi.DictErase", (&dict, "erased"))?;
    assert_eq!(show(dict.clone()), r#"{"kept": 1}"#);
    global::<()>("ffi.DictClear", (&dict,))?;
    assert!(dict.is_empty());
    Ok(())
}

#[test]
fn the_first_accelerator_is_found_in_a_container_that_holds_itself() -> Result<()> {
    let (data, device) = (std::ptr::null_mut(), Device::cuda(3));
    // SAFETY: the tensor has no elements.
    let remote = unsafe { Tensor::from_raw_parts(data, &[0], None, DType::F32, device, ()) }?;
    let list = List::from_iter([Tensor::zeros::<f32>(&[1])?]);
    list.push(list.clone());
    assert_eq!(global::<Device>("ffi.ContainerFindFirstNonCPUDevice", (&list,))?, Device::CPU);
    list.push(Map::from_iter([("weights", remote)]));
    assert_eq!(global::<Device>("ffi.ContainerFindFirstNonCPUDevice", (&list,))?, device);
    list.splice(.., Vec::new()).map(drop)
}

#[test]
fn json_agrees_with_serde() -> Result<()> {
    let text = r#" {"z": [1, -2.5e3, true, null, {}], "a\n\u00e9\ud83d\ude00": "\"\\\u0001",
        "max": 9223372036854775807, "empty": []} "#;
    let by_serde =
        |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap().to_string();
    let value: Value = global("ffi.json.Parse", (text,))?;
    for indent in [None, Some(2)] {
        let printed: String = global("ffi.json.Stringify", (&value, indent))?;
        assert_eq!(
            (by_serde(&printed), printed.contains('\n')),
            (by_serde(text), indent.is_some())
        );
    }
    for bad in ["", "[1,", "{1: 2}", "\"open", "nul", "1 2", &"[".repeat(100_000)] {
        assert_eq!(error_kind("ffi.json.Parse", (bad,)), "ValueError");
    }
    assert!(global::<String>("ffi.json.Stringify", (Function::new(|| ()), ())).is_err());
    Ok(())
}

#[test]
fn objects_are_made_from_their_reflected_fields() -> Result<()> {
    let Some(headers) = prerequisite("headers/0.1.16") else { return Ok(()) };
    load(cached_plugin("tests/fixtures/record.cc", &[&format!("-I{}", headers.display())]))?;
    let fields = |object: Object| show(["name", "size"].map(|name| object.field(name).unwrap()));
    let key = "record.Record";
    let by_name: Object = global("ffi.GetKwargsObject", ())?;

    assert_eq!(fields(Object::construct(key, ("n",))?), r#"["n", 8]"#);
    assert_eq!(fields(Object::construct(key, ("n", &by_name, "size", 3))?), r#"["n", 3]"#);
    let packed = global("ffi.MakeObjectFromPackedArgs", (key, "size", 1, "name", "p"))?;
    assert_eq!(fields(packed), r#"["p", 1]"#);
    assert!(global::<Vec<String>>("ffi.GetRegisteredTypeKeys", ())?.contains(&key.into()));

    assert_fails(Object::construct(key, ()), &["missing", "'name'"]);
    assert_fails(Object::construct(key, ("n", 1, 2)), &["at most 2"]);
    assert_fails(
        Object::construct(key, ("n", "big")),
        &["record.Record.__ffi_init__() field 'size'"],
    );
    assert_fails(Object::construct(key, ("n", &by_name, "name", "m")), &["multiple values"]);
    assert_fails(Object::construct(key, ("n", &by_name, "sise", 1)), &["'sise'", "`size`"]);
    Ok(())
}
