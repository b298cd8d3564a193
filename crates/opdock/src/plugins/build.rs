//! One loaded build of a plugin.

use super::{BuildFiles, GLOBAL_PREFIX, InstallOptions, Installation, Plugin, source};
use crate::ops::schema::KernelArg;
use crate::ops::{self, Declaration, Manifest, Op, Schema, Symbol};
use crate::registry::Global;
use crate::{
    Call, Callable, Context, Function, LoadOptions, Map, Module, Registrations, Result, Value, fail,
};
use opdock_runtime::{Library, Owner};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// TVM's kernels assume this of their tensors, without checking, and crash on less.
const TVM_ALIGNMENT: usize = 64;

pub(super) struct Build {
    pub(super) plugin: Plugin,
    pub(super) version: Option<String>,
    pub(super) module: Module,
    pub(super) ops: Vec<Op>,
    /// The position of each op, by its own name and by its full one.
    op_positions: HashMap<String, usize>,
    pub(super) files: Arc<BuildFiles>,
    /// Owns the ops and the build's own global.
    owner: Owner,
    functions: HashMap<String, Function>,
}

/// As a global function, a plugin returns its module.
impl Callable for Build {
    fn call(&self, _: Call<'_>) -> Result<Value> {
        Ok(self.module.clone().into())
    }
}

/// `libmy.kernels.so.1` gives `my`.
fn name_of_file(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.split('.').find(|part| !part.is_empty()).unwrap_or_default();
    let stem =
        stem.strip_prefix("lib").filter(|rest| !rest.is_empty() && *rest != "rary").unwrap_or(stem);
    stem.replace(|c: char| !c.is_alphanumeric() && c != '-', "_")
}

/// A link such as `current` may move on, and a build must keep to the folder that it came from.
fn in_real_folder(path: &Path) -> Option<PathBuf> {
    let folder = path.parent().filter(|_| cfg!(unix))?.canonicalize().ok()?;
    Some(folder.join(path.file_name()?))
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

/// Refuses a kernel whose metadata names too few or too many arguments, or the op's in another order.
fn check_kernel(
    schema: &Schema,
    args: &[KernelArg],
    module: &Module,
    function: &str,
) -> Result<()> {
    let names = || {
        let metadata: Map =
            crate::json::parse(&module.metadata(function).ok()??).ok()?.get().ok()?;
        metadata.get("param_names").ok()??.get::<Vec<String>>().ok()
    };
    let Some(names) = names() else { return Ok(()) };
    let given: Vec<&str> = args.iter().map(|arg| schema.name_of(*arg)).collect();
    if names.len() != given.len() {
        let (names, given) = (names.join(", "), given.join(", "));
        fail!(TypeError, "`{function}` takes ({names}), but would be given ({given})");
    }
    let has_all = given.iter().all(|arg| names.iter().any(|name| name == arg));
    match schema.find_misplaced(args, &names).filter(|_| has_all) {
        Some((_, problem)) => {
            fail!(TypeError, "in `{function}`, {problem}; correct it, or give `args`")
        }
        None => Ok(()),
    }
}

/// Loads a build's libraries as they are asked for.
struct Libraries<'a> {
    folder: &'a Path,
    options: &'a InstallOptions,
    is_reload: bool,
    /// By the path that the manifest gives for each. Several may be one library.
    loaded: Vec<(PathBuf, Library, Module)>,
}

impl Libraries<'_> {
    /// # Safety
    /// As for `Module::load`.
    unsafe fn load(&mut self, path: &Path, options: LoadOptions) -> Result<(Library, Module)> {
        let path = self.folder.join(path);
        if let Some((_, library, module)) = self.loaded.iter().find(|(known, ..)| *known == path) {
            return Ok((library.clone(), module.clone()));
        }
        let options = options.for_plugin(self.is_reload);
        let options = if self.options.reloadable { options.private_copy(true) } else { options };
        // SAFETY: the caller vouches for the plugin's libraries.
        let (library, module) = unsafe { options.load_library(self.options.locate(&path)?) }?;
        self.loaded.push((path, library.clone(), module.clone()));
        Ok((library, module))
    }

    /// Finds an op's functions. The main library has been loaded first.
    ///
    /// # Safety
    /// As for `Module::load`.
    unsafe fn resolve(
        &mut self,
        declaration: Declaration<Symbol>,
    ) -> Result<Declaration<Function>> {
        let (label, mut is_from_tvm) = (format!("op `{}`", declaration.schema.name()), false);
        let (schema, args) = (declaration.schema.clone(), declaration.kernel_args()?);
        let kernels: Vec<Symbol> = declaration.kernels.iter().map(|(_, it)| it.clone()).collect();
        let find = |symbol: Symbol| {
            let (library, module) = match &symbol.library {
                // SAFETY: the caller's promise.
                Some(other) => unsafe { self.load(other, LoadOptions::new()) }?,
                None => (self.loaded[0].1.clone(), self.loaded[0].2.clone()),
            };
            is_from_tvm |= library.is_compiled_by_tvm();
            if kernels.contains(&symbol) {
                check_kernel(&schema, &args, &module, &symbol.function)?;
            }
            module.function(&symbol.function)
        };
        let mut resolved = declaration.resolve(find).context(|| label)?;
        if is_from_tvm {
            resolved.alignment.get_or_insert(TVM_ALIGNMENT);
        }
        Ok(resolved)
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
        let path =
            &in_real_folder(named).filter(|_| options.moved.is_none()).unwrap_or(named.into());
        let read = || source::read_file(options.locate(path)?);
        let (beside, text) = source::is_manifest(path).then(read).transpose()?.unzip();
        let chosen = plugin.map(Plugin::name).or(options.name.as_deref());
        // If the name is known already, a taken one is refused before any code runs.
        chosen
            .or(beside.as_ref().map(|manifest| manifest.name.as_str()))
            .map_or(Ok(()), check_free)?;

        let mut libraries = Libraries {
            folder: path.parent().unwrap_or(path),
            options,
            is_reload: plugin.is_some(),
            loaded: Vec::new(),
        };
        let main = beside.as_ref().and_then(|manifest| manifest.library.as_deref()).unwrap_or(path);

        // SAFETY: the caller's promise.
        let (library, module) = unsafe { libraries.load(main, options.load.clone()) }?;
        let manifest = match beside {
            None => source::from_symbols(
                library.constants(Manifest::SYMBOL_PREFIX).into_iter().map(|(_, text)| text),
            )?,
            beside => beside,
        };

        let name = chosen
            .or(manifest.as_ref().map(|manifest| manifest.name.as_str()))
            .map_or_else(|| name_of_file(path), str::to_owned);
        check_free(&name)?;
        let (version, declarations) =
            manifest.map(|manifest| (manifest.version, manifest.ops)).unzip();

        let mut ops = Vec::new();
        for declaration in declarations.unwrap_or_default() {
            // SAFETY: the caller's promise.
            let declaration = unsafe { libraries.resolve(declaration) }?;
            let op = Op::new(&name, version.as_deref().unwrap_or_default(), declaration)?;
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
        let functions = module
            .function_names()?
            .into_iter()
            .map(|name| module.function(&name).map(|function| (name, function)));
        let loaded = libraries.loaded.into_iter().map(|(path, library, _)| (path, library));
        let files = BuildFiles {
            manifest: text.map(|text| (path.into(), text)),
            libraries: loaded.collect(),
        };
        files.distinct_libraries().for_each(|(_, library)| library.owner().add_user(owner));
        let names =
            |(at, op): (usize, &Op)| [op.name(), op.schema().name()].map(|it| (it.into(), at));
        let build = Self {
            plugin: plugin.clone(),
            functions: functions.collect::<Result<_>>()?,
            owner: owner.clone(),
            op_positions: ops.iter().enumerate().flat_map(names).collect(),
            files: Arc::new(files),
            version,
            module,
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

    pub(super) fn function(&self, name: &str) -> Result<Function> {
        self.functions.get(name).cloned().map_or_else(|| self.module.function(name), Ok)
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
