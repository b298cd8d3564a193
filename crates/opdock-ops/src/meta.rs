//! Tensors without their data.

use opdock_core::{
    DType, Described, Device, FromValue, Result, Tensor, TensorRef, TypeSchema, Value,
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

    /// Describes a tensor that is not packed, for a plan: `(shape, dtype, device, strides)`.
    pub fn with_strides(self, strides: &[isize]) -> Value {
        (self.shape, self.dtype, self.device, strides.to_vec()).into()
    }

    pub(crate) fn prototype(&self) -> Result<Tensor> {
        Tensor::without_data(&self.shape, None, self.dtype, self.device)
    }
}

/// A tensor with the layout of a tensor or of a description, and with no data.
pub(crate) fn prototype(value: &Value) -> Result<Tensor> {
    if let Some(tensor) = value.as_tensor() {
        crate::layout::packed_bytes(tensor)?;
        let strides = tensor.strides();
        return Tensor::without_data(
            tensor.shape(),
            Some(&strides),
            tensor.dtype(),
            tensor.device(),
        );
    } else if value.items().is_some_and(|items| items.len() == 4) {
        let (shape, dtype, device, strides): (Vec<usize>, _, _, Vec<isize>) = value.get()?;
        return Tensor::without_data(&shape, Some(&strides), dtype, device);
    }
    value.get::<TensorMeta>()?.prototype()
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
