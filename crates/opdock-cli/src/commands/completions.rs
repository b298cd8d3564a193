//! `opdock completions`.

use crate::{Cli, output};
use clap::CommandFactory;
use clap_complete::Shell;

/// Print a script that makes a shell complete opdock's commands and options
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(opdock completions bash)    # in ~/.bashrc
  source <(opdock completions zsh)     # in ~/.zshrc, after compinit
  opdock completions fish > ~/.config/fish/completions/opdock.fish")]
pub struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> opdock::Result<()> {
        // The generator would panic on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "opdock", &mut script);
        output::print(script.trim_ascii_end())
    }
}
