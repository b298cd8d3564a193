//! Each kind of `#[op]`, and functions that use ops as an adapter in another binary would.

use opdock_core::{Element, Float, Function, Result, Tensor, TensorView, export, op, parallel};
use opdock_ops::{Declaration, Op};

/// Looks up rows, and converts them.
#[op(
    "take(table: T[V, D] rows, ids: (int32 | int64)[N] in 0..V, U: dtype = float32) -> (y: U[N, D]) \
      where D > 0, T: float16 | bfloat16 | float32, U: float32 | float64"
)]
fn take<T: Float, I: Element + Into<i64>, U: Float>(
    table: TensorView<'_, T>,
    ids: &[I],
    _: opdock_core::DType,
    y: &mut [U],
) -> Result<()> {
    let [_, width] = table.dims()?;
    parallel::for_each(y.chunks_mut(width).zip(ids), |(y, id)| {
        let row = table.row((*id).into() as usize)?;
        y.iter_mut().zip(row).for_each(|(y, x)| *y = U::from_f64(x.to_f64()));
        Ok(())
    })
}

/// The positions of the elements that are not zero.
#[op(
    "nonzero(x: float32[N]) -> (at: int64[M <= N])",
    kernel("cpu when N == 1") = nonzero_of_one
)]
fn nonzero(x: &[f32], at: &mut [i64]) -> usize {
    let found = (0..).zip(x).filter(|(_, x)| **x != 0.0);
    at.iter_mut().zip(found).map(|(at, (position, _))| *at = position).count()
}

#[export]
fn nonzero_of_one(x: &[f32], at: &mut [i64]) -> usize {
    at[0] = 0;
    usize::from(x[0] != 0.0)
}

/// Adds its seed to every element.
#[op("stir(mut xs: uint64[_]*, seed: seed) -> ()", pure = false)]
fn stir(xs: Vec<&mut [u64]>, seed: u64) {
    xs.into_iter().flatten().for_each(|x| *x = x.wrapping_add(seed));
}

#[export]
fn subtract(b: &[f32], a: &[f32], y: &mut [f32]) {
    y.iter_mut().zip(a.iter().zip(b)).for_each(|(y, (a, b))| *y = a - b);
}

/// Plans and runs one of the host's ops here, and gives its id, its copies and its result.
#[export]
fn run_hosts_op(name: &str, x: Tensor) -> Result<(u64, Vec<String>, Tensor)> {
    let op = opdock_ops::get(name)?;
    let plan = op.plan((&x,))?;
    let copies = plan.copies().into_iter().map(str::to_owned).collect();
    Ok((op.id().0, copies, plan.run((&x,))?.get()?))
}

/// Makes an op here, which its host has never seen declared.
#[export]
fn register_own_op() -> Result<()> {
    let declared = Declaration::new("seven() -> (y: int8[])")?;
    let declared = declared.kernel("cpu", Function::new(|y: &mut [i8]| y.fill(7)))?;
    opdock_ops::register(&Op::new("made", "1.0.0", declared)?)
}
