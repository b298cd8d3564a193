//! Reads dtypes.

use super::Parser;
use crate::error::hint;
use crate::*;

impl Parser<'_> {
    pub(super) fn dtypes(&mut self) -> Result<Vec<DLDataType>> {
        let mut dtypes = Vec::new();
        while dtypes.is_empty() || self.lexer.eat("|") {
            let start = self.lexer;
            let name = self.lexer.name("a dtype")?;
            if self.schema.dtype_variables.iter().any(|it| it.name == name) {
                let problem = "a variable cannot be listed: write a condition such as";
                return Err(start.error(&format!("{problem} `C == {name} or C == uint8`")));
            }
            dtypes.push(exact_dtype(name).ok_or_else(|| start.error(&why_no_dtype(name)))?);
        }
        Ok(dtypes)
    }

    pub(super) fn dtype_rule(&mut self) -> Result<DTypeRule> {
        if self.lexer.eat("(") {
            let dtypes = self.dtypes()?;
            return self.lexer.expect(")").map(|()| DTypeRule::OneOf(dtypes));
        }
        let start = self.lexer;
        let name = self.lexer.name("a type")?;
        if name == "Tensor" {
            return Ok(DTypeRule::Any);
        } else if let Some(dtype) = exact_dtype(name) {
            return Ok(DTypeRule::OneOf(vec![dtype]));
        }
        self.dtype_variable(name, start).map(DTypeRule::Variable)
    }
}

/// A dtype by its full name. `float` alone would read as the parameter type.
pub(super) fn exact_dtype(name: &str) -> Option<DLDataType> {
    DLDataType::parse(name, |_| None).filter(|dtype| !name.is_empty() && dtype.to_string() == name)
}

pub(super) fn why_no_dtype(name: &str) -> String {
    let has_width = name.ends_with(|c: char| c.is_ascii_digit());
    match (DLDataType::parse(name, |_| None), our_spelling(name)) {
        (Some(dtype), _) if dtype.bits > 0 && !has_width => format!(
            "a tensor's dtype needs its width, as in `{dtype}`; a list is written `list[{name}]`"
        ),
        (_, Some(ours)) => format!("unknown type `{name}`; did you mean `{ours}`?"),
        _ => {
            let scalars = ScalarType::NAMES.map(|(name, _)| name);
            let names = DLDataType::usual_names().chain(scalars).chain(["Tensor"]);
            format!("unknown type `{name}`{}", hint(name, names.map(|name| -> &str { name })))
        }
    }
}

/// How a schema writes a type that has this name in another language.
pub(super) fn our_spelling(name: &str) -> Option<String> {
    let name = name.to_lowercase();
    let (family, width) =
        name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len()));
    let spelling = match (family, width) {
        ("f" | "fp", "16" | "32" | "64") => format!("float{width}"),
        ("i", "8" | "16" | "32" | "64") => format!("int{width}"),
        ("u", "8" | "16" | "32" | "64") => format!("uint{width}"),
        ("bf", "16") => "bfloat16".to_owned(),
        ("fp", "8") => "float8_e4m3fn".to_owned(),
        ("half", "") => "float16".to_owned(),
        ("double", "") => "float64".to_owned(),
        ("long", "") => "int64".to_owned(),
        ("string", "") => "str".to_owned(),
        ("int" | "float" | "str", "") => name,
        ("list" | "sequence" | "tuple" | "vec", "") => "list[int]".to_owned(),
        ("optional" | "option", "") => "int?".to_owned(),
        _ => return None,
    };
    Some(spelling)
}
