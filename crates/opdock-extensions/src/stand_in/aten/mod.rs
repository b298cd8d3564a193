//! The ATen operators that extensions call back.
//!
//! Views, allocation and copies work on any device. All that computes does so in main memory, and
//! moves a device's tensors there and back.

pub(super) mod copies;
pub(super) mod elements;
pub(super) mod elementwise;
pub(super) mod indexing;
pub(super) mod making;
mod products;
pub(super) mod reductions;
pub(super) mod sorting;
mod stack;
pub(super) mod views;

use super::array::Array;
use super::constants::MemoryFormat;
use copies::zero_;
use making::Options;
use opdock_core::{Context, DType, Device, Result, error};
use stack::Operator;

macro_rules! operators {
    ($($name:literal => $function:expr,)*) => {
        const NAMES: &[&str] = &[$($name),*];

        /// # Safety
        /// The stack holds the arguments of the operator with this name, and has room for its results.
        unsafe fn run(name: &str, stack: *mut u64) -> Option<Result<()>> {
            match name {
                // SAFETY: each function has the types of the operator's schema.
                $($name => Some(unsafe { Operator::run($function, stack) }),)*
                _ => None,
            }
        }
    };
}

fn ones(made: Result<Array>) -> Result<Array> {
    copies::fill(made?, 1.0)
}

operators! {
    "contiguous" => copies::contiguous,
    "new_empty" => making::new_empty,
    "new_zeros" => |like, sizes, options| zero_(making::new_empty(like, sizes, options)?),
    "new_ones" => |like, sizes, options| ones(making::new_empty(like, sizes, options)),
    "empty.memory_format" => making::empty,
    "zeros" => |sizes, options| zero_(making::empty(sizes, options, None)?),
    "ones" => |sizes, options| ones(making::empty(sizes, options, None)),
    "empty_like" => making::empty_like,
    "zeros_like" => |like, options, format| zero_(making::empty_like(like, options, format)?),
    "ones_like" => |like, options, format| ones(making::empty_like(like, options, format)),
    "empty_strided" => making::empty_strided,
    "from_file" => making::from_file,
    "is_pinned" => |tensor: Array, _: Option<Device>| Ok(tensor.is_pinned),

    "select.int" => views::select,
    "slice.Tensor" => views::slice,
    "narrow" => views::narrow,
    "transpose.int" => views::transpose,
    "t" => views::t,
    "permute" => views::permute,
    "squeeze" => views::squeeze_all,
    "squeeze.dim" => views::squeeze,
    "unsqueeze" => views::unsqueeze,
    "expand" => views::expand,
    "as_strided" => views::as_strided,
    "view" => views::view,
    "view.dtype" => views::view_dtype,
    "reshape" => views::reshape,
    "flatten.using_ints" => views::flatten,

    "zero_" => zero_,
    "copy_" => |target: Array, source: Array, _: bool| copies::assign(&target, &source).map(|()| target),
    "clone" => copies::clone,
    "to.dtype_layout" => copies::to,
    "to.dtype" => |tensor, dtype: DType, early, copies, format| {
        copies::to(tensor, Options { dtype: Some(dtype), ..Options::default() }, early, copies, format)
    },
    "_to_copy" => |tensor, options, early, format: Option<MemoryFormat>| copies::to(tensor, options, early, true, format),
    "cat" => copies::cat,

    "index_select" => indexing::index_select,
    "masked_select" => indexing::masked_select,
    "index_fill_.int_Tensor" => indexing::index_fill_,
    "nonzero" => indexing::nonzero,
    "flip" => indexing::flip,
    "roll" => indexing::roll,
    "pad" => indexing::pad,
    "repeat_interleave.Tensor" => indexing::repeated_indices,
    "repeat_interleave.self_Tensor" => indexing::repeat_each,
    "repeat_interleave.self_int" => |tensor, count: i64, axis, total| indexing::repeat(tensor, vec![count], axis, total),

    "abs" => elementwise::abs,
    "mul.Tensor" => elementwise::mul,
    "floor_divide" => elementwise::floor_divide,
    "remainder.Tensor" => elementwise::remainder,
    "bitwise_and.Tensor" => |a, b| elementwise::bitwise(a, b, |a, b, _| a & b),
    "bitwise_or.Tensor" => |a, b| elementwise::bitwise(a, b, |a, b, _| a | b),
    "bitwise_left_shift.Tensor" => |a, b| elementwise::bitwise(a, b, |a, by, bits| if (0..bits).contains(&by) { a << by } else { 0 }),
    "bitwise_right_shift.Tensor" => |a, b| elementwise::bitwise(a, b, |a, by, bits| a >> if (0..bits).contains(&by) { by } else { bits }),
    "eq.Tensor" => |a, b| elementwise::compare(a, b, |it| it.is_some_and(|it| it.is_eq())),
    "ne.Tensor" => |a, b| elementwise::compare(a, b, |it| it.is_none_or(|it| it.is_ne())),
    "lt.Tensor" => |a, b| elementwise::compare(a, b, |it| it.is_some_and(|it| it.is_lt())),
    "le.Tensor" => |a, b| elementwise::compare(a, b, |it| it.is_some_and(|it| it.is_le())),
    "gt.Tensor" => |a, b| elementwise::compare(a, b, |it| it.is_some_and(|it| it.is_gt())),
    "ge.Tensor" => |a, b| elementwise::compare(a, b, |it| it.is_some_and(|it| it.is_ge())),
    "equal" => elementwise::equal,

    "sum" => |tensor, dtype| reductions::sum(tensor, None, false, dtype),
    "sum.dim_IntList" => reductions::sum,
    "sum.IntList_out" => |tensor, axes, keeps, dtype: Option<DType>, out: Array| {
        copies::deliver(reductions::sum(tensor, axes, keeps, dtype.or(Some(out.dtype())))?, out)
    },
    "amax" => reductions::amax,
    "all" => |tensor| reductions::all(tensor, None, false),
    "all.dim" => |tensor, axis, keeps| reductions::all(tensor, Some(vec![axis]), keeps),
    "all.dims" => reductions::all,
    "sort" => sorting::sort,
    "sort.stable" => |tensor, _: Option<bool>, axis, descends| sorting::sort(tensor, axis, descends),
    "median" => sorting::median_of_all,
    "median.dim" => sorting::median,

    "matmul" => |a, b| products::matmul(a, b, None),
    "mm" => |a, b| products::of_rank(2, a, b, None),
    "mm.out" => |a, b, out| copies::deliver(products::of_rank(2, a, b, None)?, out),
    "mm.dtype_out" => |a, b, dtype, out| copies::deliver(products::of_rank(2, a, b, Some(dtype))?, out),
    "bmm" => |a, b| products::of_rank(3, a, b, None),
    "bmm.out" => |a, b, out| copies::deliver(products::of_rank(3, a, b, None)?, out),
    "bmm.dtype_out" => |a, b, dtype, out| copies::deliver(products::of_rank(3, a, b, Some(dtype))?, out),
}

/// Whether the stand-in has some overload of an operator such as `aten::sort`.
pub fn has_operator(name: &str) -> bool {
    NAMES.iter().any(|known| known.split('.').next() == name.strip_prefix("aten::"))
}

/// # Safety
/// The stack holds the operator's arguments, which are given up, and has room for its results.
pub(crate) unsafe fn call(name: &str, overload: &str, stack: *mut u64) -> Result<()> {
    let name = if overload.is_empty() { name } else { &[name, ".", overload].concat() };
    // SAFETY: the caller's stack has this operator's arguments, and room for its results.
    let outcome = name.strip_prefix("aten::").and_then(|it| unsafe { run(it, stack) });
    let missing = || match name.starts_with("aten::") {
        true => {
            error!(NotImplementedError, "opdock's stand-in for PyTorch lacks the operator `{name}`")
        }
        false => error!(NotImplementedError, "no extension has defined the operator `{name}`"),
    };
    outcome.ok_or_else(missing)?.context(|| name)
}
