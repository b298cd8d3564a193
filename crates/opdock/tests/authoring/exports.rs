//! A Rust plugin, really built and loaded.

use opdock::{DType, Device, Function, Module, Object, Result, Tensor, registry};
use opdock_testkit::{assert_fails, rust_plugin};
use std::collections::BTreeMap;
use std::sync::LazyLock;

static PLUGIN: LazyLock<Module> =
    // SAFETY: this is the test's own plugin.
    LazyLock::new(|| unsafe { Module::load(rust_plugin("showcase")) }.unwrap());

fn function(name: &str) -> Function {
    PLUGIN.function(name).unwrap()
}

fn floats(count: usize) -> Tensor {
    Tensor::from_vec((0..count).map(|at| at as f32).collect(), &[count]).unwrap()
}

#[test]
fn takes_and_returns_each_kind_of_value() -> Result<()> {
    assert_eq!(function("greet").call_as::<String>(("Ada", ()))?, "hello, Ada");
    assert_eq!(function("greet").call_as::<String>(("Ada", "Dr"))?, "hello, Dr Ada");
    let lengths: BTreeMap<String, i64> = function("lengths").call_as((["a", "three"],))?;
    assert_eq!(lengths, [("a".into(), 1), ("three".into(), 5)].into());
    assert_eq!(function("twice").call_as::<i64>((Function::new(|x: i64| x * x), 3))?, 81);
    assert_eq!(function("range").call_as::<Tensor>((3,))?.as_slice::<i32>()?, [0, 1, 2]);
    assert_eq!(function("match").call_as::<(i64, i64)>((1, 2, (10, 20)))?, (11, 22));

    let mut y = floats(2);
    function("copy").call((&floats(4).as_strided(&[2], &[2], 1)?, &mut y))?;
    assert_eq!(y.as_slice::<f32>()?, [1.0, 3.0]);
    Ok(())
}

#[test]
fn has_its_signature_and_doc_comment() -> Result<()> {
    assert_eq!(PLUGIN.doc("add_one")?.unwrap(), "Adds one to each element.");
    let metadata = PLUGIN.metadata("add_one")?.unwrap();
    let metadata: serde_json::Value = serde_json::from_str(&metadata).unwrap();
    assert_eq!(metadata["param_names"], serde_json::json!(["x", "y"]));
    assert_eq!(metadata["written_params"], serde_json::json!([1]));
    assert_eq!(registry::doc("showcase.scale")?.unwrap(), "Multiplies two numbers.");
    Ok(())
}

#[test]
fn a_bad_value_names_the_function_and_the_argument() {
    assert_fails(function("halve").call((300,)), &["halve", "`byte`", "300"]);
    assert_fails(function("halve").call(("two",)), &["halve", "`byte`", "int", "str"]);
    assert_fails(function("halve").call((3,)), &["3 is odd"]);
    assert_fails(function("greet").call(("Ada",)), &["greet", "2 arguments (name, title), got 1"]);
    assert_fails(function("lengths").call(([1],)), &["lengths", "`words`"]);
}

#[test]
fn a_bad_tensor_is_refused_before_the_body_runs() -> Result<()> {
    let y = Tensor::zeros::<f32>(&[2])?;
    let mut memory = vec![0_u32; 3];
    let start = memory.as_mut_ptr();
    // SAFETY: `memory` outlives both tensors, and holds two floats from either address.
    let (on_device, misaligned) = unsafe {
        let over = |data: *mut u32, device| {
            Tensor::from_raw_parts(data.cast(), &[2], None, DType::F32, device, ())
        };
        (over(start, Device::cuda(0))?, over(start.byte_add(1), Device::CPU)?)
    };
    for (x, reason) in [
        (Tensor::zeros::<f64>(&[2])?, "float64"),
        (on_device, "cuda"),
        (misaligned, "align"),
        (floats(4).as_strided(&[2], &[2], 0)?, "contiguous"),
    ] {
        // SAFETY: nothing else uses `y`. A safe call would find the misalignment by itself.
        let outcome = unsafe { function("add_one").call_unchecked((&x, &y)) };
        assert_fails(outcome, &["add_one", "`x`", reason]);
    }
    assert_fails(function("add_one").call((&floats(2), &y)), &["add_one", "`y`", "`&mut`"]);
    assert_eq!(y.as_slice::<f32>()?, [0.0, 0.0]);
    Ok(())
}

#[test]
fn a_written_tensor_may_not_be_read_only_or_overlap_another() -> Result<()> {
    let whole = floats(3);
    let (head, tail) = (whole.as_strided(&[2], &[1], 0)?, whole.as_strided(&[2], &[1], 1)?);
    // SAFETY: nothing else uses the tensors. This is how a host in another language calls.
    let call = |x: &Tensor, y: &Tensor| unsafe { function("add_one").call_unchecked((x, y)) };
    assert_fails(call(&head, &tail), &["add_one", "`y`", "overlaps argument `x`"]);
    assert_fails(call(&head, &floats(2).into_read_only()), &["add_one", "`y`", "read-only"]);
    assert_eq!(whole.as_slice::<f32>()?, [0.0, 1.0, 2.0]);
    Ok(())
}

#[test]
fn a_panic_is_an_error() {
    assert_fails(function("explode").call(("on purpose",)), &["exploded: on purpose"]);
}

#[test]
fn shares_the_hosts_registry() -> Result<()> {
    registry::register("authoring.answer", || 42)?;
    assert_eq!(function("call_global").call_as::<i64>(("authoring.answer",))?, 42);
    assert_eq!(registry::get("showcase.scale")?.call_as::<f64>((2.0, 3.5))?, 7.0);
    Ok(())
}

#[test]
fn an_object_type_reflects_what_is_public() -> Result<()> {
    let total = function("total");
    let mut counter = Object::construct("showcase.Counter", ("sheep",))?;
    counter.set_field("step", 5)?;
    assert_eq!(counter.call_method("tick", ())?.get::<i64>()?, 5);
    assert_eq!(counter.field("name")?.to_str()?, "sheep");
    assert_eq!(total.call_as::<i64>((&counter, [counter.clone()]))?, 10);
    assert_fails(counter.set_field("name", "goats"), &["read-only"]);
    assert_fails(counter.field("total"), &["no field `total`"]);
    assert_fails(total.call((&floats(1), [0; 0])), &["total", "`counter`", "showcase.Counter"]);
    Ok(())
}
