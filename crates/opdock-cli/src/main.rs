//! The `opdock` command.

mod argument;
mod bindings;
mod catalog;
mod checks;
mod commands;
mod inputs;
mod library;
mod npy;
mod numbers;
mod op_listing;
mod output;
mod placement;
mod signature;
mod tensor_file;
mod to_json;
mod watch;

use clap::Parser;
use std::process::ExitCode;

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

fn main() -> ExitCode {
    let command = Cli::parse().command;
    match placement::register_backends().and_then(|()| command.run()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::report(&error);
            ExitCode::FAILURE
        }
    }
}
