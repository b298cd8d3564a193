//! Guest mode: opdock in a process that already has another TVM FFI runtime.
//!
//! That runtime holds the values, the types and the libraries' modules. Ops and plugins stay in our
//! registry, so that they keep their transactions, and libraries still pass through our loader.

mod fallbacks;
mod globals;
mod modules;
mod theirs;
mod types;

pub(crate) use modules::{library_behind, methods_of, module};

use crate::builtins::{self, define, define_remover, define_unsafe, find_globals, name_lister};
use crate::entry::{self, bytes, read_method, required, returning, shared};
use crate::registry::{self, IfTaken, Registered, Space, pending};
use crate::services::loops::thread_pool;
use crate::{LoadOptions, host};
use opdock_abi::*;
use opdock_core::internal::{LEDGER, api, guard, own_ledger, status};
use opdock_core::{Call, Function, Object, Result, Value};
use std::collections::BTreeSet;
use std::path::PathBuf;

const OUR_PREFIXES: [&str; 4] =
    ["opdock.backend.", "opdock.op.", "opdock.op_id.", "opdock.plugin."];

/// The other runtime's functions that safe Rust must not call.
const UNSAFE: [&str; 4] = [
    "ffi.FunctionFromExternC",
    "ffi.MakeFieldSetter",
    "ffi.Module.load_from_file.so",
    "ffi._PyClassRegisterTypeAttrColumns",
];

fn is_ours(name: &[u8]) -> bool {
    OUR_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

macro_rules! in_front {
    ($($name:ident = $ours:expr,)*) => {
        /// The other runtime's table of entry points, with some replaced by ours.
        pub(crate) fn table(theirs: Api) -> Api {
            theirs::API.get_or_init(|| theirs);
            Api { $($name: Some($ours),)* ..theirs }
        }

        /// Those replacements, which the libraries that we load import. Only a guest has any.
        pub(crate) fn redirects() -> Vec<(&'static str, *mut c_void)> {
            let Some(api) = api().filter(|_| host::is_guest()) else { return Vec::new() };
            let all = [$(api.$name.map(|it| (stringify!($name), it as *mut c_void))),*];
            all.into_iter().flatten().collect()
        }
    };
}

in_front! {
    TVMFFIFunctionGetGlobal = get_global,
    TVMFFIFunctionSetGlobal = set_global,
    TVMFFIFunctionSetGlobalFromMethodInfo = set_global_from_method,
    TVMFFITypeRegisterField = types::add_field,
    TVMFFITypeRegisterMethod = types::add_method,
    TVMFFITypeRegisterMetadata = types::set_metadata,
    TVMFFITypeRegisterAttr = types::set_attribute,
    TVMFFIEnvModLookupFromImports = entry::TVMFFIEnvModLookupFromImports,
}

unsafe extern "C" fn get_global(
    name: *const TVMFFIByteArray,
    out: *mut TVMFFIObjectHandle,
) -> c_int {
    // SAFETY: the C caller passes null or a valid byte array as `name`, and a writable `out`.
    unsafe {
        returning(out, || {
            let name = bytes(name)?;
            let function = match registry::function(name) {
                Some(ours) => Some(ours),
                None => theirs::find(name)?.or_else(|| fallbacks::find(name)),
            };
            Ok(function.map_or(std::ptr::null_mut(), |found| Object::from(found).into_raw()))
        })
    }
}

unsafe extern "C" fn set_global(
    name: *const TVMFFIByteArray,
    function: TVMFFIObjectHandle,
    allow_override: c_int,
) -> c_int {
    // SAFETY: `name` and `function` are each null or valid for the call, and so outlive `info`.
    guard(|| unsafe {
        let function = Value::from(shared::<Function>(function)?);
        let (name, nothing) = (*required(name)?, TVMFFIByteArray::new(""));
        let info = TVMFFIMethodInfo {
            name,
            doc: nothing,
            metadata: nothing,
            flags: 0,
            method: *function.as_raw(),
        };
        status(set_global_from_method(&info, allow_override))
    })
}

unsafe extern "C" fn set_global_from_method(
    info: *const TVMFFIMethodInfo,
    allow_override: c_int,
) -> c_int {
    // SAFETY: `info` is null, or it and its texts and function are valid for the call.
    guard(|| unsafe {
        let (name, entry): (_, Registered) = read_method(required(info)?)?;
        let if_taken = if allow_override != 0 { IfTaken::Replace } else { IfTaken::Fail };
        if is_ours(name) {
            return registry::set(Space::Global, name, entry, if_taken);
        }
        if entry.is_fallback && !name.starts_with(b"opdock.") {
            return registry::set(Space::Fallback, name, entry, if_taken);
        }
        if pending::owner().is_some() {
            return globals::set(name, entry, if_taken);
        }
        status(theirs::entry(|api| api.TVMFFIFunctionSetGlobalFromMethodInfo)?(
            info,
            allow_override,
        ))
    })
}

fn list_names() -> Result<Function> {
    let name_at: Function = theirs::function("ffi.FunctionListGlobalNamesFunctor")?.call_as(())?;
    let names = (0..name_at.call_as::<i64>((-1,))?)
        .map(|at| Ok(name_at.call((at,))?.as_string_bytes().unwrap_or_default().to_vec()));
    let ours = registry::names(Space::Global).into_iter().filter(|name| is_ours(name));
    let ours = ours.chain(registry::names(Space::Fallback));
    let names = names.chain(ours.map(Ok)).collect::<Result<BTreeSet<_>>>()?;
    Ok(name_lister(names.into_iter().collect()))
}

/// # Safety
/// As for the other runtime's function `name`.
unsafe fn pass_on(name: &str, call: Call<'_>) -> Result<Value> {
    // SAFETY: nothing borrows the arguments, and the caller passes valid addresses or trusted code.
    unsafe { call.forward(&theirs::function(name)?) }
}

/// # Safety
/// As for `Module::load`.
unsafe fn load(name: &str, call: Call<'_>) -> Result<Value> {
    let path: PathBuf = call.arg(0)?;
    let format = builtins::format_of(&path);
    // SAFETY: the caller trusts the file's code to keep to the ABI, whichever runtime loads it.
    unsafe {
        if format != "so"
            && theirs::find(format!("ffi.Module.load_from_file.{format}").as_bytes())?.is_some()
        {
            return pass_on(name, call);
        }
        LoadOptions::new().load(path).map(Value::from)
    }
}

/// Registers our globals that shadow the other runtime's, for this binary and what it loads.
pub(crate) fn register() -> Result<()> {
    crate::registry::AFTERWARDS.get_or_init(|| globals::settle);
    define_remover(|name| match is_ours(name.as_bytes()) {
        true => registry::remove(Space::Global, name.as_bytes()),
        false => theirs::function("ffi.FunctionRemoveGlobal")?.call_as((name,)),
    })?;
    define("ffi.FunctionListGlobalNamesFunctor", list_names)?;
    define("ffi.GetGlobalFuncMetadata", |name: &str| match theirs::find(name.as_bytes())? {
        Some(_) => theirs::function("ffi.GetGlobalFuncMetadata")?.call_as((name,)),
        None => Ok(String::new()),
    })?;
    define("opdock.FindGlobals", find_globals)?;
    define(OpdockThreadPool::GETTER, thread_pool)?;
    // SAFETY: safe code is refused, and any other caller trusts the file's code.
    define_unsafe("ffi.ModuleLoadFromFile", |call| unsafe {
        load("ffi.ModuleLoadFromFile", call)
    })?;
    for name in UNSAFE {
        // SAFETY: safe code is refused, and other callers pass valid addresses or a trusted file.
        define_unsafe(name, move |call| unsafe { pass_on(name, call) })?;
    }
    types::front_init_registration()?;
    builtins::register_module_methods()?;
    // The other runtime's versions skip a list's or a dict's lock, and keep borrowed tensors.
    builtins::containers::register()?;
    // A binary that the other runtime has loaded looks for these there. Ops are not written there
    // one by one, as that runtime's table cannot change while other threads read it.
    let find =
        |name: &str| registry::function(name.as_bytes()).filter(|_| is_ours(name.as_bytes()));
    let offered = [
        (LEDGER, Function::new(own_ledger)),
        (OpdockThreadPool::GETTER, Function::new(thread_pool)),
        ("opdock.ModuleCreate", opdock_core::registry::get("opdock.ModuleCreate")?),
        ("opdock.FindGlobal", Function::new(find)),
        ("opdock.FindGlobals", Function::new(find_globals)),
    ];
    for (name, function) in offered {
        if theirs::find(name.as_bytes())?.is_none() {
            globals::write(name.as_bytes(), &function, None)?;
        }
    }
    Ok(())
}
