//! A change to a type that waits for its transaction to end.

use super::description::Description;
use crate::registry::Owner;
use opdock_core::Value;

pub(crate) enum Staged {
    FirstDescription { index: i32 },
    Draft { index: i32, owner: Owner, description: Description },
    Attribute { name: Vec<u8>, index: i32, value: Value, owner: Owner, written: bool },
}

impl Staged {
    pub(super) fn attribute_owner(&self, wanted_name: &[u8], wanted_index: i32) -> Option<Owner> {
        match self {
            Self::Attribute { name, index, owner, .. }
                if *index == wanted_index && name == wanted_name =>
            {
                Some(owner.clone())
            }
            _ => None,
        }
    }
}
