//! The names in a schema, and the checks that need all of it to have been read.

use super::Parser;
use super::dtypes::{exact_dtype, our_spelling, why_no_dtype};
use super::lexer::Lexer;
use crate::*;

impl<'a> Parser<'a> {
    /// Whether a name, as far as has been read, can be part of an expression.
    pub(super) fn is_size(&self, name: &str) -> bool {
        let is_int = |it: &Scalar| it.item == ScalarType::Int && !it.is_list && !it.is_optional;
        self.schema.dim_names.iter().any(|known| known == name)
            || self.parameter(name).is_some_and(|(_, scalar)| is_int(scalar))
    }

    /// The dimension of this name, which is added if it is new.
    pub(super) fn dim_name(&mut self, name: &str, place: Lexer<'a>) -> Result<Dim> {
        let names = &mut self.schema.dim_names;
        let slot = names.iter().position(|known| known == name).unwrap_or(names.len());
        if slot == MAX_DIM_NAMES {
            return Err(
                place.error(&format!("a schema has at most {MAX_DIM_NAMES} dimension names"))
            );
        } else if slot == names.len() {
            names.push(name.to_owned());
            self.dim_places.push(place);
        }
        Ok(Dim::Named(name.to_owned(), slot))
    }

    /// The position of the dtype variable of this name, which is added if it is new.
    pub(super) fn dtype_variable(&mut self, name: &str, place: Lexer<'a>) -> Result<usize> {
        let variables = &mut self.schema.dtype_variables;
        let at = variables.iter().position(|it| it.name == name).unwrap_or(variables.len());
        if at == MAX_DTYPE_VARIABLES {
            let problem = format!("a schema has at most {MAX_DTYPE_VARIABLES} dtype variables");
            return Err(place.error(&problem));
        } else if at == variables.len() {
            variables.push(DTypeVariable {
                name: name.to_owned(),
                allowed: Vec::new(),
                size_slot: None,
            });
            self.dtype_places.push(place);
        }
        Ok(at)
    }

    pub(super) fn resolve_names(&mut self) -> Result<()> {
        self.connect_parameters()?;
        let (schema, known) = (&self.schema, self.schema.determined_dims());
        if let Some((slot, place)) = self.needed.iter().find(|(slot, _)| !known[*slot]) {
            return Err(place.error(&format!("no input determines `{}`", schema.dim_names[*slot])));
        }
        if let Some(Bound { slot, .. }) = schema.bounds.iter().find(|bound| known[bound.slot]) {
            let name = &schema.dim_names[*slot];
            let problem = format!("the inputs determine `{name}`, so it cannot have a bound");
            return Err(self.dim_places[*slot].error(&problem));
        }
        for (param, place) in schema.params.iter().zip(&self.type_places) {
            if let Some(tensor) = param.tensor().filter(|it| it.range.is_some() || it.sorted)
                && let Some(dtype) =
                    schema.allowed_dtypes(tensor).iter().find(|it| !it.is_integer())
            {
                return Err(
                    place.error(&format!("`in` and `sorted` are for integers, not {dtype}"))
                );
            }
        }
        Ok(())
    }

    /// Ties the names in types to the parameters that they stand for.
    fn connect_parameters(&mut self) -> Result<()> {
        let Schema { params, dim_names, dtype_variables, .. } = &mut self.schema;
        let mut connect = |name: &str, slot, wanted: ScalarType, place: &Lexer<'_>| {
            let Some(param) = params.iter_mut().find(|param| param.name == name) else {
                return Ok(false);
            };
            match &mut param.kind {
                Kind::Scalar(it) if it.item == wanted && !it.is_list && !it.is_optional => {
                    it.binds = Some(slot);
                    Ok(true)
                }
                Kind::Scalar(it) if it.item == wanted && !it.is_list => {
                    Err(place.error(&format!("`{name}` may be none, so give it a default instead")))
                }
                _ if wanted == ScalarType::Int => {
                    Err(place.error(&format!("`{name}` is not an `int`")))
                }
                _ => Err(place.error(&format!("`{name}` is not a `dtype`"))),
            }
        };
        for (slot, (name, place)) in dim_names.iter().zip(&self.dim_places).enumerate() {
            connect(name, slot, ScalarType::Int, place)?;
        }
        for (slot, (DTypeVariable { name, allowed, .. }, place)) in
            dtype_variables.iter().zip(&self.dtype_places).enumerate()
        {
            let looks_like_variable = name.starts_with(|c: char| c.is_ascii_uppercase())
                && exact_dtype(&name.to_lowercase()).is_none()
                && !(allowed.is_empty() && our_spelling(name).is_some());
            if !connect(name, slot, ScalarType::DType, place)? && !looks_like_variable {
                return Err(place.error(&why_no_dtype(name)));
            }
        }
        Ok(())
    }
}
