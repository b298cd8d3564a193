//! What an adapter keeps of an op that may be reloaded.

use opdock::Result;
use opdock::ops::{Op, OpId};
use opdock::runtime::internal::generation;
use std::sync::{Arc, PoisonError, RwLock};

/// Something made from an op's current build. It is made again after a reload.
pub struct Following<T>(RwLock<Option<Known<T>>>);

struct Known<T> {
    /// While the registry is at this generation, the op cannot have changed.
    generation: u64,
    op: OpId,
    made: Arc<T>,
}

impl<T> Default for Following<T> {
    fn default() -> Self {
        Self(RwLock::new(None))
    }
}

impl<T> Following<T> {
    /// The value for the op's current build. Calls `find` only if the registry has changed, and
    /// `make` only if the op has. Fails if either does.
    #[inline]
    pub fn get(
        &self,
        find: impl FnOnce() -> Result<Op>,
        make: impl FnOnce(Op) -> Result<T>,
    ) -> Result<Arc<T>> {
        let generation = generation();
        let earlier = match &*self.0.read().unwrap_or_else(PoisonError::into_inner) {
            Some(known) if Some(known.generation) == generation => return Ok(known.made.clone()),
            known => known.as_ref().map(|known| (known.op, known.made.clone())),
        };
        // These may run any code, and so may dropping what was known. So no lock is held.
        let op = find()?;
        let id = op.id();
        let made = match earlier.filter(|(earlier, _)| *earlier == id) {
            Some((_, made)) => made,
            None => Arc::new(make(op)?),
        };
        if let Some(generation) = generation {
            let known = Known { generation, op: id, made: made.clone() };
            let _earlier = self.0.write().unwrap_or_else(PoisonError::into_inner).replace(known);
        }
        Ok(made)
    }
}
