//! Reads arithmetic on sizes.

use super::Parser;
use super::dtypes::exact_dtype;
use crate::condition::Comparison;
use crate::*;

/// Bounds the recursion of everything that walks an expression.
const MAX_TERMS: usize = 64;

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Dim> {
        self.terms = 0;
        self.sum()
    }

    /// An expression whose value must follow from a call's inputs.
    pub(super) fn known_expression(&mut self) -> Result<Dim> {
        let (start, known_before) = (self.lexer, self.schema.dim_names.len());
        let dim = self.expression()?;
        let place = |slot| if slot < known_before { start } else { self.dim_places[slot] };
        self.needed.extend(dim.slots().into_iter().map(|slot| (slot, place(slot))));
        Ok(dim)
    }

    fn chain(
        &mut self,
        operators: &[Operator],
        operand: fn(&mut Self) -> Result<Dim>,
    ) -> Result<Dim> {
        let mut dim = operand(self)?;
        while let Some(&operator) = operators.iter().find(|it| self.lexer.eat(it.sign())) {
            let start = self.lexer;
            let right = operand(self)?;
            if matches!(operator, Operator::Divide | Operator::Remainder) && right == Dim::Fixed(0)
            {
                return Err(start.error("this divides by zero"));
            }
            dim = dim.compute(operator, right);
        }
        Ok(dim)
    }

    fn sum(&mut self) -> Result<Dim> {
        use Operator::*;
        self.chain(&[Add, Subtract], |parser| {
            parser.chain(&[Multiply, Divide, Remainder], Self::term)
        })
    }

    fn term(&mut self) -> Result<Dim> {
        let start = self.lexer;
        self.terms += 1;
        if self.terms > MAX_TERMS {
            return Err(start.error(&format!("an expression has at most {MAX_TERMS} terms")));
        } else if let Some(size) = self.lexer.size() {
            return Ok(Dim::Fixed(size));
        } else if self.lexer.eat("-") {
            return self.term().map(Dim::negated);
        } else if self.lexer.eat("(") {
            let dim = self.sum()?;
            if Comparison::SIGNS.iter().any(|(sign, _)| self.lexer.sees(sign)) {
                let problem =
                    "parentheses are only for arithmetic; `and` binds more tightly than `or`";
                return Err(start.error(problem));
            }
            return self.lexer.expect(")").map(|()| dim);
        }
        let name = self.lexer.name("a size or a dimension's name")?;
        let dim = match name {
            "_" => return Err(start.error("`_` cannot be part of an expression")),
            _ if !self.lexer.eat("(") => return self.dim_name(name, start),
            "min" => self.extreme(Operator::Min)?,
            "max" => self.extreme(Operator::Max)?,
            "sizeof" => self.size_of()?,
            _ => return Err(start.error("the functions are `min`, `max` and `sizeof`")),
        };
        self.lexer.expect(")").map(|()| dim)
    }

    /// The two or more arguments of `min` or `max`.
    fn extreme(&mut self, operator: Operator) -> Result<Dim> {
        let mut dim = self.sum()?;
        self.lexer.expect(",")?;
        loop {
            dim = dim.compute(operator, self.sum()?);
            if !self.lexer.eat(",") {
                return Ok(dim);
            }
        }
    }

    /// Reads `sizeof`'s argument. `sizeof(T)` of a variable is a dimension name, bound when `T` is.
    fn size_of(&mut self) -> Result<Dim> {
        let start = self.lexer;
        let name = self.lexer.name("a dtype")?;
        if let Some(dtype) = exact_dtype(name) {
            return Ok(Dim::Fixed(dtype.size()));
        }
        let dim = self.dim_name(&format!("sizeof({name})"), start)?;
        let variable = self.dtype_variable(name, start)?;
        self.schema.dtype_variables[variable].size_slot = dim.slots().pop();
        Ok(dim)
    }
}
