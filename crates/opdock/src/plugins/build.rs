//! One loaded build of a plugin.

use super::contents::{Contents, Described, Loaded};
use super::isolation::{Pool, isolate};
use super::{BuildFiles, GLOBAL_PREFIX, InstallOptions, Installation, Plugin};
use crate::ops::{self, Manifest, Op};
use crate::registry::Global;
use crate::{Call, Callable, Function, Module, Registrations, Result, Value, fail};
use opdock_runtime::{Library, Owner};
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

pub(super) struct Build {
    pub(super) plugin: Plugin,
    pub(super) version: Option<String>,
    main: Loaded,
    /// The workers of an isolated plugin.
    pool: Option<Pool>,
    pub(super) ops: Vec<Op>,
    /// The position of each op, by its own name and by its full one.
    op_positions: HashMap<String, usize>,
    pub(super) files: Arc<BuildFiles>,
    /// Owns the ops and the build's own global.
    owner: Owner,
    functions: HashMap<String, Function>,
    /// Those that workers have been asked for.
    found: Mutex<HashMap<String, Function>>,
}

/// As a global function, a plugin returns its module.
impl Callable for Build {
    fn call(&self, _: Call<'_>) -> Result<Value> {
        self.module().map(Value::from)
    }
}

/// Its ops may be kept for long, and are seldom called again.
impl Drop for Build {
    fn drop(&mut self) {
        self.pool.iter().for_each(Pool::retire);
    }
}

fn check_free(name: &str) -> Result<()> {
    Manifest::check_name(name)?;
    match super::find(name) {
        Some(other) => fail!(
            ValueError,
            "the name `{name}` is taken by the plugin from {}: reload or uninstall that, or choose another name",
            other.path().display()
        ),
        None => Ok(()),
    }
}

impl Build {
    /// Loads and registers a build, inside `owner`'s transaction. `plugin` is given for a reload.
    ///
    /// # Safety
    /// As for `InstallOptions::install`.
    pub(super) unsafe fn load(
        named: &Path,
        options: &InstallOptions,
        owner: &Owner,
        plugin: Option<&Plugin>,
    ) -> Result<Plugin> {
        let pool = options.isolation.pool()?;
        // SAFETY: this function's contract is the same.
        let Contents { name, version, ops: declared, main, files } = unsafe {
            Contents::load(named, options, pool.as_ref(), plugin.map(Plugin::name), check_free)
        }?;
        let mut ops = Vec::new();
        for declared in declared {
            let declared =
                if pool.is_some() { isolate(&name, declared, |it| it)? } else { declared };
            let op = Op::new(&name, version.as_deref().unwrap_or_default(), declared)?;
            ops::register(&op)?;
            ops.push(op);
        }

        let plugin = plugin.cloned().unwrap_or_else(|| {
            let global = format!("{GLOBAL_PREFIX}{name}");
            Plugin(Arc::new(Installation {
                name,
                global,
                path: named.to_owned(),
                options: options.clone(),
            }))
        });
        let mut functions = HashMap::new();
        if let Loaded::Here(_, module) = &main {
            for name in module.function_names()? {
                functions.insert(name.clone(), module.function(&name)?);
            }
        }
        files.distinct_libraries().for_each(|(_, library)| library.owner().add_user(owner));
        let names =
            |(at, op): (usize, &Op)| [op.name(), op.schema().name()].map(|it| (it.into(), at));
        let build = Self {
            plugin: plugin.clone(),
            functions,
            found: Mutex::default(),
            owner: owner.clone(),
            op_positions: ops.iter().enumerate().flat_map(names).collect(),
            files: Arc::new(files),
            version,
            main,
            pool,
            ops,
        };
        Global::from_function(&plugin.0.global, Function::from_callable(build)).register()?;
        Ok(plugin)
    }

    pub(super) fn op(&self, name: &str) -> Option<Op> {
        self.op_positions.get(name).map(|at| self.ops[*at].clone())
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

    pub(super) fn describe(&self, function: &str) -> Result<Described> {
        self.main.function(function)
    }

    pub(super) fn function(&self, name: &str) -> Result<Function> {
        // A lock that is taken may stay so in the child of a `fork`, so nothing waits for it.
        let found = || self.found.try_lock().ok()?.get(name).cloned();
        if let Some(known) = self.functions.get(name).cloned().or_else(found) {
            return Ok(known);
        }
        let (function, ..) = self.describe(name)?;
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
