//! `opdock check`.

use crate::library::{Loading, seconds};
use opdock::Result;
use std::path::PathBuf;
use std::time::Duration;

const HELP: &str =
    "Each kernel runs in a worker process, on inputs that are made up from its op's schema. The faults
that are found: crashes, hangs, reads and writes outside a tensor, outputs left unwritten, inputs
that are changed, results that are not repeatable or differ from another kernel's or the reference's,
and a backward op that does not match finite differences.

The functions in a Python file are named as the ops:
  def add_one(x): return x + 1                   for --reference
  def add_one(): yield [np.float32([1, 2])]      for --cases

Examples:
  opdock check libnn.so --reference reference.py
  opdock check demo.toml --op add_one --backend opencl";

/// Try each op of a plugin on made-up inputs, and report its faults
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Check {
    /// A library, a manifest or a pack, or a source file or a folder to build
    plugin: PathBuf,
    /// Check only this op (may be repeated)
    #[arg(long)]
    op: Vec<String>,
    /// A Python file whose functions give the right results from NumPy arrays
    #[arg(long, value_name = "FILE.py")]
    reference: Option<PathBuf>,
    /// Inputs in place of made-up ones: a Python file that yields them, or the saved case of a fault
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// The folder for the cases of faults; the default is in the cache
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// The seconds after which one call counts as hung [default: 20]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Also check the kernels for this backend's device, such as `opencl` or `cuda:1`
    #[arg(long, value_name = "CONFIG")]
    backend: Option<String>,
    /// Accepted, as `run` and `call` take it. A check is always isolated
    #[arg(long, hide = true)]
    isolated: bool,
    #[command(flatten)]
    loading: Loading,
}

impl Check {
    #[cfg(not(target_os = "linux"))]
    pub fn run(self) -> Result<()> {
        opdock::fail!(NotImplementedError, "checking runs kernels in workers, which need Linux")
    }

    #[cfg(target_os = "linux")]
    pub fn run(self) -> Result<()> {
        use crate::{CommandLine, library, output, progress};
        use opdock_check::{Cases, Options, internal::Script};

        let (plugin, python) = (library::built(&self.plugin)?, CommandLine::current().python());
        let reference = self.reference.map(|path| Script::open(&path, python)).transpose()?;
        let cases = self.cases.map(|path| Cases::open_with(&path, python)).transpose()?;
        let mut options = opdock_bundled::with_backends(Options::new()).source(&self.plugin);
        options = reference.into_iter().map(Into::into).fold(options, Options::reference);
        options = cases.into_iter().fold(options, Options::cases);
        options = self.save.into_iter().fold(options, Options::save_in);
        options = self.timeout.into_iter().fold(options, Options::timeout);
        options = self.backend.into_iter().fold(options, Options::backend);
        options = self.loading.libraries()?.into_iter().fold(options, Options::with_library);
        // SAFETY: naming a plugin is how the user says that it is trusted.
        let checker = unsafe { options.open(plugin) }?;

        let chosen = self.op.iter().map(|op| checker.full_name(op)).collect::<Result<Vec<_>>>()?;
        let (names, mut failed) = (if chosen.is_empty() { checker.ops() } else { chosen }, 0);
        for (at, name) in names.iter().enumerate() {
            let shown =
                progress::show(format_args!("check {name} ({} of {})", at + 1, names.len()));
            let report = checker.check(name)?;
            drop(shown);
            failed += usize::from(!report.has_passed());
            output::print(report.to_string())?;
        }
        opdock::ensure!(failed == 0, AssertionError, "{failed} of {} ops have faults", names.len());
        Ok(())
    }
}
