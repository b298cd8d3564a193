//! The interface of device backends.
//!
//! - A backend implements [`Backend`], and [`export_backend!`] makes its library discoverable.
//!   [`conformance::run`] tests it.
//! - A host uses any backend, in any language, through a [`Handle`].
//! - A plugin launches its own device code with [`Code`], and needs no driver bindings.

mod code;
pub mod conformance;
mod copies;
mod embedded;
mod fork;
mod globals;
mod graph;
mod handle;
mod interface;
mod launch;
mod memory;
mod options;
#[doc(hidden)]
pub mod payload;
mod stream;
mod strided;
mod table;

pub use code::Code;
pub use copies::Transfer;
pub use fork::claim_driver;
pub use graph::Graph;
pub use handle::Handle;
pub use interface::{Backend, DeviceInfo, INTERFACE_VERSION, Program, Replay};
pub use launch::{KernelArg, Launch};
pub use options::Options;
pub use stream::{Event, Scope, Stream};

/// What the macro and the backend manager use. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::fork::lock;
    pub use crate::globals::{create_exported, serve_devices, serving};
    pub use crate::handle::Entered;
    pub use crate::table::constructor;
}

/// Exports a constructor, which takes the options and returns a `Result` of a [`Backend`].
///
/// For the backend `acme`, write `export_backend!(opdock_backend_acme, Acme::new)` in a `cdylib`
/// named `opdock_acme_backend` that also depends on `opdock-core`.
#[macro_export]
macro_rules! export_backend {
    ($symbol:ident, $create:expr) => {
        /// Creates the backend from its options.
        #[::opdock_core::export]
        fn $symbol(options: &str) -> ::opdock_core::Result<::opdock_core::Map> {
            $crate::internal::create_exported($create, options)
        }
    };
}
