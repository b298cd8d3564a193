//! An op's signature, in one line.
//!
//! ```
//! let schema: opdock_ops::Schema =
//!     "rms_norm(x: T[..., D], weight: T[D], eps: float = 1e-6) -> (y: T[..., D]) \
//!      where T: float32 | float64".parse()?;
//! let shapes = schema.infer_symbolic(&[("x", &["batch", "768"]), ("weight", &["768"])])?;
//! assert_eq!(shapes[0][0].to_string(), "batch");
//! # Ok::<(), opdock_core::Error>(())
//! ```

mod dim;
mod display;
mod lexer;
mod parse;
mod scalar;
mod symbolic;

pub use dim::{Dim, Operator};
pub(crate) use display::join;
pub use scalar::{Scalar, ScalarType};

use opdock_core::DType;

/// The most dimension names that one schema may have.
pub(crate) const MAX_DIM_NAMES: usize = 16;
/// The most dtype variables that one schema may have.
pub(crate) const MAX_DTYPE_VARIABLES: usize = 8;
/// The most inputs and outputs that one schema may have.
pub(crate) const MAX_PARAMS: usize = 40;

/// What an op takes and gives. It parses from, and prints as, one line.
#[derive(Clone, Debug)]
pub struct Schema {
    name: String,
    /// The inputs, and then the outputs.
    params: Vec<Param>,
    input_count: usize,
    dim_names: Vec<String>,
    dtype_variables: Vec<DTypeVariable>,
}

/// An input or an output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Param {
    /// Its name, which is unique in the schema.
    pub name: String,
    /// Its documentation.
    pub doc: String,
    /// What it holds.
    pub kind: Kind,
}

/// What an input or an output holds.
#[derive(Clone, Debug)]
pub enum Kind {
    /// A tensor, or several.
    Tensor(TensorType),
    /// A number, a flag, a name, or a list of those.
    Scalar(Scalar),
}

/// What is asked of a tensor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorType {
    /// Its dtype.
    pub dtype: DTypeRule,
    /// Its dimensions apart from `...`, or `None` if any shape will do.
    pub dims: Option<Vec<Dim>>,
    /// How many of the dimensions come before `...`, if that is there.
    pub batch_at: Option<usize>,
    /// How many tensors there are.
    pub arity: Arity,
    /// Whether the op writes it: an output, or an input marked `mut`.
    pub written: bool,
}

/// What is asked of a tensor's dtype.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum DTypeRule {
    /// Nothing.
    Any,
    /// That it is one of these.
    OneOf(Vec<DType>),
    /// That it is the schema's dtype variable at this position.
    Variable(usize),
}

/// How many tensors an input stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    /// Exactly one.
    One,
    /// One or none, written `?`.
    Optional,
    /// An array of any length, written `*`.
    Variadic,
}

/// A name for a dtype that several tensors share.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DTypeVariable {
    /// Its name.
    pub name: String,
    /// What it may be. Empty means anything.
    pub allowed: Vec<DType>,
}

impl Param {
    /// Its type, if it is a tensor.
    #[inline]
    pub fn tensor(&self) -> Option<&TensorType> {
        match &self.kind {
            Kind::Tensor(tensor) => Some(tensor),
            Kind::Scalar(_) => None,
        }
    }

    /// Whether the op writes it: an output, or an input marked `mut`.
    pub fn is_written(&self) -> bool {
        self.tensor().is_some_and(|tensor| tensor.written)
    }

    /// Its type and default, if it is not a tensor.
    #[inline]
    pub fn scalar(&self) -> Option<&Scalar> {
        match &self.kind {
            Kind::Scalar(scalar) => Some(scalar),
            Kind::Tensor(_) => None,
        }
    }
}

impl Schema {
    /// The op's name, without its plugin's.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The inputs, and then the outputs.
    #[inline]
    pub fn params(&self) -> &[Param] {
        &self.params
    }

    /// The tensors and parameters that the op takes.
    #[inline]
    pub fn inputs(&self) -> &[Param] {
        &self.params[..self.input_count]
    }

    /// The tensors that the op gives.
    #[inline]
    pub fn outputs(&self) -> &[Param] {
        &self.params[self.input_count..]
    }

    /// Where an input or an output is in [`Schema::params`].
    pub fn position(&self, name: &str) -> Option<usize> {
        self.params.iter().position(|param| param.name == name)
    }

    /// The names of dimensions, in order of appearance.
    pub fn dim_names(&self) -> &[String] {
        &self.dim_names
    }

    /// The dtype variables, in order of appearance.
    #[inline]
    pub fn dtype_variables(&self) -> &[DTypeVariable] {
        &self.dtype_variables
    }

    /// What the dtype that picks a kernel may be. Empty means anything.
    pub fn dispatch_dtypes(&self) -> &[DType] {
        let first_rule = self.params.iter().find_map(Param::tensor).map(|tensor| &tensor.dtype);
        match (self.dtype_variables.first(), first_rule) {
            (Some(variable), _) => &variable.allowed,
            (None, Some(DTypeRule::OneOf(dtypes))) => dtypes,
            _ => &[],
        }
    }

    /// Which dimension names the inputs give values to.
    pub(crate) fn determined_dims(&self) -> Vec<bool> {
        let is_parameter = |name: &String| self.inputs().iter().any(|input| input.name == *name);
        let mut known: Vec<bool> = self.dim_names.iter().map(is_parameter).collect();
        let dims = || {
            self.inputs()
                .iter()
                .filter_map(Param::tensor)
                .flat_map(|tensor| tensor.dims.iter().flatten())
        };
        while let Some(slot) = dims().find_map(|dim| dim.solvable(&|slot| known[slot])) {
            known[slot] = true;
        }
        known
    }

    /// Why the schema alone cannot give some output's dtype or shape, if it cannot.
    pub fn needs_inference(&self) -> Option<String> {
        let known = self.determined_dims();
        let inputs = || self.inputs().iter().filter_map(Param::tensor);
        self.outputs().iter().find_map(|output| {
            let tensor = output.tensor()?;
            let has_dtype = match &tensor.dtype {
                DTypeRule::Any => false,
                DTypeRule::OneOf(dtypes) => dtypes.len() == 1,
                DTypeRule::Variable(at) => {
                    self.position(&self.dtype_variables[*at].name).is_some()
                        || inputs().any(|input| input.dtype == tensor.dtype)
                }
            };
            let unknown = match &tensor.dims {
                _ if !has_dtype => "the dtype".to_owned(),
                None => "the shape".to_owned(),
                _ if tensor.batch_at.is_some()
                    && inputs().all(|input| input.batch_at.is_none()) =>
                {
                    "`...`".to_owned()
                }
                Some(dims) => {
                    format!("`{}`", dims.iter().find(|dim| !dim.is_known(&|slot| known[slot]))?)
                }
            };
            Some(format!("the inputs do not determine {unknown} of `{}`", output.name))
        })
    }
}
