//! Lends a traversal's state to the callback that a hook gets for its parts.
//!
//! A hook may keep that callback, or call it from any thread, so it cannot simply borrow.

use opdock_core::internal::lock;
use opdock_core::{Result, error};
use std::sync::{Arc, Mutex};

/// The state, while the hook runs and no call of the callback is using it.
pub(crate) struct Lent<T>(Arc<Mutex<Option<T>>>);

impl<T> Lent<T> {
    fn take(&self) -> Result<T> {
        lock(&self.0).take().ok_or_else(|| {
            error!(RuntimeError, "a hook must make its calls back one at a time, before it returns")
        })
    }

    pub(crate) fn with<R>(&self, run: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let mut state = self.take()?;
        let outcome = run(&mut state);
        *lock(&self.0) = Some(state);
        outcome
    }
}

/// Moves `state` out while `hook` runs.
pub(crate) fn lend<T: Default, R>(
    state: &mut T,
    hook: impl FnOnce(Lent<T>) -> Result<R>,
) -> Result<R> {
    let lent = Lent(Arc::new(Mutex::new(Some(std::mem::take(state)))));
    let outcome = hook(Lent(lent.0.clone()));
    *state = lent.take()?;
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_comes_back_and_a_callback_that_was_kept_fails() {
        let mut count = 1;
        let kept = lend(&mut count, |lent| {
            lent.with(|count| Ok(std::mem::replace(count, 2)))?;
            assert!(lent.with(|_| lent.with(|_| Ok(()))).is_err());
            Ok(lent)
        });
        assert_eq!(count, 2);
        assert!(kept.unwrap().with(|_| Ok(())).is_err());
    }
}
