//! Reads the type and the default of a parameter that is not a tensor.

use super::Parser;
use crate::*;

impl Parser<'_> {
    /// `None` if the type is a tensor's.
    pub(super) fn scalar(&mut self) -> Result<Option<Scalar>> {
        let is_list = self.lexer.eat_word("list");
        if is_list {
            self.lexer.expect("[")?;
        }
        let choices = self.choices()?;
        let item = match if choices.is_empty() { self.scalar_type() } else { Some(ScalarType::Str) }
        {
            Some(item) => item,
            None if is_list => {
                let types = "int, float, bool, str, dtype, device, seed or object";
                return Err(self.lexer.expected(types));
            }
            None => return Ok(None),
        };
        let mut type_key = None;
        if item == ScalarType::Object && self.lexer.eat("(") {
            type_key = Some(self.string("a type's key in quotes")?);
            self.lexer.expect(")")?;
        }
        if is_list {
            self.lexer.expect("]")?;
        }
        let is_optional = self.lexer.eat("?");
        let mut scalar =
            Scalar { item, choices, type_key, is_list, is_optional, default: None, binds: None };
        if self.lexer.word() == "in" {
            return Err(self
                .lexer
                .error("only a tensor has a range: limit a parameter after `where`"));
        } else if self.lexer.eat("=") {
            let start = self.lexer;
            let literal = if self.lexer.eat("[") { self.literals()? } else { self.literal()? };
            let bad = |problem| start.error(&format!("bad default: {problem}"));
            scalar.default = Some(scalar.convert(literal).map_err(bad)?);
        }
        Ok(Some(scalar))
    }

    fn scalar_type(&mut self) -> Option<ScalarType> {
        let mut after = self.lexer;
        let (name, item) = ScalarType::NAMES.into_iter().find(|(name, _)| after.eat_word(name))?;
        // `bool[N]` is a tensor, and so is `dtype[N]` where a parameter is called `dtype`.
        let is_variable = matches!(item, ScalarType::Seed | ScalarType::Object)
            && self.parameter(name).is_some_and(|(_, it)| it.item == ScalarType::DType);
        (!after.sees("[") && !is_variable).then(|| self.lexer = after).map(|()| item)
    }

    /// The position and the type of the parameter of this name, if it has been read.
    pub(super) fn parameter(&self, name: &str) -> Option<(usize, &Scalar)> {
        let at = self.schema.position(name)?;
        Some((at, self.schema.params[at].scalar()?))
    }

    /// The strings of `("a" | "b")`, or none if the type is another.
    fn choices(&mut self) -> Result<Vec<String>> {
        let (mut after, mut choices) = (self.lexer, Vec::new());
        if self.lexer.sees_quote() {
            return Err(self
                .lexer
                .error("expected a type; a set of strings is written (\"a\" | \"b\")"));
        } else if after.eat("(") && after.sees_quote() {
            self.lexer = after;
            while choices.is_empty() || self.lexer.eat("|") {
                choices.push(self.string("a string in quotes")?);
            }
            self.lexer.expect(")")?;
        }
        Ok(choices)
    }

    fn string(&mut self, what: &str) -> Result<String> {
        self.lexer.quoted()?.ok_or_else(|| self.lexer.expected(what))
    }

    fn literals(&mut self) -> Result<Literal> {
        let mut items = Vec::new();
        self.list("]", |parser| parser.literal().map(|item| items.push(item)))?;
        Ok(Literal::List(items))
    }

    pub(super) fn literal(&mut self) -> Result<Literal> {
        if let Some(text) = self.lexer.quoted()? {
            return Ok(Literal::Str(text));
        }
        Ok(match self.lexer.bare_literal() {
            "" => return Err(self.lexer.expected("a value")),
            "none" | "None" => Literal::None,
            "true" | "True" => Literal::Bool(true),
            "false" | "False" => Literal::Bool(false),
            word => (word.parse().map(Literal::Int))
                .or_else(|_| word.parse().map(Literal::Float))
                .unwrap_or_else(|_| Literal::Str(word.to_owned())),
        })
    }
}
