//! What cannot cross whole is refused, and a refusal is short.

use crate::support::{c, global, out, relay};
use opdock::abi::*;
use opdock::ops::{Declaration, Manifest, Op};
use opdock::types::TypeInfo;
use opdock::{BigInt, DType, Device, Function, Map, Result, Tensor, TensorView, Value, registry};
use opdock_testkit::assert_fails;
use std::collections::HashMap;
use std::ptr::null_mut;

#[test]
fn a_number_keeps_its_value_or_is_refused() -> Result<()> {
    assert_fails(Value::from((1_i64 << 53) + 1).get::<f64>(), &["not exactly an f64"]);
    assert_fails(Value::from(i64::MAX).get::<f64>(), &["not exactly"]);
    assert_fails(Value::from((1 << 24) + 1).get::<f32>(), &["not exactly an f32"]);
    assert_fails(Value::from(1e-60).get::<f32>(), &["does not fit in f32"]);
    assert_fails(Value::from(2).get::<bool>(), &["expected bool, got 2"]);
    assert_eq!(Value::from(1_i64 << 60).get::<f32>()?, 2f32.powi(60));
    assert_eq!((Value::from(0.1).get::<f32>()?, Value::from(1).get::<bool>()?), (0.1, true));

    let alike = Map::from_iter([(Value::from(1), "one"), (true.into(), "true")]);
    assert_fails(Value::from(alike).get::<HashMap<i64, String>>(), &["same as an earlier one"]);
    Ok(())
}

#[test]
fn a_refusal_quotes_little_of_a_long_input() {
    for long in ["x".repeat(8000), "x y\n".repeat(2000)] {
        let entries = Value::from(Map::from_iter([(&long, &long)]));
        let refusals = [
            registry::get(&long).err(),
            TypeInfo::get(&long).err(),
            long.parse::<DType>().err(),
            long.parse::<Device>().err(),
            opdock::ops::get(&long).err(),
            Declaration::<Function>::new(&format!("f(x: {long}) -> ()")).err(),
            Manifest::parse(format!("format = 1\n{long:?} = 1")).err(),
            Manifest::parse(format!("format = {long}")).err(),
            opdock::json::parse(&long).err(),
            entries.get::<HashMap<String, i64>>().err(),
            Value::from(BigInt::from_words(&[1; 1000])).get::<i64>().err(),
            Tensor::from_vec(vec![0_u8; 2], &[1; 2000]).err(),
        ];
        for (at, refusal) in refusals.into_iter().enumerate() {
            let message = refusal.unwrap().to_string();
            assert!(message.len() < 2200, "refusal {at} has {} bytes", message.len());
        }
    }
}

fn describe(data: *mut c_void, shape: &mut [i64; 1], strides: &mut [i64; 1]) -> DLTensor {
    let (device, dtype) = (Device::CPU.into(), DType::F32.into());
    let (shape, strides) = (shape.as_mut_ptr(), strides.as_mut_ptr());
    DLTensor { data, device, ndim: 1, dtype, shape, strides, byte_offset: 0 }
}

fn op(schema: &str) -> Result<Op> {
    let mut declared = Declaration::new(schema)?.kernel("cpu", Function::new(|_: &Value| ()))?;
    declared.strided = true;
    Op::new("refusals", "1.0.0", declared)
}

#[test]
fn a_tensor_whose_memory_cannot_be_there_is_neither_imported_nor_run() -> Result<()> {
    let (whole, op) = (Tensor::zeros::<f32>(&[4])?, op("f(x: float32[N]) -> ()")?);
    let data = whole.data_ptr();
    for (data, dim, stride, byte_offset, problem) in [
        (null_mut(), 4, 1, 0, "data is null"),
        (null_mut(), 4, 1, 40, "data is null"),
        (data, -1, 1, 0, "negative"),
        (data, i64::MAX, 1, 0, "too large"),
        (data, 4, i64::MAX / 2, 0, "outside all memory"),
        (data, 4, -1 << 50, 0, "outside all memory"),
        (data, 4, 1, u64::MAX, "outside all memory"),
    ] {
        let (mut shape, mut strides) = ([dim], [stride]);
        let dl_tensor = DLTensor { byte_offset, ..describe(data, &mut shape, &mut strides) };
        let mut managed = DLManagedTensor { dl_tensor, manager_ctx: null_mut(), deleter: None };
        let argument = [TVMFFIAny::from_ptr(kTVMFFIDLTensorPtr, &dl_tensor)];
        // SAFETY: the shape and strides are valid, and each is refused before an element is read.
        unsafe {
            assert_fails(Tensor::from_legacy_dlpack(&mut managed), &[problem]);
            let source = whole.as_object().as_raw();
            let view = out(|view| c!(TVMFFITensorCreateUnsafeView(source, &dl_tensor, view)));
            assert_fails(view, &[problem]);
            let argument = Value::borrow_raw(&argument);
            assert_fails(op.call(argument), &["`x`", problem]);
            assert_fails(op.call_into(argument, ()), &["`x`", problem]);
            assert_fails(Function::new(|_: &[f32]| ()).call(argument), &[problem]);
        }
    }
    Ok(())
}

#[test]
fn c_gets_only_aligned_elements_and_true_bools() -> Result<()> {
    let (ignore, mut words) = (Function::new(|_: TensorView<'_>| ()), [0_u32; 2]);
    let odd = words.as_mut_ptr().wrapping_byte_add(1).cast();
    // SAFETY: the element lies within `words`.
    let misaligned =
        unsafe { Tensor::from_raw_parts(odd, &[1], None, DType::U32, Device::CPU, ()) }?;
    assert_fails(relay("as_it_is").call((&ignore, &misaligned)), &["not aligned to 4 bytes"]);

    let mut flags = Tensor::zeros::<bool>(&[4])?;
    flags.as_mut_bytes()?[2] = 2;
    let strided = |offset| flags.as_strided(&[2], &[2], offset).unwrap();
    assert_fails(relay("as_it_is").call((&ignore, &flags)), &["argument 1", "neither 0 nor 1"]);
    assert_fails(relay("as_it_is").call((&ignore, strided(0))), &["neither 0 nor 1"]);
    relay("as_it_is").call((&ignore, strided(1)))?;
    let toggle = op("f(mut x: bool[N]) -> ()")?;
    assert_fails(toggle.call_into((&mut flags,), ()), &["`x`", "neither 0 nor 1"]);
    // An output may hold anything.
    op("f() -> (y: bool[4])")?.call_into((), (&mut flags,))?;
    global::<Value>("ffi.Array", (&flags,)).map(drop)
}
