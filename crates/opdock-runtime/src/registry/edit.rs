//! What a name holds, and the rules by which that changes.

use super::owner::Owner;
use super::table::{Key, Space};
use opdock_core::registry::FALLBACK;
use opdock_core::{Error, Result, Value};
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Details {
    pub(crate) doc: String,
    pub(crate) metadata: String,
}

#[derive(Clone)]
pub(crate) struct Registered {
    pub(crate) value: Value,
    pub(crate) details: Option<Arc<Details>>,
    pub(crate) owner: Owner,
    /// Whether any other registration overrides it without a clash, as for all that is built in.
    pub(crate) is_fallback: bool,
    /// The entry that this one overrode, which comes back when this one's owner is retired.
    beneath: Option<Arc<Registered>>,
}

impl Registered {
    pub(crate) fn new(value: Value, details: Option<Details>) -> Self {
        let is_fallback = crate::host::is_starting()
            || details.as_ref().is_some_and(|details| details.metadata == FALLBACK);
        let details = details.map(Arc::new);
        Self { value, details, owner: Owner::HOST, is_fallback, beneath: None }
    }

    fn layers(&self) -> impl Iterator<Item = &Registered> {
        std::iter::successors(Some(self), |entry| entry.beneath.as_deref())
    }

    pub(super) fn involves(&self, owner: &Owner) -> bool {
        self.layers().any(|layer| layer.owner == *owner)
    }
}

/// Stacks entries, the first on top.
fn stack<'a>(layers: impl Iterator<Item = &'a Registered>) -> Option<Registered> {
    let layers: Vec<&Registered> = layers.collect();
    layers.into_iter().rev().fold(None, |beneath, layer| {
        Some(Registered { beneath: beneath.map(Arc::new), ..layer.clone() })
    })
}

/// What to do if the name is taken.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfTaken {
    Fail,
    Replace,
    /// Fails if another owner has given it another value.
    Agree,
    /// The name stays for as long as any of those who registered it does.
    Share,
}

#[derive(Clone)]
pub(super) enum Edit {
    Set(Registered, IfTaken),
    Remove,
    Withdraw(Owner),
}

impl Edit {
    /// What the name holds after this edit.
    pub(super) fn apply(
        &self,
        key: &Key,
        current: Option<&Registered>,
    ) -> Result<Option<Registered>> {
        let (new, if_taken, current) = match (self, current) {
            (Self::Set(new, if_taken), Some(current)) => (new, *if_taken, current),
            (Self::Set(new, _), None) => return Ok(Some(new.clone())),
            (Self::Withdraw(owner), Some(current)) => {
                return Ok(stack(current.layers().filter(|layer| layer.owner != *owner)));
            }
            _ => return Ok(None),
        };
        if if_taken == IfTaken::Share
            && (new.owner.is_host() || current.owner.is_host() || current.involves(&new.owner))
        {
            return Ok(Some(current.clone()));
        }
        if new.is_fallback {
            let others =
                current.layers().filter(|layer| !layer.is_fallback || layer.owner != new.owner);
            return Ok(stack(others.chain([new])));
        }
        let clashes = match if_taken {
            IfTaken::Fail => !current.is_fallback,
            IfTaken::Agree => {
                new.owner != current.owner && new.value.as_raw() != current.value.as_raw()
            }
            IfTaken::Replace | IfTaken::Share => false,
        };
        if clashes {
            return Err(clash(key, &current.owner, &new.owner));
        }
        // The host is never retired, so the entries that it overrides need not be kept.
        let kept =
            current.layers().filter(|layer| !new.owner.is_host() && layer.owner != new.owner);
        Ok(stack([new].into_iter().chain(kept)))
    }
}

/// Says that `rival` cannot have a name, since `holder` has it.
pub(crate) fn clash(key: &Key, holder: &Owner, rival: &Owner) -> Error {
    let name = String::from_utf8_lossy(&key.name);
    let what = match key.space {
        Space::SystemSymbol => "system lib's symbol",
        _ => "global function",
    };
    holder.clash(format!("the {what} `{name}` is already registered"), rival)
}
