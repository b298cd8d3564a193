//! Cuts the Rust examples out of the pages. One with a `main` is a program, and the rest are
//! parts of one plugin.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const PAGES: [&str; 7] = [
    "README.md",
    "docs/hosts.md",
    "docs/ops.md",
    "docs/backends.md",
    "docs/isolation.md",
    "docs/checking.md",
    "docs/upgrades.md",
];

fn main() -> io::Result<()> {
    let (mut programs, mut plugin) = (String::new(), String::new());
    for page in PAGES {
        let path = Path::new("../..").join(page);
        println!("cargo::rerun-if-changed={}", path.display());
        let text = fs::read_to_string(&path)?;
        let mut lines = text.lines().zip(1..);
        while let Some((_, line)) = lines.find(|(text, _)| text.starts_with("```rust")) {
            let code = lines.by_ref().take_while(|(text, _)| *text != "```");
            let code: String = code.flat_map(|(text, _)| [text, "\n"]).collect();
            if !code.contains("fn main(") {
                plugin += &code;
                continue;
            }
            let stem = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
            let test = format!("#[test] fn runs() {{ crate::run({code:?}, main) }}");
            programs += &format!("mod {stem}_line_{line} {{\n{code}{test}\n}}\n");
        }
    }
    assert!(!programs.is_empty(), "the pages have no programs");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    fs::write(out.join("programs.rs"), programs)?;
    fs::write(out.join("plugin.rs"), plugin)
}
