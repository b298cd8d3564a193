//! The functions of the host's own binary that it can have a worker run.

use super::faults::set_doing;
use crate::link::os_error;
use opdock_core::internal::lock;
use opdock_core::{Bytes, Call, Function, Module, Result, Value, registry};
use opdock_ops::Manifest;
use opdock_runtime::{Library, LoadOptions, LoadedFile};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// A function that a pool's workers can run, once it is among the [`SERVICES`].
pub struct Service(pub(crate) fn(Call<'_>) -> Result<Value>);

/// Every [`Service`] in the binary.
#[linkme::distributed_slice]
pub static SERVICES: [Service];

impl Service {
    /// A service that runs `body`. Only a worker can call it, as it may load code.
    pub const fn new(body: fn(Call<'_>) -> Result<Value>) -> Self {
        Self(body)
    }

    pub(crate) fn position(&'static self) -> usize {
        let position = SERVICES.iter().position(|it| std::ptr::eq(it, self));
        position.expect("a service is declared among the SERVICES")
    }
}

/// Each library that this worker has loaded, by its path.
static MODULES: Mutex<Vec<(PathBuf, Module)>> = Mutex::new(Vec::new());

fn module(call: Call<'_>) -> Result<Module> {
    let path: PathBuf = call.arg(0)?;
    let found = lock(&MODULES).iter().find(|(known, _)| *known == path).map(|it| it.1.clone());
    found.ok_or_else(|| format!("the worker has not loaded {}", path.display()).into())
}

/// A function of the module, or else a global that a library has registered in this worker.
fn function(module: &Module, name: &str) -> Result<Function> {
    let global = || registry::find(name).filter(|_| Library::providing(name).is_some());
    module.function(name).or_else(|missing| global().filter(|_| name.contains('.')).ok_or(missing))
}

/// Takes a path and options. Gives the path and the SHA-256 of each file of the library's build,
/// whether TVM has compiled it, and the parts of its manifest.
#[linkme::distributed_slice(SERVICES)]
pub(crate) static LOAD: Service = Service(|call| {
    let (path, options) = (call.arg::<PathBuf>(0)?, LoadOptions::from_value(&call.arg(1)?)?);
    set_doing(&format!("while loading {}", path.file_name().unwrap_or_default().display()));
    // SAFETY: the caller of the unsafe `Pool::load` trusts this library's code to be sound.
    let (library, module) = unsafe { options.for_plugin(false).load_library(&path) }?;
    let describe = |path: &Path, file: &LoadedFile| Ok(Value::from((path, file.sha256()?)));
    let supports = library.supports().iter();
    let supports = supports.filter_map(|it| Some(describe(it.path_as_part()?, it.file())));
    let files = [describe(&path, library.file())].into_iter().chain(supports);
    let files = files.collect::<Result<Vec<_>>>()?;
    let parts: Vec<_> =
        library.manifest_parts(Manifest::SYMBOL_PREFIX).into_iter().map(Bytes::new).collect();
    lock(&MODULES).push((path, module));
    Ok((files, library.is_compiled_by_tvm(), parts).into())
});

/// Takes a library's path and a function's name. Gives the function's documentation and metadata.
#[linkme::distributed_slice(SERVICES)]
pub(crate) static DESCRIBE: Service = Service(|call| {
    let (module, name) = (module(call)?, call.arg::<String>(1)?);
    function(&module, &name)?;
    Ok((module.doc(&name).ok().flatten(), module.metadata(&name).ok().flatten()).into())
});

/// Takes a library's path and a function's name. Gives the function.
#[linkme::distributed_slice(SERVICES)]
pub(crate) static FUNCTION: Service = Service(|call| {
    let name: String = call.arg(1)?;
    let (function, doing) = (function(&module(call)?, &name)?, format!("in `{name}`"));
    let named = Function::variadic(move |call| {
        set_doing(&doing);
        // SAFETY: this closure holds nothing that it took from the arguments.
        unsafe { call.forward(&function) }
    });
    Ok(named.into())
});

/// Takes an op's `before`, a kernel and its `after`. Gives a function that runs them in turn.
#[linkme::distributed_slice(SERVICES)]
pub(crate) static HOOKED: Service = Service(|call| {
    let (before, after) = (call.arg::<Option<Function>>(0)?, call.arg::<Option<Function>>(2)?);
    let kernel: Function = call.arg(1)?;
    let hooked = Function::variadic(move |call| {
        // SAFETY: this closure holds nothing that it took from the arguments.
        let run = |function: &Function| unsafe { call.forward(function) };
        before.as_ref().map(run).transpose()?;
        let answer = run(&kernel)?;
        after.as_ref().map(run).transpose().map(|_| answer)
    });
    Ok(hooked.into())
});

/// Takes the most bytes that the worker may allocate.
#[linkme::distributed_slice(SERVICES)]
pub(crate) static LIMIT_MEMORY: Service = Service(|call| {
    let most = call.arg::<u64>(0)?.min(getrlimit(Resource::Data).maximum.unwrap_or(u64::MAX));
    let limit = Rlimit { current: Some(most), maximum: Some(most) };
    setrlimit(Resource::Data, limit).map(Value::from).map_err(os_error)
});
