//! PyTorch's language for an operator's arguments and results.

use opdock_core::{DType, Result, Value, ensure, error};

/// Lists and optionals may nest this deeply.
const MAX_LAYERS: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Type {
    Tensor,
    Int,
    SymInt,
    Float,
    Bool,
    Str,
    ScalarKind,
    Device,
    /// A layout or a memory format.
    Named(&'static Names),
    Optional(Box<Type>),
    List(Box<Type>),
    /// One that opdock cannot pass, such as `Scalar` or `Generator`.
    Other(String),
}

/// The values of an enumeration, as Python's `torch` names them.
#[derive(Debug, PartialEq)]
pub(crate) struct Names {
    pub(crate) family: &'static str,
    pub(crate) names: &'static [&'static str],
}

pub(crate) static LAYOUTS: Names = Names {
    family: "layout",
    names: &[
        "strided",
        "sparse_coo",
        "sparse_csr",
        "_mkldnn",
        "sparse_csc",
        "sparse_bsr",
        "sparse_bsc",
        "jagged",
    ],
};
pub(crate) static MEMORY_FORMATS: Names = Names {
    family: "memory_format",
    names: &["contiguous_format", "preserve_format", "channels_last", "channels_last_3d"],
};

/// An argument or a result.
pub(crate) struct Slot {
    /// A result may have none.
    pub(crate) name: String,
    pub(crate) kind: Type,
    pub(crate) is_written: bool,
    /// Whether it is marked as sharing memory with another.
    pub(crate) is_alias: bool,
    pub(crate) default: Option<Value>,
}

pub(crate) struct Schema {
    pub(crate) arguments: Vec<Slot>,
    pub(crate) results: Vec<Slot>,
}

impl Type {
    /// The innermost type, inside any lists and optionals.
    pub(crate) fn item(&self) -> &Self {
        match self {
            Self::Optional(inner) | Self::List(inner) => inner.item(),
            _ => self,
        }
    }

    fn named(name: &str) -> Self {
        match name {
            "Tensor" => Self::Tensor,
            "int" | "DeviceIndex" => Self::Int,
            "SymInt" => Self::SymInt,
            "float" | "SymFloat" => Self::Float,
            "bool" | "SymBool" => Self::Bool,
            "str" => Self::Str,
            "ScalarType" => Self::ScalarKind,
            "Device" => Self::Device,
            "Layout" => Self::Named(&LAYOUTS),
            "MemoryFormat" => Self::Named(&MEMORY_FORMATS),
            other => Self::Other(other.to_owned()),
        }
    }

    /// `length` is that of a list such as `int[2]`, whose default may be one item for all.
    fn literal(&self, text: &str, length: usize) -> Option<Value> {
        Some(match (self, text) {
            (Self::Optional(_) | Self::Tensor, "None") => Value::NONE,
            (Self::Optional(inner), _) => inner.literal(text, length)?,
            (Self::List(inner), _) => match enclosed(text, '[', ']') {
                Some(items) => split(items, ',')
                    .into_iter()
                    .map(|it| inner.literal(it, 0))
                    .collect::<Option<Vec<_>>>()?
                    .into(),
                None => vec![inner.literal(text, 0)?; length].into(),
            },
            (Self::Int | Self::SymInt, "Mean") => 1.into(),
            (Self::Int | Self::SymInt, _) => text.parse::<i64>().ok()?.into(),
            (Self::Float, _) => text.parse::<f64>().ok()?.into(),
            (Self::Bool, "True" | "1") => true.into(),
            (Self::Bool, "False" | "0") => false.into(),
            (Self::Str | Self::Device, _) => unquoted(text)?.into(),
            (Self::ScalarKind, "float") => DType::F32.into(),
            (Self::ScalarKind, "long") => DType::I64.into(),
            (Self::Named(it), _) if it.names.contains(&text) => text.into(),
            _ => return None,
        })
    }
}

fn enclosed(text: &str, open: char, close: char) -> Option<&str> {
    text.strip_prefix(open)?.strip_suffix(close)
}

fn unquoted(text: &str) -> Option<String> {
    let mut letters = enclosed(text, '"', '"').or(enclosed(text, '\'', '\''))?.chars();
    let escaped = |letter| {
        [('n', '\n'), ('t', '\t'), ('r', '\r'), ('\\', '\\'), ('"', '"'), ('\'', '\'')]
            .into_iter()
            .find(|it| it.0 == letter)
    };
    let mut plain = String::new();
    while let Some(letter) = letters.next() {
        plain.push(if letter == '\\' { escaped(letters.next()?)?.1 } else { letter });
    }
    Some(plain)
}

/// The parts between separators that are in no brackets and no quotes, trimmed.
fn split(text: &str, separator: char) -> Vec<&str> {
    let (mut depth, mut quote, mut is_escaped) = (0, None, false);
    let is_separator = |letter: char| {
        match (quote, letter) {
            _ if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) => quote = quote.filter(|_| letter != open),
            (None, '"' | '\'') => quote = Some(letter),
            (None, '(' | '[') => depth += 1,
            (None, ')' | ']') => depth -= 1,
            (None, _) => return depth == 0 && letter == separator,
        }
        false
    };
    text.split(is_separator).map(str::trim).filter(|part| !part.is_empty()).collect()
}

fn word(text: &str) -> (&str, &str) {
    let end = text.find(|it: char| !it.is_alphanumeric() && !"_.".contains(it));
    let (word, rest) = text.split_at(end.unwrap_or(text.len()));
    (word, rest.trim_start())
}

impl Slot {
    fn parse(text: &str) -> Option<Self> {
        let (base, mut rest) = word(text);
        let (mut kind, mut length, mut marks) = (Type::named(base), 0, String::new());
        for layer in 0.. {
            let after = match rest.chars().next() {
                _ if base.is_empty() || layer > MAX_LAYERS => return None,
                Some('?') => {
                    kind = Type::Optional(kind.into());
                    &rest[1..]
                }
                Some('[') => {
                    let (size, after) = rest[1..].split_once(']')?;
                    length = size.trim().parse::<u8>().unwrap_or(0).into();
                    kind = Type::List(kind.into());
                    after
                }
                Some(open @ ('(' | '!')) => {
                    let end = if open == '(' { rest.find(')')? } else { 0 };
                    marks += &rest[..=end];
                    &rest[end + 1..]
                }
                _ => break,
            };
            rest = after.trim_start();
        }
        let (name, rest) = word(rest);
        let default = match rest {
            "" => None,
            // With a default that is not understood, the caller must give the argument.
            _ => kind.literal(rest.strip_prefix('=')?.trim(), length),
        };
        let is_written = marks.contains('!') && *kind.item() == Type::Tensor;
        Some(Self { name: name.to_owned(), kind, is_written, is_alias: !marks.is_empty(), default })
    }
}

impl Schema {
    /// Reads what follows the operator's name.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let slots = |list: &str| {
            let slot =
                |text| Slot::parse(text).ok_or_else(|| error!(ValueError, "cannot read `{text}`"));
            split(list, ',')
                .into_iter()
                .filter(|it| *it != "*")
                .map(slot)
                .collect::<Result<Vec<_>>>()
        };
        let sides = match split(text, '>')[..] {
            [before, after] => before
                .strip_suffix('-')
                .and_then(|it| enclosed(it.trim_end(), '(', ')'))
                .zip(Some(after)),
            _ => None,
        };
        let (arguments, results) = sides.ok_or_else(|| {
            error!(ValueError, "it is not of the form `name(arguments) -> results`")
        })?;
        let (arguments, results) =
            (slots(arguments)?, slots(enclosed(results, '(', ')').unwrap_or(results))?);
        ensure!(
            arguments.iter().all(|it| !it.name.is_empty()),
            ValueError,
            "an argument has no name"
        );
        Ok(Self { arguments, results })
    }
}
