//! An op's schema as PyTorch declares it.

use opdock_core::{Result, ensure, fail};
use opdock_ops::Schema;
use opdock_ops::schema::{Arity, Kind, Literal, Param, ScalarType, join};

/// The arguments and the results of an op's operator.
pub struct TorchSchema {
    pub(crate) arguments: Vec<Argument>,
    /// Whether each output is optional.
    pub(crate) results: Vec<bool>,
}

/// An input, or the flag that asks for an optional output.
pub(crate) struct Argument {
    /// Its position in the op's schema, and its name there.
    pub(crate) at: usize,
    pub(crate) name: String,
    /// `None` for a tensor.
    pub(crate) scalar: Option<ScalarType>,
    pub(crate) is_list: bool,
    pub(crate) is_written: bool,
    pub(crate) none: MeaningOfNone,
    default: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MeaningOfNone {
    NotAllowed,
    Itself,
    /// It stands for a default that PyTorch's schemas cannot write.
    Default,
}

fn spelled(literal: &Literal, item: ScalarType) -> Option<String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_ .+-".contains(letter);
    match literal {
        Literal::None => Some("None".to_owned()),
        Literal::Bool(flag) => Some(if *flag { "True" } else { "False" }.to_owned()),
        Literal::Int(number) => Some((*number as i64).to_string()),
        Literal::Float(number) => number.is_finite().then(|| format!("{number:?}")),
        Literal::Str(text) => text.chars().all(is_plain).then(|| format!("\"{text}\"")),
        Literal::List(items)
            if matches!(item, ScalarType::Int | ScalarType::Float | ScalarType::Bool) =>
        {
            let items = items.iter().map(|it| spelled(it, item)).collect::<Option<Vec<_>>>()?;
            Some(format!("[{}]", items.join(", ")))
        }
        _ => None,
    }
}

impl Argument {
    fn of_input((at, param): (usize, &Param)) -> Result<Self> {
        let name = param.name.clone();
        let (scalar, is_list, is_optional, literal) = match &param.kind {
            Kind::Tensor(it) => {
                (None, it.arity == Arity::Variadic, it.arity == Arity::Optional, None)
            }
            Kind::Scalar(it) if it.item == ScalarType::Object => {
                fail!(TypeError, "`{name}` is an object")
            }
            Kind::Scalar(it) => (Some(it.item), it.is_list, it.is_optional, it.default.as_ref()),
        };
        let (none, default) =
            match (is_optional, literal.zip(scalar).map(|(it, item)| spelled(it, item))) {
                (true, default) => {
                    (MeaningOfNone::Itself, default.unwrap_or(Some("None".to_owned())))
                }
                (false, Some(None)) => (MeaningOfNone::Default, Some("None".to_owned())),
                (false, default) => (MeaningOfNone::NotAllowed, default.flatten()),
            };
        Ok(Self { at, name, scalar, is_list, is_written: param.is_written(), none, default })
    }

    fn of_flag((at, param): (usize, &Param)) -> Option<Self> {
        param.is_by_request().then(|| Self {
            at,
            name: param.name.clone(),
            scalar: Some(ScalarType::Bool),
            is_list: false,
            is_written: false,
            none: MeaningOfNone::NotAllowed,
            default: Some("False".to_owned()),
        })
    }

    fn type_text(&self) -> String {
        let item = match self.scalar {
            None => "Tensor",
            Some(ScalarType::Int | ScalarType::Seed) => "SymInt",
            Some(ScalarType::DType) => "ScalarType",
            Some(ScalarType::Device) => "Device",
            Some(other) => other.name(),
        };
        let written = if self.is_written { format!("(a{}!)", self.at) } else { String::new() };
        let list = if self.is_list { "[]" } else { "" };
        let optional = if self.none == MeaningOfNone::NotAllowed { "" } else { "?" };
        format!("{item}{written}{list}{optional}")
    }
}

impl TorchSchema {
    /// The inputs, and then a flag for each output that is given only on request. Fails, with the
    /// reason, if PyTorch cannot express the op.
    pub fn of(schema: &Schema) -> Result<Self> {
        let params = || schema.params().iter().enumerate();
        let inputs = params().take(schema.inputs().len()).map(Argument::of_input);
        let flags = params().skip(schema.inputs().len()).filter_map(Argument::of_flag).map(Ok);
        let is_optional = |it: &Param| it.tensor().is_some_and(|it| it.arity == Arity::Optional);
        Ok(Self {
            arguments: inputs.chain(flags).collect::<Result<_>>()?,
            results: schema.outputs().iter().map(is_optional).collect(),
        })
    }

    /// The schema in PyTorch's language, from the opening parenthesis on, with these names for the
    /// arguments. Fails with a `ValueError` unless there is one name for each.
    pub fn text(&self, names: &[String]) -> Result<String> {
        ensure!(names.len() == self.arguments.len(), ValueError, "each argument needs one name");
        // Only the last arguments may have defaults.
        let required = self.arguments.iter().rposition(|it| it.default.is_none());
        let declared =
            self.arguments.iter().zip(names).enumerate().map(|(at, (argument, name))| {
                let default = argument.default.as_ref().filter(|_| Some(at) > required);
                let default = default.map(|it| format!("={it}")).unwrap_or_default();
                format!("{} {name}{default}", argument.type_text())
            });
        let results = self.results.iter().map(|&it| if it { "Tensor?" } else { "Tensor" });
        Ok(format!("({}) -> ({})", join(declared, ", "), join(results, ", ")))
    }
}
