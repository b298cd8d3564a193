//! The types of tensor elements.

use crate::{Described, Error, FromValue, Result, Value, registry};
use opdock_abi::*;
use std::borrow::Cow;
use std::fmt;

const INT: u8 = 0;
const UINT: u8 = 1;
const FLOAT: u8 = 2;
const HANDLE: u8 = 3;
const BFLOAT: u8 = 4;
const COMPLEX: u8 = 5;
const BOOL: u8 = 6;
const BCOMPLEX: u8 = 18;
const FIRST_CUSTOM: u8 = 129;
const LONGEST_NAME: usize = 1000;

/// Families whose names end in a width: name, code, and the width if none is given.
const FAMILIES: [(&str, u8, u8); 7] = [
    ("int", INT, 32),
    ("uint", UINT, 32),
    ("float", FLOAT, 32),
    ("handle", HANDLE, 64),
    ("bfloat", BFLOAT, 16),
    ("complex", COMPLEX, 64),
    ("bcomplex", BCOMPLEX, 32),
];

/// Types with one width: name, code and width.
const FIXED: [(&str, u8, u8); 12] = [
    ("bool", BOOL, 8),
    ("float8_e3m4", 7, 8),
    ("float8_e4m3", 8, 8),
    ("float8_e4m3b11fnuz", 9, 8),
    ("float8_e4m3fn", 10, 8),
    ("float8_e4m3fnuz", 11, 8),
    ("float8_e5m2", 12, 8),
    ("float8_e5m2fnuz", 13, 8),
    ("float8_e8m0fnu", 14, 8),
    ("float6_e2m3fn", 15, 6),
    ("float6_e3m2fn", 16, 6),
    ("float4_e2m1fn", 17, 4),
];

/// Any DLPack element type. It parses from and prints as its name, such as `float32` or `int8x4`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct DType(DLDataType);

macro_rules! named_dtypes {
    ($($name:ident = $code:ident $bits:literal $text:literal;)*) => {$(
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
    }

    const VOID: Self = Self::new(HANDLE, 0, 0);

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
        self.element_bits().div_ceil(8)
    }

    /// What C aligns one number of this type to.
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

    fn parse(text: &str) -> Option<Self> {
        if text.is_empty() || text == "void" {
            return Some(Self::VOID);
        }
        let (scalar, lanes) = split_lanes(text).filter(|_| text.len() <= LONGEST_NAME)?;
        let scalar = &*spell_out(scalar);
        if let Some(&(_, code, bits)) = FIXED.iter().find(|fixed| fixed.0 == scalar) {
            return Some(Self::new(code, bits, lanes));
        }
        let family = scalar.trim_end_matches(|c: char| c.is_ascii_digit());
        let (code, usual_bits) = match family.strip_prefix("custom[") {
            Some(name) => {
                // A code that has no name prints as its number.
                let name = name.strip_suffix(']')?;
                let by_name =
                    || registry::find("dtype.get_custom_type_code")?.call_as((name,)).ok();
                (name.parse().ok().filter(|code| *code >= FIRST_CUSTOM).or_else(by_name)?, 32)
            }
            None if family == "bool" => (BOOL, 8),
            None => {
                FAMILIES.iter().find(|known| known.0 == family).map(|known| (known.1, known.2))?
            }
        };
        let bits = match &scalar[family.len()..] {
            "" => usual_bits,
            digits => digits.parse().ok().filter(|bits| *bits != 0)?,
        };
        Some(Self::new(code, bits, lanes))
    }
}

/// The long form of a name such as `f32` or `fp8_e4m3`.
fn spell_out(scalar: &str) -> Cow<'_, str> {
    let (letters, rest) = scalar.split_at(scalar.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
    match letters {
        "i" => format!("int{rest}").into(),
        "u" => format!("uint{rest}").into(),
        "f" | "fp" => format!("float{rest}").into(),
        "bf" => format!("bfloat{rest}").into(),
        _ => scalar.into(),
    }
}

/// Splits off `x4`, or `xvscalex4`, whose count the ABI stores negated.
fn split_lanes(text: &str) -> Option<(&str, u16)> {
    let stem = text.trim_end_matches(|c: char| c.is_ascii_digit());
    let count = || text[stem.len()..].parse::<i16>().ok().filter(|count| *count > 0);
    if let Some(scalar) = stem.strip_suffix("xvscalex") {
        Some((scalar, (-count()?).cast_unsigned()))
    } else if let Some(scalar) = stem.strip_suffix('x').filter(|_| !stem.ends_with("complex")) {
        Some((scalar.strip_suffix('_').unwrap_or(scalar), count()?.cast_unsigned()))
    } else {
        Some((text, 1))
    }
}

impl std::str::FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).ok_or_else(|| {
            let usual =
                ["float16", "bfloat16", "float32", "float64", "int8", "int32", "int64", "uint8"];
            let names = usual.into_iter().chain(FIXED.iter().map(|fixed| fixed.0));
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
        let DLDataType { code, bits, lanes } = self.0;
        let custom_name = || {
            let lookup =
                (code >= FIRST_CUSTOM).then(|| registry::find("dtype.get_custom_type_name"))??;
            lookup.call_as::<String>((code,)).ok()
        };
        if *self == Self::VOID {
            return Ok(());
        } else if (code, bits, lanes) == (HANDLE, 64, 1) {
            return f.write_str("handle");
        } else if code == BOOL && bits != 8 {
            write!(f, "bool{bits}")?;
        } else if let Some((name, ..)) = FIXED.iter().find(|fixed| fixed.1 == code) {
            f.write_str(name)?;
        } else if let Some((name, ..)) = FAMILIES.iter().find(|family| family.1 == code) {
            write!(f, "{name}{bits}")?;
        } else {
            write!(f, "custom[{}]{bits}", custom_name().unwrap_or_else(|| code.to_string()))?;
        }
        match lanes.cast_signed() {
            0 | 1 => Ok(()),
            2.. => write!(f, "x{lanes}"),
            scalable => write!(f, "xvscalex{}", scalable.unsigned_abs()),
        }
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
        // SAFETY: a plain number of this width.
        unsafe impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
elements!(bool = BOOL, i8 = I8, i16 = I16, i32 = I32, i64 = I64, f32 = F32, f64 = F64);
elements!(u8 = U8, u16 = U16, u32 = U32, u64 = U64);
#[cfg(feature = "half")]
elements!(half::f16 = F16, half::bf16 = BF16);
