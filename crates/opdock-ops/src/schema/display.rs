//! Writes a schema in the form that is read. The alternate form, `{:#}`, keeps the documentation.

use super::*;
use opdock_core::Value;
use std::fmt;

pub(crate) fn join<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn literal(value: &Value) -> String {
    match (value.to_str(), value.items()) {
        (Ok(text), _) => quoted(text),
        (_, Some(items)) => format!("[{}]", join(items.iter().map(literal), ", ")),
        _ if value.is_none() => "none".to_owned(),
        // The dtype `void` prints as nothing.
        _ => {
            Some(format!("{value:?}")).filter(|text| !text.is_empty()).unwrap_or_else(|| quoted(""))
        }
    }
}

impl Schema {
    /// An input's or an output's type as it is written, without its default.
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
            Arity::One => "",
            Arity::Optional => "?",
            Arity::Variadic => "*",
        };
        format!("{dtype}{}{arity}", tensor.shape_text())
    }

    fn write_params(&self, params: &[Param], are_inputs: bool, with_docs: bool) -> String {
        let write = |param: &Param| {
            let is_mut = are_inputs && param.tensor().is_some_and(|tensor| tensor.written);
            let mut text = format!(
                "{}{}: {}",
                if is_mut { "mut " } else { "" },
                param.name,
                self.type_of(param)
            );
            if let Some(default) = param.scalar().and_then(|scalar| scalar.default.as_ref()) {
                text = format!("{text} = {}", literal(default));
            }
            if with_docs && !param.doc.is_empty() {
                format!("{text} {}", quoted(&param.doc))
            } else {
                text
            }
        };
        join(params.iter().map(write), ", ")
    }
}

impl TensorType {
    /// The shape as it is written, which is nothing if any will do.
    pub(crate) fn shape_text(&self) -> String {
        let Some(dims) = &self.dims else { return String::new() };
        let mut dims: Vec<String> = dims.iter().map(Dim::to_string).collect();
        self.batch_at.into_iter().for_each(|at| dims.insert(at, "...".to_owned()));
        format!("[{}]", dims.join(", "))
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (inputs, outputs) = (
            self.write_params(self.inputs(), true, f.alternate()),
            self.write_params(self.outputs(), false, f.alternate()),
        );
        write!(f, "{}({inputs}) -> ({outputs})", self.name)?;
        let constrained =
            self.dtype_variables.iter().filter(|variable| !variable.allowed.is_empty());
        match join(
            constrained
                .map(|variable| format!("{}: {}", variable.name, join(&variable.allowed, " | "))),
            ", ",
        ) {
            constraints if constraints.is_empty() => Ok(()),
            constraints => write!(f, " where {constraints}"),
        }
    }
}
