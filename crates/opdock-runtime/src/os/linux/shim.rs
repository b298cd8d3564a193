//! Makes the runtime visible to libraries, as if the program had linked `libtvm_ffi.so`.

use super::stub::Stub;
use super::{bytes_in_segment_from, host_provides};
use crate::modules::context::{exported_symbols, kernel_functions};
use crate::os::unix::{Handle, global_symbol};
use crate::os::{Binding, LibraryFile, RUNTIME_PROBE, Symbol, is_runtime_in_use};
use object::elf::DT_SONAME;
use opdock_core::{Context, Result, ensure};
use std::sync::atomic::{AtomicBool, Ordering};

pub(super) const RUNTIME_NAME: &str = "libtvm_ffi.so";

fn install(stub: &Stub<'_>, label: &str) -> Result<()> {
    // SAFETY: these stubs have no code and need no library, and `provide_abi` has the lock.
    unsafe { stub.load(label, Binding { global: true, ..Binding::default() }) }
}

#[inline(never)]
fn install_runtime() -> Result<()> {
    let texts = vec![(DT_SONAME, RUNTIME_NAME.as_bytes())];
    install(&Stub { texts, symbols: exported_symbols().collect() }, RUNTIME_NAME)
}

/// Whether a call to the ABI from a library would now reach the runtime in use.
fn reaches_us() -> bool {
    // A loader that ignores `SHN_ABS` would give an address that is not mapped.
    let probe = global_symbol(RUNTIME_PROBE).filter(|it| bytes_in_segment_from(*it).is_some());
    // SAFETY: the ABI owns the name.
    probe.is_some_and(|probe| unsafe { is_runtime_in_use(probe) })
}

/// Provides what `library` needs of the runtime. The caller holds the loader's lock.
pub(crate) fn provide_abi(library: &LibraryFile) -> Result<()> {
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
        PROVIDED.store(true, Ordering::Relaxed);
    }
    // These are offered only to a library that has no other source for them, since they would
    // take the place of those in TVM's own runtime library.
    let lacks = |symbol: Symbol<'_>| {
        symbol.is_required() && symbol.name.starts_with(b"TVMBackend") && !host_provides(symbol)
    };
    if library.symbols().any(lacks)
        && !library.needed().any(|name| name.starts_with(b"libtvm_runtime"))
    {
        install(
            &Stub { symbols: kernel_functions().collect(), ..Stub::default() },
            "kernel services",
        )?;
    }
    Ok(())
}
