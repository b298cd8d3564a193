//! The `opdock` command.

use opdock_cli::Launch;
use std::process::ExitCode;

fn main() -> opdock::Result<ExitCode> {
    opdock_cli::register_backends()?;
    let arguments = std::env::args_os().skip(1).collect();
    Ok(opdock_cli::run(Launch { interpreter: Vec::new(), arguments }).into())
}
