//! Python's type stubs and documentation for a plugin's ops.

use opdock::ops::schema::{Arity, Kind, Param, ScalarType};
use opdock::ops::{Declaration, FunctionName};

const KEYWORDS: &str = "False None True and as assert async await break class continue def del elif \
    else except finally for from global if import in is lambda nonlocal not or pass raise return \
    try while with yield";

const START: &str = "import builtins as _b
from collections.abc import Sequence as _Sequence
from typing import Any as _Any
from typing import TypeVar as _TypeVar

import opdock as _opdock

# Results are arrays of the same kind as the first tensor.
_T = _TypeVar(\"_T\")

plugin: _opdock.Plugin
";

/// Whether Python reserves a name.
pub fn is_python_keyword(name: &str) -> bool {
    KEYWORDS.split(' ').any(|it| it == name)
}

fn identifier(name: &str) -> String {
    format!("{name}{}", if is_python_keyword(name) { "_" } else { "" })
}

/// An op may be called `int`, so the built-in types go by their module.
fn type_of(param: &Param, tensor: &str) -> String {
    let (item, is_list, is_optional) = match &param.kind {
        Kind::Tensor(it) => (tensor, it.arity == Arity::Variadic, it.arity == Arity::Optional),
        Kind::Scalar(it) => {
            let item = match it.item {
                ScalarType::Int | ScalarType::Seed => "_b.int",
                ScalarType::Float => "_b.float",
                ScalarType::Bool => "_b.bool",
                ScalarType::Str => "_b.str",
                _ => "_Any",
            };
            (item, it.is_list, it.is_optional)
        }
    };
    let whole = if is_list { format!("_Sequence[{item}]") } else { item.to_owned() };
    if is_optional { whole + " | None" } else { whole }
}

fn documentation(op: &Declaration<FunctionName>) -> String {
    let described = op.schema.params().iter().filter(|it| !it.doc.is_empty());
    let params: String = described.map(|it| format!("\n{}: {}", it.name, it.doc)).collect();
    format!("{}\n\n{}\n{params}", op.doc, op.schema).trim().to_owned()
}

fn function(op: &Declaration<FunctionName>) -> String {
    let (inputs, outputs) = (op.schema.inputs(), op.schema.outputs());
    let first = inputs.iter().position(|it| it.tensor().is_some()).filter(|_| !outputs.is_empty());
    let (mut params, mut has_default) = (Vec::new(), false);
    for (at, param) in inputs.iter().enumerate() {
        let kind = type_of(param, if first == Some(at) { "_T" } else { "_Any" });
        // Python has no way to say that an input without a default follows one with.
        has_default |=
            kind.ends_with("None") || param.scalar().is_some_and(|it| it.default.is_some());
        params.push(format!(
            "{}: {kind}{}",
            identifier(&param.name),
            if has_default { " = ..." } else { "" }
        ));
    }
    params.extend(outputs.iter().map(|it| format!("{}: _Any = ...", identifier(&it.name))));
    let tensor = if first.is_some() { "_T" } else { "_Any" };
    let results: Vec<_> = outputs.iter().map(|it| type_of(it, tensor)).collect();
    let result = match &results[..] {
        [] => "None".to_owned(),
        [one] => one.clone(),
        _ => format!("_b.tuple[{}]", results.join(", ")),
    };
    // Python reads a string of JSON as the same text.
    let doc = serde_json::Value::from(documentation(op));
    format!(
        "\ndef {}({}) -> {result}:\n    {doc}\n",
        identifier(op.schema.name()),
        params.join(", ")
    )
}

/// Without ops that can be read from its files, a plugin may have any attribute.
pub(crate) fn stubs(ops: &[&Declaration<FunctionName>]) -> String {
    if ops.is_empty() {
        return format!("{START}\ndef __getattr__(name: _b.str) -> _Any: ...\n");
    }
    ops.iter().fold(START.to_owned(), |text, op| text + &function(op))
}

/// The text that an index of packages shows, as plain text.
pub(crate) fn description(ops: &[&Declaration<FunctionName>]) -> String {
    ops.iter().map(|op| format!("{}\n{}\n\n", op.schema, op.doc)).collect()
}
