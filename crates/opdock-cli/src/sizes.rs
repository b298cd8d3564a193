//! Chooses the sizes and parameters that a schema leaves open.

use opdock::abi::DLDataType;
use opdock::ops::schema::{
    Arity, Condition, DTypeRule, Dim, Fact, Facts, Kind, Literal, Param, Scalar, ScalarType,
    Schema, TensorType,
};
use opdock::{DType, Device};

/// How many other sizes are tried for a schema's constraints.
const ATTEMPTS: usize = 20_000;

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
}

/// A call that a schema allows, in all but its tensors' elements.
pub struct Case<'a> {
    schema: &'a Schema,
    sizes: &'a Sizes,
    dtype: DType,
    dims: Vec<i64>,
    /// Each input that is a parameter, and gives no value to a name.
    literals: Vec<Option<Literal>>,
}

impl<'a> Case<'a> {
    /// The case nearest to `sizes` that meets the constraints and `when`, in `dtype` where the schema
    /// allows that. The same arguments give the same case.
    pub fn find(
        schema: &'a Schema,
        sizes: &'a Sizes,
        dtype: DType,
        when: Option<&Condition>,
    ) -> Option<Self> {
        let literal = |input: &Param| input.scalar().map(|it| made_up(it, sizes.generous, dtype));
        let dims = sizes.dims.iter().map(|size| *size as i64).collect();
        let mut case = Self {
            schema,
            sizes,
            dtype,
            dims,
            literals: schema.inputs().iter().map(literal).collect(),
        };
        let mut fixed = sizes.chosen.clone();
        for scalar in schema.inputs().iter().filter_map(Param::scalar) {
            if let (Some(slot), Some(Literal::Int(default))) = (scalar.binds, &scalar.default)
                && !fixed.contains(&slot)
            {
                case.dims[slot] = *default as i64;
            }
        }
        for (at, variable) in schema.dtype_variables().iter().enumerate() {
            if let Some(slot) = variable.size_slot {
                case.dims[slot] = case.dtype_of(&DTypeRule::Variable(at)).size() as i64;
                fixed.push(slot);
            }
        }
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..ATTEMPTS {
            let unmet = schema.constraints().iter().find(|it| !it.allows(&case));
            let Some(unmet) = unmet.or(when.filter(|it| !it.holds(&case))) else {
                return Some(case);
            };
            let slot = random.choice(
                unmet.slots().into_iter().filter(|it| !fixed.contains(it)).collect::<Vec<_>>(),
            )?;
            case.dims[slot] = match random.u8(..4) {
                0 => 1 << random.u8(..9),
                1 => random.i64(0..=16),
                2 => random.i64(1..=1024),
                _ => case.dims[random.usize(..case.dims.len())],
            };
        }
        None
    }

    pub fn value(&self, dim: &Dim) -> Option<i64> {
        dim.value(&|slot| self.dim(slot))
    }

    /// `None` if some dimension has no valid size.
    pub fn shape(&self, tensor: &TensorType) -> Option<Vec<usize>> {
        let Sizes { batch, free, .. } = self.sizes;
        let Some(dims) = &tensor.dims else { return Some([&batch[..], &[*free]].concat()) };
        let size = |dim: &Dim| {
            if *dim == Dim::Any { Some(*free) } else { self.value(dim)?.try_into().ok() }
        };
        let mut shape = dims.iter().map(size).collect::<Option<Vec<_>>>()?;
        if let Some(at) = tensor.batch_at {
            shape.splice(at..at, batch.iter().copied());
        }
        Some(shape)
    }

    pub fn dtype_of(&self, rule: &DTypeRule) -> DType {
        let allowed = match rule {
            DTypeRule::OneOf(allowed) => allowed,
            DTypeRule::Variable(at) => &self.schema.dtype_variables()[*at].allowed[..],
            _ => &[],
        };
        let first = allowed.first().filter(|_| !allowed.contains(&self.dtype.into()));
        first.map_or(self.dtype, |dtype| (*dtype).into())
    }

    /// The value of the parameter at this position.
    pub fn literal(&self, at: usize, scalar: &Scalar) -> Literal {
        match (scalar.item, scalar.binds) {
            (ScalarType::Int, Some(slot)) => Literal::Int(self.dims[slot].into()),
            (_, Some(variable)) => {
                Literal::DType(self.dtype_of(&DTypeRule::Variable(variable)).into())
            }
            _ => self.literals[at].clone().unwrap_or(Literal::None),
        }
    }
}

/// A parameter's default, or else a value that most kernels would take.
fn made_up(scalar: &Scalar, is_generous: bool, dtype: DType) -> Literal {
    let item = match scalar.item {
        ScalarType::Float => Literal::Float(0.5),
        ScalarType::Bool => Literal::Bool(is_generous),
        ScalarType::Str => Literal::Str(scalar.choices.first().cloned().unwrap_or_default()),
        ScalarType::DType => Literal::DType(dtype.into()),
        ScalarType::Device => Literal::Device(Device::CPU.into()),
        ScalarType::Object => return Literal::None,
        _ => Literal::Int(1),
    };
    scalar.default.clone().unwrap_or(if scalar.is_list { Literal::List(vec![item]) } else { item })
}

impl Facts for Case<'_> {
    fn dim(&self, slot: usize) -> Option<i64> {
        self.dims.get(slot).copied()
    }

    fn dtype(&self, variable: usize) -> Option<DLDataType> {
        Some(self.dtype_of(&DTypeRule::Variable(variable)).into())
    }

    fn input(&self, at: usize) -> Option<Fact<'_>> {
        match &self.schema.inputs()[at].kind {
            Kind::Tensor(it) => {
                (it.arity != Arity::Optional || self.sizes.generous).then_some(Fact::Other)
            }
            Kind::Scalar(_) => self.literals[at].as_ref()?.as_fact(),
        }
    }
}
