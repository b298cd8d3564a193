//! `opdock::reflect`, from Rust. Classes and hooks are tested from Python and C++.

use opdock::reflect::{self, Structural};
use opdock::{Array, Dict, Function, List, Map, Tensor, Value, registry};
use opdock_testkit::assert_fails;
use proptest::prelude::*;
use std::cmp::Ordering;

fn array<const N: usize>(items: [Value; N]) -> Value {
    Array::new(&items).into()
}

/// A value as JSON, since proptest wants a recipe that it can shrink.
fn recipes() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        Just("null".to_owned()),
        any::<bool>().prop_map(|flag| flag.to_string()),
        (-2..3i64).prop_map(|number| number.to_string()),
        Just("0.5".to_owned()),
        "\"[a-b]{0,9}\"",
    ];
    leaf.prop_recursive(3, 24, 3, |inner| {
        let entry = ("[a-c]", inner.clone()).prop_map(|(key, value)| format!("\"{key}\":{value}"));
        prop_oneof![
            prop::collection::vec(inner, 0..3).prop_map(|items| format!("[{}]", items.join(","))),
            prop::collection::vec(entry, 0..3).prop_map(|all| format!("{{{}}}", all.join(","))),
        ]
    })
}

proptest! {
    #[test]
    fn copies_and_stored_graphs_equal_their_original(recipe in recipes()) {
        let value = opdock::json::parse(&recipe).unwrap();
        let graph = reflect::to_json_graph(&value, &Value::NONE).unwrap();
        let graph = opdock::json::parse(&opdock::json::stringify(&graph, None).unwrap()).unwrap();
        for twin in [reflect::deep_copy(&value).unwrap(), reflect::from_json_graph(&graph).unwrap()] {
            prop_assert_eq!(reflect::compare(&value, &twin).unwrap(), Ordering::Equal);
            prop_assert_eq!(reflect::repr(&value).unwrap(), reflect::repr(&twin).unwrap());
            prop_assert_eq!(reflect::hash(&value).unwrap(), reflect::hash(&twin).unwrap());
            prop_assert_eq!(Structural::new().hash(&value).unwrap(), Structural::new().hash(&twin).unwrap());
        }
    }

    #[test]
    fn equality_agrees_with_serde(a in recipes(), b in recipes()) {
        let expected = a.parse::<serde_json::Value>().unwrap() == b.parse::<serde_json::Value>().unwrap();
        let (a, b) = (opdock::json::parse(&a).unwrap(), opdock::json::parse(&b).unwrap());
        prop_assert_eq!(reflect::equal(&a, &b).unwrap(), expected);
        prop_assert_eq!(Structural::new().equal(&a, &b).unwrap(), expected);
        prop_assert_eq!(Structural::new().first_mismatch(&a, &b).unwrap().is_none(), expected);
    }

    #[test]
    fn integers_of_any_size_are_ordered_and_stored(a: i128, b: i128, shift in 0..128u32) {
        let (a, b): (i128, i128) = (a >> shift, b >> (shift / 2));
        prop_assert_eq!(reflect::compare(&a.into(), &b.into()).unwrap(), a.cmp(&b));
        let graph = reflect::to_json_graph(&a.into(), &Value::NONE).unwrap();
        prop_assert_eq!(reflect::from_json_graph(&graph).unwrap().get::<i128>().unwrap(), a);
    }
}

#[test]
fn a_mismatch_has_a_path_on_each_side() {
    let config = |layers: Vec<i32>| Value::from(Map::from_iter([("layers", layers)]));
    let found = Structural::new().first_mismatch(&config(vec![1, 2]), &config(vec![1])).unwrap();
    let (left, right) = found.unwrap();
    assert_eq!(left.to_string(), r#"<root>["layers"][1]"#);
    assert_eq!(right.to_string(), r#"<root>["layers"][<missing:1>]"#);
}

#[test]
fn tensors_are_compared_by_their_elements() {
    let tensor =
        |elements: Vec<f32>| Tensor::from_vec(elements.clone(), &[elements.len()]).unwrap();
    let strided = Value::from(tensor(vec![1.0, 9.0, 2.0]).as_strided(&[2], &[2], 0).unwrap());
    let (same, other) = (tensor(vec![1.0, 2.0]).into(), tensor(vec![1.0, 3.0]).into());
    assert!(Structural::new().equal(&strided, &same).unwrap());
    assert_eq!(Structural::new().hash(&strided).unwrap(), Structural::new().hash(&same).unwrap());
    assert!(!Structural::new().equal(&same, &other).unwrap());
    assert!(Structural::new().skip_tensor_content(true).equal(&same, &other).unwrap());
}

#[test]
fn equal_cycles_hash_alike_however_they_are_unrolled() {
    let (short, long, rest) = (List::from_iter([1]), List::from_iter([1]), List::from_iter([1]));
    short.push(short.clone());
    long.push(rest.clone());
    rest.push(long.clone());
    let (a, b) = (short.clone().into(), long.into());
    assert!(reflect::equal(&a, &b).unwrap());
    assert_eq!(reflect::hash(&a).unwrap(), reflect::hash(&b).unwrap());
    assert_eq!(reflect::repr(&b).unwrap(), "[1, [1, ...]]");
    short.set(0, 2).unwrap();
    assert_ne!(reflect::hash(&a).unwrap(), reflect::hash(&b).unwrap());
    [short, rest].iter().for_each(|list| _ = list.splice(.., Vec::new()));
}

#[test]
fn a_copy_keeps_sharing_and_cycles() {
    let dict = Dict::new();
    let root = array([dict.clone().into(), dict.clone().into()]);
    dict.insert("root", root.clone()).unwrap();
    let copy: Array = reflect::deep_copy(&root).unwrap().get().unwrap();
    assert_eq!(copy[0].as_object(), copy[1].as_object());
    assert_ne!(copy[0].as_object(), Some(dict.as_object()));
    let back = copy[0].get::<Dict>().unwrap().get("root").unwrap().unwrap();
    assert_eq!(back.as_object(), Some(copy.as_object()));
    [dict, copy[0].get().unwrap()].iter().for_each(Dict::clear);
}

#[test]
fn shared_parts_are_not_traversed_again() {
    let doubled = || (0..200).fold(Value::from(1), |part, _| array([part.clone(), part]));
    assert!(reflect::equal(&doubled(), &reflect::deep_copy(&doubled()).unwrap()).unwrap());
    assert_eq!(reflect::hash(&doubled()).unwrap(), reflect::hash(&doubled()).unwrap());
    assert_fails(reflect::repr(&doubled()), &["text is over"]);
}

#[test]
fn a_damaged_graph_says_what_is_wrong() {
    let read = |nodes: &str| {
        reflect::from_json_graph(&opdock::json::parse(&format!(
            r#"{{"root_index":0,"nodes":[{nodes}]}}"#
        ))?)
    };
    assert_fails(read(""), &["there is no node 0"]);
    assert_fails(read("1"), &["node 0", "expected Map"]);
    assert_fails(read(r#"{"type":"ffi.Array","data":[0]}"#), &["node 0 contains itself"]);
    assert_fails(read(r#"{"type":"ffi.Array","data":[-1]}"#), &["there is no node -1"]);
    assert_fails(read(r#"{"type":"ffi.Arrai","data":[]}"#), &["no type `ffi.Arrai`", "ffi.Array"]);
    assert_fails(
        read(r#"{"type":"ffi.Map","data":[1]},{"type":"None"}"#),
        &["key without a value"],
    );
    assert_fails(read(r#"{"type":"ffi.Bytes","data":"!"}"#), &["ffi.Bytes"]);
    assert_fails(read(r#"{"type":"ffi.Function","data":{}}"#), &["ffi.Function", "creation"]);
    assert_fails(read(r#"{"type":"ffi.Enum","data":"red"}"#), &["has no member"]);
    let path = r#"{"type":"ffi.reflection.AccessPath","data":{"parent":1,"step":1,"depth":0}}"#;
    assert_fails(read(&format!(r#"{path},{{"type":"int","data":1}}"#)), &["'parent'", "got int"]);
}

#[test]
fn rewriting_leaves_what_safe_code_can_see_unchanged() {
    let root = array([array([1.into()]), Map::from_iter([("key", 2)]).into()]);
    let callbacks = vec![(opdock::abi::kTVMFFIInt, Function::new(|number: i64| number + 10))];
    let map = registry::get("ffi.StructuralMap").unwrap();
    let mapped = map.call((&root, callbacks, Array::new(&[]), 1)).unwrap();
    assert_eq!(reflect::repr(&mapped).unwrap(), r#"((11,), {"key": 12})"#);
    assert_eq!(reflect::repr(&root).unwrap(), r#"((1,), {"key": 2})"#);
}

#[test]
fn functions_that_take_addresses_refuse_safe_code() {
    for name in ["ffi.MakeFieldSetter", "ffi._PyClassRegisterTypeAttrColumns"] {
        assert_fails(registry::get(name).unwrap().call((1, 1, 1)), &[name, "is unsafe"]);
    }
}

/// A dict of strings on the heap, in which two keys have come to be equal since they were added.
fn dict_with_equal_keys() -> opdock::Result<Dict> {
    let make_key = registry::get("ffi.StructuralKey")?;
    let lists = [0; 3].map(|item| List::from_iter([item]));
    let keys = lists.each_ref().map(|list| make_key.call((list,)).unwrap());
    lists[1].push(1);
    lists[2].push(2);
    let dict = Dict::from_entries((0..5).map(|filler| (filler.into(), Value::NONE)))?;
    for (key, name) in keys.iter().zip(["first", "second", "third"]) {
        dict.insert(key.clone(), format!("the {name} string"))?;
    }
    // This puts the third before the second in their chain.
    dict.remove(keys[0].clone())?;
    lists[2].set(1, 1)?;
    Ok(dict)
}

#[test]
fn rewriting_in_place_replaces_each_value_where_it_is() -> opdock::Result<()> {
    let fresh = Function::new(|_: f64| dict_with_equal_keys());
    let rename = Function::new(|text: &str| format!("{text}!"));
    let callbacks = vec![(opdock::abi::kTVMFFIFloat, fresh), (opdock::abi::kTVMFFIStr, rename)];
    let mapped = registry::get("ffi.StructuralMap")?.call((1.0, callbacks, Array::new(&[]), 0))?;
    let values = mapped.entries().unwrap().into_iter().skip(5).map(|(_, value)| value.get());
    assert_eq!(
        values.collect::<opdock::Result<Vec<String>>>()?,
        ["the second string!", "the third string!"]
    );
    Ok(())
}

#[test]
fn a_cycle_of_any_length_is_found_at_any_depth() {
    for (lead, length) in [(0, 1), (0, 33), (100, 2), (40, 1000)] {
        let first = List::new();
        let wrap = |inner: Value, levels| (0..levels).fold(inner, |inner, _| array([inner]));
        first.push(wrap(first.clone().into(), length - 1));
        let root = wrap(first.clone().into(), lead);
        assert_fails(Structural::new().hash(&root), &["contains itself"]);
        assert_fails(Structural::new().equal(&root, &root), &["contains itself"]);
        assert_fails(reflect::to_json_graph(&root, &Value::NONE), &["contains itself"]);
        first.splice(.., Vec::<Value>::new()).unwrap();
    }
}
