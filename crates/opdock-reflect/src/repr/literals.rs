//! Numbers and text, as literals that Python can read.

use std::fmt::{self, Display, Write};

/// Six significant digits, as C's `%g` gives them.
pub(super) fn float(number: f64) -> String {
    const DIGITS: i32 = 6;
    let scientific = format!("{number:.*e}", DIGITS as usize - 1);
    let Some((mantissa, Ok(exponent))) =
        scientific.split_once('e').map(|(mantissa, exponent)| (mantissa, exponent.parse::<i32>()))
    else {
        return scientific.to_lowercase();
    };
    let trimmed = |digits: &str| match digits.contains('.') {
        true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => digits.to_owned(),
    };
    match exponent {
        -4..DIGITS => trimmed(&format!("{number:.*}", (DIGITS - 1 - exponent) as usize)),
        _ => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}

/// In ASCII. Bytes that are not UTF-8 are escaped one by one.
pub(super) fn string(text: &[u8]) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_char('"')?;
        for chunk in text.utf8_chunks() {
            for character in chunk.valid().chars() {
                let code = u32::from(character);
                match character {
                    '"' | '\\' | '\n' | '\r' | '\t' => character.escape_default().fmt(f),
                    ' '..='~' => f.write_char(character),
                    ..='\x7f' => write!(f, "\\x{code:02x}"),
                    ..='\u{ffff}' => write!(f, "\\u{code:04x}"),
                    _ => write!(f, "\\U{code:08x}"),
                }?;
            }
            chunk.invalid().iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))?;
        }
        f.write_char('"')
    })
}

pub(super) fn bytes(bytes: &[u8]) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_str("b\"")?;
        for &byte in bytes {
            match byte {
                b' '..=b'~' if !b"\"\\".contains(&byte) => f.write_char(byte.into()),
                _ => write!(f, "\\x{byte:02x}"),
            }?;
        }
        f.write_char('"')
    })
}
