//! The types of tensor elements.

use crate::{Described, Error, FromValue, Result, Value, registry};
use opdock_abi::dtype_codes::*;
use opdock_abi::*;
use std::fmt;

/// Any DLPack element type. It parses from and prints as its name, such as `float32` or `int8x4`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct DType(DLDataType);

macro_rules! named_dtypes {
    ($($name:ident = $code:tt $bits:literal $text:literal;)*) => {$(
        #[doc = concat!("`", $text, "`.")]
        pub const $name: Self = Self::new($code, $bits, 1);
    )*};
}

impl DType {
    named_dtypes! {
        BOOL = BOOL 8 "bool";
        I8 = INT 8 "int8";
        I16 = INT 16 "int16";
        I32 = INT 32 "int32";
        I64 = INT 64 "int64";
        U8 = UINT 8 "uint8";
        U16 = UINT 16 "uint16";
        U32 = UINT 32 "uint32";
        U64 = UINT 64 "uint64";
        F16 = FLOAT 16 "float16";
        BF16 = BFLOAT 16 "bfloat16";
        F32 = FLOAT 32 "float32";
        F64 = FLOAT 64 "float64";
        COMPLEX64 = COMPLEX 64 "complex64";
        COMPLEX128 = COMPLEX 128 "complex128";
        F8_E3M4 = 7 8 "float8_e3m4";
        F8_E4M3 = 8 8 "float8_e4m3";
        F8_E4M3B11FNUZ = 9 8 "float8_e4m3b11fnuz";
        F8_E4M3FN = 10 8 "float8_e4m3fn";
        F8_E4M3FNUZ = 11 8 "float8_e4m3fnuz";
        F8_E5M2 = 12 8 "float8_e5m2";
        F8_E5M2FNUZ = 13 8 "float8_e5m2fnuz";
        F8_E8M0FNU = 14 8 "float8_e8m0fnu";
    }

    /// From DLPack's three numbers.
    pub const fn new(code: u8, bits: u8, lanes: u16) -> Self {
        Self(DLDataType { code, bits, lanes })
    }

    /// DLPack's code for the family.
    pub const fn code(self) -> u8 {
        self.0.code
    }

    /// The width of one lane.
    pub const fn bits(self) -> u8 {
        self.0.bits
    }

    /// How many numbers one element packs.
    pub const fn lanes(self) -> u16 {
        self.0.lanes
    }

    /// The bytes that one element takes, rounded up.
    #[inline]
    pub const fn size(self) -> usize {
        self.0.size()
    }

    /// The alignment that C gives one lane of this type.
    #[inline]
    pub(crate) const fn alignment(self) -> usize {
        let parts = if matches!(self.0.code, COMPLEX | BCOMPLEX) { 2 } else { 1 };
        match self.0.bits / parts {
            16 => 2,
            32 => 4,
            64 | 128 => 8,
            _ => 1,
        }
    }

    /// The bytes that `count` packed elements take, or `None` if no allocation can hold them.
    #[inline]
    pub fn bytes_for(self, count: usize) -> Option<usize> {
        let bytes = (count as u128 * self.element_bits() as u128).div_ceil(8);
        isize::try_from(bytes).ok().map(isize::cast_unsigned)
    }

    #[inline]
    pub(crate) const fn element_bits(self) -> usize {
        self.0.bits as usize * self.0.lanes as usize
    }

    pub(crate) fn from_payload(payload: u64) -> Self {
        Self::new(payload as u8, (payload >> 8) as u8, (payload >> 16) as u16)
    }
}

impl std::str::FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let custom =
            |name: &str| registry::find("dtype.get_custom_type_code")?.call_as((name,)).ok();
        DLDataType::parse(text, custom).map(Self).ok_or_else(|| {
            let names = DLDataType::usual_names();
            error!(
                ValueError,
                "unknown dtype `{text}`{}",
                crate::suggest::did_you_mean(text, names)
            )
        })
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.write(f, |code| registry::find("dtype.get_custom_type_name")?.call_as((code,)).ok())
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<DLDataType> for DType {
    #[inline]
    fn from(raw: DLDataType) -> Self {
        Self(raw)
    }
}

impl From<DType> for DLDataType {
    #[inline]
    fn from(dtype: DType) -> Self {
        dtype.0
    }
}

impl From<DType> for Value {
    #[inline]
    fn from(DType(raw): DType) -> Self {
        let payload = u64::from(raw.code) | u64::from(raw.bits) << 8 | u64::from(raw.lanes) << 16;
        Self::plain(kTVMFFIDataType, payload)
    }
}

/// Accepts a name too.
impl FromValue for DType {
    fn from_value(value: &Value) -> Result<Self> {
        if value.type_index() == kTVMFFIDataType {
            return Ok(Self::from_payload(value.as_raw().v_uint64));
        }
        value.to_str().map_err(|_| value.mismatch(Self::schema))?.parse()
    }
}

/// A Rust type that tensors can hold.
///
/// # Safety
/// The type has the size of `DTYPE` and no padding. Every bit pattern is valid, unless `DTYPE` is
/// [`DType::BOOL`], whose bytes are checked.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tensor element type",
    note = "slices and typed views are tensors of numbers; use `Vec<{Self}>` for an array"
)]
pub unsafe trait Element: Copy + Send + Sync + 'static {
    /// The matching dtype.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty = $dtype:ident),*) => {$(
        // SAFETY: each has its dtype's size and no padding, and only `bool` has invalid bits.
        unsafe impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
elements!(bool = BOOL, i8 = I8, i16 = I16, i32 = I32, i64 = I64, f32 = F32, f64 = F64);
elements!(u8 = U8, u16 = U16, u32 = U32, u64 = U64);
#[cfg(feature = "half")]
elements!(half::f16 = F16, half::bf16 = BF16);
