//! Reads the type of a tensor.

use super::Parser;
use crate::error::hint;
use crate::*;

impl Parser<'_> {
    pub(super) fn tensor(&mut self, is_output: bool, is_mut: bool) -> Result<TensorType> {
        let mut tensor = TensorType {
            dtype: self.dtype_rule()?,
            dims: None,
            batch_at: None,
            arity: Arity::One,
            written: is_output || is_mut,
            layout: None,
            on_cpu: false,
            range: None,
            sorted: false,
            condition: None,
        };
        if self.lexer.eat("[") {
            let dims = tensor.dims.insert(Vec::new());
            self.list("]", |parser| {
                let start = parser.lexer;
                if !parser.lexer.eat("...") {
                    dims.push(parser.dimension(is_output)?);
                } else if tensor.batch_at.replace(dims.len()).is_some() {
                    return Err(start.error("a shape has `...` at most once"));
                }
                Ok(())
            })?;
        }
        if self.lexer.eat("?") {
            tensor.arity = Arity::Optional;
        } else if is_output && self.lexer.sees("*") {
            return Err(self.lexer.error("an output is one tensor: use a `mut` variadic input"));
        } else if self.lexer.eat("*") {
            tensor.arity = Arity::Variadic;
        }
        while !self.lexer.word().is_empty() {
            self.qualifier(&mut tensor, is_output)?;
        }
        let problem = match tensor.arity {
            _ if self.lexer.sees("?") || self.lexer.sees("*") => {
                "one `?` or `*` comes right after the shape"
            }
            _ if !self.lexer.sees("=") => return Ok(tensor),
            Arity::Optional => "an optional tensor needs no default",
            _ => "a tensor has no default; a number's type is `int` or `float`",
        };
        Err(self.lexer.error(problem))
    }

    fn dimension(&mut self, is_output: bool) -> Result<Dim> {
        let start = self.lexer;
        if self.lexer.eat_word("_") {
            return Ok(Dim::Any);
        }
        let dim = if is_output { self.expression()? } else { self.known_expression()? };
        if dim.slots().is_empty() && dim.size(&|_| None).is_none() {
            return Err(start.error("this is not a size; `_` stands for any"));
        } else if !self.lexer.eat("<=") {
            return Ok(dim);
        }
        match dim {
            _ if !is_output => {
                Err(start.error("only an output has a bound: limit an input after `where`"))
            }
            Dim::Named(name, slot) if self.schema.bounds.iter().all(|it| it.slot != slot) => {
                let limit = self.known_expression()?;
                self.schema.bounds.push(Bound { slot, limit: limit.clone() });
                Ok(Dim::Bounded(name, slot, Box::new(limit)))
            }
            Dim::Named(name, _) => Err(start.error(&format!("`{name}` has a bound already"))),
            _ => Err(start.error("only a name can have a bound, as in `M <= N`")),
        }
    }

    /// One of the words that may follow a tensor's shape.
    fn qualifier(&mut self, tensor: &mut TensorType, is_output: bool) -> Result<()> {
        const WORDS: [&str; 7] = ["packed", "rows", "strided", "on", "in", "sorted", "if"];
        let (start, word) = (self.lexer, self.lexer.word());
        let layout = Layout::ALL.into_iter().find(|layout| layout.name() == word);
        self.lexer.eat_word(word);
        let is_repeated = match word {
            _ if layout.is_some() => std::mem::replace(&mut tensor.layout, layout).is_some(),
            "on" if self.lexer.eat_word("cpu") => std::mem::replace(&mut tensor.on_cpu, true),
            "on" => return Err(self.lexer.expected("`cpu`")),
            "in" | "sorted" if is_output => {
                return Err(start.error("only the elements of an input are checked"));
            }
            "in" => tensor.range.replace(self.range(&WORDS)?).is_some(),
            "sorted" => std::mem::replace(&mut tensor.sorted, true),
            "if" if is_output => {
                tensor.arity = Arity::Optional;
                tensor.condition.replace(self.condition()?).is_some()
            }
            "if" => return Err(start.error("only an output has an `if`: mark an input with `?`")),
            "contiguous" => return Err(start.error("write `packed`, or `rows` for the last axis")),
            _ => {
                let hint = hint(word, WORDS);
                return Err(start.error(&format!("expected `,` or `)`, found `{word}`{hint}")));
            }
        };
        if is_repeated { Err(start.error("the type says this twice")) } else { Ok(()) }
    }

    fn range(&mut self, qualifiers: &[&str]) -> Result<ValueRange> {
        let start = self.known_expression()?;
        self.lexer.expect("..")?;
        let is_inclusive = self.lexer.eat("=");
        let next = self.lexer;
        let is_open = next.sees(",") || next.sees(")") || next.sees_quote();
        let is_qualifier = qualifiers.contains(&next.word()) && !self.is_size(next.word());
        let end = match is_inclusive {
            true => Some(self.known_expression()?.compute(Operator::Add, Dim::Fixed(1))),
            false if is_open || is_qualifier => None,
            false => Some(self.known_expression()?),
        };
        let fixed = |dim: &Dim| dim.value(&|_| None);
        if fixed(&start).zip(end.as_ref().and_then(fixed)).is_some_and(|(start, end)| end <= start)
        {
            return Err(next.error("no element can be in this range"));
        }
        Ok(ValueRange { start, end })
    }
}
