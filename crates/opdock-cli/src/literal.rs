//! Numbers and JSON that were typed. Each keeps its value, or is refused.

use opdock::internal::excerpt;
use opdock::{BigInt, Context, Result, Value, ensure};
use serde::de::IgnoredAny;

fn is_integer(text: &str) -> bool {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

/// An integer of any size, or `None` if the text is not one.
pub fn integer(text: &str) -> Option<Value> {
    let number: num_bigint::BigInt = text.parse().ok().filter(|_| is_integer(text))?;
    BigInt::from_signed_bytes(&number.to_signed_bytes_le()).ok().map(Value::from)
}

/// The nearest float, or `None` if the text is not a number. It is an error if that is infinite or
/// zero where the number is not, or is another integer than the one that was typed.
pub fn float(text: &str) -> Result<Option<Value>> {
    let Ok(number) = text.parse::<f64>() else { return Ok(None) };
    let mantissa = text.split(['e', 'E']).next().unwrap_or(text);
    let is_nonzero = mantissa.contains(|digit| matches!(digit, '1'..='9'));
    let is_typed = |shown: String| shown == text.trim_start_matches(['+', '-', '0']);
    let is_whole =
        || is_typed(number.abs().to_string()) || is_typed(format!("{:.0}", number.abs()));
    ensure!(
        !is_nonzero || number.is_finite() && number != 0.0 && (!is_integer(text) || is_whole()),
        OverflowError,
        "{text} does not fit in a float, and would become {number:?}"
    );
    Ok(Some(number.into()))
}

/// Whether all of the text is JSON, or is `NaN` or an infinity.
pub fn is_json(text: &str) -> bool {
    ["NaN", "Infinity", "-Infinity"].contains(&text.trim_matches([' ', '\t', '\n', '\r']))
        || serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Parses JSON, in which `NaN` and the infinities are numbers too. The ABI's own dialect would read
/// `007` as a number, round a long integer, and keep the last of two equal keys.
pub fn json(text: &str) -> Result<Value> {
    let number = |text: &str| match is_json(text) {
        true if is_integer(text) => Ok(integer(text)),
        true => float(text),
        false => Ok(None),
    };
    opdock::json::parse_with(text, Some(number)).context(|| "as JSON")
}

/// JSON's form of a string, quoted for a shell.
pub fn quoted(text: &str) -> String {
    let json = serde_json::Value::from(excerpt(text)).to_string();
    shlex::try_quote(&json).unwrap_or_default().into_owned()
}
