//! The values that one call gives to a schema's names.

use crate::Schema;
use crate::schema::{Condition, Dim, Fact, Facts, MAX_DIM_NAMES, MAX_DTYPE_VARIABLES, join};
use opdock_core::abi::{self, DLDataType};
use opdock_core::{DType, Value};
use std::collections::BTreeSet;

/// The position of the input that gave a name its value.
pub(super) type Source = u8;
pub(super) const UNBOUND: Source = Source::MAX;
/// The source of a size that the data will decide, while its value is still its upper bound.
pub(super) const LIMIT: Source = UNBOUND - 1;

#[derive(Clone)]
pub(crate) struct Bindings {
    pub(super) dims: [i64; MAX_DIM_NAMES],
    pub(super) dim_sources: [Source; MAX_DIM_NAMES],
    pub(super) dtypes: [DType; MAX_DTYPE_VARIABLES],
    pub(super) dtype_sources: [Source; MAX_DTYPE_VARIABLES],
}

impl Bindings {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self {
            dims: [0; _],
            dim_sources: [UNBOUND; _],
            dtypes: [DType::new(0, 0, 0); _],
            dtype_sources: [UNBOUND; _],
        }
    }

    #[inline(always)]
    pub(crate) fn dim(&self, slot: usize) -> Option<i64> {
        (self.dim_sources[slot] != UNBOUND).then(|| self.dims[slot])
    }

    #[inline(always)]
    pub(super) fn dtype(&self, variable: usize) -> Option<DType> {
        (self.dtype_sources[variable] != UNBOUND).then(|| self.dtypes[variable])
    }

    /// Gives a size that the data decides its true value.
    pub(crate) fn decide(&mut self, slot: usize, size: usize) {
        self.dims[slot] = size as i64;
    }

    #[inline]
    pub(crate) fn size(&self, dim: &Dim) -> Option<usize> {
        match dim {
            Dim::Named(_, slot) => usize::try_from(self.dim(*slot)?).ok(),
            _ => dim.size(&|slot| self.dim(slot)),
        }
    }

    pub(crate) fn knows(&self, dim: &Dim) -> bool {
        dim.is_known(&|slot| self.dim(slot).is_some())
    }

    /// "`x` makes D = 768", for each of these names that has a value.
    pub(crate) fn origins(&self, schema: &Schema, slots: Vec<usize>) -> Vec<String> {
        let origin = |slot: usize| {
            let (name, value) = (&schema.dim_names()[slot], self.dim(slot)?);
            Some(match schema.params().get(usize::from(self.dim_sources[slot])) {
                Some(source) => format!("`{}` makes {name} = {value}", source.name),
                None => format!("it needs room for {name} = {value}"),
            })
        };
        BTreeSet::from_iter(slots).into_iter().filter_map(origin).collect()
    }

    pub(super) fn dtype_origin(&self, schema: &Schema, variable: usize) -> Option<String> {
        let source = &schema.params().get(usize::from(self.dtype_sources[variable]))?.name;
        let name = &schema.dtype_variables()[variable].name;
        Some(format!("`{source}` makes {name} = {}", self.dtypes[variable]))
    }
}

/// A call, as a condition sees it.
pub(super) struct CallFacts<'a> {
    pub(super) bindings: &'a Bindings,
    pub(super) values: &'a [Value],
}

impl CallFacts<'_> {
    /// The value of each name in some conditions.
    pub(super) fn explain<'c>(
        &self,
        schema: &Schema,
        conditions: impl Iterator<Item = &'c Condition> + Clone,
    ) -> String {
        let all = |names: fn(&Condition) -> Vec<usize>| {
            BTreeSet::from_iter(conditions.clone().flat_map(names))
        };
        let dtypes = all(Condition::variables).into_iter();
        let dtypes = dtypes.filter_map(|variable| self.bindings.dtype_origin(schema, variable));
        let input = |at: usize| format!("`{}` is {:?}", schema.params()[at].name, self.values[at]);
        let slots = conditions.clone().flat_map(Condition::slots).collect();
        let sizes = self.bindings.origins(schema, slots).into_iter();
        join(sizes.chain(dtypes).chain(all(Condition::inputs).into_iter().map(input)), " and ")
    }
}

impl Facts for CallFacts<'_> {
    fn dim(&self, slot: usize) -> Option<i64> {
        self.bindings.dim(slot)
    }

    fn dtype(&self, variable: usize) -> Option<DLDataType> {
        self.bindings.dtype(variable).map(Into::into)
    }

    fn input(&self, at: usize) -> Option<Fact<'_>> {
        let value = &self.values[at];
        Some(match value.type_index() {
            abi::kTVMFFINone => return None,
            abi::kTVMFFIBool => Fact::Bool(value.get().ok()?),
            abi::kTVMFFIInt => Fact::Int(value.get().ok()?),
            abi::kTVMFFIFloat => Fact::Float(value.get().ok()?),
            abi::kTVMFFIDataType => Fact::DType(value.get::<DType>().ok()?.into()),
            _ => value
                .as_string_bytes()
                .and_then(|it| str::from_utf8(it).ok())
                .map_or(Fact::Other, Fact::Str),
        })
    }
}
