//! The values that one call gives to a schema's names, and the checks that they agree.

use crate::schema::{
    DTypeRule, Dim, MAX_DIM_NAMES, MAX_DTYPE_VARIABLES, Scalar, ScalarType, Schema, TensorType,
    join,
};
use opdock_core::{DType, Device, Error, Result, TensorRef, Value, error};

/// What matters of a tensor before it is read.
#[derive(Clone, Copy)]
pub(crate) struct Layout<'a> {
    pub(crate) shape: &'a [usize],
    pub(crate) dtype: DType,
    pub(crate) device: Device,
}

impl<'a> From<&'a TensorRef> for Layout<'a> {
    #[inline]
    fn from(tensor: &'a TensorRef) -> Self {
        Self { shape: tensor.shape(), dtype: tensor.dtype(), device: tensor.device() }
    }
}

/// The position of the input that gave a name its value.
type Source = u8;
const UNBOUND: Source = Source::MAX;

pub(crate) struct Bindings<'a> {
    schema: &'a Schema,
    dims: [i64; MAX_DIM_NAMES],
    dim_sources: [Source; MAX_DIM_NAMES],
    dtypes: [DType; MAX_DTYPE_VARIABLES],
    dtype_sources: [Source; MAX_DTYPE_VARIABLES],
    batch: Option<(&'a [usize], Source)>,
    device: Option<(Device, Source)>,
    first_dtype: Option<DType>,
    /// Whether some computed dimension had to wait for a later input.
    has_pending: bool,
}

impl<'a> Bindings<'a> {
    #[inline]
    pub(crate) fn new(schema: &'a Schema) -> Self {
        Self {
            schema,
            dims: [0; _],
            dim_sources: [UNBOUND; _],
            dtypes: [DType::BOOL; _],
            dtype_sources: [UNBOUND; _],
            batch: None,
            device: None,
            first_dtype: None,
            has_pending: false,
        }
    }

    fn name(&self, at: impl Into<usize>) -> &str {
        &self.schema.params()[at.into()].name
    }

    #[inline]
    fn dim(&self, slot: usize) -> Option<i64> {
        (self.dim_sources[slot] != UNBOUND).then(|| self.dims[slot])
    }

    pub(crate) fn size(&self, dim: &Dim) -> Option<usize> {
        dim.size(&|slot| self.dim(slot))
    }

    /// The device of the input tensors, or failing that, of a `device` parameter.
    #[inline]
    pub(crate) fn device(&self) -> Option<Device> {
        self.device.map(|(device, _)| device)
    }

    /// The dtype that picks the kernel: the first variable's, or else the first tensor's.
    #[inline]
    pub(crate) fn dispatch_dtype(&self) -> Option<DType> {
        if self.dtype_sources[0] == UNBOUND { self.first_dtype } else { Some(self.dtypes[0]) }
    }

    /// Takes a coerced parameter. Parameters come before tensors.
    #[inline]
    pub(crate) fn add_scalar(&mut self, at: usize, scalar: &Scalar, value: &Value) -> Result<()> {
        match (scalar.item, scalar.binds) {
            (ScalarType::Int, Some(slot)) => {
                (self.dims[slot], self.dim_sources[slot]) = (value.get()?, at as Source)
            }
            (ScalarType::DType, Some(slot)) => {
                self.match_dtype(at, &DTypeRule::Variable(slot), value.get()?)?
            }
            (ScalarType::Device, _) if self.device.is_none() => {
                self.device = value.get().ok().map(|device| (device, UNBOUND))
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes the input tensors, each with its position in the schema.
    #[inline]
    pub(crate) fn add_inputs(
        &mut self,
        tensors: impl Iterator<Item = (usize, &'a TensorType, Layout<'a>)> + Clone,
    ) -> Result<()> {
        for (at, tensor, layout) in tensors.clone() {
            match self.device {
                None | Some((_, UNBOUND)) => self.device = Some((layout.device, at as Source)),
                Some((device, _)) if device == layout.device => {}
                Some((device, source)) => {
                    let (name, other) = (self.name(at), self.name(source));
                    return Err(error!(
                        ValueError,
                        "`{name}` is on {}, but `{other}` is on {device}", layout.device
                    ));
                }
            }
            self.add_tensor(at, tensor, layout)?;
        }
        if self.has_pending { self.settle(tensors) } else { Ok(()) }
    }

    /// Goes over the shapes again while that gives more names a value.
    #[cold]
    fn settle(
        &mut self,
        tensors: impl Iterator<Item = (usize, &'a TensorType, Layout<'a>)> + Clone,
    ) -> Result<()> {
        while std::mem::take(&mut self.has_pending) {
            let before = self.dim_sources;
            let mut waiting = None;
            for (at, tensor, layout) in tensors.clone() {
                self.add_tensor(at, tensor, layout)?;
                waiting = waiting.or(self.has_pending.then_some(at));
            }
            if let Some(at) = waiting.filter(|_| before == self.dim_sources) {
                return Err(error!(
                    ValueError,
                    "the shape of `{}` cannot be checked without an input that was left out",
                    self.name(at)
                ));
            }
        }
        Ok(())
    }

    /// Takes the dtype of an output that is yet to be allocated, as it may be what picks the kernel.
    pub(crate) fn add_output_dtype(
        &mut self,
        at: usize,
        tensor: &TensorType,
        inferred: Option<DType>,
    ) -> Result<()> {
        let declared = match &tensor.dtype {
            DTypeRule::OneOf(dtypes) => dtypes.first().copied(),
            _ => None,
        };
        let Some(dtype) = inferred.or(declared) else { return Ok(()) };
        self.first_dtype.get_or_insert(dtype);
        self.match_dtype(at, &tensor.dtype, dtype)
    }

    /// Checks a tensor's dtype and shape, and learns what it can from them.
    #[inline(always)]
    pub(crate) fn add_tensor(
        &mut self,
        at: usize,
        tensor: &TensorType,
        layout: Layout<'a>,
    ) -> Result<()> {
        self.first_dtype.get_or_insert(layout.dtype);
        self.match_dtype(at, &tensor.dtype, layout.dtype)?;
        let Some((axes, batch)) = tensor.split(layout.shape) else {
            return Err(self.wrong_shape(
                at,
                layout,
                format!("it must be {}", tensor.shape_text()),
            ));
        };
        match (batch, self.batch) {
            (Some(batch), None) => self.batch = Some((batch, at as Source)),
            (Some(batch), Some((known, source))) if !batch.iter().eq(known) => {
                return Err(self.wrong_shape(
                    at,
                    layout,
                    format!("`{}` makes ... = {known:?}", self.name(source)),
                ));
            }
            _ => {}
        }
        for (dim, &size) in axes {
            let fits = match *dim {
                Dim::Named(_, slot) if self.dim_sources[slot] == UNBOUND => {
                    (self.dims[slot], self.dim_sources[slot]) = (size as i64, at as Source);
                    true
                }
                Dim::Named(_, slot) => self.dims[slot] == size as i64,
                Dim::Fixed(wanted) => wanted == size,
                Dim::Any => true,
                Dim::Computed(..) => self.match_computed(at, dim, size),
            };
            if !fits {
                return Err(self.wrong_size(at, tensor, layout, dim));
            }
        }
        Ok(())
    }

    fn match_computed(&mut self, at: usize, dim: &Dim, size: usize) -> bool {
        if let Some(slot) = dim.solvable(&|slot| self.dim(slot).is_some()) {
            let Some(value) = dim.solve_number(size, &|slot| self.dim(slot)) else {
                // The name is multiplied by zero, so any value of it gives the same size.
                return dim.size(&|slot| self.dim(slot).or(Some(0))) == Some(size);
            };
            (self.dims[slot], self.dim_sources[slot]) = (value, at as Source);
            if value < 0 || self.size(dim) != Some(size) {
                self.dim_sources[slot] = UNBOUND;
                return false;
            }
        }
        let is_known = dim.is_known(&|slot| self.dim(slot).is_some());
        self.has_pending |= !is_known;
        !is_known || self.size(dim) == Some(size)
    }

    #[inline(always)]
    fn match_dtype(&mut self, at: usize, rule: &DTypeRule, dtype: DType) -> Result<()> {
        let allowed = match *rule {
            DTypeRule::Any => return Ok(()),
            DTypeRule::OneOf(ref allowed) => allowed,
            DTypeRule::Variable(slot) if self.dtype_sources[slot] == UNBOUND => {
                (self.dtypes[slot], self.dtype_sources[slot]) = (dtype, at as Source);
                &self.schema.dtype_variables()[slot].allowed
            }
            DTypeRule::Variable(slot) if self.dtypes[slot] == dtype => return Ok(()),
            DTypeRule::Variable(slot) => {
                let (variable, source) = (
                    &self.schema.dtype_variables()[slot].name,
                    self.name(self.dtype_sources[slot]),
                );
                return Err(error!(
                    TypeError,
                    "`{}` is {dtype}, but `{source}` makes {variable} = {}",
                    self.name(at),
                    self.dtypes[slot]
                ));
            }
        };
        if allowed.is_empty() || allowed.contains(&dtype) {
            return Ok(());
        }
        Err(error!(
            TypeError,
            "`{}` is {dtype}, but must be {}",
            self.name(at),
            join(allowed, " or ")
        ))
    }

    #[cold]
    fn wrong_shape(&self, at: usize, layout: Layout<'_>, reason: String) -> Error {
        error!(ValueError, "`{}` has shape {:?}, but {reason}", self.name(at), layout.shape)
    }

    /// "`x` makes D = 768", for each name in `dim` that has a value.
    fn origins(&self, dim: &Dim) -> String {
        let mut slots = dim.slots();
        slots.sort_unstable();
        slots.dedup();
        let origin = |slot: usize| {
            let value = self.dim(slot)?;
            Some(format!(
                "`{}` makes {} = {value}",
                self.name(self.dim_sources[slot]),
                self.schema.dim_names()[slot]
            ))
        };
        join(slots.into_iter().filter_map(origin), " and ")
    }

    #[cold]
    fn wrong_size(&self, at: usize, tensor: &TensorType, layout: Layout<'_>, dim: &Dim) -> Error {
        let reason = match (dim, self.origins(dim)) {
            (Dim::Named(..), origins) => origins,
            (_, origins) if origins.is_empty() => format!("it must be {}", tensor.shape_text()),
            (_, origins) => format!("it must be {}, and {origins}", tensor.shape_text()),
        };
        self.wrong_shape(at, layout, reason)
    }

    /// The dtype and shape of the output at `at`, as the schema gives them.
    pub(crate) fn output(&self, at: usize, tensor: &TensorType) -> Result<(DType, Vec<usize>)> {
        let unknown = |part: &str| {
            error!(
                ValueError,
                "{part} of `{}` does not follow from the inputs that were given",
                self.name(at)
            )
        };
        let dtype = match tensor.dtype {
            DTypeRule::OneOf(ref dtypes) if dtypes.len() == 1 => dtypes[0],
            DTypeRule::Variable(slot) if self.dtype_sources[slot] != UNBOUND => self.dtypes[slot],
            _ => return Err(unknown("the dtype")),
        };
        let size = |dim: &Dim| match self.size(dim) {
            Some(size) => Ok(size),
            None if !dim.is_known(&|slot| self.dim(slot).is_some()) => Err(unknown("the shape")),
            None => Err(error!(
                ValueError,
                "`{}` would have a dimension {dim} that is not a valid size: {}",
                self.name(at),
                self.origins(dim)
            )),
        };
        let mut shape = tensor
            .dims
            .as_ref()
            .ok_or_else(|| unknown("the shape"))?
            .iter()
            .map(size)
            .collect::<Result<Vec<_>>>()?;
        if let Some(axis) = tensor.batch_at {
            shape.splice(
                axis..axis,
                self.batch.ok_or_else(|| unknown("the shape"))?.0.iter().copied(),
            );
        }
        Ok((dtype, shape))
    }

    /// Like `add_tensor`, for a tensor whose check cannot wait for a later one.
    #[inline(always)]
    pub(crate) fn add_whole(
        &mut self,
        at: usize,
        tensor: &TensorType,
        layout: Layout<'a>,
    ) -> Result<()> {
        self.add_tensor(at, tensor, layout)?;
        if self.has_pending {
            return Err(error!(
                ValueError,
                "the shape of `{}` does not follow from the inputs that were given",
                self.name(at)
            ));
        }
        Ok(())
    }
}
