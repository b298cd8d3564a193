//! Reads a schema.

use super::lexer::Lexer;
use super::*;
use opdock_core::internal::did_you_mean;
use opdock_core::{Error, Result, Value};

/// Bounds the recursion of everything that walks an expression.
const MAX_TERMS: usize = 64;
const RESERVED: [&str; 2] = ["state", "workspace"];

struct Parser<'a> {
    lexer: Lexer<'a>,
    schema: Schema,
    /// Where each dimension name and each dtype variable first appears.
    dim_places: Vec<Lexer<'a>>,
    dtype_places: Vec<Lexer<'a>>,
    terms: usize,
}

impl std::str::FromStr for Schema {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, params, dim_names, dtype_variables) = Default::default();
        let mut parser =
            Parser::new(text, Schema { name, params, input_count: 0, dim_names, dtype_variables });
        parser.signature()?;
        parser.connect_names()?;
        Ok(parser.schema)
    }
}

impl Schema {
    /// Reads an expression over the schema's dimension names and integer parameters.
    pub(crate) fn expression(&mut self, text: &str) -> Result<Dim> {
        let mut parser = Parser::new(text, self.clone());
        let dim = parser.sum()?;
        if !parser.lexer.is_done() {
            return Err(parser.lexer.expected("`+`, `-`, `*` or `/`"));
        }
        parser.connect_names()?;
        let known = parser.schema.determined_dims();
        if let Some(slot) = dim.slots().into_iter().find(|slot| !known[*slot]) {
            let name = &parser.schema.dim_names[slot];
            return Err(
                parser.dim_places[slot].error(&format!("the inputs do not determine `{name}`"))
            );
        }
        *self = parser.schema;
        Ok(dim)
    }
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, schema: Schema) -> Self {
        let lexer = Lexer::new(text);
        let (dim_places, dtype_places) =
            (vec![lexer; schema.dim_names.len()], vec![lexer; schema.dtype_variables.len()]);
        Self { lexer, schema, dim_places, dtype_places, terms: 0 }
    }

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
        if self.lexer.is_done() { Ok(()) } else { Err(self.lexer.expected("`where` or the end")) }
    }

    fn constraint(&mut self) -> Result<()> {
        let start = self.lexer;
        let name = self.lexer.name("a dtype variable")?;
        self.lexer.expect(":")?;
        let allowed = self.dtypes()?;
        match self.schema.dtype_variables.iter_mut().find(|variable| variable.name == name) {
            Some(variable) if variable.allowed.is_empty() => variable.allowed = allowed,
            Some(_) => return Err(start.error(&format!("`{name}` is constrained twice"))),
            None => return Err(start.error(&format!("no tensor has the dtype `{name}`"))),
        }
        Ok(())
    }

    fn dtypes(&mut self) -> Result<Vec<DType>> {
        let mut dtypes = Vec::new();
        while dtypes.is_empty() || self.lexer.eat("|") {
            let start = self.lexer;
            dtypes.push(
                exact_dtype(self.lexer.name("a dtype")?)
                    .map_err(|problem| start.error(&problem))?,
            );
        }
        Ok(dtypes)
    }

    fn param(&mut self, is_output: bool) -> Result<()> {
        let is_mut = !is_output && self.lexer.eat_word("mut");
        let start = self.lexer;
        let name =
            self.lexer.name(if is_output { "an output's name" } else { "an input's name" })?;
        if self.schema.position(name).is_some() || RESERVED.contains(&name) {
            return Err(start.error(&format!("the name `{name}` is already taken")));
        } else if self.schema.params.len() == MAX_PARAMS {
            return Err(start.error(&format!("an op has at most {MAX_PARAMS} inputs and outputs")));
        }
        self.lexer.expect(":")?;
        let start = self.lexer;
        let kind = match self.scalar()? {
            Some(_) if is_output || is_mut => {
                return Err(start.error("an op can write only tensors"));
            }
            Some(scalar) => Kind::Scalar(scalar),
            None => Kind::Tensor(self.tensor(is_output, is_mut)?),
        };
        let doc = self.lexer.quoted()?.unwrap_or_default();
        self.schema.params.push(Param { name: name.to_owned(), doc, kind });
        Ok(())
    }

    fn scalar_type(&mut self) -> Option<ScalarType> {
        let mut after = self.lexer;
        let (_, item) = ScalarType::NAMES.into_iter().find(|(name, _)| after.eat_word(name))?;
        // `bool[N]` is a tensor, and so is `dtype[N]` where a parameter is called `dtype`.
        (!after.sees("[")).then(|| self.lexer = after).map(|()| item)
    }

    fn scalar(&mut self) -> Result<Option<Scalar>> {
        let is_list = self.lexer.eat_word("list");
        if is_list {
            self.lexer.expect("[")?;
        }
        let item = match self.scalar_type() {
            Some(item) => item,
            None if is_list => {
                return Err(self.lexer.expected("int, float, bool, str, dtype or device"));
            }
            None => return Ok(None),
        };
        if is_list {
            self.lexer.expect("]")?;
        }
        let mut scalar =
            Scalar { item, is_list, is_optional: self.lexer.eat("?"), default: None, binds: None };
        if self.lexer.eat("=") {
            let start = self.lexer;
            let value = if self.lexer.eat("[") { self.literals()? } else { self.literal()? };
            scalar.default = Some(
                scalar
                    .coerce(&value)
                    .map_err(|error| start.error(&format!("bad default: {error}")))?,
            );
        }
        Ok(Some(scalar))
    }

    fn literals(&mut self) -> Result<Value> {
        let mut items = Vec::new();
        self.list("]", |parser| parser.literal().map(|item| items.push(item)))?;
        Ok(items.into())
    }

    fn literal(&mut self) -> Result<Value> {
        if let Some(text) = self.lexer.quoted()? {
            return Ok(text.into());
        }
        Ok(match self.lexer.bare_literal() {
            "" => return Err(self.lexer.expected("a value")),
            "none" | "None" => Value::NONE,
            "true" | "True" => true.into(),
            "false" | "False" => false.into(),
            word => word
                .parse::<i64>()
                .map(Value::from)
                .or_else(|_| word.parse::<f64>().map(Value::from))
                .unwrap_or_else(|_| word.into()),
        })
    }

    fn dtype_rule(&mut self) -> Result<DTypeRule> {
        if self.lexer.eat("(") {
            let dtypes = self.dtypes()?;
            return self.lexer.expect(")").map(|()| DTypeRule::OneOf(dtypes));
        }
        let start = self.lexer;
        let name = self.lexer.name("a type")?;
        if name == "Tensor" {
            return Ok(DTypeRule::Any);
        } else if let Ok(dtype) = exact_dtype(name) {
            return Ok(DTypeRule::OneOf(vec![dtype]));
        }
        let variables = &mut self.schema.dtype_variables;
        let at =
            variables.iter().position(|variable| variable.name == name).unwrap_or(variables.len());
        if at == MAX_DTYPE_VARIABLES {
            return Err(
                start.error(&format!("a schema has at most {MAX_DTYPE_VARIABLES} dtype variables"))
            );
        } else if at == variables.len() {
            variables.push(DTypeVariable { name: name.to_owned(), allowed: Vec::new() });
            self.dtype_places.push(start);
        }
        Ok(DTypeRule::Variable(at))
    }

    fn tensor(&mut self, is_output: bool, is_mut: bool) -> Result<TensorType> {
        let mut tensor = TensorType {
            dtype: self.dtype_rule()?,
            dims: None,
            batch_at: None,
            arity: Arity::One,
            written: is_output || is_mut,
        };
        if self.lexer.eat("[") {
            let dims = tensor.dims.insert(Vec::new());
            self.list("]", |parser| {
                let start = parser.lexer;
                parser.terms = 0;
                if parser.lexer.eat_word("_") {
                    dims.push(Dim::Any);
                } else if !parser.lexer.eat("...") {
                    dims.push(parser.sum()?);
                } else if tensor.batch_at.replace(dims.len()).is_some() {
                    return Err(start.error("a shape has `...` at most once"));
                }
                Ok(())
            })?;
        }
        let start = self.lexer;
        if self.lexer.eat("?") {
            tensor.arity = Arity::Optional;
        } else if self.lexer.eat("*") {
            tensor.arity = Arity::Variadic;
        }
        match tensor.arity {
            Arity::Optional | Arity::Variadic if is_output => {
                Err(start.error("an output is exactly one tensor"))
            }
            Arity::Variadic if is_mut => Err(start.error("a variadic input cannot be `mut`")),
            _ => Ok(tensor),
        }
    }

    fn chain(
        &mut self,
        operators: [(&str, Operator); 2],
        operand: fn(&mut Self) -> Result<Dim>,
    ) -> Result<Dim> {
        let mut dim = operand(self)?;
        while let Some((_, operator)) = operators.into_iter().find(|(sign, _)| self.lexer.eat(sign))
        {
            let start = self.lexer;
            let right = operand(self)?;
            if operator == Operator::Divide && right == Dim::Fixed(0) {
                return Err(start.error("this divides by zero"));
            }
            dim = dim.compute(operator, right);
        }
        Ok(dim)
    }

    fn sum(&mut self) -> Result<Dim> {
        let product = |parser: &mut Self| {
            parser.chain([("*", Operator::Multiply), ("/", Operator::Divide)], Self::term)
        };
        self.chain([("+", Operator::Add), ("-", Operator::Subtract)], product)
    }

    fn term(&mut self) -> Result<Dim> {
        let start = self.lexer;
        self.terms += 1;
        if self.terms > MAX_TERMS {
            return Err(start.error(&format!("a dimension has at most {MAX_TERMS} terms")));
        } else if let Some(size) = self.lexer.size() {
            return Ok(Dim::Fixed(size));
        } else if self.lexer.eat("(") {
            let dim = self.sum()?;
            return self.lexer.expect(")").map(|()| dim);
        }
        let name = self.lexer.name("a size or a dimension's name")?;
        let names = &mut self.schema.dim_names;
        let slot = names.iter().position(|known| known == name).unwrap_or(names.len());
        if name == "_" {
            return Err(start.error("`_` cannot be part of an expression"));
        } else if slot == MAX_DIM_NAMES {
            return Err(
                start.error(&format!("a schema has at most {MAX_DIM_NAMES} dimension names"))
            );
        } else if slot == names.len() {
            names.push(name.to_owned());
            self.dim_places.push(start);
        }
        Ok(Dim::Named(name.to_owned(), slot))
    }

    /// Ties the names in types to the parameters that they stand for, and checks the others.
    fn connect_names(&mut self) -> Result<()> {
        let Schema { params, dim_names, dtype_variables, .. } = &mut self.schema;
        let mut connect = |name: &str, slot, wanted: ScalarType, place: &Lexer<'_>| {
            let Some(param) = params.iter_mut().find(|param| param.name == name) else {
                return Ok(false);
            };
            match &mut param.kind {
                Kind::Scalar(scalar)
                    if scalar.item == wanted && !scalar.is_list && !scalar.is_optional =>
                {
                    scalar.binds = Some(slot)
                }
                _ if wanted == ScalarType::Int => {
                    return Err(place.error(&format!("`{name}` is not an `int`")));
                }
                _ => return Err(place.error(&format!("`{name}` is not a `dtype`"))),
            }
            Ok(true)
        };
        for (slot, (name, place)) in dim_names.iter().zip(&self.dim_places).enumerate() {
            connect(name, slot, ScalarType::Int, place)?;
        }
        for (slot, (DTypeVariable { name, .. }, place)) in
            dtype_variables.iter().zip(&self.dtype_places).enumerate()
        {
            let looks_like_variable = name.starts_with(|c: char| c.is_ascii_uppercase())
                && exact_dtype(&name.to_lowercase()).is_err();
            if !connect(name, slot, ScalarType::DType, place)? && !looks_like_variable {
                return Err(place.error(&exact_dtype(name).err().unwrap_or_default()));
            }
        }
        let known = self.schema.determined_dims();
        let dims = self
            .schema
            .inputs()
            .iter()
            .filter_map(Param::tensor)
            .flat_map(|tensor| tensor.dims.iter().flatten());
        match dims.flat_map(Dim::slots).find(|slot| !known[*slot]) {
            Some(slot) => Err(self.dim_places[slot]
                .error(&format!("no input determines `{}`", self.schema.dim_names[slot]))),
            None => Ok(()),
        }
    }
}

/// A dtype by its full name. `float` alone would read as the parameter type.
fn exact_dtype(name: &str) -> Result<DType, String> {
    const USUAL: [&str; 12] = [
        "float16", "bfloat16", "float32", "float64", "int8", "int32", "int64", "uint8", "bool",
        "int", "float", "Tensor",
    ];
    match name.parse::<DType>() {
        Ok(dtype) if dtype.to_string() == name => Ok(dtype),
        Ok(dtype) if dtype.bits() > 0 => Err(format!(
            "a tensor's dtype needs its width, as in `{dtype}`; a list is written `list[{name}]`"
        )),
        _ => Err(format!("unknown type `{name}`{}", did_you_mean(name, USUAL))),
    }
}
