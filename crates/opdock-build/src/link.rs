//! Links compiled code into a Rust program, from its `build.rs`.

use crate::error::Cannot;
use crate::progress::print_warnings;
use crate::tool::{self, Tool};
use crate::{Result, files};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

/// Links an object file, an archive, or a `.tar` of object files such as TVM exports, into the
/// package that is being built. The linker keeps all of it, although nothing refers to it.
///
/// Call it from `build.rs`, and put `opdock::link_symbols!();` beside the program's `main`. Fails
/// outside a build script, if the file cannot be read or is of another kind, or if `ar` fails.
///
/// ```no_run
/// opdock_build::link("syslib.tar")?;
/// # Ok::<(), opdock_build::Error>(())
/// ```
pub fn link(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let Some(out_dir) = tool::variable("OUT_DIR") else {
        fail!("cannot link {}: OUT_DIR is not set, so this is not a build script", path.display());
    };
    let bytes = read(path)?;
    let name = format!("opdock_{}", files::digest(path.as_os_str().as_encoded_bytes()));
    let folder = Path::new(&out_dir).join(&name);
    _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).cannot("make", &folder)?;

    let archive = folder.join(format!("lib{name}.a"));
    if bytes.starts_with(b"!<arch>\n") {
        fs::write(&archive, &bytes).cannot("write", &archive)?;
    } else {
        let objects = objects(path, &bytes, &folder)?;
        let mut ar = Tool::new("AR", "ar")?.command();
        tool::run(ar.arg("crs").arg(&archive).args(objects), "make an archive", &print_warnings)?;
    }
    println!("cargo::rerun-if-changed={}", path.display());
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=static:+whole-archive={name}");
    let mentions = |symbol: &str| bytes.windows(symbol.len()).any(|part| part == symbol.as_bytes());
    if ["__gxx_personality", "_ZNSt", "_Znwm"].into_iter().any(mentions) {
        println!("cargo::rustc-link-lib=stdc++");
    }
    Ok(())
}

/// TVM compresses its `.tar` files, although their names do not say so.
fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).cannot("read", path)?;
    if !bytes.starts_with(b"\x1f\x8b") {
        return Ok(bytes);
    }
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(&bytes[..]).read_to_end(&mut plain).cannot("unpack", path)?;
    Ok(plain)
}

fn is_object(bytes: &[u8]) -> bool {
    const RELOCATABLE: u8 = 1;
    bytes.starts_with(b"\x7fELF") && bytes.get(16) == Some(&RELOCATABLE)
}

/// Writes into `folder` the object files that `bytes` is or holds, under names of our own.
fn objects(path: &Path, bytes: &[u8], folder: &Path) -> Result<Vec<PathBuf>> {
    let mut members = Vec::new();
    if is_object(bytes) {
        members.push(bytes);
    } else if bytes.get(257..262) == Some(b"ustar") {
        for entry in tar::Archive::new(bytes).entries().cannot("unpack", path)? {
            let entry = entry.cannot("unpack", path)?;
            let rest = bytes.get(entry.raw_file_position() as usize..).unwrap_or_default();
            match rest.get(..entry.size() as usize) {
                Some([]) => {}
                Some(member) if is_object(member) => members.push(member),
                _ => fail!(
                    "cannot link {}: `{}` in it is not a whole object file",
                    path.display(),
                    entry.path_bytes().escape_ascii()
                ),
            }
        }
    }
    if members.is_empty() {
        fail!(
            "cannot link {}: expected an object file, an archive, or a .tar of object files",
            path.display()
        );
    }
    let write = |(at, member)| {
        let object = folder.join(format!("{at}.o"));
        fs::write(&object, member).cannot("write", &object).map(|()| object)
    };
    members.into_iter().enumerate().map(write).collect()
}
