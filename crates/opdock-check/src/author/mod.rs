//! What an op's author adds to a check: a reference, and cases.

mod cases;
pub(crate) mod reference;
pub(crate) mod saved;
pub(crate) mod script;

pub use cases::Cases;
pub use reference::Reference;
