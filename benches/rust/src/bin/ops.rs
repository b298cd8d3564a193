//! What an op's checks add to a call of its kernel.

use opdock::ops::{Declaration, Op};
use opdock::{Function, Result, Tensor};
use opdock_benches::{add_first, time};
use std::hint::black_box;

const SCHEMA: &str = "add(a: T[..., D], b: T[D]) -> (c: T[..., D]) where T: float32 | float64";

fn main() -> Result<()> {
    let kernel = Function::new(|a: &[f32], b: &[f32], c: &mut [f32]| add_first(a, b, c));
    let op = Op::new("bench", "1.0.0", Declaration::new(SCHEMA)?.kernel("cpu", kernel.clone())?)?;
    let zeros = Tensor::zeros::<f32>;
    let (a, b, mut c) = (zeros(&[2, 8])?, zeros(&[8])?, zeros(&[2, 8])?);
    let (function, instance, plan) =
        (Function::from(op.clone()), op.instance([])?, op.plan((&a, &b))?);

    let (kernel, op, function, instance, plan) = black_box((kernel, op, function, instance, plan));
    time!("kernel", |_| kernel.call_as((&a, &b, &mut c)).unwrap());
    time!("given", |_| op.call_into((&a, &b), (&mut c,)).unwrap());
    time!("call", |_| drop(op.call((&a, &b, &mut c)).unwrap()));
    time!("invoke", |_| drop(op.invoke().arg(&a).arg(&b).named("c", &mut c).call().unwrap()));
    time!("instance", |_| drop(instance.call((&a, &b, &mut c)).unwrap()));
    time!("function", |_| drop(function.call((&a, &b, &mut c)).unwrap()));
    time!("plan", |_| drop(plan.run_into((&a, &b), (&mut c,)).unwrap()));
    time!("allocated", |_| drop(op.call((&a, &b)).unwrap()));
    Ok(())
}
