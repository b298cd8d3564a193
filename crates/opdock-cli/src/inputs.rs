//! Makes up inputs that fit an op's schema.

use crate::numbers;
use opdock::ops::Op;
use opdock::ops::schema::{
    Arity, DTypeRule, Dim, Kind, Param, Scalar, ScalarType, Schema, TensorType,
};
use opdock::{DType, Device, Result, Tensor, Value};

/// The choices that a schema leaves open.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes {
    /// The value of each of the schema's dimension names.
    pub dims: Vec<usize>,
    /// The positions in `dims` that the user chose, which take the place of a default.
    pub chosen: Vec<usize>,
    /// What `...` stands for.
    pub batch: Vec<usize>,
    /// The size of a `_` dimension, and of the last axis of a tensor of any shape.
    pub free: usize,
    /// Whether optional tensors are given, and variadic inputs have several.
    pub generous: bool,
}

impl Sizes {
    /// Every size the same, with no batch.
    pub fn uniform(schema: &Schema, size: usize) -> Self {
        Self {
            dims: vec![size; schema.dim_names().len()],
            chosen: Vec::new(),
            batch: Vec::new(),
            free: size,
            generous: true,
        }
    }

    fn shape(&self, schema: &Schema, tensor: &TensorType) -> Option<Vec<usize>> {
        let Some(dims) = &tensor.dims else {
            return Some([&self.batch[..], &[self.free]].concat());
        };
        let size = |dim: &Dim| match dim {
            Dim::Any => Some(self.free),
            _ => dim.size(&|slot| Some(self.value(schema, slot))),
        };
        let mut shape = dims.iter().map(size).collect::<Option<Vec<_>>>()?;
        if let Some(at) = tensor.batch_at {
            shape.splice(at..at, self.batch.iter().copied());
        }
        Some(shape)
    }

    /// A name that is a parameter with a default keeps that, unless it was chosen.
    fn value(&self, schema: &Schema, slot: usize) -> i64 {
        let parameter =
            schema.position(&schema.dim_names()[slot]).and_then(|at| schema.params()[at].scalar());
        parameter
            .filter(|_| !self.chosen.contains(&slot))
            .and_then(|scalar| scalar.default.as_ref()?.get().ok())
            .unwrap_or(self.dims[slot] as i64)
    }
}

/// The dtypes by which the op can be dispatched, or one that stands for any.
pub fn dtypes(op: &Op) -> Vec<DType> {
    let mut dtypes = op.schema().dispatch_dtypes().to_vec();
    if dtypes.is_empty() {
        for dtype in op.targets().map(|target| target.dtype.unwrap_or(DType::F32)) {
            dtypes.extend(Some(dtype).filter(|dtype| !dtypes.contains(dtype)));
        }
    }
    dtypes
}

fn preferred(allowed: &[DType], wanted: DType) -> DType {
    allowed.first().copied().filter(|_| !allowed.contains(&wanted)).unwrap_or(wanted)
}

fn choose_dtype(schema: &Schema, rule: &DTypeRule, wanted: DType) -> DType {
    match rule {
        DTypeRule::OneOf(allowed) => preferred(allowed, wanted),
        DTypeRule::Variable(at) => preferred(&schema.dtype_variables()[*at].allowed, wanted),
        _ => wanted,
    }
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

fn scalar_value(
    schema: &Schema,
    name: &str,
    scalar: &Scalar,
    sizes: &Sizes,
    dtype: DType,
) -> Value {
    if let Some(slot) = schema.dim_names().iter().position(|dim| dim == name) {
        return sizes.value(schema, slot).into();
    } else if let Some(at) =
        schema.dtype_variables().iter().position(|variable| variable.name == name)
    {
        return choose_dtype(schema, &DTypeRule::Variable(at), dtype).into();
    }
    let item: Value = match scalar.item {
        ScalarType::Float => 0.5.into(),
        ScalarType::Bool => sizes.generous.into(),
        ScalarType::Str => "".into(),
        ScalarType::DType => dtype.into(),
        ScalarType::Device => Device::CPU.into(),
        _ => 1.into(),
    };
    scalar.default.clone().unwrap_or_else(|| if scalar.is_list { [item].into() } else { item })
}

/// The op's inputs in order, in `dtype` where the schema allows it. `allocate` makes each tensor,
/// on the CPU. `None` if these sizes give some dimension no valid size.
pub fn generate(
    schema: &Schema,
    sizes: &Sizes,
    dtype: DType,
    mut allocate: impl FnMut(&Param, DType, &[usize]) -> Result<Tensor>,
) -> Result<Option<Vec<Value>>> {
    let mut inputs = Vec::new();
    for (input, seed) in schema.inputs().iter().zip((0..).step_by(8)) {
        let tensor = match &input.kind {
            Kind::Tensor(tensor) => tensor,
            Kind::Scalar(scalar) => {
                inputs.push(scalar_value(schema, &input.name, scalar, sizes, dtype));
                continue;
            }
        };
        let Some(shape) = sizes.shape(schema, tensor) else { return Ok(None) };
        let mut make = |seed| {
            let mut made = allocate(input, choose_dtype(schema, &tensor.dtype, dtype), &shape)?;
            fill(&mut made, seed).map(|()| made)
        };
        inputs.push(match (tensor.arity, sizes.generous) {
            (Arity::Optional, false) => Value::NONE,
            (Arity::Variadic, generous) => (seed..seed + if generous { 3 } else { 1 })
                .map(make)
                .collect::<Result<Vec<_>>>()?
                .into(),
            _ => make(seed)?.into(),
        });
    }
    Ok(Some(inputs))
}
