//! One loaded build of a plugin.

use super::contents::{Contents, Loaded};
use super::isolation::{Pool, isolate};
use super::{BuildFiles, GLOBAL_PREFIX, HeldBuild, InstallOptions, Installation, Located, Plugin};
use crate::internal::{did_you_mean, listing};
use crate::ops::{self, Manifest, Op};
use crate::registry::Global;
use crate::{Call, Callable, Function, Module, Registrations, Result, Value, error, fail};
use opdock_runtime::{Library, Owner};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub(super) struct LoadedBuild {
    pub(super) plugin: Plugin,
    /// The path and the options that it was installed with.
    pub(super) named: PathBuf,
    pub(super) options: InstallOptions,
    /// The position of its path among the plugin's.
    pub(super) path_at: usize,
    pub(super) version: Option<String>,
    pub(super) sha256: String,
    pub(super) main: Loaded,
    /// The workers of an isolated plugin.
    pub(super) pool: Option<Pool>,
    pub(super) ops: Vec<Op>,
    /// The position of each op, by its own name and by its full one.
    op_positions: HashMap<String, usize>,
    pub(super) files: Arc<BuildFiles>,
    /// Owns the ops and the build's own global.
    owner: Owner,
    functions: HashMap<String, Function>,
    /// The functions that have been looked up in workers so far.
    found: Mutex<HashMap<String, Function>>,
}

/// As a global function, a plugin returns its module.
impl Callable for HeldBuild {
    fn call(&self, _: Call<'_>) -> Result<Value> {
        self.0.module().map(Value::from)
    }
}

/// Retires its workers, since its ops may be kept for long and are seldom called again.
impl Drop for LoadedBuild {
    fn drop(&mut self) {
        self.pool.iter().for_each(Pool::retire);
    }
}

fn check_free(name: &str) -> Result<()> {
    Manifest::check_name(name)?;
    match super::find(name) {
        Some(other) => fail!(
            ValueError,
            "the name `{name}` is taken by the plugin from {}: replace, reload or uninstall that, or choose another name",
            other.path().display()
        ),
        None => Ok(()),
    }
}

impl LoadedBuild {
    /// Loads and registers a build in `owner`'s transaction. `plugin` is the one it upgrades.
    ///
    /// # Safety
    /// As for `InstallOptions::install`.
    pub(super) unsafe fn load(
        located: Located,
        options: &InstallOptions,
        owner: &Owner,
        plugin: Option<&Plugin>,
    ) -> Result<HeldBuild> {
        let (named, pool) = (located.named.clone(), options.isolation.pool()?);
        // SAFETY: the caller trusts the plugin's libraries, and what its manifest says of them.
        let Contents { name, version, ops: declared, sha256, main, files } = unsafe {
            Contents::load(located, options, pool.as_ref(), plugin.map(Plugin::name), check_free)
        }?;
        let mut ops = Vec::new();
        for declared in declared {
            let declared =
                if pool.is_some() { isolate(&name, declared, |it| it)? } else { declared };
            let op = Op::new(&name, version.as_deref().unwrap_or_default(), declared)?;
            ops::register(&op)?;
            ops.push(op);
        }
        pool.iter().for_each(|pool| pool.set_plugin(&name, version.as_deref().unwrap_or_default()));

        let plugin = plugin.cloned().unwrap_or_else(|| {
            let global = format!("{GLOBAL_PREFIX}{name}");
            Plugin(Arc::new(Installation { name, global, paths: boxcar::Vec::new() }))
        });
        let (paths, path) = (&plugin.0.paths, options.locate(&named).unwrap_or(&named));
        let known = paths.iter().find(|(_, known)| *known == path);
        let path_at = known.map_or_else(|| paths.push(path.into()), |(at, _)| at);
        let mut functions = HashMap::new();
        if let Loaded::Here(_, module) = &main {
            for name in module.function_names()? {
                functions.insert(name.clone(), module.function(&name)?);
            }
        }
        files.distinct_libraries().for_each(|(_, library)| library.owner().add_user(owner));
        let names =
            |(at, op): (usize, &Op)| [op.name(), op.schema().name()].map(|it| (it.into(), at));
        let build = HeldBuild(Arc::new(Self {
            plugin: plugin.clone(),
            named,
            options: options.clone(),
            path_at,
            sha256,
            functions,
            found: Mutex::default(),
            owner: owner.clone(),
            op_positions: ops.iter().enumerate().flat_map(names).collect(),
            files: Arc::new(files),
            version,
            main,
            pool,
            ops,
        }));
        let holder = Function::from_callable(build.clone());
        Global::from_function(&plugin.0.global, holder).register().map(|()| build)
    }

    pub(super) fn find_op(&self, name: &str) -> Option<Op> {
        self.op_positions.get(name).map(|at| self.ops[*at].clone())
    }

    pub(super) fn op(&self, name: &str) -> Result<Op> {
        self.find_op(name).ok_or_else(|| {
            let names = || self.ops.iter().map(|op| op.schema().name());
            let hint = Some(did_you_mean(name.rsplit('.').next().unwrap_or(name), names()))
                .filter(|hint| !hint.is_empty());
            let hint = hint.unwrap_or_else(|| format!("; its ops are: {}", listing(names())));
            error!(LookupError, "the plugin `{}` has no op `{name}`{hint}", self.plugin.name())
        })
    }

    /// Where one of its files was read from.
    pub(super) fn place_of(&self, path: &Path) -> PathBuf {
        self.options.locate(path).unwrap_or(path).into()
    }

    fn libraries(&self) -> impl Iterator<Item = &Library> {
        self.files.distinct_libraries().map(|(_, library)| library)
    }

    pub(super) fn module(&self) -> Result<Module> {
        let Loaded::Here(_, module) = &self.main else {
            fail!(
                RuntimeError,
                "the plugin `{}` is isolated, so its module is in other processes: use its `function`",
                self.plugin.name()
            )
        };
        Ok(module.clone())
    }

    pub(super) fn function(&self, name: &str) -> Result<Function> {
        // A lock that is taken may stay so in the child of a `fork`, so nothing waits for it.
        let found = || self.found.try_lock().ok()?.get(name).cloned();
        if let Some(known) = self.functions.get(name).cloned().or_else(found) {
            return Ok(known);
        }
        let (function, ..) = self.main.function(name)?;
        if let (Some(_), Ok(mut found)) = (&self.pool, self.found.try_lock()) {
            found.insert(name.to_owned(), function.clone());
        }
        Ok(function)
    }

    pub(super) fn registrations(&self) -> Registrations {
        let mut all = Registrations::default();
        for own in self.libraries().map(|library| library.owner().registrations()) {
            all.globals.extend(own.globals);
            all.types.extend(own.types);
            all.system_symbols.extend(own.system_symbols);
        }
        [&mut all.globals, &mut all.types, &mut all.system_symbols]
            .into_iter()
            .for_each(|names| names.sort());
        all
    }

    /// Withdraws the build, and those of its libraries that no other plugin uses, which it returns.
    pub(super) fn withdraw(&self) -> Result<Vec<Library>> {
        self.owner.retire()?;
        let own: Vec<_> = self.libraries().filter(|it| !it.owner().has_users()).cloned().collect();
        own.iter().try_for_each(|library| library.owner().retire())?;
        Ok(own)
    }
}
