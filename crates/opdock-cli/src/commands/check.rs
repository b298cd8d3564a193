//! `opdock check`. Each op is tried in a child process, which reports through a file.

use crate::checks::{self, Event};
use crate::library::{self, Loading};
use crate::placement::Placement;
use crate::{output, progress};
use opdock::{Context, Result, ensure, error, plugins};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

const HELP: &str =
    "Inputs are made up from each schema, empty and odd sizes included. The faults that are found:
crashes, hangs, writes outside a tensor, outputs left unwritten, inputs that are changed, kernels of
one op that disagree, and a backward op that does not match finite differences.

Examples:
  opdock check libnn.so
  opdock check demo.toml --op add_one --backend opencl";

/// In the child's environment: its report file, its op, and the library that was built for it.
const WORK: [&str; 3] = ["OPDOCK_CHECK_REPORT", "OPDOCK_CHECK_OP", "OPDOCK_CHECK_PLUGIN"];

/// Try each op of a plugin on made-up inputs, and report its faults
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Check {
    /// A library or a manifest, or a source file or a folder to build
    plugin: PathBuf,
    /// Check only this op (may be repeated)
    #[arg(long)]
    op: Vec<String>,
    /// The seconds after which one call counts as hung
    #[arg(long, value_name = "SECONDS", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    #[command(flatten)]
    placement: Placement,
    #[command(flatten)]
    loading: Loading,
}

impl Check {
    pub fn run(self) -> Result<()> {
        if let [Some(report), Some(op), Some(plugin)] = WORK.map(std::env::var_os) {
            return self.work(
                File::options().append(true).open(report)?,
                &op.to_string_lossy(),
                plugin.as_ref(),
            );
        }
        let plugin = library::built(&self.plugin)?;
        let names = self.chosen_ops(&plugin)?;
        let mut failed = 0;
        for (at, name) in names.iter().enumerate() {
            let shown =
                progress::show(format_args!("check {name} ({} of {})", at + 1, names.len()));
            let (summary, faults) = self.supervise(name, &plugin)?;
            drop(shown);
            failed += usize::from(!faults.is_empty());
            output::print(format!(
                "{} {name}: {summary}",
                if faults.is_empty() { "ok  " } else { "FAIL" }
            ))?;
            faults.iter().try_for_each(|fault| {
                output::print(format!("       {}", fault.replace('\n', "\n       ")))
            })?;
        }
        ensure!(failed == 0, AssertionError, "{failed} of {} ops have faults", names.len());
        Ok(())
    }

    /// Full names, read without running any of the plugin's code.
    fn chosen_ops(&self, plugin: &Path) -> Result<Vec<String>> {
        let manifest = plugins::read_manifest(plugin)?.filter(|manifest| !manifest.ops.is_empty());
        let manifest = manifest.ok_or_else(|| {
            error!(ValueError, "{} declares no ops: write a manifest for it", self.plugin.display())
        })?;
        let all: Vec<String> = manifest
            .ops
            .iter()
            .map(|op| format!("{}.{}", manifest.name, op.schema.name()))
            .collect();
        let find = |wanted: &String| {
            let found = all.iter().find(|name| {
                *name == wanted || name.split_once('.').is_some_and(|(_, op)| op == wanted)
            });
            found.cloned().ok_or_else(|| {
                error!(LookupError, "there is no op `{wanted}`; the ops are {}", all.join(", "))
            })
        };
        if self.op.is_empty() { Ok(all) } else { self.op.iter().map(find).collect() }
    }

    /// The child's part.
    fn work(&self, mut report: File, op: &str, plugin: &Path) -> Result<()> {
        let mut send = |event: Event| {
            let line = serde_json::to_string(&event).unwrap_or_default() + "\n";
            // If this fails, the parent sees no end to the report, and says so.
            _ = report.write_all(line.as_bytes());
        };
        let mut check = || {
            let backend = self.placement.open()?;
            self.loading.prepare()?;
            checks::check(&library::install(plugin)?.op(op)?, &backend, &mut send)
        };
        if let Err(error) = check() {
            send(Event::Fault(format!("cannot be checked: {error}")));
        }
        send(Event::Done);
        Ok(())
    }

    /// Waits for the child while its report grows. Says how it ended, or `None` if it hung.
    fn wait(&self, child: &mut Child, report: &File) -> Result<Option<std::process::ExitStatus>> {
        let (mut size, mut since) = (0, Instant::now());
        while since.elapsed().as_secs() < self.timeout {
            if let Some(status) = child.try_wait()? {
                return Ok(Some(status));
            }
            std::thread::sleep(Duration::from_millis(5));
            if std::mem::replace(&mut size, report.metadata()?.len()) != size {
                since = Instant::now();
            }
        }
        child.kill().and_then(|()| child.wait())?;
        Ok(None)
    }

    /// A summary of what was tried, and the faults.
    fn supervise(&self, op: &str, plugin: &Path) -> Result<(String, Vec<String>)> {
        let report = tempfile::NamedTempFile::new()?;
        let mut command = crate::Launch::current().command()?;
        command
            .args(&crate::Launch::current().arguments)
            .stdin(Stdio::null())
            .stdout(std::io::stderr());
        command.envs(WORK.into_iter().zip([report.path(), Path::new(op), plugin]));
        let status = self.wait(
            &mut command.spawn().context(|| "cannot start a child process")?,
            report.as_file(),
        )?;

        let (mut doing, mut calls, mut done) = ("loading".to_owned(), 0, false);
        let (mut faults, mut notes) = (Vec::new(), String::new());
        for event in std::fs::read_to_string(report.path())?
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
        {
            match event {
                Event::Calling(what) => (doing, calls) = (what, calls + 1),
                Event::Fault(fault) => faults.push(fault),
                Event::Note(note) => notes += &format!("\n       note: {note}"),
                Event::Done => (doing, done) = ("exiting".to_owned(), true),
            }
        }
        match status {
            None => faults.push(format!("hang: no answer in {} s, {doing}", self.timeout)),
            Some(status) if !status.success() || !done => {
                faults.push(format!("crash: the process ended with {status}, {doing}"))
            }
            Some(_) => {}
        }
        Ok((format!("{calls} calls{notes}"), faults))
    }
}
