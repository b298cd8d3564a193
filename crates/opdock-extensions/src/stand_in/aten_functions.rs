//! The ATen operators that have C functions of their own, mostly since a stack cannot hold a `Scalar`.

use super::array::{Array, shape_of, strides_of};
use super::aten::making::Options;
use super::aten::{copies, elements, elementwise, indexing, making, reductions, sorting, views};
use super::boundary::{Out, Sizes, Text, c_functions, numbers, text};
use super::constants::{Strided, device_of, dtype_of};
use super::tensors::New;
use opdock_core::Result;

type Maybe<'a, T> = Option<&'a T>;

fn options(
    dtype: Maybe<i32>,
    layout: Maybe<i32>,
    kind: Maybe<i32>,
    index: i32,
    is_pinned: Maybe<i32>,
) -> Result<Options> {
    layout.map(|it| Strided::of(*it)).transpose()?;
    Ok(Options {
        dtype: dtype.map(|it| dtype_of(*it)).transpose()?,
        device: kind.map(|it| device_of(*it, index)).transpose()?,
        is_pinned: is_pinned.is_some_and(|it| *it != 0),
    })
}

c_functions! {
    fn aoti_torch_aten_new_empty(
        like: &Array, sizes: Sizes, rank: i64, dtype: Maybe<i32>, layout: Maybe<i32>, kind: Maybe<i32>, index: i32,
        is_pinned: Maybe<i32>, out: New,
    ) {
        out.give(making::new_empty(like.clone(), numbers(sizes, rank).into(), options(dtype, layout, kind, index, is_pinned)?))
    }
    fn aoti_torch_aten_new_zeros(
        like: &Array, sizes: Sizes, rank: i64, dtype: Maybe<i32>, layout: Maybe<i32>, kind: Maybe<i32>, index: i32,
        is_pinned: Maybe<i32>, out: New,
    ) {
        let options = options(dtype, layout, kind, index, is_pinned)?;
        out.give(making::new_empty(like.clone(), numbers(sizes, rank).into(), options).and_then(copies::zero_))
    }
    fn aoti_torch_aten_full(
        sizes: Sizes, rank: i64, value: f64, dtype: Maybe<i32>, layout: Maybe<i32>, kind: Maybe<i32>, index: i32,
        is_pinned: Maybe<i32>, out: New,
    ) {
        let made = making::empty(numbers(sizes, rank).into(), options(dtype, layout, kind, index, is_pinned)?, None)?;
        out.give(copies::fill(made, value))
    }
    fn aoti_torch_aten_empty_strided(
        sizes: Sizes, rank: i64, strides: Sizes, count: i64, dtype: Maybe<i32>, layout: Maybe<i32>, kind: Maybe<i32>,
        index: i32, is_pinned: Maybe<i32>, out: New,
    ) {
        let options = options(dtype, layout, kind, index, is_pinned)?;
        out.give(options.allocate(&shape_of(numbers(sizes, rank))?, &strides_of(numbers(strides, count))))
    }

    fn aoti_torch_aten_narrow(tensor: &Array, axis: i64, start: i64, length: i64, out: New) {
        out.give(views::narrow(tensor.clone(), axis, start, length))
    }
    fn aoti_torch_aten_slice_Tensor(tensor: &Array, axis: i64, start: Maybe<i64>, end: Maybe<i64>, step: i64, out: New) {
        out.give(views::slice(tensor.clone(), axis, start.copied(), end.copied(), step))
    }
    fn aoti_torch_aten_expand(tensor: &Array, sizes: Sizes, rank: i64, _is_implicit: i32, out: New) {
        out.give(views::expand(tensor.clone(), numbers(sizes, rank).into(), false))
    }

    fn aoti_torch_aten_fill__Scalar(tensor: &Array, value: f64) { copies::fill(tensor.clone(), value).map(drop) }
    fn aoti_torch_zero_(tensor: &Array) { copies::zero_(tensor.clone()).map(drop) }
    fn aoti_torch_copy_(target: &Array, source: &Array, _may_return_early: i32) { copies::assign(target, source) }
    fn aoti_torch_tensor_copy_(source: &Array, target: &Array) { copies::assign(target, source) }
    fn aoti_torch_clone(tensor: &Array, out: New) { out.give(copies::clone(tensor.clone(), None)) }
    fn aoti_torch_aten_pad(tensor: &Array, widths: Sizes, count: i64, mode: Text, value: Maybe<f64>, out: New) {
        out.give(indexing::pad(tensor.clone(), numbers(widths, count).into(), text(mode).into(), value.copied()))
    }

    fn aoti_torch_aten_roll(tensor: &Array, shifts: Sizes, count: i64, axes: Sizes, axis_count: i64, out: New) {
        out.give(indexing::roll(tensor.clone(), numbers(shifts, count).into(), numbers(axes, axis_count).into()))
    }
    fn aoti_torch_aten_nonzero(tensor: &Array, out: New) { out.give(indexing::nonzero(tensor.clone())) }
    fn aoti_torch_aten_index_fill__int_Scalar(tensor: &Array, axis: i64, indices: &Array, value: f64) {
        indexing::index_fill_(tensor.clone(), axis, indices.clone(), elements::scalar(value, tensor.dtype())?).map(drop)
    }
    fn aoti_torch_aten_index_fill__int_Tensor(tensor: &Array, axis: i64, indices: &Array, value: &Array) {
        indexing::index_fill_(tensor.clone(), axis, indices.clone(), value.clone()).map(drop)
    }
    fn aoti_torch_aten_repeat_interleave_Tensor(counts: &Array, total: Maybe<i64>, out: New) {
        out.give(indexing::repeated_indices(counts.clone(), total.copied()))
    }
    fn aoti_torch_aten_repeat_interleave_self_Tensor(tensor: &Array, counts: &Array, axis: Maybe<i64>, total: Maybe<i64>, out: New) {
        out.give(indexing::repeat_each(tensor.clone(), counts.clone(), axis.copied(), total.copied()))
    }
    fn aoti_torch_aten_repeat_interleave_self_int(tensor: &Array, count: i64, axis: Maybe<i64>, total: Maybe<i64>, out: New) {
        out.give(indexing::repeat(tensor.clone(), vec![count], axis.copied(), total.copied()))
    }

    fn aoti_torch_aten_add_Tensor(a: &Array, b: &Array, factor: f64, out: New) { out.give(elementwise::add(a, b, factor)) }
    fn aoti_torch_aten_subtract_Tensor(a: &Array, b: &Array, factor: f64, out: New) { out.give(elementwise::add(a, b, -factor)) }
    fn aoti_torch_aten_equal(a: &Array, b: &Array, out: Out<i32>) { out.set(elementwise::equal(a.clone(), b.clone())?.into()) }

    fn aoti_torch_aten_amax(tensor: &Array, axes: Sizes, count: i64, keeps: i32, out: New) {
        out.give(reductions::amax(tensor.clone(), numbers(axes, count).into(), keeps != 0))
    }
    fn aoti_torch_aten_all(tensor: &Array, out: New) { out.give(reductions::all(tensor.clone(), None, false)) }
    fn aoti_torch_aten_all_dim(tensor: &Array, axis: i64, keeps: i32, out: New) {
        out.give(reductions::all(tensor.clone(), Some(vec![axis]), keeps != 0))
    }
    fn aoti_torch_aten_all_dims(tensor: &Array, axes: Maybe<Sizes>, count: i64, keeps: i32, out: New) {
        out.give(reductions::all(tensor.clone(), axes.map(|it| numbers(*it, count).into()), keeps != 0))
    }
    fn aoti_torch_aten_median(tensor: &Array, out: New) { out.give(sorting::median_of_all(tensor.clone())) }
    fn aoti_torch_aten_median_dim(tensor: &Array, axis: i64, keeps: i32, values: New, indices: New) {
        sorting::median(tensor.clone(), axis, keeps != 0).and_then(|it| values.give(Ok(it.0)).and(indices.give(Ok(it.1))))
    }
}
