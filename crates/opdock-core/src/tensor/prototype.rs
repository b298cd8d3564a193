//! Tensors that have a layout and no data.

use super::layout::{TensorRef, describe};
use crate::{DType, Device, Result, Tensor};

impl Tensor {
    /// A tensor whose data is null, so that whatever would use its elements refuses it.
    #[doc(hidden)]
    pub fn without_data(
        shape: &[usize],
        strides: Option<&[isize]>,
        dtype: DType,
        device: Device,
    ) -> Result<Self> {
        let raw = describe(std::ptr::null_mut(), shape, strides, dtype, device)?;
        Ok(Self::adopt(&TensorRef(raw), 0, ()))
    }
}
