//! Reads conditions.

use super::Parser;
use super::dtypes::exact_dtype;
use crate::condition::{Comparison, Operand, Test};
use crate::*;

/// The kinds of operand. Only two of the same kind can be compared.
#[derive(Clone, Copy, PartialEq)]
enum Category {
    Number,
    Bool,
    Str,
    DType,
}

impl Parser<'_> {
    pub(super) fn condition(&mut self) -> Result<Condition> {
        let mut alternatives = Vec::new();
        while alternatives.is_empty() || self.lexer.eat_word("or") || self.lexer.eat("||") {
            let mut all = Vec::new();
            while all.is_empty() || self.lexer.eat_word("and") || self.lexer.eat("&&") {
                match self.flag()? {
                    Some(test) => all.push(test),
                    None => all.extend(self.comparisons()?),
                }
            }
            alternatives.push(all);
        }
        Ok(Condition { alternatives })
    }

    /// A `bool` or an optional input that stands alone, or after `not`.
    fn flag(&mut self) -> Result<Option<Test>> {
        let mut after = self.lexer;
        let expected = !after.eat_word("not");
        let (start, name) = (after, after.word());
        after.eat_word(name);
        let can_be_unset = |input: &Param| match &input.kind {
            Kind::Tensor(tensor) => tensor.arity == Arity::Optional,
            Kind::Scalar(it) => it.is_optional || it.item == ScalarType::Bool && !it.is_list,
        };
        let at = self.schema.inputs().iter().position(|it| it.name == name && can_be_unset(it));
        match at.filter(|_| Comparison::SIGNS.iter().all(|(sign, _)| !after.sees(sign))) {
            Some(at) => {
                self.lexer = after;
                Ok(Some(Test::IsSet { name: name.to_owned(), at, expected }))
            }
            None if expected => Ok(None),
            None => Err(start.error("`not` takes the name of a `bool` or of an optional input")),
        }
    }

    /// One comparison, or a chain such as `1 <= k <= N`.
    fn comparisons(&mut self) -> Result<Vec<Test>> {
        let mut left_start = self.lexer;
        let (mut left, category) = self.operand()?;
        let mut tests = Vec::new();
        loop {
            let start = self.lexer;
            let sign = Comparison::SIGNS.into_iter().find(|(sign, _)| self.lexer.eat(sign));
            let comparison = match sign {
                Some((_, comparison)) => comparison,
                None if tests.is_empty() => return Err(start.expected("a comparison such as `==`")),
                None if start.sees("|") && !start.sees("||") => {
                    return Err(start.error("join whole comparisons, as in `E == 32 or E == 64`"));
                }
                None => return Ok(tests),
            };
            let right_start = self.lexer;
            let (right, other) = self.operand()?;
            let has_float = self.is_float(&left) || self.is_float(&right);
            if has_float && self.lexer.since(left_start).contains('/') {
                let problem = "`/` rounds down, so it cannot be compared with a float";
                return Err(start.error(&format!("{problem}: write a number such as 0.25")));
            }
            let is_equality = matches!(comparison, Comparison::Equal | Comparison::Unequal);
            if category != other || category != Category::Number && !is_equality {
                return Err(start.error(&format!("{left} and {right} cannot be compared so")));
            }
            for pair in [(&left, &right), (&right, &left)] {
                if let (Operand::Parameter(_, at), Operand::Literal(text @ Literal::Str(_))) = pair
                    && let Some(scalar) = self.schema.params[*at].scalar()
                {
                    scalar.convert(text.clone()).map_err(|problem| start.error(&problem))?;
                }
            }
            tests.push(Test::Compare(left, comparison, right.clone()));
            (left, left_start) = (right, right_start);
        }
    }

    fn is_float(&self, operand: &Operand) -> bool {
        match operand {
            Operand::Parameter(name, _) => {
                self.parameter(name).is_some_and(|(_, it)| it.item == ScalarType::Float)
            }
            _ => matches!(operand, Operand::Literal(Literal::Float(_))),
        }
    }

    fn operand(&mut self) -> Result<(Operand, Category)> {
        let (start, word) = (self.lexer, self.lexer.word());
        if matches!(word, "none" | "None") && !self.is_size(word) {
            return Err(
                start.error("write `x` to test that an input is given, and `not x` that it is not")
            );
        }
        let variable = self.schema.dtype_variables.iter().position(|it| it.name == word);
        let named = match (variable, self.parameter(word)) {
            _ if self.is_size(word) => None,
            (Some(at), _) => Some((Operand::Variable(word.to_owned(), at), Category::DType)),
            (_, Some((at, scalar))) => {
                let category = match scalar.item {
                    _ if scalar.is_list => None,
                    ScalarType::Int | ScalarType::Float => Some(Category::Number),
                    ScalarType::Bool => Some(Category::Bool),
                    ScalarType::Str => Some(Category::Str),
                    ScalarType::DType => Some(Category::DType),
                    _ => None,
                };
                let problem = || start.error(&format!("a {scalar} cannot be compared"));
                Some((Operand::Parameter(word.to_owned(), at), category.ok_or_else(problem)?))
            }
            _ => {
                exact_dtype(word).map(|it| (Operand::Literal(Literal::DType(it)), Category::DType))
            }
        };
        if let Some(named) = named {
            self.lexer.eat_word(word);
            return Ok(named);
        }
        match self.literal() {
            Ok(it @ Literal::Str(_)) if start.sees_quote() => {
                Ok((Operand::Literal(it), Category::Str))
            }
            Ok(it @ Literal::Bool(_)) if !self.is_size(word) => {
                Ok((Operand::Literal(it), Category::Bool))
            }
            Ok(Literal::Float(number)) if number.is_finite() => {
                Ok((Operand::Literal(Literal::Float(number)), Category::Number))
            }
            _ => {
                self.lexer = start;
                Ok((Operand::Size(self.known_expression()?), Category::Number))
            }
        }
    }
}
