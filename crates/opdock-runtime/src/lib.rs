//! What stands behind opdock's C ABI: the registries, the loader, the system lib, and the services
//! that compiled kernels call.
//!
//! Linking this crate makes a program a host. Use it through `opdock`.

#[macro_use]
mod log;

mod builtins;
#[doc(hidden)]
#[cfg_attr(not(feature = "cxx"), path = "cxx/absent.rs")]
pub mod cxx;
pub mod entry;
mod guest;
mod host;
pub mod json;
mod loader;
mod locks;
mod modules;
mod os;
mod registry;
mod services;
mod types;

pub use host::{EXTENSIONS, OWN_RUNTIME_ONLY, is_guest};
pub use loader::{
    KeptFile, Library, LoadOptions, LoadedFile, MissingVersion, Need, PyTorchNeeds, Requirements,
    Support,
};
pub use modules::embedded;
pub use os::{LibraryFile, substitute};
pub use registry::{Owner, Registrations, transaction};
pub use services::pool::{parallel_threads, set_thread_limit, thread_limit};

/// What opdock's macros, adapters and Python package use. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::loader::set_filler;
    #[cfg(all(feature = "torch", target_os = "linux"))]
    pub use crate::loader::{is_standing_in, set_python};
    pub use crate::locks::LoaderLock;
    pub use crate::registry::generation;
    pub use crate::services::environment::answer_allocation;
    pub use linkme;
    pub use opdock_abi as abi;
}

/// Defines the listed functions as symbols of the binary. Use it through `entry_points!`.
#[doc(hidden)]
#[macro_export]
macro_rules! export_symbols {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $ret:ty;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> $ret {
            // SAFETY: this is the same ABI function, so the C caller's pointers are valid for it.
            unsafe { $crate::entry::$name($($arg),*) }
        }
    )*};
}

/// Makes the binary define the ABI's functions, and so always use its own runtime.
#[doc(hidden)]
#[macro_export]
macro_rules! export_abi {
    () => {
        const _: () = {
            use $crate::internal::{abi::*, linkme};
            use $crate::{OWN_RUNTIME_ONLY, export_symbols};

            #[linkme::distributed_slice(OWN_RUNTIME_ONLY)]
            #[linkme(crate = linkme)]
            static MARK: u8 = 0;

            entry_points!(export_symbols);
        };
    };
}
