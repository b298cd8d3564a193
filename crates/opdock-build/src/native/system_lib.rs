//! Turns a plugin's object files into one that registers its exports in the system lib.

use crate::Result;
use crate::error::Cannot;
use crate::progress::Observer;
use crate::sources::Language;
use crate::tool::{self, Tool};
use opdock_abi::symbol::{DOC, FUNCTION, LIBRARY_BIN, LIBRARY_CTX, METADATA};
use std::path::{Path, PathBuf};

/// The name under which the system lib looks for `symbol`.
fn registered_name(symbol: &str, prefix: &str) -> Option<String> {
    if [LIBRARY_BIN, LIBRARY_CTX].contains(&symbol) {
        return Some(format!("{prefix}{symbol}"));
    }
    let mut kinds = [METADATA, DOC, FUNCTION].into_iter();
    kinds.find_map(|kind| Some(format!("{kind}{prefix}{}", symbol.strip_prefix(kind)?)))
}

fn is_plain(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub(super) fn combine(
    objects: &[PathBuf],
    link_flags: &[&str],
    prefix: &str,
    output: &Path,
    observer: Observer<'_>,
) -> Result<()> {
    if !is_plain(prefix) {
        fail!("the prefix `{prefix}` may have only ASCII letters, digits and `_`");
    }
    let mut nm = Tool::new("NM", "nm")?.command();
    let table =
        tool::run(nm.args(["-gP", "--defined-only"]).args(objects), "list the exports", observer)?;
    let table = String::from_utf8_lossy(&table);
    let mut source = "int TVMFFIEnvModRegisterSystemLibSymbol(const char*, void*);\n\
        __attribute__((constructor)) static void register_exports(void) {\n"
        .to_owned();
    for symbol in
        table.lines().filter_map(|line| line.split(' ').next()).filter(|name| is_plain(name))
    {
        if let Some(name) = registered_name(symbol, prefix) {
            source += &format!("  extern char {symbol}[];\n");
            source += &format!("  TVMFFIEnvModRegisterSystemLibSymbol(\"{name}\", {symbol});\n");
        }
    }
    let registration = output.with_file_name("register-exports.c");
    std::fs::write(&registration, source + "}\n").cannot("write", &registration)?;

    let mut cc = super::unit::compiler(Language::C)?.command();
    cc.args(["-fPIC", "-r", "-nostdlib"]).args(link_flags).arg(registration).args(objects);
    cc.arg("-o").arg(output);
    tool::run(&mut cc, "combine the object files", observer)?;
    // Two plugins in one program may then export the same name.
    let mut objcopy = Tool::new("OBJCOPY", "objcopy")?.command();
    objcopy.args(["--wildcard", "-L", &format!("{FUNCTION}*"), "-L", "__opdock_*"]).arg(output);
    tool::run(&mut objcopy, "hide the exports", observer).map(drop)
}
