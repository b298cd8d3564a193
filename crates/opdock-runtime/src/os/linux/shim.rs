//! Makes the runtime visible to libraries, as if the program had linked `libtvm_ffi.so`.

use super::image::{Binding, Image, already_loaded};
use super::stub::Stub;
use super::{LibraryFile, host_defines};
use crate::modules::context::{exported_symbols, kernel_functions};
use libloading::os::unix::Library;
use object::elf::DT_SONAME;
use opdock_abi::{TVMFFITypeInfo, kTVMFFIObject};
use opdock_core::internal::calls;
use opdock_core::{Context, Result, ensure};
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) const RUNTIME_NAME: &str = "libtvm_ffi.so";

fn install(stub: &Stub<'_>, label: &str) -> Result<()> {
    // SAFETY: a stub has no code.
    unsafe { Image::open_unnamed(&stub.write(label)?, Binding { lazy: false, global: true }) }
        .map(drop)
}

/// Whether a call to the ABI from a library would now reach the runtime in use.
fn reaches_us() -> bool {
    type GetTypeInfo = unsafe extern "C" fn(i32) -> *const TVMFFITypeInfo;
    // A loader that ignores `SHN_ABS` would give an address that is not mapped, so it is checked.
    // SAFETY: the ABI gives the symbol this signature, and every runtime knows this type.
    unsafe {
        Library::this().get::<GetTypeInfo>(b"TVMFFIGetTypeInfo\0").is_ok_and(|get| {
            super::bytes_in_segment_from(*get as *mut _).is_some()
                && calls::TVMFFIGetTypeInfo(kTVMFFIObject)
                    .is_ok_and(|ours| ours == get(kTVMFFIObject))
        })
    }
}

/// Provides what `library` needs of the runtime. The caller holds the loader's lock.
pub(crate) fn provide_abi(library: &LibraryFile) -> Result<()> {
    static PROVIDED: AtomicBool = AtomicBool::new(false);
    if !PROVIDED.load(Ordering::Relaxed) {
        if already_loaded(RUNTIME_NAME.as_bytes(), libc::RTLD_GLOBAL).is_none() {
            let stub = Stub {
                texts: vec![(DT_SONAME, RUNTIME_NAME.as_bytes())],
                symbols: exported_symbols().collect(),
            };
            install(&stub, RUNTIME_NAME).context(|| "cannot provide the ABI to libraries")?;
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
    let lacks = |symbol: super::Symbol<'_>| {
        symbol.is_required() && symbol.name.starts_with(b"TVMBackend") && !host_defines(symbol.name)
    };
    if library.symbols().any(lacks)
        && !library.needed_libraries().iter().any(|name| name.starts_with("libtvm_runtime"))
    {
        install(
            &Stub { symbols: kernel_functions().collect(), ..Stub::default() },
            "kernel services",
        )?;
    }
    Ok(())
}
