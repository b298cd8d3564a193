//! Uses `libtvm_ffi.so` through the `tvm-ffi` crate, and prints what it sees.
//! Its argument is the path of TVM's `cpu.so`.

use tvm_ffi::derive::Object;
use tvm_ffi::{
    Any, AnyView, Array, BigInt, Bytes, DLDataType, DLDataTypeExt, Error, Function, KEY_ERROR, Map,
    Module, Object, ObjectCore, Result, Shape, String, Tensor, WalkOrder, WalkResult,
};

#[repr(C)]
#[derive(Object)]
#[type_key = "host.Node"]
#[type_register]
struct Node {
    base: Object,
}

fn kernels(path: &str) -> Result<()> {
    let module = Module::load_from_file(path)?;
    let (x, y) =
        (Tensor::from_slice(&[1f32, 2.0, 3.0], &[3])?, Tensor::from_slice(&[0f32; 3], &[3])?);
    module.get_function("add_one")?.call_tuple((&x, &y))?;
    println!("add_one {:?}", y.data_as_slice::<f32>()?);
    let has = |name| module.implements_function(name, true);
    println!("implements {} {}", has("add_one")?, has("absent")?);
    println!("doc {:?}", module.get_function_doc("add_one", true)?);
    let error = module.get_function("add_one")?.call_tuple((&x,)).err().expect("too few");
    println!("refused {} {}", error.kind(), error.message());
    println!("missing file {}", Module::load_from_file("absent.so").is_err());
    Ok(())
}

/// A function that is stored in the registry and fetched again.
fn through_registry(name: &str, function: Function) -> Result<Function> {
    Function::register_global(name, function)?;
    Function::get_global(name)
}

fn values() -> Result<()> {
    let echo = through_registry("host.echo", Function::from_packed(|args| Ok(args[0].into())))?;
    for text in ["tiny", "too long to be stored in the value itself"] {
        println!("string {}", String::try_from(echo.call_tuple((String::from(text),))?)?);
    }
    let bytes = Bytes::try_from(echo.call_tuple((Bytes::from(&[0u8, 255, 7][..]),))?)?;
    println!("bytes {:?}", bytes.as_slice());
    let big = BigInt::from(i128::MIN);
    println!("big {}", BigInt::try_from(echo.call_packed(&[AnyView::from(&big)])?)?);
    for name in ["float32x4", "bfloat16", "float8_e4m3fn", "bool"] {
        println!("dtype {}", DLDataType::try_from_str(name)?.to_string());
    }
    let shape = Shape::try_from(Function::get_global("ffi.Shape")?.call_tuple((2, 3))?)?;
    println!("shape {:?}", shape.as_slice());
    Ok(())
}

fn containers() -> Result<()> {
    let ours = Array::new(vec![4i64, 5, 6]);
    let size = Function::get_global("ffi.ArraySize")?.call_packed(&[AnyView::from(&ours)])?;
    let theirs = Array::<i64>::try_from(Function::get_global("ffi.Array")?.call_tuple((7, 8))?)?;
    println!("arrays {} {:?}", i64::try_from(size)?, theirs.iter().collect::<Vec<_>>());

    // The second is too large for a map's small form.
    for len in [3i64, 100] {
        let key = |at| String::from(format!("key number {at}"));
        let map: Map<String, i64> = (0..len).map(|at| (key(at), at * at)).collect();
        let values: Vec<i64> = map.values().collect();
        println!("map {:?} {:?} {values:?}", map.get(&key(2))?, map.get(&key(-1))?);
    }
    Ok(())
}

fn traversals() -> Result<()> {
    let nested = Array::new(vec![Array::new(vec![4i64, 5]), Array::new(vec![6])]);
    let mut seen = Vec::new();
    let note = |number: i64| {
        seen.push(number);
        WalkResult::Advance
    };
    tvm_ffi::structural_walk(&nested, note, WalkOrder::PreOrder)?;
    println!("walk {seen:?}");

    let double = |number: i64| Any::from(2 * number);
    let doubled = tvm_ffi::structural_map(nested.clone(), double, WalkOrder::PostOrder)?;
    for rows in [nested, doubled.try_into()?] {
        println!("rows {:?}", rows.iter().map(|row| row.iter().collect()).collect::<Vec<Vec<_>>>());
    }
    Ok(())
}

fn errors_and_types() -> Result<()> {
    let fail = |key: i64| -> Result<i64> { Err(Error::new(KEY_ERROR, &format!("no {key}"), "")) };
    let fail = through_registry("host.fail", Function::from_typed(fail))?;
    let error = fail.call_tuple((9,)).err().expect("an error");
    println!("error {} {}", error.kind(), error.message());
    println!("taken {}", Function::register_global("host.fail", fail).is_err());
    println!("missing global {}", Function::get_global("host.absent").is_err());
    println!("derived {}", tvm_ffi::object::is_instance_of::<Object>(Node::type_index()));
    Ok(())
}

fn main() -> Result<()> {
    kernels(&std::env::args().nth(1).expect("the path of cpu.so"))?;
    values()?;
    containers()?;
    traversals()?;
    errors_and_types()
}
