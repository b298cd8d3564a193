//! The `opdock` command, as a library so that the Python package can carry it too.
//!
//! The command is what is promised. This library may change in any release.

mod argument;
mod bindings;
mod catalog;
mod checks;
mod commands;
mod inputs;
mod launch;
mod library;
mod npy;
mod numbers;
mod op_listing;
mod output;
mod placement;
mod progress;
#[doc(hidden)]
pub mod signature;
mod tensor_file;
mod to_json;
mod watch;

pub use launch::Launch;
pub use placement::register_backends;

use clap::Parser;

/// Builds, inspects and calls native ML kernels that speak the TVM FFI ABI.
#[derive(Parser)]
#[command(name = "opdock", version, after_help = EXAMPLE)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const EXAMPLE: &str = "Example:
  opdock new demo --lang c
  opdock call demo add_one @demo/x.npy out:float32:3";

/// Runs the command, and returns its exit status. Call [`register_backends`] first.
pub fn run(launch: Launch) -> u8 {
    let words = std::iter::once("opdock".into()).chain(launch.arguments.clone());
    let command = Cli::parse_from(words).command;
    launch.remember();
    command.run().inspect_err(output::report).is_err().into()
}
