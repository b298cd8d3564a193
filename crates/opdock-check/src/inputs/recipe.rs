//! All the choices that a schema leaves open, from which a call's inputs follow.

use super::elements::{Demands, Style};
use super::solve::Goal;
use crate::case::{Case, Rigour};
use opdock::abi::DLDataType;
use opdock::ops::schema::{
    Arity, DTypeRule, Dim, Fact, Facts, Kind, Literal, Param, Scalar, ScalarType, Schema,
    TensorType,
};
use opdock::ops::{Op, value_of};
use opdock::{DType, Device, Result, Value};

/// The dtypes by which the op can be dispatched. A kernel for any dtype counts as `float32`.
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

/// A call in all but its tensors' elements, which follow from a seed.
#[derive(Clone, Debug)]
pub struct Recipe<'a> {
    pub(crate) schema: &'a Schema,
    /// The value of each of the schema's dimension names.
    pub dims: Vec<i64>,
    /// The positions in `dims` that must stay as they are.
    pub fixed: Vec<usize>,
    /// What `...` stands for.
    pub batch: Vec<usize>,
    /// The size of a `_` dimension, and of the last axis of a tensor of any shape.
    pub(crate) free: usize,
    /// The dtype that picks the kernel.
    pub(crate) dtype: DType,
    /// The seed for the other dtypes. With zero, each is `dtype` where the schema allows that.
    pub(crate) mix: u64,
    /// For each input, its value if it is a parameter that binds no dimension or dtype variable.
    pub(crate) literals: Vec<Literal>,
    /// For each input, how many tensors it has.
    pub(crate) counts: Vec<usize>,
    pub(crate) style: Style,
    pub(crate) seed: u64,
}

/// A parameter's default, or else a value that most kernels would take.
pub(crate) fn usual(scalar: &Scalar, dtype: DType) -> Literal {
    let item = match scalar.item {
        ScalarType::Float => Literal::Float(0.5),
        ScalarType::Bool => Literal::Bool(true),
        ScalarType::Str => Literal::Str(scalar.choices.first().cloned().unwrap_or_default()),
        ScalarType::DType => Literal::DType(dtype.into()),
        ScalarType::Device => Literal::Device(Device::CPU.into()),
        ScalarType::Object => return Literal::None,
        _ => Literal::Int(1),
    };
    scalar.default.clone().unwrap_or(if scalar.is_list { Literal::List(vec![item]) } else { item })
}

impl<'a> Recipe<'a> {
    /// Gives the dimension names these sizes in turn, and each parameter its default.
    pub fn new(schema: &'a Schema, dtype: DType, sizes: &[usize], batch: &[usize]) -> Self {
        let mut dims: Vec<i64> =
            sizes.iter().cycle().take(schema.dim_names().len()).map(|it| *it as i64).collect();
        for scalar in schema.inputs().iter().filter_map(Param::scalar) {
            if let (Some(slot), Some(Literal::Int(default))) = (scalar.binds, &scalar.default) {
                dims[slot] = *default as i64;
            }
        }
        let literal = |input: &Param| input.scalar().map_or(Literal::None, |it| usual(it, dtype));
        let count = |input: &Param| {
            input.tensor().map_or(0, |it| if it.arity == Arity::Variadic { 3 } else { 1 })
        };
        Self {
            schema,
            dims,
            fixed: Vec::new(),
            batch: batch.to_vec(),
            free: sizes[0],
            dtype,
            mix: 0,
            literals: schema.inputs().iter().map(literal).collect(),
            counts: schema.inputs().iter().map(count).collect(),
            style: Style::Plain,
            seed: 0,
        }
    }

    /// The inputs of the nearest call that the schema allows, if one can be found.
    pub fn inputs(self) -> Result<Option<Vec<Value>>> {
        let goal = Goal { most_elements: usize::MAX, ..Goal::default() };
        self.solved(&goal).map(|it| Ok(it.case()?.inputs)).transpose()
    }

    pub(crate) fn value(&self, dim: &Dim) -> Option<i64> {
        dim.value(&|slot| self.dim(slot))
    }

    /// The shape of the tensor at `item` in an input. `None` if some dimension has no valid size.
    pub(crate) fn shape(&self, tensor: &TensorType, item: usize) -> Option<Vec<usize>> {
        // The tensors of a variadic input differ where they may.
        let free = [self.free, self.free + 1, 0, 1, self.free + 2]
            [if self.mix == 0 { 0 } else { item % 5 }];
        let Some(dims) = &tensor.dims else { return Some([&self.batch[..], &[free]].concat()) };
        let size = |dim: &Dim| {
            if *dim == Dim::Any { Some(free) } else { self.value(dim)?.try_into().ok() }
        };
        let mut shape = dims.iter().map(size).collect::<Option<Vec<_>>>()?;
        if let Some(at) = tensor.batch_at {
            shape.splice(at..at, self.batch.iter().copied());
        }
        Some(shape)
    }

    /// `key` is zero for the dtype that picks the kernel, and differs for each other dtype.
    fn choose_dtype(&self, allowed: &[DLDataType], key: u64) -> DType {
        let is_allowed = allowed.is_empty() || allowed.contains(&self.dtype.into());
        let other =
            fastrand::Rng::with_seed(self.mix.wrapping_mul(64).wrapping_add(key)).choice(allowed);
        other
            .filter(|_| !is_allowed || key != 0 && self.mix != 0)
            .map_or(self.dtype, |it| (*it).into())
    }

    fn variable(&self, at: usize) -> DType {
        self.choose_dtype(&self.schema.dtype_variables()[at].allowed, at as u64)
    }

    /// The dtype of the tensor input at a position.
    pub(crate) fn dtype_at(&self, at: usize, tensor: &TensorType) -> DType {
        let key = if self.schema.picks_kernel(at) { 0 } else { 8 + at as u64 };
        match tensor.dtype {
            DTypeRule::Variable(variable) => self.variable(variable),
            _ => self.choose_dtype(self.schema.allowed_dtypes(tensor), key),
        }
    }

    pub(crate) fn demands(&self, tensor: &TensorType) -> Demands {
        let range = tensor.range.as_ref();
        // A larger parameter, such as RoPE's base, would only make the elements extreme.
        let landmark = |literal: &Literal| match literal {
            Literal::Float(number) if number.abs() <= 128.0 => Some(*number),
            _ => None,
        };
        Demands {
            least: range.and_then(|it| self.value(&it.start)),
            most: range.and_then(|it| Some(self.value(it.end.as_ref()?)?.saturating_sub(1))),
            is_sorted: tensor.sorted,
            landmarks: self.literals.iter().filter_map(landmark).collect(),
        }
    }

    pub(crate) fn case(&self) -> Result<Case> {
        let (mut inputs, mut rigour) = (Vec::new(), self.style.rigour());
        for (at, input) in self.schema.inputs().iter().enumerate() {
            let declared = match &input.kind {
                Kind::Tensor(declared) => declared,
                Kind::Scalar(scalar) => {
                    inputs.push(match (scalar.item, scalar.binds) {
                        (ScalarType::Int, Some(slot)) => self.dims[slot].into(),
                        (_, Some(variable)) => self.variable(variable).into(),
                        _ => value_of(&self.literals[at]),
                    });
                    continue;
                }
            };
            let (demands, mut made) = (self.demands(declared), Vec::new());
            for item in 0..self.counts[at] {
                let shape = self.shape(declared, item).ok_or("a size is not valid")?;
                // Offsets this short cannot cover a ragged batch, so its results mean nothing.
                if declared.sorted
                    && shape.last().is_none_or(|len| *len < 2)
                    && demands.least < demands.most
                {
                    rigour = Rigour::Memory;
                }
                let seed = self.seed << 16 | (8 * at + item) as u64;
                made.push(demands.tensor(self.dtype_at(at, declared), &shape, self.style, seed)?);
            }
            inputs.push(if declared.arity == Arity::Variadic {
                made.into()
            } else {
                made.pop().into()
            });
        }
        Ok(Case { inputs, rigour })
    }
}

impl Facts for Recipe<'_> {
    fn dim(&self, slot: usize) -> Option<i64> {
        match self.schema.dtype_variables().iter().position(|it| it.size_slot == Some(slot)) {
            Some(variable) => Some(self.variable(variable).size() as i64),
            None => self.dims.get(slot).copied(),
        }
    }

    fn dtype(&self, variable: usize) -> Option<DLDataType> {
        Some(self.variable(variable).into())
    }

    fn input(&self, at: usize) -> Option<Fact<'_>> {
        match &self.schema.inputs()[at].kind {
            Kind::Tensor(it) => {
                (it.arity != Arity::Optional || self.counts[at] > 0).then_some(Fact::Other)
            }
            Kind::Scalar(_) => self.literals[at].as_fact(),
        }
    }
}
