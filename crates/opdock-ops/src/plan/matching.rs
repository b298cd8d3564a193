//! Matches tensors to their declared dtypes, shapes and devices, and learns the names' values.

use super::bindings::{Bindings, LIMIT, Source, UNBOUND};
use crate::Schema;
use crate::rules::TensorRule;
use crate::schema::{Bound, DTypeRule, Dim, Scalar, ScalarType, TensorType, join};
use opdock_core::{DType, Device, Error, Result, TensorRef, Value, error, fail};
use smallvec::SmallVec;

pub(crate) type Shape = SmallVec<[usize; 6]>;

pub(super) struct Matcher<'a> {
    pub(super) schema: &'a Schema,
    pub(super) bindings: &'a mut Bindings,
    batch: Option<(&'a [usize], Source)>,
    device: Option<(Device, Source)>,
    /// Whether some computed dimension had to wait for a later input.
    has_pending: bool,
}

impl<'a> Matcher<'a> {
    #[inline(always)]
    pub(super) fn new(schema: &'a Schema, bindings: &'a mut Bindings) -> Self {
        Self { schema, bindings, batch: None, device: None, has_pending: false }
    }

    /// The same matcher, for tensors that do not live as long.
    pub(super) fn reborrow(&mut self) -> Matcher<'_> {
        Matcher { bindings: self.bindings, ..*self }
    }

    fn name(&self, at: impl Into<usize>) -> &'a str {
        &self.schema.params()[at.into()].name
    }

    /// The device of the call, if a tensor or a parameter has set it yet.
    #[inline(always)]
    pub(super) fn device(&self) -> Option<Device> {
        self.device.map(|(device, _)| device)
    }

    /// Takes a parameter that is a size or a dtype. These come before tensors.
    #[inline]
    pub(super) fn add_parameter(
        &mut self,
        at: usize,
        scalar: &Scalar,
        value: &Value,
    ) -> Result<()> {
        match (scalar.item, scalar.binds) {
            (ScalarType::Int, Some(slot)) => self.bind(slot, value.get()?, at as Source),
            (_, Some(variable)) => {
                self.match_dtype(at, &DTypeRule::Variable(variable), value.get()?)?
            }
            (_, None) => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn bind(&mut self, slot: usize, value: i64, source: Source) {
        (self.bindings.dims[slot], self.bindings.dim_sources[slot]) = (value, source);
    }

    /// Sets the call's device, unless an earlier argument has.
    pub(super) fn suggest_device(&mut self, device: Device, at: usize) {
        self.device.get_or_insert((device, at as Source));
    }

    #[inline(always)]
    pub(super) fn match_device(
        &mut self,
        at: usize,
        declared: &TensorType,
        device: Device,
    ) -> Result<()> {
        match self.device {
            _ if declared.on_cpu && device.is_cpu() => {}
            None if !declared.on_cpu => self.device = Some((device, at as Source)),
            Some((known, _)) if known == device && !declared.on_cpu => {}
            _ => return Err(self.wrong_device(at, declared, device)),
        }
        Ok(())
    }

    #[cold]
    fn wrong_device(&self, at: usize, declared: &TensorType, device: Device) -> Error {
        let reason = match self.device.filter(|_| !declared.on_cpu) {
            Some((known, _)) if at >= self.schema.inputs().len() => {
                format!("the call is on {known}")
            }
            Some((known, source)) => format!("`{}` is on {known}", self.name(source)),
            None => "it must be on the CPU".to_owned(),
        };
        error!(ValueError, "`{}` is on {device}, but {reason}", self.name(at))
    }

    /// Checks a tensor's dtype and shape, and binds the names that they determine.
    #[inline(always)]
    pub(super) fn add_tensor(&mut self, rule: &TensorRule, tensor: &'a TensorRef) -> Result<()> {
        let (&TensorRule { at, ref declared, batch_at, .. }, shape) = (rule, tensor.shape());
        self.match_dtype(at, &declared.dtype, tensor.dtype())?;
        let extra = shape.len().wrapping_sub(rule.dims.len());
        if extra > rule.most_batch_axes {
            return Err(self.wrong_size(at, declared, tensor, &Dim::Any));
        }
        if declared.batch_at.is_some() {
            let batch = &shape[batch_at..][..extra];
            let (known, source) = *self.batch.get_or_insert((batch, at as Source));
            if known.len() != extra || known.iter().zip(batch).any(|(a, b)| a != b) {
                return Err(self.wrong_batch(at, tensor, known, source));
            }
        }
        for (axis, dim) in rule.dims.iter().enumerate() {
            let size = shape[if axis < batch_at { axis } else { axis + extra }];
            let fits = match *dim {
                Dim::Named(_, slot) if self.bindings.dim_sources[slot] == UNBOUND => {
                    self.bind(slot, size as i64, at as Source);
                    true
                }
                Dim::Named(_, slot) => self.bindings.dims[slot] == size as i64,
                _ => self.match_expression(at, dim, size),
            };
            if !fits {
                return Err(self.wrong_size(at, declared, tensor, dim));
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn match_expression(&mut self, at: usize, dim: &Dim, size: usize) -> bool {
        match dim {
            Dim::Any => return true,
            Dim::Fixed(wanted) => return *wanted == size,
            _ => {}
        }
        let value = |slot| self.bindings.dim(slot);
        if let Some(slot) = dim.solvable(&|slot| value(slot).is_some()) {
            let Some(solved) = dim.solve_number(size, &value) else {
                // The name is multiplied by zero, so any value of it gives the same size.
                return dim.size(&|slot| value(slot).or(Some(0))) == Some(size);
            };
            self.bind(slot, solved, at as Source);
            if solved < 0 || self.bindings.size(dim) != Some(size) {
                self.bind(slot, 0, UNBOUND);
                return false;
            }
        }
        let is_known = self.bindings.knows(dim);
        self.has_pending |= !is_known;
        !is_known || self.bindings.size(dim) == Some(size)
    }

    #[inline(always)]
    fn match_dtype(&mut self, at: usize, rule: &DTypeRule, dtype: DType) -> Result<()> {
        let allowed = match *rule {
            DTypeRule::OneOf(ref allowed) => allowed,
            DTypeRule::Variable(variable) => match self.bindings.dtype(variable) {
                Some(known) if known == dtype => return Ok(()),
                Some(_) => return Err(self.wrong_dtype(at, rule, dtype)),
                None => {
                    let declared = &self.schema.dtype_variables()[variable];
                    self.bindings.dtypes[variable] = dtype;
                    self.bindings.dtype_sources[variable] = at as Source;
                    if let Some(slot) = declared.size_slot {
                        return self.match_size_of(at, slot, rule, dtype);
                    }
                    &declared.allowed
                }
            },
            _ => return Ok(()),
        };
        if allowed.is_empty() || allowed.iter().any(|it| *it == dtype.into()) {
            return Ok(());
        }
        Err(self.wrong_dtype(at, rule, dtype))
    }

    /// An earlier shape may have been solved for `sizeof(T)`, and must then agree.
    #[cold]
    fn match_size_of(
        &mut self,
        at: usize,
        slot: usize,
        rule: &DTypeRule,
        dtype: DType,
    ) -> Result<()> {
        let allowed = self.allowed(rule);
        if !allowed.is_empty() && !allowed.contains(&dtype.into()) {
            return Err(self.wrong_dtype(at, rule, dtype));
        } else if self.bindings.dim(slot).is_some_and(|known| known != dtype.size() as i64) {
            let origin = self.bindings.origins(self.schema, vec![slot]).concat();
            fail!(TypeError, "`{}` is {dtype}, but {origin}", self.name(at));
        }
        self.bind(slot, dtype.size() as i64, at as Source);
        Ok(())
    }

    fn allowed<'r>(&'r self, rule: &'r DTypeRule) -> &'r [opdock_core::abi::DLDataType] {
        match rule {
            DTypeRule::OneOf(allowed) => allowed,
            DTypeRule::Variable(variable) => &self.schema.dtype_variables()[*variable].allowed,
            _ => &[],
        }
    }

    #[cold]
    fn wrong_dtype(&self, at: usize, rule: &DTypeRule, dtype: DType) -> Error {
        let origin = match *rule {
            DTypeRule::Variable(variable) if self.bindings.dtypes[variable] != dtype => {
                self.bindings.dtype_origin(self.schema, variable)
            }
            _ => None,
        };
        let reason =
            origin.unwrap_or_else(|| format!("must be {}", join(self.allowed(rule), " or ")));
        error!(TypeError, "`{}` is {dtype}, but {reason}", self.name(at))
    }

    /// Goes over the inputs' shapes again while that gives more names a value.
    #[inline(always)]
    pub(super) fn settle<I>(&mut self, inputs: impl Fn() -> I) -> Result<()>
    where
        I: Iterator<Item = (&'a TensorRule, &'a TensorRef)>,
    {
        if self.has_pending {
            self.settle_pending(&inputs().collect::<SmallVec<[_; 8]>>())
        } else {
            Ok(())
        }
    }

    #[cold]
    fn settle_pending(&mut self, inputs: &[(&TensorRule, &'a TensorRef)]) -> Result<()> {
        while std::mem::take(&mut self.has_pending) {
            let (before, mut waiting) = (self.bindings.dim_sources, None);
            for (rule, tensor) in inputs {
                self.add_tensor(rule, tensor)?;
                waiting = waiting.or(self.has_pending.then_some(rule.at));
            }
            if let Some(at) = waiting.filter(|_| before == self.bindings.dim_sources) {
                return Err(unchecked("the shape", self.name(at)));
            }
        }
        Ok(())
    }

    /// Fails if the shape of the output that was just added could not be checked.
    #[inline(always)]
    pub(super) fn check_settled(&self, at: usize) -> Result<()> {
        if self.has_pending { Err(self.does_not_follow("the shape", at)) } else { Ok(()) }
    }

    /// Sets a size that the data will decide to its limit.
    pub(super) fn add_bound(&mut self, Bound { slot, limit, .. }: &Bound) -> Result<()> {
        let what = || format!("`{}` would have a bound", self.schema.dim_names()[*slot]);
        let limit = self.valid_size(limit, what)?;
        // An unknown limit leaves the name unbound, which the output that uses it then reports.
        limit.into_iter().for_each(|limit| self.bind(*slot, limit as i64, LIMIT));
        Ok(())
    }

    /// The value of a size, or `None` if it needs an input that was left out.
    #[inline]
    pub(super) fn valid_size(
        &self,
        dim: &Dim,
        what: impl FnOnce() -> String,
    ) -> Result<Option<usize>> {
        match self.bindings.size(dim) {
            None if self.bindings.knows(dim) => Err(self.invalid_size(dim, &what())),
            size => Ok(size),
        }
    }

    #[cold]
    fn invalid_size(&self, dim: &Dim, what: &str) -> Error {
        error!(ValueError, "{what} {dim} that is not a valid size: {}", self.origins(dim))
    }

    /// The dtype and shape of the output at `at`, as the schema gives them.
    #[inline]
    pub(super) fn output(
        &self,
        at: usize,
        declared: &TensorType,
        shape: &mut Shape,
    ) -> Result<DType> {
        let unknown = || self.does_not_follow("the shape", at);
        let dims = declared.dims.as_ref().ok_or_else(unknown)?;
        for axis in 0..=dims.len() {
            if declared.batch_at == Some(axis) {
                self.batch.ok_or_else(unknown)?.0.iter().for_each(|size| shape.push(*size));
            }
            if let Some(dim) = dims.get(axis) {
                let what = || format!("`{}` would have a dimension", self.name(at));
                shape.push(self.valid_size(dim, what)?.ok_or_else(unknown)?);
            }
        }
        match declared.dtype {
            DTypeRule::OneOf(ref dtypes) if dtypes.len() == 1 => Some(dtypes[0].into()),
            DTypeRule::Variable(variable) => self.bindings.dtype(variable),
            _ => None,
        }
        .ok_or_else(|| self.does_not_follow("the dtype", at))
    }

    #[cold]
    fn does_not_follow(&self, part: &str, at: usize) -> Error {
        let name = self.name(at);
        error!(ValueError, "{part} of `{name}` does not follow from the inputs that were given")
    }

    fn origins(&self, dim: &Dim) -> String {
        join(self.bindings.origins(self.schema, dim.slots()), " and ")
    }

    #[cold]
    fn wrong_batch(&self, at: usize, tensor: &TensorRef, known: &[usize], source: Source) -> Error {
        self.wrong_shape(at, tensor, &format!("`{}` makes ... = {known:?}", self.name(source)))
    }

    #[cold]
    fn wrong_size(&self, at: usize, declared: &TensorType, tensor: &TensorRef, dim: &Dim) -> Error {
        let reason = match (dim, self.origins(dim)) {
            (Dim::Named(..) | Dim::Bounded(..), origins) if !origins.is_empty() => origins,
            (_, origins) if origins.is_empty() => format!("it must be {}", declared.shape_text()),
            (_, origins) => format!("it must be {}, and {origins}", declared.shape_text()),
        };
        self.wrong_shape(at, tensor, &reason)
    }

    fn wrong_shape(&self, at: usize, tensor: &TensorRef, reason: &str) -> Error {
        error!(ValueError, "`{}` has shape {:?}, but {reason}", self.name(at), tensor.shape())
    }
}

#[cold]
pub(crate) fn unchecked(part: &str, name: &str) -> Error {
    error!(ValueError, "{part} of `{name}` cannot be checked without an input that was left out")
}
