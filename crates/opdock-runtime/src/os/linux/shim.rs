//! Makes the runtime visible to libraries, as if the program had linked `libtvm_ffi.so`.

use super::stub::Stub;
use super::{bytes_in_segment_from, host_provides};
use crate::modules::context::{exported_symbols, kernel_functions};
use crate::os::unix::{Handle, global_symbol};
use crate::os::{Dependency, LibraryFile, Opening, RUNTIME_PROBE, Symbol, is_runtime_in_use};
use object::elf::DT_SONAME;
use opdock_core::internal::REDIRECTED;
use opdock_core::{Context, Result, ensure};
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};

pub(super) const RUNTIME_NAME: &str = "libtvm_ffi.so";

fn install(stub: &Stub<'_>, label: &str) -> Result<()> {
    // SAFETY: these stubs need no library, and have only the runtime's own symbols.
    unsafe { stub.install(label) }
}

#[inline(never)]
fn install_runtime() -> Result<()> {
    let texts = vec![(DT_SONAME, RUNTIME_NAME.into())];
    install(&Stub { texts, symbols: exported_symbols().collect(), ..Stub::default() }, RUNTIME_NAME)
}

/// Exports the redirects under prefixed names, which a Rust plugin looks up before the plain ones.
fn install_redirects(redirects: &[(&str, *mut c_void)]) -> Result<()> {
    let names: Vec<_> = redirects.iter().map(|(name, _)| format!("{REDIRECTED}{name}")).collect();
    let symbols = names.iter().zip(redirects).map(|(name, (_, to))| (&**name, *to)).collect();
    install(&Stub { symbols, ..Stub::default() }, "redirects")
}

/// Whether a call to the ABI from a library would now reach the runtime in use.
fn reaches_us() -> bool {
    // A loader that ignores `SHN_ABS` would give an address that is not mapped.
    let probe = global_symbol(RUNTIME_PROBE).filter(|it| bytes_in_segment_from(*it).is_some());
    // SAFETY: any symbol named `TVMFFIGetTypeInfo` is that function of some runtime.
    probe.is_some_and(|probe| unsafe { is_runtime_in_use(probe) })
}

/// Provides what a library needs of the runtime. The caller holds the loader's lock.
pub(crate) fn provide_abi(opening: &Opening<'_>) -> Result<()> {
    static PROVIDED: AtomicBool = AtomicBool::new(false);
    if !PROVIDED.load(Ordering::Relaxed) {
        if Handle::if_loaded(RUNTIME_NAME.as_bytes(), libc::RTLD_GLOBAL, |_| ()).is_none() {
            install_runtime().context(|| "cannot provide the ABI to libraries")?;
        }
        ensure!(
            reaches_us(),
            RuntimeError,
            "libraries cannot reach opdock's runtime: either another {RUNTIME_NAME} was loaded after it \
             started, or the C library is older than glibc 2.28"
        );
        if crate::is_guest() {
            install_redirects(&crate::guest::redirects())?;
        }
        PROVIDED.store(true, Ordering::Relaxed);
    }
    // These are offered only to a library that has no other source for them, since they would
    // take the place of those in TVM's own runtime library.
    let lacks = |symbol: Symbol<'_>| {
        symbol.is_required() && symbol.name.starts_with(b"TVMBackend") && !host_provides(symbol)
    };
    let is_lacking = |library: &LibraryFile| library.symbols().any(lacks);
    let mut new = opening.dependencies.iter().filter_map(Dependency::new_file);
    if (is_lacking(opening.file) || new.any(is_lacking))
        && !opening.dependencies.iter().any(|needed| needed.name.starts_with("libtvm_runtime"))
    {
        install(
            &Stub { symbols: kernel_functions().collect(), ..Stub::default() },
            "kernel services",
        )?;
    }
    Ok(())
}
