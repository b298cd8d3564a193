//! Ops as custom ops of ONNX Runtime, on the CPU. The manual's `frameworks.md` describes them.
//!
//! As a shared library, this is a custom-op library that installs the plugins whose paths are in
//! the session's config entry `opdock.plugins`. A program that links it registers plugins of its
//! own with [`register`].

mod api;
mod attributes;
mod definition;
mod domains;
mod kernel;
mod ports;
mod shapes;

pub use ports::why_refused;

use api::Api;
use opdock::ops::Op;
use opdock::plugins::{self, Plugin};
use opdock::{Result, ensure};
use opdock_adapter::without_panics;
use ort_sys::{OrtApiBase, OrtSessionOptions, OrtStatusPtr};
use std::cell::Cell;
use std::path::Path;
use std::sync::Mutex;

/// Adds the ops of one plugin to a session's options, under the plugin's name as their domain.
/// Fails with an `ImportError` if ONNX Runtime is too old, with a `ValueError` if there are no ops
/// or they are of several plugins, and if ONNX Runtime refuses them.
///
/// # Safety
/// The pointers are to ONNX Runtime's `OrtSessionOptions` and `OrtApiBase`.
pub unsafe fn register(
    options: *mut OrtSessionOptions,
    base: *const OrtApiBase,
    ops: &[Op],
) -> Result<()> {
    // SAFETY: the caller passes the live options and API base of one ONNX Runtime.
    unsafe { domains::add(Api::new(base)?, options, ops) }
}

thread_local! {
    static OFFERED: Cell<Option<Vec<Op>>> = const { Cell::new(None) };
}

/// Makes `RegisterCustomOps` add these ops while `body` runs, for bindings that hide the pointers.
pub fn offering<T>(ops: Vec<Op>, body: impl FnOnce() -> T) -> T {
    struct Withdraw;

    impl Drop for Withdraw {
        fn drop(&mut self) {
            OFFERED.set(None);
        }
    }

    OFFERED.set(Some(ops));
    let _afterwards = Withdraw;
    body()
}

/// # Safety
/// The plugin is trusted.
unsafe fn installed(path: &Path) -> Result<Plugin> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _alone = opdock::internal::lock(&ONE_AT_A_TIME);
    let file = path.canonicalize().ok();
    let is_it = |plugin: &Plugin| file.is_some() && plugin.path().canonicalize().ok() == file;
    // SAFETY: the caller trusts the code of the plugin at `path`.
    plugins::list()?.into_iter().find(is_it).map_or_else(|| unsafe { plugins::install(path) }, Ok)
}

/// What ONNX Runtime calls in a custom-op library.
///
/// # Safety
/// The pointers are ONNX Runtime's, and the plugins that the options name are trusted.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn RegisterCustomOps(
    options: *mut OrtSessionOptions,
    base: *const OrtApiBase,
) -> OrtStatusPtr {
    // SAFETY: the pointers are ONNX Runtime's, and whoever set `opdock.plugins` trusts their code.
    unsafe {
        let outcome = without_panics(|| {
            if let Some(ops) = OFFERED.take() {
                return register(options, base, &ops);
            }
            let paths =
                Api::new(base)?.config_entry(options, c"opdock.plugins")?.unwrap_or_default();
            let paths: Vec<_> =
                std::env::split_paths(&paths).filter(|it| !it.as_os_str().is_empty()).collect();
            ensure!(
                !paths.is_empty(),
                ValueError,
                "first set the session's config entry `opdock.plugins` to the paths of plugins"
            );
            let all =
                paths.iter().map(|path| installed(path)?.ops()).collect::<Result<Vec<_>>>()?;
            all.iter().try_for_each(|ops| register(options, base, ops))
        });
        Api::oldest(base).status(outcome)
    }
}
