//! Finds what an op's kernels do wrong, by calling them in worker processes. It needs Linux.
//!
//! ```no_run
//! # #[cfg(target_os = "linux")] {
//! // SAFETY: we trust this plugin not to be hostile.
//! let checker = unsafe { opdock_check::Options::new().open("libnn.so") }?;
//! for op in checker.ops() {
//!     let report = checker.check(&op)?;
//!     assert!(report.has_passed(), "{report}");
//! }
//! # }
//! # Ok::<(), opdock::Error>(())
//! ```

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only benchmarks use it there"))]

mod author;
mod case;
#[cfg(target_os = "linux")]
mod checker;
#[cfg(target_os = "linux")]
mod examine;
mod inputs;
mod numbers;
#[cfg(target_os = "linux")]
mod report;

pub use author::{Cases, Reference};
#[cfg(target_os = "linux")]
pub use checker::{Checker, Options};
#[cfg(target_os = "linux")]
pub use report::{Fault, Report};

/// What the command and the Python package use. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::author::script::{SOURCE, Script};
    pub use crate::inputs::recipe::{Recipe, dtypes};
}
