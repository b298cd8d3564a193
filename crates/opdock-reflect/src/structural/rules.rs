//! How types and fields take part in structural traversals.

use crate::node::Children;
use opdock_core::abi::*;
use opdock_core::{Described, FromValue, Object, Result, TypeSchema, Value, error, fail};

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
    pub(crate) fn of(object: &Object) -> Result<Self> {
        let declared =
            object.type_info()?.raw_metadata().map(|about| about.structural_eq_hash_kind);
        let roles = [Self::Tree, Self::ConstantTree, Self::Shared, Self::Variable, Self::Singleton];
        Ok(roles
            .into_iter()
            .find(|role| Some(*role as i32) == declared)
            .unwrap_or(Self::Undeclared))
    }

    pub(super) fn declared(object: &Object) -> Result<Self> {
        match Self::of(object)? {
            Self::Undeclared => fail!(
                TypeError,
                "structural equality and hashing are not supported for `{}`: its type does not declare their kind",
                object.type_info()?.key()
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

/// The children of a value that count as structure.
pub(crate) struct Parts<'a> {
    children: Children<'a>,
    region: Region,
}

impl<'a> Parts<'a> {
    /// Those of `value`, when it is met in `region`.
    #[inline(always)]
    pub(crate) fn of(value: &'a Value, region: Region) -> Result<Self> {
        let region = match value.as_object() {
            Some(object) if region == Region::Simple => region.within(Role::of(object)?),
            _ => region,
        };
        Ok(Self { children: Children::of(value, kTVMFFIFieldFlagBitMaskSEqHashIgnore)?, region })
    }

    /// The region that a part is in.
    #[inline]
    pub(crate) fn region(&self, at: usize) -> Region {
        let Children::Fields(_, fields) = &self.children else { return self.region };
        self.region.of_part(match fields[at] {
            field if field.has_flag(kTVMFFIFieldFlagBitMaskSEqHashDefSimple) => Region::Simple,
            field if field.has_flag(kTVMFFIFieldFlagBitMaskSEqHashDefPattern) => Region::Pattern,
            _ => Region::Use,
        })
    }
}

impl<'a> std::ops::Deref for Parts<'a> {
    type Target = Children<'a>;

    fn deref(&self) -> &Children<'a> {
        &self.children
    }
}
