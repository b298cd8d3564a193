//! The numbers that stand for dtypes, devices, layouts and tags. They are PyTorch's own, as some
//! extensions cast them without asking.

use super::boundary::plain_functions;
use super::cuda;
use opdock_core::{DType, Device, Result, error, fail};
use std::ffi::c_void;

macro_rules! constants {
    ($($prefix:literal { $($name:ident = $number:expr),* $(,)? })*) => {
        pub(super) const FUNCTIONS: &[(&str, *mut c_void)] =
            &[$($((concat!($prefix, stringify!($name)), constant::<{ $number }> as _),)*)*];
    };
}

extern "C" fn constant<const NUMBER: i32>() -> i32 {
    NUMBER
}

pub(super) const CPU: i32 = 0;
pub(super) const CUDA: i32 = 1;
pub(super) const STRIDED: i32 = 0;

macro_rules! with_dtypes {
    ([$($name:ident = $number:literal $dtype:expr),* $(,)?] $($others:tt)*) => {
        const DTYPES: &[(i32, DType)] = &[$(($number, $dtype)),*];
        constants!("aoti_torch_dtype_" { $($name = $number),* } $($others)*);
    };
}

with_dtypes! {
    [
        float32 = 6 DType::F32, int64 = 4 DType::I64, bfloat16 = 15 DType::BF16, float16 = 5 DType::F16,
        float64 = 7 DType::F64, int32 = 3 DType::I32, uint8 = 0 DType::U8, bool = 11 DType::BOOL,
        int8 = 1 DType::I8, int16 = 2 DType::I16, uint16 = 27 DType::U16, uint32 = 28 DType::U32,
        uint64 = 29 DType::U64, complex32 = 8 DType::new(5, 32, 1), complex64 = 9 DType::COMPLEX64,
        complex128 = 10 DType::COMPLEX128, float8_e5m2 = 23 DType::F8_E5M2,
        float8_e4m3fn = 24 DType::F8_E4M3FN, float8_e5m2fnuz = 25 DType::F8_E5M2FNUZ,
        float8_e4m3fnuz = 26 DType::F8_E4M3FNUZ, float8_e8m0fnu = 44 DType::F8_E8M0FNU,
        float4_e2m1fn_x2 = 45 DType::new(17, 4, 2),
    ]
    "torch_dtype_" { float8_e8m0fnu = 44, float4_e2m1fn_x2 = 45 }
    "aoti_torch_device_type_" { cpu = CPU, cuda = CUDA, meta = 14, xpu = 12, mps = 13, mtia = 19, privateuse1 = 20 }
    "aoti_torch_layout_" {
        strided = STRIDED, sparse_coo = 1, sparse_csr = 2, _mkldnn = 3, sparse_csc = 4, sparse_bsr = 5,
        sparse_bsc = 6, jagged = 7,
    }
    "aoti_torch_memory_format_" { contiguous_format = 0, preserve_format = 1, channels_last = 2, channels_last_3d = 3 }
    "torch_tag_" {
        core = 0, cudagraph_unsafe = 1, data_dependent_output = 2, dynamic_output_shape = 3,
        flexible_layout = 4, generated = 5, inplace_view = 6, maybe_aliasing_or_mutating = 7,
        needs_contiguous_strides = 8, needs_exact_strides = 9, needs_fixed_stride_order = 10,
        nondeterministic_bitwise = 11, nondeterministic_seeded = 12, out_variant = 13, pointwise = 14,
        pt2_compliant_tag = 15, reduction = 16, view_copy = 17,
    }
}

/// The newest release whose headers the stand-in follows.
extern "C" fn aoti_torch_abi_version() -> u64 {
    2 << 56 | 16 << 48
}

extern "C" fn aoti_torch_dtype_element_size(number: i32) -> usize {
    dtype_of(number).map_or(0, DType::size)
}

plain_functions!(aoti_torch_abi_version, aoti_torch_dtype_element_size);

pub(super) fn dtype_of(number: i32) -> Result<DType> {
    let found = DTYPES.iter().find(|(theirs, _)| *theirs == number);
    found
        .map(|(_, dtype)| *dtype)
        .ok_or_else(|| error!(TypeError, "no dtype has the number {number}"))
}

pub(super) fn number_of(dtype: DType) -> Result<i32> {
    let found = DTYPES.iter().find(|(_, ours)| *ours == dtype);
    found
        .map(|(number, _)| *number)
        .ok_or_else(|| error!(TypeError, "PyTorch has no dtype {dtype}"))
}

pub(super) fn device_of(kind: i32, index: i32) -> Result<Device> {
    match kind {
        CPU => Ok(Device::CPU),
        CUDA => Ok(cuda::device(index)),
        _ => fail!(NotImplementedError, "without PyTorch, the only devices are `cpu` and `cuda`"),
    }
}

/// The order of a new tensor's axes in memory.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MemoryFormat {
    Contiguous,
    Preserve,
    /// With the rank that it is for.
    ChannelsLast(usize),
}

impl MemoryFormat {
    pub(super) fn of(number: i32) -> Result<Self> {
        let all = [Self::Contiguous, Self::Preserve, Self::ChannelsLast(4), Self::ChannelsLast(5)];
        all.get(number as usize)
            .copied()
            .ok_or_else(|| error!(ValueError, "no memory format has the number {number}"))
    }
}

/// The one layout that there is.
pub(super) struct Strided;

impl Strided {
    pub(super) fn of(number: i32) -> Result<Self> {
        if number == STRIDED {
            Ok(Self)
        } else {
            fail!(NotImplementedError, "without PyTorch, there are no sparse or nested tensors")
        }
    }
}
