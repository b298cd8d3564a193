//! Visiting and rewriting programs, with callbacks and hooks that take part from any language.

mod callbacks;
mod driver;
mod mutate;
mod trail;
mod visit;

use opdock_core::Result;

pub(crate) fn register() -> Result<()> {
    trail::register()?;
    visit::register()?;
    mutate::register()
}
