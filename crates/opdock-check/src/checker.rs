//! Loads a plugin into a worker, and checks its ops one by one.

use crate::author::{Cases, Reference, saved};
use crate::case::Case;
use crate::examine::reference::{REFERENCE_FAILED, WRONG_RESULT};
use crate::examine::{self, Examiner, Place};
use crate::report::{Fault, Report};
use opdock::internal::{did_you_mean, listing};
use opdock::ops::Op;
use opdock::plugins::{self, Contents, InstallOptions};
use opdock::{Context, Result, Value, ensure, error, fail};
use opdock_worker::{Pool, Service};
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(20);

/// How to check a plugin.
#[derive(Clone, Default)]
pub struct Options {
    timeout: Option<Duration>,
    reference: Option<Reference>,
    cases: Option<Cases>,
    libraries: Vec<PathBuf>,
    backend: Option<String>,
    preparation: Option<(&'static Service, Vec<Value>)>,
    folder: Option<PathBuf>,
    source: Option<PathBuf>,
}

impl Options {
    /// The defaults: made-up inputs, on the CPU, and no reference.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long one call may take before it counts as hung. The default is 20 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Compares each kernel's results with these.
    pub fn reference(self, reference: Reference) -> Self {
        Self { reference: Some(reference), ..self }
    }

    /// Supplies inputs. An op that has some of these cases gets no made-up ones.
    pub fn cases(self, cases: Cases) -> Self {
        Self { cases: Some(cases), ..self }
    }

    /// See [`InstallOptions::with_library`].
    pub fn with_library(mut self, path: impl Into<PathBuf>) -> Self {
        self.libraries.push(path.into());
        self
    }

    /// Also checks the kernels for the device of a backend, which the worker creates.
    pub fn backend(self, config: impl Into<String>) -> Self {
        Self { backend: Some(config.into()), ..self }
    }

    /// Where the case of a fault is saved. The default is a folder in opdock's cache.
    pub fn save_in(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// What the worker runs before it creates the backend.
    #[doc(hidden)]
    pub fn preparation(self, service: &'static Service, args: Vec<Value>) -> Self {
        Self { preparation: Some((service, args)), ..self }
    }

    /// What the plugin was built from, for the command that repeats a fault.
    #[doc(hidden)]
    pub fn source(self, source: impl Into<PathBuf>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    /// Loads a pack, a library or a manifest into a worker. Nothing is registered here.
    ///
    /// Fails with an `OSError` if it cannot be read, a `ValueError` if it declares no ops, a
    /// `LookupError` if the reference or the cases name none of its ops, or the error of creating
    /// the backend. A plugin that cannot be loaded fails the check of each op instead.
    ///
    /// # Safety
    /// The plugin's code runs in another process, but with all the rights of this one.
    pub unsafe fn open(self, plugin: impl AsRef<Path>) -> Result<Checker> {
        let plugin = plugin.as_ref();
        let source = self.source.clone().unwrap_or(plugin.into());
        let manifest = plugins::read_manifest(plugin)?.filter(|it| !it.ops.is_empty());
        let manifest = manifest.ok_or_else(|| {
            error!(
                ValueError,
                "{} declares no ops with their shapes: write a manifest for it",
                source.display()
            )
        })?;
        let names: Vec<String> =
            manifest.ops.iter().map(|op| op.schema.name().to_owned()).collect();
        let referenced = self.reference.as_ref().map(|it| it.functions.keys().collect());
        for (what, given) in [
            ("the reference has", referenced),
            ("the cases have", self.cases.as_ref().map(Cases::names)),
        ] {
            let is_used =
                given.is_none_or(|given: Vec<_>| names.iter().any(|name| given.contains(&name)));
            ensure!(
                is_used,
                LookupError,
                "{what} nothing that is named as an op: {}",
                listing(&names)
            );
        }

        let pool = Pool::new(1, self.timeout.unwrap_or(TIMEOUT), None)?;
        self.preparation
            .iter()
            .try_for_each(|(service, args)| pool.prepare(service, args.clone()).map(drop))?;
        let place = examine::prepare(&pool, self.backend.as_deref())?;
        let options =
            self.libraries.iter().fold(InstallOptions::new(), InstallOptions::with_library);
        let located = plugins::Located::open(plugin, &options)?;
        // SAFETY: the caller trusts the plugin's code, which runs only in the pool's worker.
        let contents = unsafe { Contents::load(located, &options, Some(&pool), None, |_| Ok(())) };
        let positions = names.iter().cloned().zip(0..).collect();
        Ok(Checker {
            plugin: manifest.name,
            names,
            positions,
            contents,
            pool,
            place,
            source,
            options: self,
        })
    }
}

/// A plugin that is ready to be checked.
pub struct Checker {
    plugin: String,
    names: Vec<String>,
    positions: HashMap<String, usize>,
    contents: Result<Contents>,
    pool: Pool,
    place: Place,
    source: PathBuf,
    options: Options,
}

impl Checker {
    /// The full name of each op.
    pub fn ops(&self) -> Vec<String> {
        self.names.iter().map(|name| format!("{}.{name}", self.plugin)).collect()
    }

    /// An op's name as `plugin.op`, from that or `op`. Fails with a `LookupError` if there is none.
    pub fn full_name(&self, op: &str) -> Result<String> {
        let name = op.strip_prefix(&self.plugin).and_then(|it| it.strip_prefix('.')).unwrap_or(op);
        if !self.positions.contains_key(name) {
            let hint = did_you_mean(name, &self.names);
            fail!(LookupError, "there is no op `{op}`; the ops are {}{hint}", listing(self.ops()));
        }
        Ok(format!("{}.{name}", self.plugin))
    }

    fn examiner(&self, contents: &Contents, name: &str) -> Result<Examiner<'_>> {
        let declared = self.positions.get(name).and_then(|at| contents.ops.get(*at));
        let declared = declared
            .filter(|it| it.schema.name() == name)
            .ok_or("the plugin changed while it was loading")?;
        let version = contents.version.as_deref().unwrap_or_default();
        let timeout = self.options.timeout.unwrap_or(TIMEOUT);
        Examiner::new(
            &self.pool,
            &self.place,
            Op::new(&self.plugin, version, declared.clone())?,
            timeout,
        )
    }

    /// Checks one op. A fault is in the report, and is no error. Fails with a `LookupError` if
    /// there is no such op, a `TypeError` or a `ValueError` if a case or the reference does not fit
    /// it, and a `KeyboardInterrupt` if Ctrl-C is pressed in Python.
    pub fn check(&self, op: &str) -> Result<Report> {
        let op = self.full_name(op)?;
        let name = &op[self.plugin.len() + 1..];
        let contents = match &self.contents {
            Err(error) if error.kind() == "KeyboardInterrupt" => return Err(error.clone()),
            Err(error) => {
                let fault =
                    Some(Fault::new("not checked", format_args!("it cannot be loaded: {error}")));
                return Ok(Report { op, calls: 0, fault, notes: Vec::new() });
            }
            Ok(contents) => contents,
        };
        let mut examiner = self.examiner(contents, name)?;
        let backward = examiner.op.declaration().backward.clone();
        examiner.backward =
            backward.map(|name| self.examiner(contents, &name).map(Box::new)).transpose()?;
        if let Some(reference) = &self.options.reference {
            examiner.compare_with(reference);
        }
        let cases = self.options.cases.as_ref().map(|it| it.of(&examiner.op)).transpose()?;
        let found = examiner.search(cases.unwrap_or_default()).context(|| &op)?;
        let mut report = Report {
            op: op.clone(),
            calls: examiner.calls(),
            fault: None,
            notes: examiner.notes(),
        };
        if let Some((mut fault, case)) = found {
            match case.map(|case| self.save(&examiner.op, &case)).transpose() {
                Ok(path) => fault.case = path,
                Err(error) => report.notes.push(format!("its case cannot be saved: {error}")),
            }
            // Without the reference, the command would find nothing.
            let has_file = self.options.reference.as_ref().is_some_and(|it| it.path.is_some());
            let can_repeat = has_file || ![WRONG_RESULT, REFERENCE_FAILED].contains(&fault.kind);
            fault.command =
                fault.case.as_ref().filter(|_| can_repeat).map(|path| self.command(name, path));
            report.fault = Some(fault);
        }
        Ok(report)
    }

    fn save(&self, op: &Op, case: &Case) -> Result<PathBuf> {
        let path = match &self.options.folder {
            Some(folder) => {
                std::fs::create_dir_all(folder)
                    .context(|| format!("cannot make {}", folder.display()))?;
                folder.join(format!("{}.safetensors", op.name()))
            }
            None => {
                let source = BuildHasherDefault::<DefaultHasher>::default()
                    .hash_one(std::path::absolute(&self.source)?);
                opdock_cache::folder("faults-v1")?.join(format!(
                    "{}-{:08x}.safetensors",
                    op.name(),
                    source as u32
                ))
            }
        };
        saved::write(&path, op, case).map(|()| path)
    }

    fn command(&self, op: &str, case: &Path) -> String {
        let Options { reference, libraries, backend, timeout, .. } = &self.options;
        let path = |path: &Path| match path.to_string_lossy() {
            text if text.starts_with('-') => format!("./{text}"),
            text => text.into_owned(),
        };
        let mut words =
            vec![path(&self.source), "--op".into(), op.into(), "--cases".into(), path(case)];
        let mut add = |flag: &str, value: String| words.extend([flag.into(), value]);
        reference.iter().flat_map(|it| &it.path).for_each(|it| add("--reference", path(it)));
        libraries.iter().for_each(|it| add("--with", path(it)));
        backend.iter().for_each(|it| add("--backend", it.clone()));
        timeout.iter().for_each(|it| add("--timeout", it.as_secs_f64().to_string()));
        format!(
            "opdock check {}",
            shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
        )
    }
}
