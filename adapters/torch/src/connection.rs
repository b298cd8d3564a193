//! The PyTorch that is loaded.

use libloading::Library;
use opdock_core::{Result, error};
use opdock_torch_abi::Torch;
use std::path::Path;
use std::sync::OnceLock;

static TORCH: OnceLock<Torch> = OnceLock::new();

/// Finds the ABI through a library that links PyTorch. Only the first call that succeeds counts.
/// Fails if the library cannot be opened, or lacks a function of the stable ABI.
///
/// # Safety
/// The library is one of PyTorch's.
pub unsafe fn connect(path: &Path) -> Result<()> {
    // SAFETY: the library is PyTorch's, and stays open as long as the closure that has it.
    let torch = unsafe {
        let library = Library::new(path).map_err(|error| error!(ImportError, "{error}"))?;
        Torch::new(move |name| library.get(name.as_bytes()).ok().map(|it| *it))
    }?;
    _ = TORCH.set(torch);
    Ok(())
}

#[inline]
pub(crate) fn torch() -> Result<&'static Torch> {
    TORCH.get().ok_or_else(|| error!(RuntimeError, "PyTorch has not been connected"))
}
