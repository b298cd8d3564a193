//! The `opdock` command.

use opdock_cli::CommandLine;
use std::process::ExitCode;

fn main() -> opdock::Result<ExitCode> {
    opdock_bundled::register_backends()?;
    let arguments = std::env::args_os().skip(1).collect();
    Ok(opdock_cli::run(CommandLine { interpreter: Vec::new(), arguments }).into())
}
