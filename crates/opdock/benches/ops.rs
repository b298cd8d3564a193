//! What an op's checks add to a call of its kernel. Run with `cargo bench -p opdock --bench ops`.

use opdock::ops::{Declaration, Op};
use opdock::{Function, Result, Tensor};
use std::hint::black_box;
use std::time::Instant;

const SCHEMA: &str = "add(a: T[..., D], b: T[D]) -> (c: T[..., D]) where T: float32 | float64";
const CALLS: u32 = 100_000;
const ROUNDS: usize = 40;

fn nanoseconds(mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..CALLS).try_for_each(|_| call())?;
    Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS))
}

fn main() -> Result<()> {
    let kernel = Function::new(|a: &[f32], b: &[f32], c: &mut [f32]| c[0] = a[0] + b[0]);
    let op = Op::new("bench", "1.0.0", Declaration::new(SCHEMA)?.kernel("cpu", kernel.clone())?)?;
    let (a, b, mut c) = (
        Tensor::zeros::<f32>(&[2, 8])?,
        Tensor::zeros::<f32>(&[8])?,
        Tensor::zeros::<f32>(&[2, 8])?,
    );

    // The three take turns, so that a busy moment slows them alike. Each keeps its best round.
    let mut best = [f64::INFINITY; 3];
    for _ in 0..ROUNDS {
        let round = [
            nanoseconds(|| black_box(&kernel).call((&a, &b, &mut c)).map(drop))?,
            nanoseconds(|| black_box(&op).call_into((&a, &b), (&mut c,)))?,
            nanoseconds(|| black_box(&op).call((&a, &b)).map(drop))?,
        ];
        best = std::array::from_fn(|at| best[at].min(round[at]));
    }
    let [bare, given, allocated] = best;
    println!("the kernel alone            {bare:6.1} ns");
    println!("the op, output given        {given:6.1} ns  (+{:.1})", given - bare);
    println!("the op, output allocated    {allocated:6.1} ns  (+{:.1})", allocated - bare);
    Ok(())
}
