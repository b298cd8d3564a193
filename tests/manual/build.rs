//! Cuts the Rust examples out of the pages, and out of their released editions. One with a
//! `main` is a program, and the rest are parts of one plugin.

use std::collections::HashSet;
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
    let (mut programs, mut plugin, mut seen) = (String::new(), String::new(), HashSet::new());
    let released = PAGES.map(|page| Path::new("../released").join(page));
    let pages = PAGES.map(|page| Path::new("../..").join(page));
    for path in pages.into_iter().chain(released.into_iter().filter(|page| page.exists())) {
        println!("cargo::rerun-if-changed={}", path.display());
        let text = fs::read_to_string(&path)?;
        let mut lines = text.lines().zip(1..);
        while let Some((_, line)) = lines.find(|(text, _)| text.starts_with("```rust")) {
            let code = lines.by_ref().take_while(|(text, _)| *text != "```");
            let code: String = code.flat_map(|(text, _)| [text, "\n"]).collect();
            if !seen.insert(code.clone()) {
                continue;
            } else if !code.contains("fn main(") {
                plugin += &code;
                continue;
            }
            let stem = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
            let edition = if path.starts_with("../released") { "released_" } else { "" };
            let test = format!("#[test] fn runs() {{ crate::run({code:?}, main) }}");
            programs += &format!("mod {edition}{stem}_line_{line} {{\n{code}{test}\n}}\n");
        }
    }
    assert!(!programs.is_empty(), "the pages have no programs");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    fs::write(out.join("programs.rs"), programs)?;
    fs::write(out.join("plugin.rs"), plugin)
}
