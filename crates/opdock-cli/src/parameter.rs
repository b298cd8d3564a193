//! An op's parameters, as they are written on the command line.
//!
//! Text that is not of the parameter's type stays a string, which the op refuses with its schema.

use crate::literal;
use opdock::ops::schema::{Scalar, ScalarType};
use opdock::{Result, Value, ensure};

/// The value of `name=text`.
pub fn parse(name: &str, scalar: &Scalar, text: &str) -> Result<Value> {
    if scalar.is_optional && ["none", "None", "null"].contains(&text) {
        let string = if scalar.is_list { format!("[\"{text}\"]") } else { format!("\"{text}\"") };
        ensure!(
            scalar.item != ScalarType::Str,
            ValueError,
            "`{text}` could be a string or no value: write {name}:='{string}' or {name}:=null"
        );
        return Ok(Value::NONE);
    } else if !scalar.is_list {
        return item(scalar.item, text);
    }
    list(scalar.item, text).map_err(|error| match scalar.item {
        ScalarType::Str => error.with_note(format_args!(r#"write JSON, as in {name}='["a","b"]'"#)),
        _ => error,
    })
}

fn item(kind: ScalarType, text: &str) -> Result<Value> {
    let word = text.trim();
    let value = match kind {
        ScalarType::Float => literal::float(word)?,
        ScalarType::Bool => {
            word.to_lowercase().parse::<bool>().ok().map(Value::from).or(literal::integer(word))
        }
        ScalarType::Int | ScalarType::Seed => literal::integer(word),
        _ => None,
    };
    Ok(value.unwrap_or_else(|| text.into()))
}

/// Parses `a,b`, `[a,b]` or `["a","b"]`.
fn list(kind: ScalarType, text: &str) -> Result<Value> {
    let inside = text.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let items = match inside {
        Some(inside) if inside.contains('"') => return literal::json(text),
        _ if kind == ScalarType::Str => strings(text, inside)?,
        _ => inside.unwrap_or(text).trim().split_terminator(',').map(str::trim).collect(),
    };
    items.into_iter().map(|text| item(kind, text)).collect::<Result<Vec<_>>>().map(Value::from)
}

/// Splits strings that have no quotes around them, unless they could be meant in another way.
/// `inside` is what the text has between its brackets, if it has them.
fn strings<'a>(text: &'a str, inside: Option<&'a str>) -> Result<Vec<&'a str>> {
    let text = inside.map_or(text, str::trim);
    if text.is_empty() {
        return Ok(Vec::new());
    }
    let items = text.split(',').map(|item| if inside.is_some() { item.trim() } else { item });
    let items: Vec<&str> = items.collect();
    let is_plain = |item: &&str| {
        let is_list = inside.is_some() && item.starts_with('[');
        *item == item.trim() && !item.starts_with(['"', '\'']) && !is_list && is_balanced(item)
    };
    ensure!(
        items.iter().all(is_plain) && !text.ends_with(','),
        ValueError,
        "it is not clear whether its quotes, brackets, spaces or commas are part of the strings"
    );
    Ok(items)
}

/// Whether each bracket is closed, and so no comma that was split at lay between a pair.
fn is_balanced(text: &str) -> bool {
    let depth = text.chars().try_fold(0_usize, |depth, character| match character {
        '(' | '[' | '{' => Some(depth + 1),
        ')' | ']' | '}' => depth.checked_sub(1),
        _ => Some(depth),
    });
    depth == Some(0)
}
