//! The `opdock` command, as a library so that the Python package can carry it too.
//!
//! The command is what is promised. This library may change in any release.

mod argument;
mod bindings;
mod building;
mod callee;
mod catalog;
mod command_line;
mod commands;
mod library;
mod literal;
mod op_inputs;
mod op_listing;
mod output;
mod parameter;
mod placement;
mod progress;
mod protected;
mod save;
mod tensor_files;
mod tensor_outputs;
mod tensor_path;
mod to_json;
mod watch;

pub use command_line::CommandLine;

use clap::Parser;
use opdock::internal::excerpt;
use std::ffi::OsString;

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

/// Runs the command, and returns its exit status. Register the bundled backends first.
pub fn run(line: CommandLine) -> u8 {
    line.remember();
    // Past a limit on the size of files, a write then fails as it does on a full disk.
    #[cfg(unix)]
    // SAFETY: ignoring a signal runs no handler.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN)
    };
    match Cli::try_parse_from(words(&CommandLine::current().arguments)) {
        Ok(cli) => cli.command.run().inspect_err(output::report).is_err().into(),
        // clap would quote all of a long word.
        Err(usage) if usage.use_stderr() && usage.to_string().len() > 2000 => {
            usage.to_string().lines().take(20).map(excerpt).for_each(output::note);
            2
        }
        Err(usage) => usage.exit(),
    }
}

/// What clap parses. It would take `-1e-5` and `-Infinity` for options, so such an argument of
/// `call` gets a space before it, which JSON ignores.
fn words(arguments: &[OsString]) -> impl Iterator<Item = OsString> {
    let is_call = arguments.first().is_some_and(|command| command == "call");
    let spaced = arguments.iter().map(move |word| match word.to_str() {
        Some(text) if is_call && text.starts_with('-') && literal::is_json(text) => {
            format!(" {text}").into()
        }
        _ => word.clone(),
    });
    std::iter::once("opdock".into()).chain(spaced)
}
