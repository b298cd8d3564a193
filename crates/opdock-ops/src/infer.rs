//! Works out an op's outputs from the shapes of its inputs.

use crate::Op;
use crate::bindings::{Bindings, Layout};
use crate::invocation::Arguments;
use crate::schema::{Arity, Kind, Param, Scalar, TensorType};
use opdock_core::{
    Array, Context, DType, Described, Device, FromValue, Result, TensorRef, TypeSchema, Value,
    ensure, error, fail,
};

/// A tensor without its data. As a value, it is the tuple `(shape, dtype, device)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorMeta {
    /// The extent of each axis.
    pub shape: Vec<usize>,
    /// The type of the elements.
    pub dtype: DType,
    /// Where the elements would be.
    pub device: Device,
}

impl TensorMeta {
    /// Describes a tensor on the CPU.
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), dtype, device: Device::CPU }
    }

    pub(crate) fn layout(&self) -> Layout<'_> {
        Layout { shape: &self.shape, dtype: self.dtype, device: self.device }
    }
}

impl From<&TensorRef> for TensorMeta {
    fn from(tensor: &TensorRef) -> Self {
        Self { shape: tensor.shape().to_vec(), dtype: tensor.dtype(), device: tensor.device() }
    }
}

impl From<TensorMeta> for Value {
    fn from(meta: TensorMeta) -> Self {
        (meta.shape, meta.dtype, meta.device).into()
    }
}

impl Described for TensorMeta {
    fn schema() -> TypeSchema {
        <(Vec<usize>, DType, Device)>::schema()
    }
}

/// Accepts a tensor too.
impl FromValue for TensorMeta {
    fn from_value(value: &Value) -> Result<Self> {
        let from_tuple = || value.get().map(|(shape, dtype, device)| Self { shape, dtype, device });
        value.as_tensor().map_or_else(from_tuple, |tensor| Ok(tensor.into()))
    }
}

impl Param {
    /// The value that a kernel gets for this parameter.
    #[inline]
    pub(crate) fn scalar_value(&self, scalar: &Scalar, given: Option<&Value>) -> Result<Value> {
        scalar
            .or_default(given)
            .context(|| format!("`{}`", self.name))?
            .ok_or_else(|| self.missing())
    }

    /// The values that stand for this input's tensors.
    #[inline]
    pub(crate) fn tensor_values<'a>(
        &self,
        tensor: &TensorType,
        given: Option<&'a Value>,
    ) -> Result<&'a [Value]> {
        match (tensor.arity, given) {
            (Arity::Optional, _) if given.is_none_or(Value::is_none) => Ok(&[]),
            (_, None) => Err(self.missing()),
            (Arity::Variadic, Some(value)) => match value.downcast_ref::<Array>() {
                Some(array) => Ok(array),
                None => fail!(
                    TypeError,
                    "`{}` must be an array of tensors, not {}",
                    self.name,
                    value.type_name()
                ),
            },
            (_, Some(value)) => Ok(std::slice::from_ref(value)),
        }
    }

    #[cold]
    fn missing(&self) -> opdock_core::Error {
        error!(TypeError, "`{}` is missing", self.name)
    }
}

impl Op {
    pub(crate) fn infer(&self, arguments: &Arguments<'_>) -> Result<Vec<TensorMeta>> {
        let schema = self.schema();
        let (mut tensors, mut described) = (Vec::new(), Vec::new());
        let mut bindings = Bindings::new(schema);
        for (at, (input, given)) in schema.inputs().iter().zip(arguments.slots()).enumerate() {
            let given = given.map(|given| given.value);
            described.push(match &input.kind {
                Kind::Scalar(scalar) => {
                    let value = input.scalar_value(scalar, given)?;
                    bindings.add_scalar(at, scalar, &value)?;
                    value
                }
                Kind::Tensor(tensor) => {
                    let metas =
                        input.tensor_values(tensor, given)?.iter().map(Value::get::<TensorMeta>);
                    let mut metas = metas
                        .collect::<Result<Vec<_>>>()
                        .context(|| format!("`{}`", input.name))?;
                    tensors.extend(metas.iter().map(|meta| (at, tensor, meta.clone())));
                    if tensor.arity == Arity::Variadic { metas.into() } else { metas.pop().into() }
                }
            });
        }
        bindings
            .add_inputs(tensors.iter().map(|(at, tensor, meta)| (*at, *tensor, meta.layout())))?;

        let outputs = schema.params().iter().enumerate().skip(schema.inputs().len());
        let outputs = outputs.filter_map(|(at, output)| Some((at, output.tensor()?)));
        let Some(infer) = &self.0.declared.infer else {
            let device = bindings.device().unwrap_or(Device::CPU);
            let describe = |(at, tensor)| {
                bindings.output(at, tensor).map(|(dtype, shape)| TensorMeta {
                    shape,
                    dtype,
                    device,
                })
            };
            return outputs.map(describe).collect();
        };
        let answer = infer.call(&described[..])?;
        let metas: Vec<TensorMeta> = answer
            .get()
            .context(|| "its `infer` function must return a list of (shape, dtype, device)")?;
        let (wanted, given) = (schema.outputs().len(), metas.len());
        ensure!(
            given == wanted,
            ValueError,
            "its `infer` function describes {given} outputs, and the schema has {wanted}"
        );
        for ((at, tensor), meta) in outputs.zip(&metas) {
            bindings
                .add_tensor(at, tensor, meta.layout())
                .context(|| "its `infer` function contradicts the schema")?;
        }
        Ok(metas)
    }
}
