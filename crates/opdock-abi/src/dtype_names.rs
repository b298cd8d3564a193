//! The names of element types, such as `float32` and `int8x4`.

use crate::DLDataType;
use alloc::borrow::Cow;
use alloc::format;
use alloc::string::{String, ToString};
use core::fmt;
use dtype_codes::*;

/// DLPack's codes for the families of types.
pub mod dtype_codes {
    pub const INT: u8 = 0;
    pub const UINT: u8 = 1;
    pub const FLOAT: u8 = 2;
    pub const HANDLE: u8 = 3;
    pub const BFLOAT: u8 = 4;
    pub const COMPLEX: u8 = 5;
    pub const BOOL: u8 = 6;
    pub const BCOMPLEX: u8 = 18;
}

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

impl DLDataType {
    const VOID: Self = Self { code: HANDLE, bits: 0, lanes: 0 };

    /// The type of this name. `custom` looks up the code of a type that is written `custom[name]`.
    pub fn parse(text: &str, custom: impl FnOnce(&str) -> Option<u8>) -> Option<Self> {
        if text.is_empty() || text == "void" {
            return Some(Self::VOID);
        }
        let (scalar, lanes) = split_lanes(text).filter(|_| text.len() <= LONGEST_NAME)?;
        let scalar = &*spell_out(scalar);
        if let Some(&(_, code, bits)) = FIXED.iter().find(|fixed| fixed.0 == scalar) {
            return Some(Self { code, bits, lanes });
        }
        let family = scalar.trim_end_matches(|c: char| c.is_ascii_digit());
        let (code, usual_bits) = match family.strip_prefix("custom[") {
            Some(name) => {
                // A code that has no name prints as its number.
                let name = name.strip_suffix(']')?;
                let by_number = name.parse().ok().filter(|code| *code >= FIRST_CUSTOM);
                (by_number.or_else(|| custom(name))?, 32)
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
        Some(Self { code, bits, lanes })
    }

    /// Writes its name. `custom` gives the name of a custom type's code. Fails if `f` does.
    pub fn write(
        self,
        f: &mut fmt::Formatter<'_>,
        custom: impl FnOnce(u8) -> Option<String>,
    ) -> fmt::Result {
        let Self { code, bits, lanes } = self;
        if self == Self::VOID {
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
            let name = (code >= FIRST_CUSTOM).then(|| custom(code)).flatten();
            write!(f, "custom[{}]{bits}", name.unwrap_or_else(|| code.to_string()))?;
        }
        match lanes.cast_signed() {
            0 | 1 => Ok(()),
            2.. => write!(f, "x{lanes}"),
            scalable => write!(f, "xvscalex{}", scalable.unsigned_abs()),
        }
    }

    /// The names to suggest for one that is misspelt.
    pub fn usual_names() -> impl Iterator<Item = &'static str> {
        let sized =
            ["float16", "bfloat16", "float32", "float64", "int8", "int32", "int64", "uint8"];
        sized.into_iter().chain(FIXED.iter().map(|fixed| fixed.0))
    }

    /// The bytes that one element takes, rounded up.
    #[inline]
    pub const fn size(self) -> usize {
        (self.bits as usize * self.lanes as usize).div_ceil(8)
    }

    /// Whether an element is a single integer, signed or not, of 1, 2, 4 or 8 bytes.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self { code: INT | UINT, bits: 8 | 16 | 32 | 64, lanes: 1 })
    }
}

impl fmt::Display for DLDataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, |_| None)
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
