//! The loader's lock, and what keeps every lock usable after `fork`.

pub(crate) use opdock_core::internal::lock;
use std::cell::Cell;
use std::sync::{Mutex, MutexGuard};

thread_local! {
    static HOLDS_LOADER: Cell<bool> = const { Cell::new(false) };
}

/// Lets one thread at a time load. That thread may load again from a library's initialiser.
pub struct LoaderLock(Option<MutexGuard<'static, ()>>);

impl LoaderLock {
    pub(crate) fn is_ours() -> bool {
        HOLDS_LOADER.get()
    }

    /// Waits until no other thread is loading.
    pub fn acquire() -> Self {
        static LOADER: Mutex<()> = Mutex::new(());
        Self((!HOLDS_LOADER.replace(true)).then(|| lock(&LOADER)))
    }
}

impl Drop for LoaderLock {
    fn drop(&mut self) {
        HOLDS_LOADER.set(self.0.is_none());
    }
}

/// Takes the runtime's locks around each `fork`, so that no other thread holds one in the child.
pub(crate) fn hold_across_fork() {
    use crate::{modules, registry, services, types};
    use std::any::Any;

    thread_local! {
        static HELD: Cell<Option<Box<dyn Any>>> = const { Cell::new(None) };
    }

    extern "C" fn before() {
        let loader = LoaderLock::acquire();
        let held = (
            modules::freeze(),
            types::freeze(),
            registry::freeze(),
            services::once::freeze(),
            loader,
        );
        _ = HELD.try_with(|slot| slot.set(Some(Box::new(held))));
    }

    extern "C" fn in_parent() {
        _ = HELD.try_with(Cell::take);
    }

    extern "C" fn in_child() {
        in_parent();
        registry::forget_readers();
        services::forget_threads();
    }

    crate::os::around_fork(before, in_parent, in_child);
}
