//! Living in a process that already has another runtime.
//!
//! That runtime holds the values, the types and the modules. Ops and plugins stay in our registry,
//! so that they keep their transactions, and libraries still pass through our loader's checks.

use crate::locks::lock;
use crate::modules::aligned::with_aligned_tensors;
use crate::os::LibraryFile;
use crate::registry::{self, Entry, IfTaken, Space};
use crate::{Library, LoadOptions, entry};
use opdock_abi::*;
use opdock_core::internal::{LEDGER, guard, own_ledger, status};
use opdock_core::registry::Global;
use opdock_core::{Call, Function, Module, Object, Result, Value, ensure, error};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

const OUR_PREFIXES: [&str; 3] = ["opdock.op.", "opdock.op_id.", "opdock.plugin."];

static THEIRS: OnceLock<Api> = OnceLock::new();

/// The other runtime would unload a library with its module, so each module is kept.
static LOADED: Mutex<Vec<(Library, Module)>> = Mutex::new(Vec::new());

fn is_ours(name: &[u8]) -> bool {
    OUR_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

fn too_old() -> opdock_core::Error {
    error!(RuntimeError, "the TVM FFI runtime in this process lacks a function that opdock needs")
}

/// The other runtime's table, with our registry in front of its own.
pub(crate) fn table(theirs: Api) -> Api {
    THEIRS.get_or_init(|| theirs);
    Api {
        TVMFFIFunctionGetGlobal: Some(get_global),
        TVMFFIFunctionSetGlobalFromMethodInfo: Some(set_global),
        ..theirs
    }
}

fn their_function(name: &[u8]) -> Result<Option<Function>> {
    let get = THEIRS.get().and_then(|api| api.TVMFFIFunctionGetGlobal).ok_or_else(too_old)?;
    let mut handle = std::ptr::null_mut();
    // SAFETY: the name is valid during the call, and the handle is null or ours afterwards.
    unsafe {
        status(get(&TVMFFIByteArray::new(name), &mut handle))?;
        Value::from(Object::from_raw(handle)).get()
    }
}

fn theirs(name: &str) -> Result<Function> {
    their_function(name.as_bytes())?.ok_or_else(too_old)
}

unsafe extern "C" fn get_global(
    name: *const TVMFFIByteArray,
    out: *mut TVMFFIObjectHandle,
) -> c_int {
    // SAFETY: the pointers are as for `TVMFFIFunctionGetGlobal`.
    guard(|| unsafe {
        let name = (*name).as_slice();
        let function =
            registry::function(name).map_or_else(|| their_function(name), |ours| Ok(Some(ours)))?;
        out.write(
            function.map_or(std::ptr::null_mut(), |function| Object::from(function).into_raw()),
        );
        Ok(())
    })
}

unsafe extern "C" fn set_global(info: *const TVMFFIMethodInfo, allow_override: c_int) -> c_int {
    // SAFETY: the pointer is as for `TVMFFIFunctionSetGlobalFromMethodInfo`, and is passed on.
    unsafe {
        match THEIRS.get().and_then(|api| api.TVMFFIFunctionSetGlobalFromMethodInfo) {
            _ if is_ours((*info).name.as_slice()) => {
                entry::TVMFFIFunctionSetGlobalFromMethodInfo(info, allow_override)
            }
            Some(set) => set(info, allow_override),
            None => guard(|| Err(too_old())),
        }
    }
}

/// The other runtime aborts when a static initialiser registers a name twice.
pub(crate) fn check_first_build(file: &LibraryFile) -> Result<()> {
    let registers = |name: &[u8]| {
        name.starts_with(b"TVMFFIFunctionSetGlobal") || name.starts_with(b"TVMFFITypeRegister")
    };
    let was_loaded = lock(&LOADED).iter().any(|(library, _)| library.path() == file.path());
    ensure!(
        !was_loaded || !file.symbols().any(|symbol| symbol.is_required() && registers(symbol.name)),
        RuntimeError,
        "an earlier load of it has registered global functions or types, which the other TVM FFI runtime in this \
         process cannot take back: restart the process, or use opdock's own runtime"
    );
    Ok(())
}

/// The other runtime's module for a library that is mapped under `loader_name`.
pub(crate) fn module(library: &Library, loader_name: &Path) -> Result<Module> {
    if let Some((_, module)) = lock(&LOADED).iter().find(|(known, _)| known == library) {
        return Ok(module.clone());
    }
    // SAFETY: the library has been trusted, and is loaded already.
    let module: Module =
        unsafe { theirs("ffi.Module.load_from_file.so")?.call_unchecked((loader_name, "so")) }?
            .get()?;
    lock(&LOADED).push((library.clone(), module.clone()));
    Ok(module)
}

fn library_of(module: &Module) -> Result<Library> {
    let found = lock(&LOADED)
        .iter()
        .find(|(_, known)| known.as_object() == module.as_object())
        .map(|(library, _)| library.clone());
    found.ok_or_else(|| {
        error!(RuntimeError, "the module is of another runtime, which cannot list its functions")
    })
}

/// The other runtime's function, which gets only aligned tensors if TVM may have compiled it.
fn module_function(module: &Module, name: &str, in_imports: bool) -> Result<Option<Function>> {
    let own: Option<Function> = theirs("ffi.ModuleGetFunction")?.call_as((module, name, false))?;
    let Some(function) = own else {
        let imports = if in_imports { module.imports()? } else { Vec::new() };
        return imports
            .iter()
            .find_map(|it| module_function(it, name, true).transpose())
            .transpose();
    };
    // That runtime does not say which context slots its system lib has.
    let may_be_tvms = match library_of(module) {
        Ok(library) => library.is_compiled_by_tvm(),
        Err(_) => module.kind()? == "library",
    };
    Ok(Some(if may_be_tvms { with_aligned_tensors(function) } else { function }))
}

fn list_names() -> Result<Function> {
    let name_at: Function = theirs("ffi.FunctionListGlobalNamesFunctor")?.call_as(())?;
    let names = (0..name_at.call_as::<i64>((-1,))?)
        .map(|at| Ok(name_at.call((at,))?.as_string_bytes().unwrap_or_default().to_vec()));
    let ours = registry::names(Space::Global).into_iter().filter(|name| is_ours(name));
    Ok(crate::builtins::name_lister(names.chain(ours.map(Ok)).collect::<Result<_>>()?))
}

/// Puts our function in front of the other runtime's, for this binary alone.
fn put_in_front(name: &str, function: Function) -> Result<()> {
    registry::set(Space::Global, name.as_bytes(), Entry::new(function.into(), None), IfTaken::Fail)
}

fn put_unsafe_in_front(
    name: &'static str,
    body: unsafe fn(&str, Call<'_>) -> Result<Value>,
) -> Result<()> {
    let function = Function::variadic(move |call| {
        call.refuse_safe_code(name)?;
        // SAFETY: the caller is not safe code, and vouches for the call.
        unsafe { body(name, call) }
    });
    put_in_front(name, function)
}

/// # Safety
/// As for the other runtime's function `name`.
unsafe fn pass_on(name: &str, call: Call<'_>) -> Result<Value> {
    // SAFETY: the caller's promise, and nothing has been taken from the arguments.
    unsafe { call.forward(&theirs(name)?) }
}

/// # Safety
/// As for `Module::load`.
unsafe fn load(name: &str, call: Call<'_>) -> Result<Value> {
    let path: PathBuf = call.arg(0)?;
    let format = crate::builtins::format_of(&path);
    // SAFETY: the caller's promise.
    unsafe {
        if format != "so"
            && their_function(format!("ffi.Module.load_from_file.{format}").as_bytes())?.is_some()
        {
            return pass_on(name, call);
        }
        LoadOptions::new().load(path).map(Value::from)
    }
}

pub(crate) fn register() -> Result<()> {
    let remove = |name: &str| match is_ours(name.as_bytes()) {
        true => registry::remove(Space::Global, name.as_bytes()),
        false => theirs("ffi.FunctionRemoveGlobal")?.call_as((name,)),
    };
    put_in_front("ffi.FunctionRemoveGlobal", crate::builtins::name_remover(remove))?;
    put_in_front("ffi.FunctionListGlobalNamesFunctor", Function::new(list_names))?;
    put_in_front("ffi.ModuleGetFunction", Function::new(module_function))?;
    put_in_front(
        "opdock.ModuleListFunctions",
        Function::new(|module: &Module| library_of(module).map(|library| library.functions())),
    )?;
    put_in_front(
        "opdock.ModuleGetOrigin",
        Function::new(|module: &Module| {
            library_of(module).map(|library| library.path().display().to_string())
        }),
    )?;
    // The other runtime's would change a list or a dict without its lock, and keep a borrowed tensor.
    crate::builtins::containers::register()?;
    // Plugins look for it in the other runtime's registry.
    if their_function(LEDGER.as_bytes())?.is_none() {
        // SAFETY: this is the function that the name stands for.
        unsafe { Global::new(LEDGER, own_ledger).allow_reserved() }.register()?;
    }
    put_unsafe_in_front("ffi.MakeFieldSetter", pass_on)?;
    put_unsafe_in_front("ffi._PyClassRegisterTypeAttrColumns", pass_on)?;
    put_unsafe_in_front("ffi.ModuleLoadFromFile", load)?;
    put_unsafe_in_front("ffi.Module.load_from_file.so", pass_on)?;
    put_unsafe_in_front("ffi.FunctionFromExternC", pass_on)
}
