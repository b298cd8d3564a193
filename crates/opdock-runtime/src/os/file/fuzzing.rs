//! Lets the fuzzers reach the readers of other systems' files.

use super::{Format, LibraryFile, Source, mach_o::MachO, pe::Pe};
use opdock_core::Result;
use std::path::Path;

/// Whatever is accepted describes only bytes that the file has.
fn check<F: Format>(path: &Path) -> Result<()> {
    let source = Source::open(path)?;
    for symbol in F::read(&source, "x86_64")?.symbols() {
        assert!(symbol.offset.is_none_or(|at| source.check_within(at, symbol.size as u64).is_ok()));
    }
    Ok(())
}

#[doc(hidden)]
impl LibraryFile {
    pub const FUZZ_MACH_O: fn(&Path) -> Result<()> = check::<MachO>;
    pub const FUZZ_PE: fn(&Path) -> Result<()> = check::<Pe>;
}
