//! How types and fields take part in structural traversals.

use crate::node::Place;
use opdock_core::abi::*;
use opdock_core::types::{Field, TypeInfo};
use opdock_core::{Described, FromValue, Object, Result, TypeSchema, Value, error, fail};

/// The flag of a field that does not count as structure.
pub(crate) const IGNORED: i64 = kTVMFFIFieldFlagBitMaskSEqHashIgnore;

/// What the objects of a type are to a program.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub(crate) enum Role {
    Undeclared = kTVMFFISEqHashKindUnsupported,
    /// Only its content counts.
    Tree = kTVMFFISEqHashKindTreeNode,
    /// A tree without variables, which therefore equals itself.
    ConstantTree = kTVMFFISEqHashKindConstTreeNode,
    /// Its content counts, and where it is shared.
    Shared = kTVMFFISEqHashKindDAGNode,
    /// It is known by where it is defined.
    Variable = kTVMFFISEqHashKindFreeVar,
    /// It equals only itself.
    Singleton = kTVMFFISEqHashKindUniqueInstance,
}

impl Role {
    #[inline]
    pub(crate) fn of(info: TypeInfo) -> Self {
        let declared = info.raw_metadata().map(|about| about.structural_eq_hash_kind);
        let roles = [Self::Tree, Self::ConstantTree, Self::Shared, Self::Variable, Self::Singleton];
        roles.into_iter().find(|role| Some(*role as i32) == declared).unwrap_or(Self::Undeclared)
    }

    #[inline]
    pub(super) fn declared(info: TypeInfo) -> Result<Self> {
        match Self::of(info) {
            Self::Undeclared => fail!(
                TypeError,
                "structural equality and hashing are not supported for `{info:?}`: its type does not declare their kind"
            ),
            role => Ok(role),
        }
    }
}

/// Whether the variables that a traversal meets are being used or defined.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub(crate) enum Region {
    Use = 0,
    /// Defines each variable, and those in its fields too.
    Pattern = 1,
    /// Defines each variable, whose fields are uses.
    Simple = 2,
}

impl Region {
    pub(crate) fn from_number(number: i64) -> Option<Self> {
        [Self::Use, Self::Pattern, Self::Simple].into_iter().find(|region| *region as i64 == number)
    }

    /// The region after asking for `wanted`. A pattern cannot be left from within.
    pub(crate) fn switch_to(self, wanted: Self) -> Self {
        if self == Self::Pattern { self } else { wanted }
    }

    /// The region of a part that is marked as `mark`. A part with no definition stays in this one.
    pub(super) fn of_part(self, mark: Self) -> Self {
        if mark == Self::Use { self } else { self.switch_to(mark) }
    }

    /// The region of a field, within an object that is in this one.
    #[inline]
    pub(super) fn of_field(self, field: Field) -> Self {
        self.of_part(match field {
            _ if field.has_flag(kTVMFFIFieldFlagBitMaskSEqHashDefSimple) => Self::Simple,
            _ if field.has_flag(kTVMFFIFieldFlagBitMaskSEqHashDefPattern) => Self::Pattern,
            _ => Self::Use,
        })
    }

    /// The region of any child of such an object.
    #[inline]
    pub(crate) fn at(self, place: &Place) -> Self {
        if let Place::Field(field) = place { self.of_field(*field) } else { self }
    }

    /// The region within `object`.
    #[inline]
    pub(crate) fn inside(self, object: &Object) -> Result<Self> {
        Ok(if self == Self::Simple { self.within(Role::of(object.type_info()?)) } else { self })
    }

    /// The region within an object that has this role.
    pub(super) fn within(self, role: Role) -> Self {
        if role == Role::Variable { self.switch_to(Self::Use) } else { self }
    }
}

impl Described for Region {
    fn schema() -> TypeSchema {
        i32::schema()
    }
}

impl FromValue for Region {
    fn from_value(value: &Value) -> Result<Self> {
        let number = value.get()?;
        Self::from_number(number).ok_or_else(|| {
            error!(ValueError, "{number} is not a kind of definition region: expected 0, 1 or 2")
        })
    }
}

impl From<Region> for Value {
    fn from(region: Region) -> Self {
        (region as i32).into()
    }
}
