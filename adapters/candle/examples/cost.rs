//! Times an op that adds two tensors of 8 elements, beside a `CustomOp2` that is written by hand.
//! `scripts/bench adapters` runs it on the library of `benches/c/add.c`.

use candle_core::{CpuStorage, CustomOp2, Device, Layout, Result, Shape, Tensor, bail};
use std::hint::black_box;
use std::time::Instant;

struct Add;

impl CustomOp2 for Add {
    fn name(&self) -> &'static str {
        "add"
    }

    fn cpu_fwd(
        &self,
        a: &CpuStorage,
        of_a: &Layout,
        b: &CpuStorage,
        of_b: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (Some(in_a), Some(in_b), true) =
            (of_a.contiguous_offsets(), of_b.contiguous_offsets(), of_a.shape() == of_b.shape())
        else {
            bail!("the tensors must be contiguous, and of one shape")
        };
        let (a, b) = (&a.as_slice::<f32>()?[in_a.0..in_a.1], &b.as_slice::<f32>()?[in_b.0..in_b.1]);
        Ok((CpuStorage::F32(a.iter().zip(b).map(|(a, b)| a + b).collect()), of_a.shape().clone()))
    }
}

fn nanoseconds(call: impl Fn() -> Result<Tensor>) -> Result<f64> {
    const CALLS: u32 = 5000;
    let start = Instant::now();
    (0..CALLS).try_for_each(|_| call().map(|it| drop(black_box(it))))?;
    Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS))
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let library = std::env::args().nth(1).ok_or("usage: cost LIBRARY")?;
    // SAFETY: the library is the benchmark's own.
    let add = unsafe { opdock::plugins::install(library) }?.op("add")?;
    let (a, b) = (Tensor::new(&[1f32; 8], &Device::Cpu)?, Tensor::new(&[2f32; 8], &Device::Cpu)?);
    let through_opdock = || opdock_candle::invoke(&add).arg(&a).arg(&b).call();
    let by_hand = || a.apply_op2(&b, Add);
    assert_eq!(through_opdock()?.to_vec1::<f32>()?, by_hand()?.to_vec1::<f32>()?);

    let (mut ours, mut theirs) = (f64::INFINITY, f64::INFINITY);
    for _ in 0..200 {
        ours = ours.min(nanoseconds(through_opdock)?);
        theirs = theirs.min(nanoseconds(by_hand)?);
    }
    let (most, verdict) = (theirs + 200.0, if ours <= theirs + 200.0 { "met" } else { "missed" });
    println!("| candle | {ours:.0} | a `CustomOp2` | {theirs:.0} | {most:.0}, {verdict} |");
    Ok(())
}
