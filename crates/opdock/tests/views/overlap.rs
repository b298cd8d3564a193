//! The overlap test is exact.

use crate::allocations;
use crate::layouts::{Layout, bytes_dtype, cases};
use opdock::{Arg, DType, Device, Function, Result, Tensor, TensorViewMut};
use proptest::collection::vec;
use proptest::prelude::*;
use std::collections::HashSet;

fn placed(layout: &Layout, size: usize, shift: usize) -> Tensor {
    layout.remote(bytes_dtype(size), 4096 + shift, Device::cuda(0))
}

fn bytes(layout: &Layout, size: usize, shift: usize) -> HashSet<usize> {
    layout.offsets().into_iter().flat_map(|at| shift + at * size..shift + (at + 1) * size).collect()
}

/// A slice of a packed buffer of this shape, with its axes in any order.
fn slice_of(buffer: Vec<usize>) -> impl Strategy<Value = Layout> {
    let step = || prop_oneof![3 => Just(1_isize), 2 => 2..8_isize, 1 => -4..0_isize];
    let cuts = Vec::from_iter(buffer.iter().map(|&len| (0..len, 0..len, step())));
    let order = Just(Vec::from_iter(0..buffer.len())).prop_shuffle();
    (cuts, order).prop_map(move |(cuts, order)| {
        let mut layout = Layout::new(&[], &[], 0);
        for axis in order {
            let ((a, b, step), stride) = (cuts[axis], buffer[axis + 1..].iter().product::<usize>());
            layout.shape.push(a.abs_diff(b) / step.unsigned_abs() + 1);
            layout.strides.push(step * stride as isize);
            layout.first += stride * if step < 0 { a.max(b) } else { a.min(b) };
        }
        layout
    })
}

/// A slice of 5,040 bytes, seen with any element size and in any shape.
fn slice_of_any_view() -> impl Strategy<Value = (Layout, usize)> {
    let factors = Just(vec![2, 3, 3, 5, 7]).prop_shuffle();
    (0..4_usize, factors, vec(0..4_usize, 6)).prop_flat_map(|(power, mut factors, axes)| {
        factors.push(8 >> power);
        let mut buffer = vec![1; 4];
        factors.into_iter().zip(axes).for_each(|(factor, axis)| buffer[axis] *= factor);
        (slice_of(buffer), Just(1 << power))
    })
}

fn any_strides() -> impl Strategy<Value = Layout> {
    (vec((0..6_usize, -40..41_isize), 0..5), 700..760_usize).prop_map(|(axes, first)| {
        let (shape, strides) = axes.into_iter().unzip();
        Layout { shape, strides, first }
    })
}

proptest! {
    #![proptest_config(cases(4000))]

    #[test]
    fn slices_of_one_buffer(
        (a, b) in vec(1..14_usize, 1..5).prop_flat_map(|it| (slice_of(it.clone()), slice_of(it))),
    ) {
        let expected = !bytes(&a, 1, 0).is_disjoint(&bytes(&b, 1, 0));
        prop_assert_eq!(placed(&a, 4, 0).overlaps(&placed(&b, 4, 0)), expected);
        prop_assert!(!placed(&a, 4, 0).overlaps_itself());
    }

    #[test]
    fn slices_of_other_shapes_and_dtypes((a, m) in slice_of_any_view(), (b, n) in slice_of_any_view()) {
        let expected = !bytes(&a, m, 0).is_disjoint(&bytes(&b, n, 0));
        prop_assert_eq!(placed(&a, m, 0).overlaps(&placed(&b, n, 0)), expected);
    }

    #[test]
    fn small_tensors_of_any_strides(
        a in any_strides(), b in any_strides(), m in 1..5_usize, n in 1..5_usize, shift in 0..4_usize,
    ) {
        // Both first elements lie near one address.
        let (i, j) = (700 * (4 - m), 700 * (4 - n) + shift);
        let expected = !bytes(&a, m, i).is_disjoint(&bytes(&b, n, j));
        prop_assert_eq!(placed(&a, m, i).overlaps(&placed(&b, n, j)), expected);
        prop_assert_eq!(placed(&b, n, j).overlaps(&placed(&a, m, i)), expected);
        let repeats = bytes(&a, 1, 0).len() < a.offsets().len();
        prop_assert_eq!(placed(&a, m, i).overlaps_itself(), repeats);
    }

    /// Slices of one buffer meet exactly if they do on every axis.
    #[test]
    fn slices_of_a_vast_buffer(
        axes in vec((1000..3000_usize, [(0..12_usize, 1..13_usize), (0..12_usize, 1..13_usize)]), 1..5),
    ) {
        let (mut layouts, mut stride, mut expected) = ([0, 1].map(|_| Layout::new(&[], &[], 0)), 1, true);
        for (len, cuts) in axes {
            for (layout, (start, step)) in layouts.iter_mut().zip(cuts) {
                layout.shape.push((len - start).div_ceil(step));
                layout.strides.push((step * stride) as isize);
                layout.first += start * stride;
            }
            expected &= (0..200).any(|at| cuts.iter().all(|&(start, step)| at >= start && (at - start) % step == 0));
            stride *= len;
        }
        prop_assert_eq!(placed(&layouts[0], 2, 0).overlaps(&placed(&layouts[1], 2, 0)), expected);
    }
}

#[test]
fn slices_of_a_fused_buffer_are_told_apart_without_allocating() {
    let heads =
        |count, first| placed(&Layout::new(&[1 << 30, count, 128], &[6144, 128, 1], first), 2, 0);
    let (q, k, early_k) = (heads(32, 0), heads(8, 4096), heads(8, 4095));
    let before = allocations::count();
    assert!(!q.overlaps(&k) && !k.overlaps(&q) && q.overlaps(&early_k) && !q.overlaps_itself());
    assert_eq!(allocations::count(), before);
}

#[test]
fn what_cannot_be_decided_counts_as_overlapping() {
    // No two subsets of these have one sum, as their low bits show, but the search cannot see that.
    let noise = |at: u64| {
        (at + 1)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
            .wrapping_mul(0xbf58_476d_1ce4_e5b9)
            >> 50
    };
    let strides = Vec::from_iter((0..36).map(|at| (noise(at) << 36 | 1 << at) as isize));
    assert!(placed(&Layout::new(&[2; 36], &strides, 0), 1, 0).overlaps_itself());
}

#[test]
fn elements_of_less_than_a_byte_overlap_if_their_bytes_do() -> Result<()> {
    let fp4: DType = "float4_e2m1fn".parse()?;
    let columns = |count, byte: usize| {
        Layout::new(&[3, count], &[8, 1], 0).remote(fp4, 4096 + byte, Device::cuda(0))
    };
    assert!(!columns(4, 0).overlaps(&columns(4, 2)));
    assert!(columns(5, 0).overlaps(&columns(4, 2)));
    Ok(())
}

#[test]
fn other_devices_and_other_handles_are_apart() -> Result<()> {
    let on = |device, address| Layout::new(&[8], &[1], 0).remote(DType::U8, address, device);
    let opencl: Device = "opencl:0".parse()?;
    assert!(!on(Device::cuda(0), 64).overlaps(&on(Device::cuda(1), 64)));
    assert!(!on(opencl, 64).overlaps(&on(opencl, 65)));
    assert!(on(opencl, 64).overlaps(&on(opencl, 64)));
    Ok(())
}

#[test]
fn a_kernel_writes_two_interleaved_views() -> Result<()> {
    let swap = Function::new(|mut a: TensorViewMut<i32>, mut b: TensorViewMut<i32>| {
        a.iter_mut().zip(b.iter_mut()).for_each(|(a, b)| std::mem::swap(a, b));
    });
    let mut numbers = [0, 1, 2, 3, 4, 5];
    let [mut a, mut b] = TensorViewMut::from_slice(&mut numbers, &[3, 2])?.split(1, [1, 1])?;
    swap.call(vec![Arg::new(&mut a)?, Arg::new(&mut b)?])?;
    assert_eq!(numbers, [1, 0, 3, 2, 5, 4]);
    Ok(())
}
