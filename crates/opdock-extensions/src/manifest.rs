//! The ops that an extension has when nobody has written it a manifest.

use crate::Extension;
use crate::operator::Operator;
use crate::schema::{Slot, Type};
use opdock_core::internal::json_literal;
use opdock_core::{DType, Device, Value};
use opdock_schema::{Literal, Schema, join};
use std::collections::BTreeSet;

fn literal(kind: &Type, value: &Value) -> Option<Literal> {
    Some(match kind {
        _ if value.is_none() => Literal::None,
        Type::Optional(inner) => literal(inner, value)?,
        Type::List(inner) => Literal::List(
            value.items()?.iter().map(|it| literal(inner, it)).collect::<Option<_>>()?,
        ),
        Type::Int | Type::SymInt => Literal::Int(value.get::<i64>().ok()?.into()),
        Type::Float => Literal::Float(value.get().ok()?),
        Type::Bool => Literal::Bool(value.get().ok()?),
        Type::ScalarKind => Literal::DType(value.get::<DType>().ok()?.into()),
        Type::Device => Literal::Device(value.get::<Device>().ok()?.into()),
        _ => Literal::Str(value.get().ok()?),
    })
}

/// A type in opdock's schema language. For one that it cannot express, the text does not parse.
fn spelled(kind: &Type) -> String {
    match kind {
        Type::Tensor => "Tensor".into(),
        Type::Optional(inner) => format!("{}?", spelled(inner)),
        Type::List(inner) if **inner == Type::Tensor => "Tensor*".into(),
        Type::List(inner) => format!("list[{}]", spelled(inner)),
        Type::Int | Type::SymInt => "int".into(),
        Type::Float => "float".into(),
        Type::Bool => "bool".into(),
        Type::Str => "str".into(),
        Type::ScalarKind => "dtype".into(),
        Type::Device => "device".into(),
        Type::Named(set) => {
            format!("({})", join(set.names.iter().map(|it| json_literal(it)), " | "))
        }
        Type::Other(_) => "object".into(),
    }
}

/// `wanted`, or that with underscores after it if it is taken.
fn free_name(wanted: &str, taken: &mut BTreeSet<String>) -> String {
    let mut name = wanted.to_owned();
    while !taken.insert(name.clone()) {
        name.push('_');
    }
    name
}

impl Operator {
    /// Its schema as an op, if opdock's language can say it.
    fn op_schema(&self, name: &str) -> Option<String> {
        let (schema, mut taken) =
            (self.schema().ok()?, ["state", "workspace", "mut"].map(String::from).into());
        let input = |slot: &Slot| {
            let (name, is_tensor) =
                (free_name(&slot.name, &mut taken), *slot.kind.item() == Type::Tensor);
            let default = slot.default.as_ref().and_then(|it| literal(&slot.kind, it));
            let suffix = match default {
                Some(_) if slot.kind == Type::Tensor => "?".to_owned(),
                Some(default) if !is_tensor => format!(" = {default}"),
                _ => String::new(),
            };
            format!(
                "{}{name}: {}{suffix}",
                if slot.is_written { "mut " } else { "" },
                spelled(&slot.kind)
            )
        };
        let inputs = join(schema.arguments.iter().map(input), ", ");
        // An op does not give back the inputs that it writes.
        let results =
            if schema.results.iter().all(|it| it.is_written) { &[][..] } else { &schema.results };
        let output = |(at, slot): (usize, &Slot)| {
            let is_one_tensor =
                [Type::Tensor, Type::Optional(Type::Tensor.into())].contains(&slot.kind);
            let numbered =
                if results.len() == 1 { "output".to_owned() } else { format!("output{at}") };
            let name =
                free_name(if slot.name.is_empty() { &numbered } else { &slot.name }, &mut taken);
            is_one_tensor.then(|| format!("{name}: Tensor"))
        };
        let outputs = results.iter().enumerate().map(output).collect::<Option<Vec<_>>>()?;
        Some(format!("{name}({inputs}) -> ({})", outputs.join(", ")))
            .filter(|it| it.parse::<Schema>().is_ok())
    }
}

impl Extension {
    /// The text of a manifest with an op for each operator that can be one. The plugin is named
    /// after the namespace that has the most operators.
    pub fn manifest(&self) -> Option<String> {
        let named =
            || self.operators.iter().filter_map(|(name, it)| Some((name.split_once("::")?, it)));
        let count = |namespace: &&str| named().filter(|((own, _), _)| own == namespace).count();
        let namespaces: BTreeSet<&str> = named().map(|((namespace, _), _)| namespace).collect();
        let plugin = namespaces.into_iter().rev().max_by_key(count)?;
        let mut text =
            format!("format = 1\nname = {}\nversion = \"0.0.0\"\n", json_literal(plugin));
        let mut taken = BTreeSet::new();
        for ((namespace, name), operator) in named() {
            let is_shared =
                named().any(|((other, theirs), _)| theirs == name && other != namespace);
            let name = if is_shared && namespace != plugin {
                &format!("{namespace}_{name}")
            } else {
                name
            };
            let schema = operator.op_schema(&free_name(&name.replace('.', "_"), &mut taken));
            let function = json_literal(&operator.name);
            let kernels =
                join(operator.devices().iter().map(|it| format!("{it} = {function}")), ", ");
            if let Some(schema) = schema.filter(|_| !kernels.is_empty()) {
                let doc = operator.to_string();
                let (schema, doc) = (json_literal(&schema), json_literal(&doc));
                text += &format!(
                    "[[op]]\nschema = {schema}\ndoc = {doc}\nstrided = true\nkernels = {{ {kernels} }}\n"
                );
            }
        }
        Some(text)
    }
}
