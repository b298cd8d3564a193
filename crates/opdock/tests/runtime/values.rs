//! Conversions between Rust's types and values, and the containers.

use crate::support::{Witness, show};
use opdock::{Array, BigInt, Device, Dict, Error, List, Map, Result, Value};
use opdock_testkit::assert_fails;
use std::collections::{BTreeMap, HashMap};

#[test]
fn numbers_that_do_not_fit_are_refused() -> Result<()> {
    assert_fails(Value::from(300).get::<u8>(), &["300 does not fit in u8"]);
    assert_fails(Value::from(-1).get::<usize>(), &["-1 does not fit in usize"]);
    assert_fails(Value::from(u64::MAX).get::<i64>(), &["18446744073709551615 does not fit"]);
    assert_fails(Value::from(BigInt::from_words(&[0, 0, 1])).get::<i128>(), &["does not fit"]);
    assert_fails(Value::from(1e300).get::<f32>(), &["does not fit in f32"]);
    assert_fails(Value::from(1.0).get::<i32>(), &["expected int, got float"]);
    for number in [0, -1, i128::from(i64::MIN) - 1, i128::from(u64::MAX), i128::MIN, i128::MAX] {
        assert_eq!(Value::from(number).get::<i128>()?, number);
        assert_eq!(show(number), number.to_string());
    }
    Ok(())
}

#[test]
fn collections_convert_both_ways() -> Result<()> {
    let nested = BTreeMap::from([("a".to_owned(), vec![(1_u8, Some(0.5)), (2, None)])]);
    let value = Value::from(nested.clone());
    assert_eq!(value.get::<BTreeMap<String, Vec<(u8, Option<f64>)>>>()?, nested);
    assert_fails(
        value.get::<HashMap<String, Vec<(u8, f64)>>>(),
        &[r#"entry "a": item 1: item 1: expected float, got None"#],
    );
    assert_fails(Value::from([1, 2, 3]).get::<(i32, i32)>(), &["expected 2 items, got 3"]);
    assert_eq!(Value::from(List::from_iter([1, 2])).get::<Vec<i32>>()?, [1, 2]);
    assert_eq!(show(value.get::<Dict>()?), show(value));
    Ok(())
}

#[test]
fn text_that_is_not_utf8_is_not_a_str() {
    let value = Value::string_from_bytes(b"caf\xe9");
    assert_eq!(value.as_string_bytes(), Some(&b"caf\xe9"[..]));
    assert_fails(value.to_str(), &["not UTF-8"]);
}

#[test]
fn devices_parse_and_print() -> Result<()> {
    assert_eq!("cuda:1".parse::<Device>()?, Device::cuda(1));
    assert_eq!(Value::from("cpu").get::<Device>()?, Device::CPU);
    assert_eq!(show(Device::opencl(2)), "opencl:2");
    assert_fails("cudo:0".parse::<Device>(), &["`cuda`"]);
    assert_fails("cuda:-1".parse::<Device>(), &["number"]);
    Ok(())
}

#[test]
fn changing_a_shared_map_leaves_the_other_alone() -> Result<()> {
    let original = Map::from_iter([("a", 1), ("b", 2)]);
    let mut changed = original.clone();
    assert_eq!(show(changed.insert("a", 3)?), "1");
    assert_eq!(show([original, changed]), r#"[{"a": 1, "b": 2}, {"a": 3, "b": 2}]"#);
    Ok(())
}

#[test]
fn threads_share_a_list_and_a_dict() {
    let (list, dict) = (List::new(), Dict::new());
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (list, dict) = (&list, &dict);
            scope.spawn(move || {
                for n in (0..2000).skip(thread).step_by(4) {
                    list.push(n);
                    dict.insert(n, n).unwrap();
                }
            });
        }
    });
    let mut numbers: Vec<i32> = Value::from(list).get().unwrap();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..2000));
    assert!((0..2000).all(|n| show(dict.get(n).unwrap()) == n.to_string()));
}

#[test]
fn deep_nesting_is_released_without_overflowing_the_stack() {
    let witness = Witness::default();
    let nested =
        (0..30_000).fold(Value::from(witness.function()), |inner, level| match level % 3 {
            0 => Array::from_iter([inner]).into(),
            1 => List::from_iter([inner]).into(),
            _ => Map::from_iter([(0, inner)]).into(),
        });
    drop(nested);
    assert!(!witness.is_held());

    let first = Error::from_parts(b"E", b"first", b"", None, Some(witness.function().into()));
    drop((0..30_000).fold(first, |cause, _| Error::from_parts(b"E", b"", b"", Some(cause), None)));
    assert!(!witness.is_held());
}

#[test]
fn what_threads_need_is_send_and_sync() {
    fn crosses_threads<T: Send + Sync + Into<Value>>(value: T) -> String {
        std::thread::scope(|scope| scope.spawn(|| value.into().type_name()).join().unwrap())
    }
    assert_eq!(crosses_threads(opdock::Tensor::zeros::<u8>(&[1]).unwrap()), "Tensor");
    assert_eq!(crosses_threads(Error::from("failed")), "Error");
    assert_eq!(crosses_threads(None::<opdock::Function>), "None");
    assert_eq!(crosses_threads(None::<opdock::Module>), "None");
    assert_eq!(crosses_threads(None::<opdock::Object>), "None");
}

#[test]
fn a_dtype_may_have_its_short_name() {
    let names = [("i8", "int8"), ("u64", "uint64"), ("bf16", "bfloat16"), ("f32x4", "float32x4")];
    for (short, long) in names.into_iter().chain([("fp4_e2m1fn_x2", "float4_e2m1fnx2")]) {
        assert_eq!(short.parse::<opdock::DType>().unwrap().to_string(), long);
    }
    opdock_testkit::assert_fails("f".parse::<opdock::DType>(), &["unknown dtype `f`"]);
}
