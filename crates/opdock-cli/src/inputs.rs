//! Makes up inputs that fit an op's schema.

use crate::numbers;
use crate::sizes::{Case, Sizes};
use opdock::ops::schema::{Arity, Kind, Param, TensorType};
use opdock::ops::{Op, value_of};
use opdock::{DType, Result, Tensor, Value};

/// The dtypes by which the op can be dispatched, or one that stands for any.
pub fn dtypes(op: &Op) -> Vec<DType> {
    let mut dtypes: Vec<DType> =
        op.schema().dispatch_dtypes().iter().map(|it| (*it).into()).collect();
    if dtypes.is_empty() {
        for dtype in op.targets().map(|target| target.dtype.unwrap_or(DType::F32)) {
            dtypes.extend(Some(dtype).filter(|dtype| !dtypes.contains(dtype)));
        }
    }
    dtypes
}

/// Fills a tensor with numbers that depend only on `seed` and on their position.
///
/// Floats are exact in every float dtype, and stay clear of zero, where many functions have a kink.
/// Integers are zero or one, so that they are likely to be valid indices.
pub fn fill(tensor: &mut Tensor, seed: u64) -> Result<()> {
    let is_float = numbers::tolerance(tensor.dtype()).is_some();
    let mut random = fastrand::Rng::with_seed(seed);
    numbers::fill(tensor, |_| match (is_float, random.bool()) {
        (true, negative) => f64::from(random.u8(16..128)) / if negative { -64.0 } else { 64.0 },
        (false, bit) => bit.into(),
    })
}

/// Fills a tensor as its `in` and `sorted` ask. False if its range has no values.
fn fill_as_declared(
    tensor: &mut Tensor,
    declared: &TensorType,
    case: &Case<'_>,
    seed: u64,
) -> Result<bool> {
    if declared.range.is_none() && !declared.sorted || tensor.is_empty() {
        return fill(tensor, seed).map(|()| true);
    }
    let start = declared.range.as_ref().and_then(|range| case.value(&range.start)).unwrap_or(0);
    let end = declared.range.as_ref().and_then(|range| case.value(range.end.as_ref()?));
    // Larger numbers might not fit the dtype.
    let most = (1_i64 << (tensor.dtype().bits().clamp(1, 32) - 1))
        .min(end.unwrap_or(start.saturating_add(2)));
    let least = if tensor.dtype().to_string().starts_with('u') { start.max(0) } else { start };
    if least >= most {
        return Ok(false);
    }
    let mut random = fastrand::Rng::with_seed(seed);
    let mut values: Vec<i64> = (0..tensor.len()).map(|_| random.i64(least..most)).collect();
    if declared.sorted {
        values.sort_unstable();
    }
    numbers::fill(tensor, |at| values[at] as f64).map(|()| true)
}

/// The op's inputs in order, in `dtype` where the schema allows it, and near `sizes`. An op of one
/// kernel gets inputs that meet its `when`. `allocate` makes each tensor, on the CPU. `None` if
/// there are no such inputs.
pub fn generate(
    op: &Op,
    sizes: &Sizes,
    dtype: DType,
    mut allocate: impl FnMut(&Param, DType, &[usize]) -> Result<Tensor>,
) -> Result<Option<Vec<Value>>> {
    let when = match &op.declaration().kernels[..] {
        [(only, _)] => op.condition(only),
        _ => None,
    };
    let Some(case) = Case::find(op.schema(), sizes, dtype, when) else { return Ok(None) };
    let mut inputs = Vec::new();
    for (at, input) in op.schema().inputs().iter().enumerate() {
        let declared = match &input.kind {
            Kind::Tensor(declared) => declared,
            Kind::Scalar(scalar) => {
                inputs.push(value_of(&case.literal(at, scalar)));
                continue;
            }
        };
        let count = match (declared.arity, sizes.generous) {
            (Arity::Optional, false) => 0,
            (Arity::Variadic, true) => 3,
            _ => 1,
        };
        let (mut made, Some(shape)) = (Vec::new(), case.shape(declared)) else { return Ok(None) };
        for seed in (8 * at as u64..).take(count) {
            let mut tensor = allocate(input, case.dtype_of(&declared.dtype), &shape)?;
            if !fill_as_declared(&mut tensor, declared, &case, seed)? {
                return Ok(None);
            }
            made.push(tensor);
        }
        inputs.push(if declared.arity == Arity::Variadic {
            made.into()
        } else {
            made.pop().into()
        });
    }
    Ok(Some(inputs))
}
