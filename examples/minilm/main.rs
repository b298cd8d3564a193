//! Embeds a sentence with all-MiniLM-L6-v2, compiled by TVM, and prints the vector as JSON.
//!
//! ```sh
//! python examples/minilm/compile.py model
//! cargo run --release --example minilm -- model "Native kernels without Python at run time."
//! ```

use opdock::{Module, Result, Tensor, ensure, fail};
use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

/// The model is compiled for this many tokens.
const LENGTH: usize = 32;

/// WordPiece, for ASCII text: each word is split into its longest known pieces.
fn tokenise(sentence: &str, vocabulary: &str) -> Result<Vec<i64>> {
    let ids: HashMap<&str, i64> = vocabulary.lines().zip(0..).collect();
    ensure!(sentence.is_ascii(), ValueError, "this example's tokeniser reads only ASCII");
    let spaced = |c: char| {
        if c.is_ascii_punctuation() { format!(" {c} ") } else { c.to_lowercase().to_string() }
    };
    let text = format!("[CLS] {} [SEP]", sentence.chars().map(spaced).collect::<String>());
    let mut tokens = Vec::new();
    for word in text.split_whitespace() {
        let mut start = 0;
        while start < word.len() {
            let mark = if start == 0 { "" } else { "##" };
            let piece =
                |end: usize| Some((end, *ids.get(&*format!("{mark}{}", &word[start..end]))?));
            let Some((end, id)) = (start + 1..=word.len()).rev().find_map(piece) else {
                fail!(ValueError, "the vocabulary cannot spell {word:?}");
            };
            tokens.push(id);
            start = end;
        }
    }
    ensure!(tokens.len() <= LENGTH, ValueError, "the sentence has over {LENGTH} tokens");
    Ok(tokens)
}

fn padded(values: &[i64]) -> Result<Tensor> {
    let mut tensor = Tensor::zeros::<i64>(&[1, LENGTH])?;
    tensor.as_mut_slice()?[..values.len()].copy_from_slice(values);
    Ok(tensor)
}

fn main() -> Result<()> {
    let [_, folder, sentence] = &std::env::args().collect::<Vec<_>>()[..] else {
        fail!(
            ValueError,
            "usage: minilm FOLDER SENTENCE, with a folder that compile.py has filled"
        );
    };
    let folder = Path::new(folder);
    // SAFETY: we trust TVM's runtime library, and the model that we compiled.
    let model = unsafe {
        Module::load(folder.join("libtvm_runtime.so"))?;
        Module::load(folder.join("minilm.so"))?
    };
    let machine: Module = model.function("vm_load_executable")?.call_as(())?;
    // The CPU, its first device, and the pooling allocator.
    machine.function("vm_initialization")?.call((1, 0, 2))?;
    let run = machine.function("main")?;

    let tokens = tokenise(sentence, &std::fs::read_to_string(folder.join("vocab.txt"))?)?;
    let (ids, mask, segments) = (padded(&tokens)?, padded(&vec![1; tokens.len()])?, padded(&[])?);
    let start = Instant::now();
    let states: Tensor = run.call_as((&ids, &mask, &segments))?;
    eprintln!("{} tokens in {:.0?}", tokens.len(), start.elapsed());

    let (width, states) = (states.shape()[2], states.as_slice::<f32>()?);
    let mean = |at: usize| {
        states[at..].iter().step_by(width).take(tokens.len()).sum::<f32>() / tokens.len() as f32
    };
    println!("{:?}", (0..width).map(mean).collect::<Vec<_>>());
    Ok(())
}
