//! Constrained decoding with the unmodified library from XGrammar's wheel.
//!
//! Usage: `cargo run --release --example xgrammar -- PATH/libxgrammar_bindings.so`
//!
//! `bindings.rs` is the output of
//! `opdock bindgen LIB --only TokenizerInfo,GrammarCompiler,GrammarMatcher`.

#[rustfmt::skip]
mod bindings;

use bindings::{GrammarCompiler, GrammarMatcher, Library, TokenizerInfo};
use opdock::{Result, Tensor};

const SCHEMA: &str =
    r#"{"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}"#;
const VOCABULARY: [&str; 8] = ["</s>", "{", "}", "\"age\"", ": ", "4", "2", "x"];
const STOP: usize = 0;

/// Stands in for a language model. Left to itself, it would say `x` for ever.
fn score(token: usize, history: &[usize]) -> usize {
    match VOCABULARY[token] {
        "x" => 100,
        _ if history.contains(&token) => 0,
        "4" => 20,
        _ => token + 1,
    }
}

fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).ok_or("usage: xgrammar PATH/libxgrammar_bindings.so")?;
    // SAFETY: the user names XGrammar's library, and the mask that it writes is passed as `&mut`.
    let _library = unsafe { Library::load(path) }?;

    let tokenizer = TokenizerInfo::new(VOCABULARY.to_vec(), 0, VOCABULARY.len(), [STOP], false)?;
    let compiler = GrammarCompiler::new(&tokenizer, 1, true, -1, false)?;
    let grammar = compiler.compile_json_schema(SCHEMA, false, (), (), true, (), false)?;
    let matcher = GrammarMatcher::new(&grammar, (), false, -1, None)?;

    let mut mask = Tensor::zeros::<i32>(&[1, VOCABULARY.len().div_ceil(32)])?;
    let mut history = Vec::new();
    while !matcher.is_terminated()? {
        matcher.fill_next_token_bitmask(&mut mask, 0, false)?;
        let bits = mask.as_slice::<i32>()?;
        let allowed = (0..VOCABULARY.len()).filter(|id| bits[id / 32] >> (id % 32) & 1 == 1);
        let choices: Vec<&str> = allowed.clone().map(|id| VOCABULARY[id]).collect();
        let token = allowed.max_by_key(|id| score(*id, &history)).ok_or("no token is allowed")?;
        println!("{:<9} from {}", VOCABULARY[token], choices.join(" | "));
        matcher.accept_token(token as i64, false)?;
        history.push(token);
    }
    let text: String = history.iter().filter(|id| **id != STOP).map(|id| VOCABULARY[*id]).collect();
    println!("{text}");
    Ok(())
}
