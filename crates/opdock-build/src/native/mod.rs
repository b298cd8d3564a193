//! Compiles and links C, C++ and CUDA, through the cache.

mod gpus;
mod headers;
mod linker;
mod plan;
mod preprocessed;
mod system_lib;
mod unit;

use crate::entry::CacheEntry;
use crate::error::Cannot;
use crate::lock::Lock;
use crate::progress::Observer;
use crate::sources::Native;
use crate::{Build, Built, Cache, Error, Result, files};
use linker::Linker;
use std::collections::{BTreeMap, BTreeSet};
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use tempfile::TempDir;
use unit::{Survey, Unit};

const OBJECT: &str = "unit.o";

pub(crate) fn build(
    build: &Build,
    sources: &Native,
    cache: &Cache,
    observer: Observer<'_>,
) -> Result<Built> {
    let given = build.includes.iter().map(|folder| folder.canonicalize().cannot("read", folder));
    let (given, tvm_ffi) = (given.collect::<Result<Vec<_>>>()?, headers::folders(build)?);
    let includes = [&given[..], &sources.includes, &[cache.include_dir()?], &tvm_ffi].concat();
    let units = sources.files.iter().map(|source| Unit::new(source, build, &includes));
    let units = units.collect::<Result<Vec<_>>>()?;
    let linker = Linker::new(build, sources, &units)?;

    let commands: Vec<_> = units.iter().map(Unit::command).collect();
    let id = files::digest(format!("{:?}", (env!("CARGO_PKG_VERSION"), commands, &linker)));
    let name = match build.system_lib {
        Some(_) => format!("{}.o", sources.name),
        None => format!("{DLL_PREFIX}{}{DLL_SUFFIX}", sources.name),
    };
    let recipe = Recipe { units: &units, linker, name, entry: CacheEntry(cache.builds().join(id)) };
    recipe.find_or_make(build, observer).map_err(|error| {
        let lacks_headers = tvm_ffi.is_empty() && error.0.contains("tvm/ffi/");
        if lacks_headers { Error(format!("{error}\n{}", headers::ADVICE)) } else { error }
    })
}

/// How a result is made, and where it is kept.
struct Recipe<'a> {
    units: &'a [Unit<'a>],
    linker: Linker<'a>,
    name: String,
    entry: CacheEntry,
}

/// What a recipe's result would depend on, at one moment.
struct State {
    units: Vec<Survey>,
    /// The cache key of the result. `None` if an input is unknown, so that it must be linked again.
    key: Option<String>,
    /// The stamp of each source, which changes at any write, even of the same text.
    stamps: BTreeMap<PathBuf, Option<String>>,
}

impl Recipe<'_> {
    fn find_or_make(&self, build: &Build, observer: Observer<'_>) -> Result<Built> {
        let find = |state: &State| self.entry.find(state.key.as_ref()?, &self.name);
        let mut state = self.state()?;
        if let Some(path) = find(&state) {
            return self.built(path, state);
        }
        let _lock = Lock::exclusive(&self.entry.0, build.should_stop)?;
        for _ in 0..3 {
            if let Some(path) = find(&state) {
                return self.built(path, state);
            }
            let workplace = self.entry.workplace()?;
            let (objects, has_compiled) = self.objects(&state, workplace.path(), observer)?;
            let output = workplace.path().join(&self.name);
            self.linker.link(&objects, &output, observer)?;

            let later = if has_compiled { Some(self.state()?) } else { None };
            let after = later.as_ref().unwrap_or(&state);
            // After an edit meanwhile, nobody knows which text the compiler saw.
            if self.stamps(&after.units) != state.stamps {
                state = self.state()?;
                continue;
            }
            let path = self.entry.store(&output, &self.name)?;
            let units = state.units.iter().zip(&after.units).zip(&objects);
            let units = units.map(|((before, after), object)| (&before.key, &after.key, object));
            for (before, after, result) in units.chain([(&state.key, &after.key, &path)]) {
                // A key can change with no edit, as with `__TIME__`. Such a key is not recorded.
                if let Some(key) = before.as_ref().filter(|_| before == after) {
                    self.entry.remember(key, result)?;
                }
            }
            return self.built(path, state);
        }
        fail!("cannot build {}: its sources keep changing while they are compiled", self.name)
    }

    fn state(&self) -> Result<State> {
        // Not in the cache if that can be helped, as it may be on a read-only disk.
        let builds = self.entry.0.with_file_name("");
        let scratch = TempDir::with_prefix("opdock-");
        let scratch = scratch.or_else(|_| TempDir::with_prefix_in("opdock-", &builds));
        let scratch = scratch.cannot_store(&builds)?;
        let units = self.units.iter().map(|unit| unit.survey(scratch.path()));
        let units = units.collect::<Result<Vec<_>>>()?;
        let keys: Option<String> = units.iter().map(|unit| unit.key.as_deref()).collect();
        let key = keys.filter(|_| self.linker.has_known_inputs()).map(files::digest);
        Ok(State { key, stamps: self.stamps(&units), units })
    }

    fn stamps(&self, units: &[Survey]) -> BTreeMap<PathBuf, Option<String>> {
        let sources = units.iter().flat_map(|unit| &unit.sources).chain(self.linker.given);
        sources.map(|file| (file.clone(), files::stamp(file))).collect()
    }

    /// The object file of each unit, and whether any had to be compiled.
    fn objects(
        &self,
        state: &State,
        workplace: &Path,
        observer: Observer<'_>,
    ) -> Result<(Vec<PathBuf>, bool)> {
        let (mut objects, mut has_compiled) = (Vec::new(), false);
        for (unit, survey) in self.units.iter().zip(&state.units) {
            let found = survey.key.as_ref().and_then(|key| self.entry.find(key, OBJECT));
            has_compiled |= found.is_none();
            let compile = || {
                let object = workplace.join(format!("unit-{}.o", objects.len()));
                unit.compile(&object, observer).and_then(|()| self.entry.store(&object, OBJECT))
            };
            objects.push(found.map_or_else(compile, Ok)?);
        }
        Ok((objects, has_compiled))
    }

    fn built(&self, path: PathBuf, state: State) -> Result<Built> {
        let units = state.units.into_iter().flat_map(|unit| [unit.sources, unit.named]).flatten();
        let inputs: BTreeSet<PathBuf> = units.chain(self.linker.inputs()).collect();
        let inputs = inputs.iter().map(|file| std::path::absolute(file).cannot("find", file));
        Ok(Built { path, inputs: inputs.collect::<Result<_>>()? })
    }
}
