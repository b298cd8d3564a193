//! Loads a plugin's libraries and finds its ops' functions, without registering the ops.

use super::isolation::{IsolatedLibrary, Pool};
use super::located::{Located, in_real_folder, name_of_file};
use super::{BuildFiles, InstallOptions, source};
use crate::metadata::Signature;
use crate::ops::schema::KernelArg;
use crate::ops::{Declaration, FunctionName, Manifest, Schema};
use crate::packs::Variant;
use crate::{Context, Function, LoadOptions, Module, Result, fail};
use opdock_runtime::Library;
use std::path::{Path, PathBuf};

/// TVM's kernels assume this of their tensors, without checking, and crash on less.
const TVM_ALIGNMENT: usize = 64;

/// One of a plugin's libraries, wherever it runs.
#[derive(Clone)]
pub(super) enum Loaded {
    Here(Library, Module),
    InWorkers(IsolatedLibrary),
}

/// A function, with its documentation and its metadata.
pub(super) type Described = (Function, Option<String>, Option<String>);

impl Loaded {
    pub(super) fn function(&self, name: &str) -> Result<Described> {
        match self {
            Self::Here(_, module) => Ok((
                module.function(name)?,
                module.doc(name).ok().flatten(),
                module.metadata(name).ok().flatten(),
            )),
            Self::InWorkers(library) => library.function(name),
        }
    }

    fn is_compiled_by_tvm(&self) -> bool {
        match self {
            Self::Here(library, _) => library.is_compiled_by_tvm(),
            Self::InWorkers(library) => library.is_compiled_by_tvm,
        }
    }

    fn sha256(&self) -> Result<&str> {
        match self {
            Self::Here(library, _) => library.file().sha256(),
            Self::InWorkers(library) => Ok(&library.files[0].1),
        }
    }

    /// Checks its support libraries against the pack, only now, as the system's loader opens those.
    fn check_supports(&self, variant: &Variant) -> Result<()> {
        let in_pack =
            |path: &Path| in_real_folder(path).filter(|it| it.starts_with(variant.folder()));
        match self {
            Self::Here(library, _) => (library.supports().iter())
                .filter_map(|it| Some((in_pack(it.path_as_part()?)?, it.file())))
                .try_for_each(|(path, file)| variant.check(&path, file.sha256()?)),
            Self::InWorkers(library) => (library.files.iter())
                .filter_map(|(path, sha256)| Some((in_pack(path)?, sha256)))
                .try_for_each(|(path, sha256)| variant.check(&path, sha256)),
        }
    }

    fn manifest(&self) -> Result<Option<Manifest>> {
        match self {
            Self::Here(library, _) => {
                source::from_symbols(library.manifest_parts(Manifest::SYMBOL_PREFIX))
            }
            Self::InWorkers(library) => {
                source::from_symbols(library.manifest_parts.iter().map(|it| it.to_vec()))
            }
        }
    }
}

/// Refuses a kernel whose metadata names too few or too many arguments, or the op's in another
/// order, or says that it writes an input which is not `mut`.
fn check_kernel(
    schema: &Schema,
    args: &[KernelArg],
    function: &str,
    metadata: Option<String>,
) -> Result<()> {
    let Some(Signature { params, .. }) = metadata.and_then(|it| Signature::parse(&it)) else {
        return Ok(());
    };
    let Some(names) = params.iter().map(|it| it.name.clone()).collect::<Option<Vec<_>>>() else {
        return Ok(());
    };
    let given: Vec<&str> = args.iter().map(|arg| schema.name_of(*arg)).collect();
    if names.len() != given.len() {
        let (names, given) = (names.join(", "), given.join(", "));
        fail!(TypeError, "`{function}` takes ({names}), but would be given ({given})");
    }
    for (at, arg) in args.iter().enumerate().filter(|(at, _)| params[*at].is_written == Some(true))
    {
        if let KernelArg::Param(own) = arg
            && !schema.params()[*own].is_written()
            && names[at] == given[at]
        {
            fail!(TypeError, "`{function}` writes `{}`: mark that `mut`", given[at]);
        }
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
    pool: Option<&'a Pool>,
    variant: Option<&'a Variant>,
    /// By the path that the manifest gives for each. Several may be one library.
    loaded: Vec<(PathBuf, Loaded)>,
}

impl Libraries<'_> {
    /// # Safety
    /// As for `Module::load`.
    unsafe fn load_file(&self, path: &Path, options: LoadOptions) -> Result<Loaded> {
        // SAFETY: the caller trusts the library's code, whether it runs here or in workers.
        unsafe {
            match self.pool {
                Some(pool) => pool.load(path, options).map(Loaded::InWorkers),
                None => options
                    .load_library(path)
                    .map(|(library, module)| Loaded::Here(library, module)),
            }
        }
    }

    /// # Safety
    /// As for `Module::load`.
    unsafe fn load(&mut self, path: &Path, options: LoadOptions) -> Result<Loaded> {
        let path = self.folder.join(path);
        if let Some((_, loaded)) = self.loaded.iter().find(|(known, _)| *known == path) {
            return Ok(loaded.clone());
        }
        let pinned = self.variant.map(|it| it.sha256_of(&path)).transpose()?;
        let options = pinned.into_iter().fold(options, LoadOptions::sha256);
        let options = options.for_plugin(self.options.is_reload);
        let options = if self.options.reloadable { options.private_copy(true) } else { options };
        // SAFETY: the caller trusts the code of each of the plugin's libraries.
        let loaded = unsafe { self.load_file(self.options.locate(&path)?, options) }?;
        self.variant.map_or(Ok(()), |variant| loaded.check_supports(variant))?;
        self.loaded.push((path, loaded.clone()));
        Ok(loaded)
    }

    /// Finds an op's functions. The main library has been loaded first.
    ///
    /// # Safety
    /// As for `Module::load`.
    unsafe fn resolve(
        &mut self,
        declaration: Declaration<FunctionName>,
    ) -> Result<Declaration<Function>> {
        let (label, mut is_from_tvm) = (format!("op `{}`", declaration.schema.name()), false);
        let (schema, args) = (declaration.schema.clone(), declaration.kernel_args()?);
        let kernels: Vec<FunctionName> =
            declaration.kernels.iter().map(|(_, it)| it.clone()).collect();
        let find = |symbol: FunctionName| {
            let library = match &symbol.library {
                // SAFETY: the caller trusts the code of each library that the manifest names.
                Some(other) => unsafe { self.load(other, LoadOptions::new()) }?,
                None => self.loaded[0].1.clone(),
            };
            is_from_tvm |= library.is_compiled_by_tvm();
            let (function, _, metadata) = library.function(&symbol.function)?;
            if kernels.contains(&symbol) {
                check_kernel(&schema, &args, &symbol.function, metadata)?;
            }
            Ok(function)
        };
        let mut resolved = declaration.resolve(find).context(|| label)?;
        if is_from_tvm {
            resolved.alignment.get_or_insert(TVM_ALIGNMENT);
        }
        Ok(resolved)
    }
}

/// What one build of a plugin holds.
#[doc(hidden)]
pub struct Contents {
    pub name: String,
    pub version: Option<String>,
    /// With a pool, their functions are its workers'.
    pub ops: Vec<Declaration<Function>>,
    pub(super) sha256: String,
    pub(super) main: Loaded,
    pub(super) files: BuildFiles,
}

impl Contents {
    /// Loads a build, into `pool` if there is one. `name` is that of the plugin which it replaces.
    /// `check_name` is asked about the plugin's name as early as that is known.
    ///
    /// # Safety
    /// As for `InstallOptions::install`.
    pub unsafe fn load(
        located: Located,
        options: &InstallOptions,
        pool: Option<&Pool>,
        name: Option<&str>,
        check_name: fn(&str) -> Result<()>,
    ) -> Result<Self> {
        let chosen = name.or(options.name.as_deref()).map(str::to_owned).or(located.name());
        chosen.as_deref().map_or(Ok(()), check_name)?;
        let (main, way_to_entry) = (located.library(), located.way_to_entry());
        let (path, variant) = (&located.entry, located.variant.as_ref());
        let (beside, text) = located.manifest.unzip();

        let folder = path.parent().unwrap_or(path);
        let mut libraries = Libraries { folder, options, pool, variant, loaded: Vec::new() };
        for first in &options.first {
            // SAFETY: the caller trusts the code of the libraries given to `with_library`.
            unsafe { libraries.load_file(first, LoadOptions::new().global(true)) }?;
        }
        // SAFETY: the caller trusts the code of the plugin's main library.
        let main = unsafe { libraries.load(&main, options.load.clone()) }?;
        let sha256 = variant.map_or_else(|| main.sha256(), |it| Ok(it.sha256()))?.to_owned();
        let manifest = if beside.is_some() { beside } else { main.manifest()? };

        let name = chosen.or(manifest.as_ref().map(|manifest| manifest.name.clone()));
        let name = name.unwrap_or_else(|| name_of_file(path));
        check_name(&name)?;
        let (version, declared) = manifest.map(|manifest| (manifest.version, manifest.ops)).unzip();
        // SAFETY: the caller trusts the code of each library that the manifest names.
        let ops = declared.into_iter().flatten().map(|it| unsafe { libraries.resolve(it) });
        let ops = ops.collect::<Result<_>>()?;

        let manifest = text.map(|text| (path.into(), text));
        let mut files = BuildFiles { way_to_entry, manifest, ..Default::default() };
        for (path, loaded) in libraries.loaded {
            match loaded {
                Loaded::Here(library, _) => files.libraries.push((path, library)),
                Loaded::InWorkers(_) => files.in_workers.push(path),
            }
        }
        Ok(Self { name, version, ops, sha256, main, files })
    }
}
