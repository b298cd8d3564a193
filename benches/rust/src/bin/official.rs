//! The rows of `calls.rs`, through the `tvm-ffi` crate. Usage: official KERNELS.so

#![allow(clippy::needless_question_mark, reason = "it comes from `into_typed_fn!`")]

use opdock_benches::{add_first, arguments, time};
use std::hint::black_box;
use tvm_ffi::{Function, Module, Result, Tensor, into_typed_fn};

fn main() -> Result<()> {
    let [kernels] = arguments();
    let kernel = Module::load_from_file(kernels)?.get_function("add")?;
    let closure = Function::from_typed(|a: i64, b: i64| -> Result<i64> { Ok(a + b) });
    for (name, add) in [("closure", closure), ("kernel", kernel)] {
        let add = into_typed_fn!(black_box(add), Fn(i64, i64) -> Result<i64>);
        time!(name, |at| assert!(add(at, 1).unwrap() == at + 1));
    }

    let slices = Function::from_typed(|a: Tensor, b: Tensor, c: Tensor| -> Result<()> {
        add_first(a.data_as_slice()?, b.data_as_slice()?, c.data_as_slice_mut()?);
        Ok(())
    });
    let slices = into_typed_fn!(black_box(slices), Fn(&Tensor, &Tensor, &Tensor) -> Result<()>);
    let ones = || Tensor::from_slice(&[1.0f32; 16], &[2, 8]);
    let (a, b, c) = (ones()?, ones()?, ones()?);
    time!("slices", |_| slices(&a, &b, &c).unwrap());
    assert_eq!(c.data_as_slice::<f32>()?[0], 2.0);

    time!("lookup", |_| drop(Function::get_global(black_box("ffi.ModuleGetFunction")).unwrap()));
    Ok(())
}
