//! Numbers and text, as literals that Python can read.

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
pub(super) fn string(text: &[u8]) -> String {
    let mut literal = String::from('"');
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            let code = u32::from(character);
            match character {
                '"' | '\\' | '\n' | '\r' | '\t' => literal.extend(character.escape_default()),
                ' '..='~' => literal.push(character),
                ..='\x7f' => literal += &format!("\\x{code:02x}"),
                ..='\u{ffff}' => literal += &format!("\\u{code:04x}"),
                _ => literal += &format!("\\U{code:08x}"),
            }
        }
        literal.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    literal + "\""
}

pub(super) fn bytes(bytes: &[u8]) -> String {
    let mut literal = String::from("b\"");
    for &byte in bytes {
        match byte {
            b' '..=b'~' if !b"\"\\".contains(&byte) => literal.push(byte.into()),
            _ => literal += &format!("\\x{byte:02x}"),
        }
    }
    literal + "\""
}
