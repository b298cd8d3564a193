//! Choosing a callback by the type of a value.

use super::driver::outcome;
use crate::node::type_index;
use crate::structural::Region;
use opdock_core::abi::{kTVMFFIAny, kTVMFFIObject};
use opdock_core::{Described, FromValue, Function, Result, TypeSchema, Value, fail};

/// Whether a callback runs before a value's children are traversed, or after.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Before,
    After,
}

impl Described for Order {
    fn schema() -> TypeSchema {
        i32::schema()
    }
}

impl FromValue for Order {
    fn from_value(value: &Value) -> Result<Self> {
        match value.get::<i64>()? {
            0 => Ok(Self::Before),
            1 => Ok(Self::After),
            other => fail!(ValueError, "{other} is not an order of traversal: expected 0 or 1"),
        }
    }
}

/// Functions, each with the index of the type that it takes.
pub(super) type Typed = Vec<(i32, Function)>;

/// Like [`Typed`], each with whether it takes an extra argument. The first that matches is used.
pub(super) struct Callbacks(pub(super) Vec<(i32, Function, bool)>);

fn is_of_type(value: &Value, wanted: i32) -> bool {
    let info = || value.as_object()?.type_info().ok();
    [kTVMFFIAny, type_index(value), value.type_index()].contains(&wanted)
        || wanted >= kTVMFFIObject
            && info().is_some_and(|info| info.lineage().any(|base| base.index() == wanted))
}

impl Callbacks {
    pub(super) fn new(plain: Typed, with_more: Typed) -> Self {
        let marked = |all: Typed, more| {
            all.into_iter().map(move |(index, function)| (index, function, more))
        };
        Self(marked(plain, false).chain(marked(with_more, true)).collect())
    }

    #[inline(always)]
    pub(super) fn choose(&self, value: &Value) -> Option<(&Function, bool)> {
        let chosen = self.0.iter().find(|(wanted, ..)| is_of_type(value, *wanted));
        chosen.map(|(_, function, more)| (function, *more))
    }

    /// Runs the callback for `value`, if there is one. The further argument is the region.
    #[inline(always)]
    pub(super) fn run(&self, value: &Value, region: Region) -> Result<Option<Value>> {
        let call = |(function, more): (&Function, bool)| match more {
            true => function.call((value, region)),
            false => function.call((value,)),
        };
        self.choose(value).map(|chosen| call(chosen).and_then(outcome)).transpose()
    }
}
