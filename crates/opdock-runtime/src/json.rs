//! JSON to and from values, in the ABI's dialect, which also has `NaN` and `Infinity`.

use opdock_abi::{kTVMFFIBool, kTVMFFIFloat};
use opdock_core::internal::{json_literal, try_append, try_push, try_write};
use opdock_core::{Array, BigInt, Error, Map, Result, Value, ensure, error, fail};

/// How deeply arrays and objects may nest.
pub const MAX_DEPTH: usize = 512;

/// Parses a document. Objects become maps, and integers too large for 64 bits become floats.
pub fn parse(text: &str) -> Result<Value> {
    parse_with(text, None)
}

/// Reads a number, or gives `None` if the text is not one.
type ReadNumber = fn(&str) -> Result<Option<Value>>;

/// With `exact`, nothing is lost: that reads each number, and a key that is repeated is refused.
#[doc(hidden)]
pub fn parse_with(text: &str, exact: Option<ReadNumber>) -> Result<Value> {
    let mut parser = Parser { text, at: 0, exact, unplaced: Vec::new() };
    let value = parser.value(0)?;
    match parser.peek() {
        None => Ok(value),
        Some(_) => Err(parser.error("Extra data")),
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    exact: Option<ReadNumber>,
    /// The items, keys and values of the containers that are still open.
    unplaced: Vec<Value>,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        let is_space = |byte: &u8| matches!(byte, b' ' | b'\t' | b'\n' | b'\r');
        let bytes = self.text.as_bytes();
        while bytes.get(self.at).is_some_and(is_space) {
            self.at += 1;
        }
        bytes.get(self.at).copied()
    }

    fn eat(&mut self, token: u8) -> bool {
        let found = self.peek() == Some(token);
        self.at += usize::from(found);
        found
    }

    /// Worded as Python's `json` words it, which callers of the ABI match on.
    #[cold]
    fn error(&self, problem: &str) -> Error {
        let before = &self.text[..self.at];
        let (line, column) =
            (before.matches('\n').count() + 1, before.rsplit('\n').next().map_or(0, str::len) + 1);
        error!(ValueError, "{problem}: line {line} column {column} (char {})", self.at)
    }

    fn value(&mut self, depth: usize) -> Result<Value> {
        match self.peek() {
            Some(b'[' | b'{') if depth == MAX_DEPTH => {
                Err(self.error(&format!("Nesting is deeper than {MAX_DEPTH} levels")))
            }
            Some(b'[') => {
                let items = self.list(b']', |parser| parser.value(depth + 1))?;
                Array::try_from_items(items.map(Ok)).map(Value::from)
            }
            Some(b'{') => {
                let mut parts = self.list(b'}', |parser| parser.member(depth + 1))?;
                let count = parts.len() / 2;
                let mut next = || parts.next().unwrap_or_default();
                let map = Map::from_entries((0..count).map(|_| (next(), next())))?;
                drop(parts);
                if self.exact.is_some() && map.len() < count {
                    return Err(self.error("Repeated key in the object that ends at"));
                }
                Ok(map.into())
            }
            Some(b'"') => self.string(),
            _ => self.scalar(),
        }
    }

    fn list(
        &mut self,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<Value>,
    ) -> Result<std::vec::Drain<'_, Value>> {
        self.at += 1;
        let first = self.unplaced.len();
        while !self.eat(close) {
            if self.unplaced.len() > first && !self.eat(b',') {
                return Err(self.error("Expecting ',' delimiter"));
            }
            let item = item(self)?;
            try_push(&mut self.unplaced, item)?;
        }
        Ok(self.unplaced.drain(first..))
    }

    /// Keeps the key, and gives the value.
    fn member(&mut self, depth: usize) -> Result<Value> {
        if self.peek() != Some(b'"') {
            return Err(self.error("Expecting property name enclosed in double quotes"));
        }
        let key = self.string()?;
        if !self.eat(b':') {
            return Err(self.error("Expecting ':' delimiter"));
        }
        try_push(&mut self.unplaced, key)?;
        self.value(depth)
    }

    fn scalar(&mut self) -> Result<Value> {
        let is_numeric = |byte: &u8| matches!(byte, b'0'..=b'9' | b'+' | b'-' | b'.' | b'e' | b'E');
        let (word, value) = match self.rest().as_bytes() {
            [b'n', ..] => ("null", Value::NONE),
            [b't', ..] => ("true", true.into()),
            [b'f', ..] => ("false", false.into()),
            [b'N', ..] => ("NaN", f64::NAN.into()),
            [b'I', ..] => ("Infinity", f64::INFINITY.into()),
            [b'-', b'I', ..] => ("-Infinity", f64::NEG_INFINITY.into()),
            rest => return self.number(rest.iter().copied().take_while(is_numeric).count()),
        };
        if !self.rest().starts_with(word) {
            return Err(self.error("Expecting value"));
        }
        self.at += word.len();
        Ok(value)
    }

    fn number(&mut self, length: usize) -> Result<Value> {
        let digits = &self.rest()[..length];
        let float = || digits.parse::<f64>().ok().map(Value::from);
        let number = match self.exact {
            _ if digits.starts_with(['+', '.']) => None,
            Some(read) => read(digits)?,
            None => digits.parse::<i64>().ok().map(Value::from).or_else(float),
        };
        let number = number.ok_or_else(|| self.error("Expecting value"))?;
        self.at += length;
        Ok(number)
    }

    fn string(&mut self) -> Result<Value> {
        let start = self.at;
        self.at += 1;
        let mut text = String::new();
        let last = loop {
            let rest = self.rest();
            let Some(plain) = rest.bytes().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))
            else {
                self.at = start;
                return Err(self.error("Unterminated string starting at"));
            };
            self.at += plain;
            match rest.as_bytes()[plain] {
                b'"' => break &rest[..plain],
                b'\\' => {
                    try_write(&mut text, format_args!("{}{}", &rest[..plain], self.escape()?))?
                }
                _ => return Err(self.error("Invalid control character at")),
            }
        };
        self.at += 1;
        if text.is_empty() {
            return Value::try_string(last);
        }
        try_append(&mut text, last)?;
        Value::try_string(text)
    }

    fn escape(&mut self) -> Result<char> {
        const SHORT: [(u8, char); 8] = [
            (b'"', '"'),
            (b'\\', '\\'),
            (b'/', '/'),
            (b'b', '\u{8}'),
            (b'f', '\u{c}'),
            (b'n', '\n'),
            (b'r', '\r'),
            (b't', '\t'),
        ];
        let letter = self.rest().as_bytes().get(1).copied();
        if let Some((_, character)) = SHORT.iter().find(|(short, _)| Some(*short) == letter) {
            self.at += 2;
            return Ok(*character);
        }
        let unit = |at: usize| {
            let digits = self
                .rest()
                .get(at..at + 6)?
                .strip_prefix("\\u")
                .filter(|digits| !digits.starts_with('+'))?;
            u16::from_str_radix(digits, 16).ok()
        };
        let units = unit(0).map(|first| [first].into_iter().chain(unit(6)));
        let problem = match units.and_then(|units| char::decode_utf16(units).next()) {
            Some(Ok(character)) => {
                self.at += 6 * character.len_utf16();
                return Ok(character);
            }
            Some(Err(_)) => "Invalid surrogate pair of \\uXXXX escapes",
            None if letter == Some(b'u') => "Invalid \\uXXXX escape",
            None => "Invalid \\escape",
        };
        self.at += 1;
        Err(self.error(problem))
    }
}

/// Writes a value on one line, or with `indent` spaces for each level.
pub fn stringify(value: &Value, indent: Option<usize>) -> Result<String> {
    const MAX_INDENT: usize = 1024;
    ensure!(indent <= Some(MAX_INDENT), ValueError, "the indent is over the limit of {MAX_INDENT}");
    let mut writer = Writer { json: String::new(), indent };
    writer.value(value, 0)?;
    Ok(writer.json)
}

struct Writer {
    json: String,
    indent: Option<usize>,
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        if let Some(items) = value.try_items()? {
            self.list(["[", "]"], &items, depth, |writer, item| writer.value(item, depth + 1))
        } else if let Some(entries) = value.try_entries()? {
            self.list(["{", "}"], &entries, depth, |writer, (key, value)| {
                ensure!(
                    key.as_string_bytes().is_some(),
                    ValueError,
                    "a JSON key must be a string, not {}",
                    key.type_name()
                );
                writer.scalar(key)?;
                writer.write(if writer.indent.is_some() { ": " } else { ":" })?;
                writer.value(value, depth + 1)
            })
        } else {
            self.scalar(value)
        }
    }

    fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        items: &[T],
        depth: usize,
        write: impl Fn(&mut Self, &T) -> Result<()>,
    ) -> Result<()> {
        ensure!(
            depth < MAX_DEPTH,
            ValueError,
            "the value is cyclic, or nests deeper than {MAX_DEPTH} levels"
        );
        self.write(open)?;
        for (at, item) in items.iter().enumerate() {
            self.write(if at == 0 { "" } else { "," })?;
            self.new_line(depth + 1)?;
            write(self, item)?;
        }
        if !items.is_empty() {
            self.new_line(depth)?;
        }
        self.write(close)
    }

    fn write(&mut self, text: &str) -> Result<()> {
        try_append(&mut self.json, text)
    }

    fn new_line(&mut self, depth: usize) -> Result<()> {
        if let Some(indent) = self.indent {
            self.json.try_reserve(1 + indent * depth)?;
            self.json.push('\n');
            self.json.extend(std::iter::repeat_n(' ', indent * depth));
        }
        Ok(())
    }

    fn scalar(&mut self, value: &Value) -> Result<()> {
        if value.is_none() {
            self.write("null")
        } else if value.type_index() == kTVMFFIBool {
            try_write(&mut self.json, value.get::<bool>()?)
        } else if value.type_index() == kTVMFFIFloat {
            match value.get::<f64>()? {
                f64::INFINITY => self.write("Infinity"),
                f64::NEG_INFINITY => self.write("-Infinity"),
                number => try_write(&mut self.json, format_args!("{number:?}")),
            }
        } else if let Some([small]) = value.integer_words() {
            try_write(&mut self.json, small)
        } else if value.integer_words().is_some() {
            try_write(&mut self.json, value.get::<BigInt>()?)
        } else if value.as_string_bytes().is_some() {
            try_write(&mut self.json, json_literal(value.to_str()?))
        } else {
            fail!(ValueError, "a value of type {} cannot be written as JSON", value.type_name());
        }
    }
}
