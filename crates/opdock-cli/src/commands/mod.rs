//! One file for each command.

mod backends;
mod bench;
mod bindgen;
mod build;
mod cache;
mod call;
mod check;
mod completions;
mod diff;
mod inspect;
mod new;
mod pack;
mod run;

#[derive(clap::Subcommand)]
pub enum Command {
    New(new::New),
    Build(build::BuildCommand),
    Inspect(inspect::Inspect),
    Call(call::Call),
    Run(run::Run),
    Check(check::Check),
    Bench(bench::Bench),
    Pack(pack::Pack),
    Diff(diff::Diff),
    Backends(backends::Backends),
    Bindgen(bindgen::Bindgen),
    Cache(cache::Cache),
    Completions(completions::Completions),
}

impl Command {
    pub fn run(self) -> opdock::Result<()> {
        match self {
            Self::New(command) => command.run(),
            Self::Build(command) => command.run(),
            Self::Inspect(command) => command.run(),
            Self::Call(command) => command.run(),
            Self::Run(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Bench(command) => command.run(),
            Self::Pack(command) => command.run(),
            Self::Diff(command) => command.run(),
            Self::Backends(command) => command.run(),
            Self::Bindgen(command) => command.run(),
            Self::Cache(command) => command.run(),
            Self::Completions(command) => command.run(),
        }
    }
}
