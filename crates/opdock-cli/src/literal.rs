//! Numbers and JSON that were typed. Each keeps its value, or is refused.
//!
//! The runtime's parser follows the ABI, which reads `007` as a number, rounds a long integer, and
//! keeps the last of two equal keys.

use opdock::internal::excerpt;
use opdock::json::MAX_DEPTH;
use opdock::{BigInt, Error, Map, Result, Value, ensure, error};
use serde::de::IgnoredAny;
use std::collections::HashSet;

const WHITESPACE: [char; 4] = [' ', '\t', '\n', '\r'];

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
    ["NaN", "Infinity", "-Infinity"].contains(&text.trim_matches(WHITESPACE))
        || serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Parses JSON, in which `NaN` and the infinities are numbers too.
pub fn json(text: &str) -> Result<Value> {
    let mut parser = Parser(text);
    let value = parser.value(0)?;
    if parser.rest().is_empty() { Ok(value) } else { Err(parser.expected("the end")) }
}

/// JSON's form of a string, quoted for a shell.
pub fn quoted(text: &str) -> String {
    let json = serde_json::Value::from(excerpt(text)).to_string();
    shlex::try_quote(&json).unwrap_or_default().into_owned()
}

/// Holds the text that is left.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn rest(&mut self) -> &'a str {
        self.0 = self.0.trim_start_matches(WHITESPACE);
        self.0
    }

    fn eat(&mut self, token: char) -> bool {
        self.rest().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expected(&mut self, what: &str) -> Error {
        let place = match self.rest() {
            "" => "the end".to_owned(),
            rest => format!("`{}`", excerpt(rest)),
        };
        error!(ValueError, "its JSON has a mistake: expected {what} at {place}")
    }

    fn value(&mut self, depth: usize) -> Result<Value> {
        ensure!(depth <= MAX_DEPTH, ValueError, "it is nested over {MAX_DEPTH} deep");
        if self.eat('[') {
            self.items(']', |parser| parser.value(depth + 1)).map(Value::from)
        } else if self.eat('{') {
            let mut keys = HashSet::new();
            let members = self.items('}', |parser| parser.member(&mut keys, depth + 1))?;
            Map::from_entries(members).map(Value::from)
        } else if self.rest().starts_with('"') {
            self.string().map(Value::from)
        } else {
            self.word()
        }
    }

    fn items<T>(
        &mut self,
        close: char,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(',') {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn member(&mut self, keys: &mut HashSet<String>, depth: usize) -> Result<(Value, Value)> {
        let key = self.string()?;
        ensure!(keys.insert(key.clone()), ValueError, "it has the key `{key}` twice");
        if !self.eat(':') {
            return Err(self.expected("`:`"));
        }
        Ok((key.into(), self.value(depth)?))
    }

    fn string(&mut self) -> Result<String> {
        let mut strings = serde_json::Deserializer::from_str(self.rest()).into_iter::<String>();
        let Some(Ok(string)) = strings.next() else {
            return Err(self.expected("a valid string in double quotes"));
        };
        self.0 = &self.0[strings.byte_offset()..];
        Ok(string)
    }

    fn word(&mut self) -> Result<Value> {
        let is_part = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
        let (word, rest) = self.0.split_at(self.0.find(|c| !is_part(c)).unwrap_or(self.0.len()));
        let value = match word {
            "null" => Some(Value::NONE),
            "true" | "false" => Some((word == "true").into()),
            _ if !is_json(word) => None,
            _ if is_integer(word) => integer(word),
            _ => float(word)?,
        };
        value.inspect(|_| self.0 = rest).ok_or_else(|| self.expected("a value"))
    }
}
