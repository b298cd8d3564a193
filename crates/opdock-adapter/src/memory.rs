//! A framework's memory, and the tensor objects that point to it for one call at a time.

use opdock::abi::DLTensor;
use opdock::internal::body;
use opdock::{DType, Device, Result, Tensor, Value, ensure, error};
use std::ffi::c_void;

/// Where a framework keeps a tensor.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    /// The address of the first element.
    pub data: *mut c_void,
    /// The extent of each axis.
    pub shape: &'a [usize],
    /// In elements. Without them, the order is row-major.
    pub strides: Option<&'a [isize]>,
    /// The type of the elements.
    pub dtype: DType,
    /// Where the elements are.
    pub device: Device,
}

/// The bytes of a packed tensor, unless it is too large to address.
#[inline(always)]
pub(crate) fn packed_bytes(dtype: DType, shape: &[usize]) -> Result<usize> {
    let count = shape.iter().try_fold(1_usize, |count, size| count.checked_mul(*size));
    let bytes = count.and_then(|count| dtype.bytes_for(count));
    bytes.ok_or_else(|| {
        error!(ValueError, "a {dtype} tensor of shape {shape:?} is too large to address")
    })
}

/// A tensor whose description is rewritten for each call. It is an object, as kernels may need one.
pub(crate) struct Pointer {
    tensor: Value,
    description: *mut DLTensor,
    /// The most axes that it has room for.
    room: usize,
}

impl Pointer {
    #[cold]
    pub(crate) fn new(rank: usize) -> Result<Self> {
        let room = rank.max(6);
        let tensor = Tensor::without_data(&vec![0; room], None, DType::U8, Device::CPU)?;
        let description = body::<DLTensor>(tensor.as_object().as_raw());
        Ok(Self { tensor: tensor.into(), description, room })
    }

    #[inline(always)]
    pub(crate) fn has_room(&self, rank: usize) -> bool {
        rank <= self.room
    }

    #[inline(always)]
    pub(crate) fn tensor(&self) -> &Value {
        &self.tensor
    }

    /// Points the tensor at a framework's memory. The op checks the description before using it.
    ///
    /// # Safety
    /// Nothing else refers to the tensor, and the memory lasts until `take_back`.
    #[inline(always)]
    pub(crate) unsafe fn point_to(&mut self, memory: &Memory<'_>) -> Result<()> {
        let Memory { data, shape, strides, dtype, device } = *memory;
        let fits = self.has_room(shape.len()) && strides.is_none_or(|it| it.len() == shape.len());
        ensure!(fits, ValueError, "it must have a stride for each axis");
        // SAFETY: nothing is reading the description, whose own shape and strides have room.
        unsafe {
            let it = &mut *self.description;
            (it.data, it.ndim) = (data, shape.len() as i32);
            (it.dtype, it.device) = (dtype.into(), device.into());
            let mut packed = 1_isize;
            for (axis, &size) in shape.iter().enumerate().rev() {
                it.shape.add(axis).write(size as i64);
                it.strides.add(axis).write(strides.map_or(packed, |given| given[axis]) as i64);
                packed = packed.wrapping_mul(size.max(1).cast_signed());
            }
        }
        Ok(())
    }

    /// Leaves the tensor without data, and says whether a kernel has kept it.
    ///
    /// # Safety
    /// The kernel has returned.
    #[inline(always)]
    pub(crate) unsafe fn take_back(&mut self) -> bool {
        // SAFETY: nothing may be using the tensor once its call has ended.
        unsafe { (*self.description).data = std::ptr::null_mut() };
        self.tensor.as_object().is_some_and(|it| !it.is_unique())
    }

    /// Whether a kernel has marked the tensor read-only, after which it cannot be reused.
    #[inline(always)]
    pub(crate) fn is_read_only(&self) -> bool {
        self.tensor.downcast_ref().is_some_and(Tensor::is_read_only)
    }
}
