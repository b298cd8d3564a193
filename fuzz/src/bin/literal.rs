#![no_main]
#![allow(dead_code, reason = "the parser is private to its crate, so its file is built in here")]

#[path = "../../../crates/opdock-cli/src/literal.rs"]
mod literal;

libfuzzer_sys::fuzz_target!(|text: &str| {
    drop((literal::integer(text), literal::float(text)));
    // What a user types is held to stricter rules than the ABI's JSON.
    assert!(literal::json(text).is_err() || opdock::json::parse(text).is_ok());
});
