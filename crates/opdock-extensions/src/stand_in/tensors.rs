//! The C functions that make tensors and describe them.

use super::array::{Array, shape_of, strides_of};
use super::aten::{copies, elements};
use super::boundary::{Out, Sizes, c_functions, numbers};
use super::constants::{self, STRIDED, Strided, device_of, dtype_of};
use opdock_core::{DType, Device, Result, ensure};
use std::ffi::c_void;

pub(super) type New<'a> = Out<'a, Box<Array>>;

impl New<'_> {
    pub(super) fn give(self, made: Result<Array>) -> Result<()> {
        self.set(Box::new(made?))
    }
}

/// Runs an extension's deleter when it is dropped.
struct Blob {
    data: *mut c_void,
    deleter: Option<crate::provider::Deleter>,
    context: *mut c_void,
}

// SAFETY: PyTorch runs a deleter on whichever thread drops the last handle.
unsafe impl Send for Blob {}

impl Drop for Blob {
    fn drop(&mut self) {
        // SAFETY: the extension gave this deleter for this data and context, and it runs once.
        self.deleter.into_iter().for_each(|deleter| unsafe { deleter(self.data, self.context) });
    }
}

impl Blob {
    fn borrowed(data: *mut c_void) -> Self {
        Self { data, deleter: None, context: std::ptr::null_mut() }
    }

    /// # Safety
    /// The data has these elements on this device, for as long as the blob lasts.
    unsafe fn into_array(
        self,
        [sizes, strides]: [&[i64]; 2],
        offset: i64,
        [dtype, kind, index, layout]: [i32; 4],
    ) -> Result<Array> {
        Strided::of(layout)?;
        let (memory, offset) =
            ((self.data, device_of(kind, index)?, self), shape_of(&[offset])?[0]);
        // SAFETY: the caller's data has these elements while the blob lives, which is the owner.
        unsafe {
            Array::lent(memory, dtype_of(dtype)?, &shape_of(sizes)?, &strides_of(strides), offset)
        }
    }
}

fn data_of(tensor: &Array) -> Result<*mut c_void> {
    tensor.storage()?;
    Ok(if tensor.is_empty() { std::ptr::null_mut() } else { tensor.data_ptr() })
}

fn device_numbers(tensor: &Array) -> Result<(i32, i32)> {
    let device = tensor.storage()?.device();
    Ok(if device.is_cpu() { (constants::CPU, -1) } else { (constants::CUDA, device.index()) })
}

fn empty(
    [sizes, strides]: [&[i64]; 2],
    [dtype, kind, index]: [i32; 3],
    is_pinned: bool,
) -> Result<Array> {
    Array::new(
        dtype_of(dtype)?,
        &shape_of(sizes)?,
        &strides_of(strides),
        device_of(kind, index)?,
        is_pinned,
    )
}

c_functions! {
    fn aoti_torch_new_uninitialized_tensor(out: New) { out.give(Array::undefined()) }
    fn aoti_torch_new_tensor_handle(tensor: &Array, out: New) { out.give(Ok(tensor.clone())) }
    fn aoti_torch_delete_tensor_object(_tensor: Option<Box<Array>>) { Ok(()) }

    fn aoti_torch_is_defined(tensor: &Array, out: Out<bool>) { out.set(tensor.is_defined()) }
    fn torch_has_storage(tensor: &Array, out: Out<bool>) { out.set(tensor.is_defined()) }
    fn aoti_torch_is_contiguous(tensor: &Array, out: Out<bool>) { out.set(tensor.is_contiguous()) }
    fn torch_is_conj(_tensor: &Array, out: Out<bool>) { out.set(false) }
    fn torch_is_neg(_tensor: &Array, out: Out<bool>) { out.set(false) }
    fn aoti_torch_get_dim(tensor: &Array, out: Out<usize>) { out.set(tensor.rank()) }
    fn aoti_torch_get_numel(tensor: &Array, out: Out<usize>) { out.set(tensor.len()) }
    fn aoti_torch_get_sizes(tensor: &Array, out: Out<*mut i64>) { out.set(tensor.as_raw().shape) }
    fn aoti_torch_get_strides(tensor: &Array, out: Out<*mut i64>) { out.set(tensor.as_raw().strides) }
    fn aoti_torch_get_size(tensor: &Array, axis: i64, out: Out<usize>) {
        out.set(tensor.shape()[tensor.real_axis(axis)?])
    }
    fn aoti_torch_get_stride(tensor: &Array, axis: i64, out: Out<isize>) {
        out.set(tensor.strides()[tensor.real_axis(axis)?])
    }
    fn aoti_torch_get_dtype(tensor: &Array, out: Out<i32>) {
        out.set(tensor.storage().and_then(|_| constants::number_of(tensor.dtype()))?)
    }
    fn aoti_torch_get_device_type(tensor: &Array, out: Out<i32>) { out.set(device_numbers(tensor)?.0) }
    fn aoti_torch_get_device_index(tensor: &Array, out: Out<i32>) { out.set(device_numbers(tensor)?.1) }
    fn aoti_torch_get_layout(_tensor: &Array, out: Out<i32>) { out.set(STRIDED) }
    fn aoti_torch_get_storage_offset(tensor: &Array, out: Out<usize>) { out.set(tensor.offset) }
    fn aoti_torch_get_storage_size(tensor: &Array, out: Out<usize>) { out.set(tensor.storage()?.len()) }
    fn aoti_torch_get_storage_numel(tensor: &Array, out: Out<usize>) {
        out.set(tensor.storage()?.len() / tensor.dtype().size())
    }
    fn aoti_torch_get_data_ptr(tensor: &Array, out: Out<*mut c_void>) { out.set(data_of(tensor)?) }
    fn torch_get_const_data_ptr(tensor: &Array, out: Out<*mut c_void>) { out.set(data_of(tensor)?) }
    fn torch_get_mutable_data_ptr(tensor: &Array, out: Out<*mut c_void>) { out.set(data_of(tensor)?) }
    // Nothing here records gradients, and the elements are the same either way.
    fn torch_set_requires_grad(_tensor: &Array, _is_required: bool) { Ok(()) }

    fn aoti_torch_empty_strided(rank: i64, sizes: Sizes, strides: Sizes, dtype: i32, kind: i32, index: i32, out: New) {
        out.give(empty([numbers(sizes, rank), numbers(strides, rank)], [dtype, kind, index], false))
    }
    fn aoti_torch_empty_strided_pinned(rank: i64, sizes: Sizes, strides: Sizes, dtype: i32, kind: i32, index: i32, out: New) {
        out.give(empty([numbers(sizes, rank), numbers(strides, rank)], [dtype, kind, index], true))
    }
    fn aoti_torch__reinterpret_tensor(tensor: &Array, rank: i64, sizes: Sizes, strides: Sizes, further: i64, out: New) {
        let offset = shape_of(&[further.saturating_add_unsigned(tensor.offset as u64)])?[0];
        out.give(tensor.restrided(&shape_of(numbers(sizes, rank))?, &strides_of(numbers(strides, rank)), offset))
    }
    fn aoti_torch_as_strided(tensor: &Array, sizes: Sizes, strides: Sizes, out: New) {
        let [sizes, strides] = [sizes, strides].map(|it| numbers(it, tensor.rank() as i64));
        out.give(tensor.restrided(&shape_of(sizes)?, &strides_of(strides), tensor.offset))
    }
    fn aoti_torch_create_tensor_from_blob(
        data: *mut c_void, rank: i64, sizes: Sizes, strides: Sizes, offset: i64, dtype: i32, kind: i32, index: i32,
        out: New,
    ) {
        let axes = [numbers(sizes, rank), numbers(strides, rank)];
        out.give(Blob::borrowed(data).into_array(axes, offset, [dtype, kind, index, STRIDED]))
    }
    fn aoti_torch_create_tensor_from_blob_v2(
        data: *mut c_void, rank: i64, sizes: Sizes, strides: Sizes, offset: i64, dtype: i32, kind: i32, index: i32,
        out: New, layout: i32, _metadata: *const u8, _metadata_size: i64,
    ) {
        let axes = [numbers(sizes, rank), numbers(strides, rank)];
        out.give(Blob::borrowed(data).into_array(axes, offset, [dtype, kind, index, layout]))
    }
    fn torch_from_blob(
        data: *mut c_void, rank: i64, sizes: Sizes, strides: Sizes, offset: i64, dtype: i32, kind: i32, index: i32,
        out: New, layout: i32, _metadata: *const u8, _metadata_size: i64,
        deleter: Option<crate::provider::Deleter>, context: *mut c_void,
    ) {
        let axes = [numbers(sizes, rank), numbers(strides, rank)];
        out.give(Blob { data, deleter, context }.into_array(axes, offset, [dtype, kind, index, layout]))
    }
}

/// A tensor's one element as a `dtype`, which must be able to hold it.
fn item<const N: usize>(tensor: &Array, dtype: DType) -> Result<[u8; N]> {
    ensure!(
        tensor.len() == 1,
        ValueError,
        "a tensor of {} elements is not one number",
        tensor.len()
    );
    let tensor = tensor.packed_on(Device::CPU)?;
    if tensor.dtype() != dtype {
        elements::check_fits(elements::read::<f64>(&tensor)?[0], dtype)?;
    }
    Ok(copies::cast(&tensor, dtype)?.as_bytes()?.as_chunks().0[0])
}

macro_rules! scalars {
    ($($item:ident $wrap:ident $type:ty = $dtype:ident,)* ; $($only_item:ident $other:ident,)*) => {
        c_functions! {
            SCALAR_FUNCTIONS:
            $(
                fn $item(tensor: &Array, out: Out<[u8; size_of::<$type>()]>) { out.set(item(tensor, DType::$dtype)?) }
                fn $wrap(number: $type, out: New) {
                    out.give(Array::computed(DType::$dtype, &[], Device::CPU, |it| Ok(it.copy_from_slice(&number.to_ne_bytes()))))
                }
            )*
            $(fn $only_item(tensor: &Array, out: Out<[u8; DType::$other.size()]>) { out.set(item(tensor, DType::$other)?) })*
        }
    };
}

scalars! {
    aoti_torch_item_float32 aoti_torch_scalar_to_tensor_float32 f32 = F32,
    aoti_torch_item_float64 aoti_torch_scalar_to_tensor_float64 f64 = F64,
    aoti_torch_item_uint8 aoti_torch_scalar_to_tensor_uint8 u8 = U8,
    aoti_torch_item_uint16 aoti_torch_scalar_to_tensor_uint16 u16 = U16,
    aoti_torch_item_uint32 aoti_torch_scalar_to_tensor_uint32 u32 = U32,
    aoti_torch_item_uint64 aoti_torch_scalar_to_tensor_uint64 u64 = U64,
    aoti_torch_item_int8 aoti_torch_scalar_to_tensor_int8 i8 = I8,
    aoti_torch_item_int16 aoti_torch_scalar_to_tensor_int16 i16 = I16,
    aoti_torch_item_int32 aoti_torch_scalar_to_tensor_int32 i32 = I32,
    aoti_torch_item_int64 aoti_torch_scalar_to_tensor_int64 i64 = I64,
    aoti_torch_item_bool aoti_torch_scalar_to_tensor_bool u8 = BOOL,
    ;
    aoti_torch_item_float16 F16,
    aoti_torch_item_bfloat16 BF16,
    aoti_torch_item_complex64 COMPLEX64,
}
