//! Answers prompts with a language model whose every tensor operation is an op of `../plugin`.

mod batch;
mod checkpoint;
mod hub;
mod model;

use anyhow::{Result, ensure};
use batch::{Batch, PAGE, Sequence};
use checkpoint::Checkpoint;
use clap::Parser;
use model::Model;
use opdock::{Tensor, plugins::InstallOptions};
use opdock_build::Build;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

/// Answers each prompt. All of them run as one batch.
#[derive(Parser)]
struct Options {
    #[arg(required = true)]
    prompts: Vec<String>,
    /// A Llama-style model: its name on Hugging Face, or its folder
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// The most tokens in an answer
    #[arg(long, default_value_t = 128)]
    max_tokens: usize,
    /// Draw each token from this many of the likeliest; 1 is greedy
    #[arg(long, default_value_t = 1)]
    top_k: usize,
    /// What the logits are divided by before a draw
    #[arg(long, default_value_t = 1.0, requires = "top_k")]
    temperature: f64,
    /// The same seed gives the same draws
    #[arg(long, default_value_t = 0, requires = "top_k")]
    seed: u64,
    /// Go on past the token that ends an answer
    #[arg(long)]
    ignore_end: bool,
    /// Print the token ids and the seconds and the build of each step as well, as JSON
    #[arg(long)]
    json: bool,
    /// Run the ops in a worker process, where a crash is only an error
    #[arg(long)]
    isolated: bool,
    /// Read paths of packs from stdin, and upgrade the ops to each while the model runs
    #[arg(long)]
    upgrades: bool,
    /// The ops: a pack, or a crate to build
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/plugin"))]
    plugin: PathBuf,
}

fn main() -> ExitCode {
    let result = run(&Options::parse()).inspect_err(|error| eprintln!("error: {error:#}"));
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn serve_upgrades() {
    for path in std::io::stdin().lines().map_while(Result::ok) {
        // SAFETY: whoever names the ops trusts them.
        match unsafe { InstallOptions::new().replace(true).install(&path) } {
            Ok(_) => eprintln!("upgraded to {path}"),
            Err(error) => eprintln!("the old build still serves: {error}"),
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let checkpoint = Checkpoint::open(&options.model)?;
    let (config, mut sequences, mut pages) = (&checkpoint.config, Vec::new(), 0);
    let context = config.max_position_embeddings;
    for prompt in &options.prompts {
        let prompt = checkpoint.encode(prompt)?;
        let (length, more) = (prompt.len(), options.max_tokens);
        ensure!(
            length.saturating_add(more) <= context,
            "a prompt of {length} tokens and --max-tokens {more} exceed the context of {context}"
        );
        pages += (length + more).div_ceil(PAGE);
        sequences.push(Sequence::new(prompt));
    }

    let mut path = options.plugin.clone();
    if opdock_build::is_source(&path) {
        path = Build::new([path]).run()?;
    }
    // SAFETY: whoever names the ops trusts them.
    let plugin = unsafe { InstallOptions::new().isolated(options.isolated).install(path) }?;
    let mut model = Model::new(&plugin, &checkpoint, pages)?;
    if options.upgrades {
        std::thread::spawn(serve_upgrades);
    }

    let (mut free_pages, mut random) = (0.., fastrand::Rng::with_seed(options.seed));
    let (mut running, mut seconds) = (Vec::from_iter(&mut sequences), Vec::new());
    let mut builds = Vec::new();
    while !running.is_empty() && seconds.len() < options.max_tokens {
        let start = Instant::now();
        // An upgrade takes effect between two steps.
        let build = plugin.hold()?;
        builds.push(build.sha256().to_owned());
        let logits = model.forward(&build, &Batch::next(&mut running, &mut free_pages)?)?;
        let draw = (&logits, options.top_k, options.temperature, random.u64(..));
        let ids: Tensor = build.op("sample")?.without_copies().call(draw)?.get()?;
        running.iter_mut().zip(ids.as_slice()?).for_each(|(each, &id)| each.tokens.push(id));
        running.retain(|each| options.ignore_end || !each.tokens.ends_with(&[config.eos_token_id]));
        seconds.push(start.elapsed().as_secs_f64());
    }

    let ids: Vec<_> = sequences.iter().map(Sequence::answer).collect();
    let answers = ids.iter().map(|ids| checkpoint.decode(ids)).collect::<Result<Vec<_>>>()?;
    if options.json {
        println!(
            "{}",
            serde_json::json!({ "answers": answers, "ids": ids, "seconds": seconds, "builds": builds })
        );
    } else {
        println!("{}", answers.join("\n---\n"));
    }
    Ok(())
}
