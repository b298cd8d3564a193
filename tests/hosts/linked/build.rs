//! Links the C template, and the files that the test lists in `LINKED_FILES`.

use opdock_build::{Build, Result, link};
use std::env;

fn main() -> Result<()> {
    let source = "../../../crates/opdock-cli/templates/c/plugin.c";
    println!("cargo::rerun-if-changed={source}");
    println!("cargo::rerun-if-env-changed=LINKED_FILES");
    let cache = env::var_os("OUT_DIR").expect("Cargo's folder");
    link(Build::new([source]).system_lib("c_").cache_dir(cache).run()?)?;
    env::var_os("LINKED_FILES").iter().flat_map(env::split_paths).try_for_each(link)
}
