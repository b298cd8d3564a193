//! Reads a schema.

mod conditions;
mod dtypes;
mod expressions;
mod lexer;
mod names;
mod scalars;
mod tensors;

use crate::*;
use lexer::Lexer;

const RESERVED: [&str; 2] = ["state", "workspace"];

struct Parser<'a> {
    lexer: Lexer<'a>,
    schema: Schema,
    /// Where each dimension name, each dtype variable and each parameter's type first appears.
    dim_places: Vec<Lexer<'a>>,
    dtype_places: Vec<Lexer<'a>>,
    type_places: Vec<Lexer<'a>>,
    /// The names whose values the inputs must determine, with where each is used.
    needed: Vec<(usize, Lexer<'a>)>,
    terms: usize,
}

impl std::str::FromStr for Schema {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut schema = Self::default();
        schema.extend(text, "`where` or the end", Parser::signature)?;
        Ok(schema)
    }
}

impl Schema {
    /// Reads an expression over the schema's sizes and integer parameters, such as a workspace's.
    /// Fails if it is malformed, or uses a name that no input determines.
    pub fn expression(&mut self, text: &str) -> Result<Dim> {
        self.extend(text, "`+`, `-`, `*`, `/` or `%`", Parser::known_expression)
    }

    /// Reads a condition on the schema's sizes and parameters, such as a kernel's `when`. Fails if
    /// it is malformed, compares unlike types, or uses a name that no input determines.
    pub fn condition(&mut self, text: &str) -> Result<Condition> {
        self.extend(text, "`and`, `or` or the end", Parser::condition)
    }

    /// Reads all of `text`, which may add names. After an error the schema is as it was.
    fn extend<'a, T>(
        &mut self,
        text: &'a str,
        could_follow: &str,
        read: impl FnOnce(&mut Parser<'a>) -> Result<T>,
    ) -> Result<T> {
        let lexer = Lexer::new(text);
        let mut parser = Parser {
            lexer,
            dim_places: vec![lexer; self.dim_names.len()],
            dtype_places: vec![lexer; self.dtype_variables.len()],
            type_places: vec![lexer; self.params.len()],
            schema: self.clone(),
            needed: Vec::new(),
            terms: 0,
        };
        let result = read(&mut parser)?;
        if !parser.lexer.is_done() {
            return Err(parser.lexer.expected(could_follow));
        }
        parser.resolve_names()?;
        *self = parser.schema;
        Ok(result)
    }
}

impl Parser<'_> {
    /// Items with commas between them, up to `close`.
    fn list(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        while !self.lexer.eat(close) {
            item(self)?;
            if !self.lexer.eat(",") && !self.lexer.sees(close) {
                return Err(self.lexer.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(())
    }

    fn signature(&mut self) -> Result<()> {
        self.schema.name = self.lexer.name("the op's name")?.to_owned();
        self.lexer.expect("(")?;
        self.list(")", |parser| parser.param(false))?;
        self.schema.input_count = self.schema.params.len();
        self.lexer.expect("->")?;
        self.lexer.expect("(")?;
        self.list(")", |parser| parser.param(true))?;
        let mut more = self.lexer.eat_word("where");
        while more {
            self.constraint()?;
            more = self.lexer.eat(",") && !self.lexer.is_done();
        }
        Ok(())
    }

    fn constraint(&mut self) -> Result<()> {
        let (start, name) = (self.lexer, self.lexer.word());
        if !self.lexer.eat_word_and(name, ":") {
            return self.condition().map(|condition| self.schema.constraints.push(condition));
        }
        let allowed = self.dtypes()?;
        match self.schema.dtype_variables.iter_mut().find(|variable| variable.name == name) {
            Some(variable) if variable.allowed.is_empty() => variable.allowed = allowed,
            Some(_) => return Err(start.error(&format!("`{name}` is constrained twice"))),
            None => return Err(start.error(&format!("no tensor has the dtype `{name}`"))),
        }
        Ok(())
    }

    fn param(&mut self, is_output: bool) -> Result<()> {
        let is_mut = !is_output && self.lexer.eat_word("mut");
        let start = self.lexer;
        let name =
            self.lexer.name(if is_output { "an output's name" } else { "an input's name" })?;
        if RESERVED.contains(&name) {
            return Err(start.error(&format!("the name `{name}` is reserved for the op's own")));
        } else if self.schema.position(name).is_some() {
            return Err(start.error(&format!("the name `{name}` is already taken")));
        } else if self.schema.params.len() == MAX_PARAMS {
            return Err(start.error(&format!("an op has at most {MAX_PARAMS} inputs and outputs")));
        }
        self.lexer.expect(":")?;
        let start = self.lexer;
        if start.word() == "mut" {
            return Err(start.error(&format!("`mut` comes before the name, as in `mut {name}: T`")));
        }
        let kind = match self.scalar()? {
            Some(_) if is_output || is_mut => {
                return Err(start.error("an op can write only tensors"));
            }
            Some(scalar) => Kind::Scalar(scalar),
            None => Kind::Tensor(self.tensor(is_output, is_mut)?),
        };
        let doc = self.lexer.quoted()?.unwrap_or_default();
        self.schema.params.push(Param { name: name.to_owned(), doc, kind });
        self.type_places.push(start);
        Ok(())
    }
}
