#![no_main]
#![allow(dead_code, reason = "the parser is private to its crate, so its file is built in here")]

#[path = "../../../crates/opdock/src/packs/fit.rs"]
mod fit;
#[path = "../../../crates/opdock/src/packs/format.rs"]
mod format;

use opdock::{Context, Result, ensure, error, ops};
use std::path::Path;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let file = opdock_fuzz::file_with(data);
    drop(format::Metadata::read(&file));
    for name in format::Index::read(&file).iter().flat_map(|(it, _)| it.variants.keys()) {
        assert!(Path::new(name).is_relative() && !name.split('/').any(|part| part == ".."));
        drop(fit::Machine::default().rank(name, || None));
    }
});
