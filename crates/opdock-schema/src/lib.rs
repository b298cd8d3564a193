//! An op's signature, in one line. Use this crate through `opdock::ops::schema`.
//!
//! It needs no runtime, so `#[op]` reads a schema with it while compiling.
//!
//! ```
//! let schema: opdock_schema::Schema =
//!     "rms_norm(x: T[..., D], weight: T[D], eps: float = 1e-6) -> (y: T[..., D]) \
//!      where T: float32 | float64".parse()?;
//! let shapes = schema.infer_symbolic(&[("x", &["batch", "768"]), ("weight", &["768"])])?;
//! assert_eq!(shapes[0][0].to_string(), "batch");
//! # Ok::<(), opdock_schema::Error>(())
//! ```

#![forbid(unsafe_code)]

mod condition;
mod dim;
mod display;
mod error;
mod kernel_args;
mod parse;
mod scalar;
mod symbolic;
mod tensor;

pub use condition::{Condition, Fact, Facts};
pub use dim::{Dim, Operator};
#[doc(hidden)]
pub use display::join;
pub use error::{Error, Result};
pub use kernel_args::KernelArg;
pub use scalar::{Literal, Scalar, ScalarType};
pub use tensor::{Arity, DTypeRule, Layout, TensorType, ValueRange};

use opdock_abi::DLDataType;

/// The most names that one schema may have for sizes.
pub const MAX_DIM_NAMES: usize = 24;
/// The most dtype variables that one schema may have.
pub const MAX_DTYPE_VARIABLES: usize = 8;
/// The most inputs and outputs that one schema may have.
pub const MAX_PARAMS: usize = 40;

/// What an op takes and gives. It parses from, and prints as, one line.
#[derive(Clone, Debug, Default)]
pub struct Schema {
    name: String,
    /// The inputs, and then the outputs.
    params: Vec<Param>,
    input_count: usize,
    dim_names: Vec<String>,
    dtype_variables: Vec<DTypeVariable>,
    constraints: Vec<Condition>,
    bounds: Vec<Bound>,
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
    /// A number, a flag, a name, an object, or a list of those.
    Scalar(Scalar),
}

/// A name for a dtype that several tensors share.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DTypeVariable {
    /// Its name.
    pub name: String,
    /// What it may be. Empty means anything.
    pub allowed: Vec<DLDataType>,
    /// The position among the dimension names of its `sizeof`, if the schema uses that.
    pub size_slot: Option<usize>,
}

/// A size that the data decides, written `M <= N` in an output.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Bound {
    /// The position of `M` among the dimension names.
    pub slot: usize,
    /// The most that it can be.
    pub limit: Dim,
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

    /// For an output, whether the op gives it only if its caller asks.
    pub fn is_by_request(&self) -> bool {
        self.tensor().is_some_and(|it| it.arity == Arity::Optional && it.condition.is_none())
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

    /// The names in expressions, in order of appearance: dimensions, integer parameters, and each
    /// `sizeof(T)`.
    pub fn dim_names(&self) -> &[String] {
        &self.dim_names
    }

    /// The dtype variables, in order of appearance.
    #[inline]
    pub fn dtype_variables(&self) -> &[DTypeVariable] {
        &self.dtype_variables
    }

    /// What `where` asks of sizes and parameters.
    #[inline]
    pub fn constraints(&self) -> &[Condition] {
        &self.constraints
    }

    /// The sizes that the data decides, in the order in which a kernel returns them.
    #[inline]
    pub fn bounds(&self) -> &[Bound] {
        &self.bounds
    }

    /// What a tensor's dtype may be. Empty means anything. May panic for another schema's tensor.
    pub fn allowed_dtypes<'a>(&'a self, tensor: &'a TensorType) -> &'a [DLDataType] {
        match &tensor.dtype {
            DTypeRule::Any => &[],
            DTypeRule::OneOf(dtypes) => dtypes,
            DTypeRule::Variable(at) => &self.dtype_variables[*at].allowed,
        }
    }

    /// Whether the tensor at this position always has the dtype that picks a kernel: the first
    /// dtype variable, or else the first tensor's dtype. May panic if `at` is out of range.
    pub fn picks_kernel(&self, at: usize) -> bool {
        if self.dtype_variables.is_empty() {
            return self.params.iter().position(|param| param.tensor().is_some()) == Some(at);
        }
        self.params[at].tensor().is_some_and(|tensor| tensor.dtype == DTypeRule::Variable(0))
    }

    /// The dtypes on which kernels may be dispatched. Empty means any.
    pub fn dispatch_dtypes(&self) -> &[DLDataType] {
        let first_rule = self.params.iter().find_map(Param::tensor).map(|tensor| &tensor.dtype);
        match (self.dtype_variables.first(), first_rule) {
            (Some(variable), _) => &variable.allowed,
            (None, Some(DTypeRule::OneOf(dtypes))) => dtypes,
            _ => &[],
        }
    }

    fn input_tensors(&self) -> impl Iterator<Item = &TensorType> {
        self.inputs().iter().filter_map(Param::tensor)
    }

    /// Whether a call's inputs say what this dtype variable is.
    fn determines_dtype(&self, variable: usize) -> bool {
        self.position(&self.dtype_variables[variable].name).is_some()
            || self.input_tensors().any(|input| input.dtype == DTypeRule::Variable(variable))
    }

    /// Which dimension names the inputs give values to.
    fn determined_dims(&self) -> Vec<bool> {
        let is_parameter = |name: &String| self.inputs().iter().any(|input| input.name == *name);
        let mut known: Vec<bool> = self.dim_names.iter().map(is_parameter).collect();
        for (at, variable) in self.dtype_variables.iter().enumerate() {
            variable.size_slot.iter().for_each(|slot| known[*slot] = self.determines_dtype(at));
        }
        let dims = || self.input_tensors().flat_map(|tensor| tensor.dims.iter().flatten());
        while let Some(slot) = dims().find_map(|dim| dim.solvable(&|slot| known[slot])) {
            known[slot] = true;
        }
        known
    }

    /// Why the schema alone cannot give some output's dtype or shape, if it cannot.
    pub fn needs_inference(&self) -> Option<String> {
        let mut known = self.determined_dims();
        self.bounds.iter().for_each(|bound| known[bound.slot] = true);
        self.outputs().iter().find_map(|output| {
            let tensor = output.tensor()?;
            let has_dtype = match &tensor.dtype {
                DTypeRule::Any => false,
                DTypeRule::OneOf(dtypes) => dtypes.len() == 1,
                DTypeRule::Variable(at) => self.determines_dtype(*at),
            };
            let unknown = match &tensor.dims {
                _ if !has_dtype => "the dtype".to_owned(),
                None => "the shape".to_owned(),
                _ if tensor.batch_at.is_some()
                    && self.input_tensors().all(|input| input.batch_at.is_none()) =>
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
