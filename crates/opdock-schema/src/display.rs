//! Prints a schema in the syntax that is parsed. The alternate form, `{:#}`, keeps documentation.

use crate::*;
use std::fmt;

/// The items as text, with `separator` between them.
pub fn join<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

impl Schema {
    /// An input's or an output's type as it is written, without its default. May panic if `param`
    /// belongs to another schema.
    pub fn type_of(&self, param: &Param) -> String {
        let tensor = match &param.kind {
            Kind::Scalar(scalar) => return scalar.to_string(),
            Kind::Tensor(tensor) => tensor,
        };
        let dtype = match &tensor.dtype {
            DTypeRule::Any => "Tensor".to_owned(),
            DTypeRule::OneOf(dtypes) if dtypes.len() == 1 => dtypes[0].to_string(),
            DTypeRule::OneOf(dtypes) => format!("({})", join(dtypes, " | ")),
            DTypeRule::Variable(at) => self.dtype_variables[*at].name.clone(),
        };
        let arity = match tensor.arity {
            Arity::Optional if tensor.condition.is_none() => "?",
            Arity::Variadic => "*",
            _ => "",
        };
        let words = [
            Some(format!("{dtype}{}{arity}", tensor.shape_text())),
            tensor.layout.map(|layout| layout.name().to_owned()),
            tensor.on_cpu.then(|| "on cpu".to_owned()),
            tensor.range.as_ref().map(|range| format!("in {range}")),
            tensor.sorted.then(|| "sorted".to_owned()),
            tensor.condition.as_ref().map(|condition| format!("if {condition}")),
        ];
        join(words.into_iter().flatten(), " ")
    }

    fn write_params(&self, params: &[Param], are_inputs: bool, with_docs: bool) -> String {
        let write = |param: &Param| {
            let mark = if are_inputs && param.is_written() { "mut " } else { "" };
            let mut text = format!("{mark}{}: {}", param.name, self.type_of(param));
            if let Some(default) = param.scalar().and_then(|scalar| scalar.default.as_ref()) {
                text += &format!(" = {default}");
            }
            if with_docs && !param.doc.is_empty() {
                text += &format!(" {}", quoted(&param.doc));
            }
            text
        };
        join(params.iter().map(write), ", ")
    }
}

impl TensorType {
    /// The shape as it is written, or an empty string if any shape is allowed.
    pub fn shape_text(&self) -> String {
        let Some(dims) = &self.dims else { return String::new() };
        let mut dims: Vec<String> = dims.iter().map(Dim::to_string).collect();
        self.batch_at.into_iter().for_each(|at| dims.insert(at, "...".to_owned()));
        format!("[{}]", dims.join(", "))
    }
}

impl fmt::Display for ValueRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.start, join(&self.end, ""))
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs = self.write_params(self.inputs(), true, f.alternate());
        let outputs = self.write_params(self.outputs(), false, f.alternate());
        write!(f, "{}({inputs}) -> ({outputs})", self.name)?;
        let limited = self.dtype_variables.iter().filter(|variable| !variable.allowed.is_empty());
        let limits = limited.map(|it| format!("{}: {}", it.name, join(&it.allowed, " | ")));
        match join(self.constraints.iter().map(Condition::to_string).chain(limits), ", ") {
            constraints if constraints.is_empty() => Ok(()),
            constraints => write!(f, " where {constraints}"),
        }
    }
}
