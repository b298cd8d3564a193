#![no_main]
#![allow(dead_code, reason = "the parser is private to its crate, so its file is built in here")]

#[path = "../../../crates/opdock-extensions/src/schema.rs"]
mod schema;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(schema) = schema::Schema::parse(text) {
        assert!(schema.arguments.iter().all(|it| !it.name.is_empty() && text.contains(&it.name)));
    }
});
