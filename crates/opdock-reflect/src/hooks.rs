//! The type attributes with which a type customises copying, comparing, printing and the like.

use opdock_core::abi::kTVMFFINone;
use opdock_core::types::Attribute;
use opdock_core::{Context, Function, Object, Result, Value};

/// An attribute whose values are functions.
pub(crate) struct Hook(pub(crate) Attribute<'static>);

impl Hook {
    /// The function of the object's own type. Hooks are not inherited.
    #[inline(always)]
    pub(crate) fn of(&self, object: &Object) -> Result<Option<Function>> {
        self.of_index(object.type_index())
    }

    #[inline(always)]
    pub(crate) fn of_index(&self, type_index: i32) -> Result<Option<Function>> {
        let Some(found) = self.0.of_index(type_index) else { return Ok(None) };
        found.get().map(Some).context(|| format!("the hook `{}`", self.0.name()))
    }
}

macro_rules! hooks {
    ($($hook:ident = $name:literal;)*) => {
        $(pub(crate) static $hook: Hook = Hook(Attribute::new($name));)*

        const NAMES: &[&str] = &[$($name),*];
    };
}

hooks! {
    NEW = "__ffi_new__";
    INIT = "__ffi_init__";
    SHALLOW_COPY = "__ffi_shallow_copy__";
    CONVERT = "__ffi_convert__";
    REPR = "__ffi_repr__";
    HASH = "__ffi_hash__";
    EQUAL = "__ffi_eq__";
    COMPARE = "__ffi_compare__";
    KEY_HASH = "__any_hash__";
    KEY_EQUAL = "__any_equal__";
    TO_JSON = "__data_to_json__";
    FROM_JSON = "__data_from_json__";
    STRUCTURAL_EQUAL = "__s_equal__";
    STRUCTURAL_HASH = "__s_hash__";
    VISIT = "__s_visit__";
    MUTATE = "__s_mutate__";
    MUTATE_IN_PLACE = "__s_maybe_inplace_mutate__";
    ENRICH_ERROR = "__ffi_enrich_visit_error__";
}

/// Code inlined from the C++ headers throws if a column is missing, even one that would be empty.
pub(crate) fn create_columns() -> Result<()> {
    // SAFETY: the index `kTVMFFINone` only creates the column, so no reader gets a value.
    let create = |name: &&str| unsafe { Attribute::new(name).set(kTVMFFINone, &Value::NONE) };
    NAMES.iter().try_for_each(create)
}
