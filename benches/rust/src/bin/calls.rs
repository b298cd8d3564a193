//! Typed calls through opdock. Usage: calls KERNELS.so

use opdock::{Function, Module, Result, Tensor, registry};
use opdock_benches::{add_first, arguments, time};
use std::hint::black_box;

fn main() -> Result<()> {
    let [kernels] = arguments();
    // SAFETY: the library is the benchmarks' own, and keeps to the ABI.
    let kernel = unsafe { Module::load(kernels) }?.function("add")?;
    assert!(!opdock::is_guest());
    for (name, add) in [("closure", Function::new(|a: i64, b: i64| a + b)), ("kernel", kernel)] {
        let add = black_box(add);
        time!(name, |at| assert!(add.call_as::<i64>((at, 1_i64)).unwrap() == at + 1));
    }

    let slices = Function::new(|a: &[f32], b: &[f32], c: &mut [f32]| add_first(a, b, c));
    let ones = || Tensor::from_vec(vec![1.0f32; 16], &[2, 8]);
    let (a, b, mut c) = (ones()?, ones()?, ones()?);
    let slices = black_box(slices);
    time!("slices", |_| slices.call_as((&a, &b, &mut c)).unwrap());
    assert_eq!(c.as_slice::<f32>()?[0], 2.0);

    time!("lookup", |_| drop(registry::get(black_box("ffi.ModuleGetFunction")).unwrap()));
    Ok(())
}
