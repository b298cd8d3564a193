//! Strides, overlap and copies.

use crate::{allocations, counting, nothing, op, op_with, unreachable, vector};
use opdock::ops::Op;
use opdock::{DType, Function, Tensor, TensorView, TensorViewMut, fail};
use opdock_testkit::assert_fails;
use std::sync::{Arc, Barrier};

#[test]
fn slices_of_one_buffer_are_all_written_where_they_are() {
    let kernel = Function::new(|mut q: TensorViewMut<'_, f32>, mut k: TensorViewMut<'_, f32>| {
        for (q, k) in q.rows_mut()?.zip(k.rows_mut()?) {
            q.swap_with_slice(k);
        }
        Ok::<_, opdock::Error>(())
    });
    let swap = op("swap(mut q: T[N, D] rows, mut k: T[N, D] rows) -> ()", kernel).without_copies();
    let mut fused = counting(&[2, 5]);
    let [mut q, mut k, _] = fused.view_mut().unwrap().split(1, [2, 2, 1]).unwrap();
    let before = allocations::count();
    swap.call((&mut q, &mut k)).unwrap();
    assert_eq!(allocations::count(), before);
    assert_eq!(fused.as_slice::<f32>().unwrap(), [2, 3, 0, 1, 4, 7, 8, 5, 6, 9].map(|n| n as f32));

    let [q, k] = [0, 1].map(|first| fused.as_strided(&[2, 2], &[5, 1], first).unwrap());
    // SAFETY: the op refuses this before it writes.
    assert_fails(
        unsafe { Function::from(swap).call_unchecked((&q, &k)) },
        &["`q` is written, but it overlaps `k`"],
    );
}

#[test]
fn each_argument_says_what_its_kernel_takes() {
    let f = op("f(a: Tensor, b: Tensor rows, c: Tensor strided) -> ()", nothing());
    let whole = counting(&[4, 4]);
    let copies = |strides: &[isize]| {
        let x = whole.as_strided(&[2, 2], strides, 1).unwrap();
        let copies = f.plan((&x, &x, &x)).unwrap().copies().concat();
        assert_eq!(f.without_copies().call((&x, &x, &x)).is_ok(), copies.is_empty());
        copies
    };
    assert_eq!([[2, 1], [4, 1], [0, 1], [1, 4]].map(|it| copies(&it)), ["", "a", "a", "ab"]);

    let f = op_with("test", "f(a: Tensor, b: Tensor packed) -> ()", unreachable(), |op| {
        op.strided = true
    });
    let x = whole.as_strided(&[2], &[2], 0).unwrap();
    let message = "`b` would be copied, as it is not contiguous, and copies are forbidden";
    assert_fails(f.without_copies().call((&x, &x)), &[message]);
    assert_fails(f.without_copies().plan((&x, &x)), &[message]);
}

#[test]
fn an_offset_needs_no_copy_and_a_misaligned_address_does() {
    let whole = counting(&[32]);
    let (part, address) = (whole.as_strided(&[4], &[1], 1).unwrap(), whole.data_ptr().addr() + 4);
    let kernel = Function::new(move |x: TensorView<'_>| {
        assert_eq!((x.as_raw().data.addr(), x.as_raw().byte_offset), (address, 0))
    });
    let f = op("f(x: Tensor) -> ()", kernel).without_copies();
    f.call((&part,)).unwrap();
    f.call((&part.view(),)).unwrap();

    let f = op_with("test", "f(x: Tensor) -> ()", unreachable(), |op| op.alignment = Some(16));
    assert_fails(f.without_copies().plan((&part,)).unwrap().run((&part,)), &["it is not aligned"]);
}

/// Runs two calls of `op` on one strided tensor, so that both copy it before either writes.
fn race(rows: [usize; 2]) -> (Vec<opdock::Result<()>>, Vec<f32>) {
    let barrier = Arc::new(Barrier::new(2));
    let kernel = Function::new(move |x: &mut [f32], row: usize| {
        barrier.wait();
        x[2 * row] += 100.0;
    });
    let bump = Function::from(op("bump(mut x: float32[2, 2], row: int) -> ()", kernel));
    let transposed = counting(&[4]).as_strided(&[2, 2], &[1, 2], 0).unwrap();
    let outcomes = std::thread::scope(|scope| {
        let (bump, x) = (&bump, &transposed);
        // SAFETY: the kernels get copies, and the op orders what it brings back.
        let threads =
            rows.map(|row| scope.spawn(move || unsafe { bump.call_unchecked((x, row)) }.map(drop)));
        threads.map(|thread| thread.join().unwrap())
    });
    (outcomes.into(), transposed.to_vec().unwrap())
}

#[test]
fn a_copy_back_loses_no_write_of_another_thread() {
    let (outcomes, found) = race([0, 1]);
    assert!(outcomes.iter().all(Result::is_ok));
    assert_eq!(found, [100.0, 2.0, 101.0, 3.0]);

    let (mut outcomes, found) = race([0, 0]);
    outcomes.retain(Result::is_err);
    assert_eq!((outcomes.len(), found[0]), (1, 100.0));
    assert_fails(outcomes.remove(0), &["`x`", "written both in a copy"]);
}

#[test]
fn a_copy_back_keeps_what_a_packed_tensor_would() {
    let first_then = |fails: bool| -> Op {
        let kernel = Function::new(move |y: &mut [f32]| {
            y[0] = -1.0;
            if fails { fail!(ValueError, "half done") } else { Ok(()) }
        });
        op("f() -> (y: float32[2, 1])", kernel)
    };
    for fails in [false, true] {
        let mut whole = counting(&[2, 2]);
        let mut column = whole.view_mut().unwrap().narrow(1, 1..).unwrap();
        assert_eq!(first_then(fails).call_into((), (&mut column,)).is_err(), fails);
        assert_eq!(whole.as_slice::<f32>().unwrap(), [0.0, -1.0, 2.0, 3.0]);
    }

    // An output may hold anything, even if it is of bools.
    let mut flags = Tensor::zeros_of(DType::BOOL, &[2, 2]).unwrap();
    flags.as_mut_bytes().unwrap().fill(7);
    let set = op("f() -> (y: bool[2, 1])", Function::new(|y: &mut [bool]| y[1] = true));
    set.call_into((), (&mut flags.view_mut().unwrap().narrow(1, ..1).unwrap(),)).unwrap();
    assert_eq!(flags.as_bytes().unwrap(), [0, 7, 1, 7]);
}

#[test]
fn a_hook_cannot_keep_a_copy_that_the_kernel_will_write() {
    let kept = Arc::new(std::sync::Mutex::new(Vec::new()));
    let keep = Function::new(move |xs: Vec<Tensor>| kept.lock().unwrap().extend(xs));
    let f = op_with("test", "f(mut xs: Tensor*) -> ()", unreachable(), |op| op.before = Some(keep));
    assert_fails(f.call((&mut [vector(&[1])],)), &["is shared"]);
    assert_fails(f.call((&mut [counting(&[2, 2]).narrow(1, 1..).unwrap()],)), &["is shared"]);
}
