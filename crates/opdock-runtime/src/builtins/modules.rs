//! Modules, as global functions.

use super::{define, define_unsafe};
use crate::LoadOptions;
use crate::modules::{
    self, Behaviour, CustomKind, Kind, behaviour, embedded, own_function, search, system,
};
use crate::{registry, types};
use opdock_abi::*;
use opdock_core::{
    Args, Bytes, Context, Dict, FromValue, Function, Module, Result, Value, ensure, error,
};
use std::borrow::Cow;
use std::path::{Path, PathBuf};

const SERIALIZABLE: i32 = 1;
const RUNNABLE: i32 = 2;

/// The name of the loader that a file's extension asks for.
pub(crate) fn format_of(path: &Path) -> String {
    let format = path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
    let format = format.filter(|format| !["dll", "dylib", "dso"].contains(&format.as_str()));
    format.unwrap_or_else(|| "so".to_owned())
}

/// Uses the loader registered for the file's extension, or else loads it as a shared library.
///
/// # Safety
/// As for `Module::load`.
unsafe fn load(path: PathBuf) -> Result<Value> {
    let format = format_of(&path);
    // SAFETY: the caller trusts the file's code to keep to the ABI, whichever loader runs it.
    unsafe {
        match registry::function(format!("ffi.Module.load_from_file.{format}").as_bytes()) {
            Some(loader) => loader.call_unchecked((&*path, format)),
            None => LoadOptions::new().load(path).map(Value::from),
        }
    }
}

fn save(module: &Module) -> Result<Vec<u8>> {
    let kind = behaviour(module)?;
    kind.save()?
        .ok_or_else(|| error!(RuntimeError, "Module[{}] does not support WriteToFile", kind.kind()))
}

/// Calls a method that a module may override if it is a C++ class. Any other module gives `None`.
fn ask_class<R: FromValue>(module: &Module, args: impl Args) -> Result<Option<R>> {
    match behaviour(module)? {
        Behaviour::Custom(custom) => custom.methods.call_as(args),
        Behaviour::Symbols(_) => Ok(None),
    }
}

/// The kind as a C string that lives as long as the module, which is what C++ expects.
fn kind_address(module: &Module) -> Result<*mut c_void> {
    let name = match behaviour(module)? {
        Behaviour::Symbols(_) => c"library".as_ptr(),
        Behaviour::Custom(Cow::Borrowed(custom)) => custom.c_kind().as_ptr(),
        Behaviour::Custom(Cow::Owned(_)) => std::ptr::null(),
    };
    Ok(name.cast_mut().cast())
}

/// Gives modules the field through which their imports are read.
fn reflect_imports() -> Result<()> {
    let field = TVMFFIFieldInfo {
        name: TVMFFIByteArray::new("imports_"),
        doc: TVMFFIByteArray::EMPTY,
        metadata: TVMFFIByteArray::new(
            r#"{"type_schema":"{\"type\":\"ffi.Array\",\"args\":[{\"type\":\"Any\"}]}"}"#,
        ),
        flags: 0,
        size: 8,
        alignment: 8,
        offset: size_of::<TVMFFIObject>() as i64,
        getter: Some(modules::read_imports),
        setter: std::ptr::null_mut(),
        default_value_or_factory: TVMFFIAny::NONE,
        field_static_type_index: kTVMFFIArray,
    };
    // SAFETY: a module's imports follow its header, and the getter reads them.
    unsafe { types::add_field(kTVMFFIModule, &field) }
}

fn register_queries() -> Result<()> {
    define("ffi.ModuleGetKind", |module: &Module| {
        behaviour(module).map(|kind| kind.kind().to_owned())
    })?;
    define("ffi.ModuleGetFunction", |module: &Module, name: &str, in_imports: bool| {
        search(module, in_imports, |module| own_function(module, name))
    })?;
    define("ffi.ModuleImplementsFunction", |module: &Module, name: &str, in_imports: bool| {
        search(module, in_imports, |module| own_function(module, name))
            .map(|function| function.is_some())
    })?;
    define("ffi.ModuleGetFunctionDoc", |module: &Module, name: &str, in_imports: bool| {
        search(module, in_imports, |module| behaviour(module)?.doc(name))
    })?;
    define("ffi.ModuleGetFunctionMetadata", |module: &Module, name: &str, in_imports: bool| {
        search(module, in_imports, |module| behaviour(module)?.metadata(name))
    })?;
    define("ffi.ModuleInspectSource", |module: &Module, format: &str| {
        behaviour(module)?.source(format).map(Option::unwrap_or_default)
    })?;
    define("ffi.ModuleGetPropertyMask", |module: &Module| -> Result<i32> {
        if let Some(mask) = ask_class(module, ("property_mask",))? {
            return Ok(mask);
        }
        let serializable =
            matches!(behaviour(module)?, Behaviour::Symbols(_)) || save(module).is_ok();
        Ok(if serializable { RUNNABLE | SERIALIZABLE } else { RUNNABLE })
    })?;
    define("ffi.ModuleGetWriteFormats", |module: &Module| -> Result<Vec<String>> {
        if let Some(formats) = ask_class(module, ("write_formats",))? {
            return Ok(formats);
        }
        let kind = behaviour(module)?;
        Ok(kind.save()?.map(|_| kind.kind().to_owned()).into_iter().collect())
    })?;
    define("opdock.ModuleListFunctions", |module: &Module| {
        behaviour(module).map(|kind| kind.function_names())
    })?;
    define("opdock.ModuleGetOrigin", |module: &Module| {
        behaviour(module).map(|kind| kind.origin())
    })?;
    define("opdock.ModuleGetAdvice", |module: &Module| match behaviour(module) {
        Ok(Behaviour::Symbols(symbols)) => symbols.0.advice(),
        _ => None,
    })
}

/// The global functions that work on any module, which a guest registers too.
pub(crate) fn register_methods() -> Result<()> {
    define("opdock.ModuleCreate", |methods: Function| {
        ensure!(
            cfg!(feature = "cxx") || !crate::is_guest(),
            RuntimeError,
            "under another TVM FFI runtime, a custom kind of module needs opdock's `cxx` feature"
        );
        modules::new_module(Kind::Custom(CustomKind::new(methods)?))
    })?;
    define("opdock.ModuleToEmbedded", |module: &Module| embedded::save(module).map(Bytes::new))?;
    define("opdock.ModuleSaveToBytes", |module: &Module| save(module).map(Bytes::new))?;
    define("opdock.ModuleGetKindAddress", kind_address)?;
    define("ffi.ModuleImportModule", modules::import)?;
    define("ffi.ModuleClearImports", modules::clear_imports)?;
    define("ffi.ModuleWriteToFile", |module: &Module, path: PathBuf, format: &str| {
        if ask_class::<bool>(module, ("write_to_file", &*path, format))?.is_some() {
            return Ok(());
        }
        std::fs::write(&path, save(module)?).context(|| format!("cannot write {}", path.display()))
    })?;
    register_queries()
}

pub(super) fn register() -> Result<()> {
    reflect_imports()?;
    register_methods()?;
    // SAFETY: safe code is refused, and any other caller trusts the file's code.
    define_unsafe("ffi.ModuleLoadFromFile", |call| unsafe { load(call.arg(0)?) })?;
    define_unsafe("ffi.Module.load_from_file.so", |call| {
        // SAFETY: safe code is refused, and any other caller trusts the library's code.
        unsafe { LoadOptions::new().load(call.arg::<PathBuf>(0)?) }.map(Value::from)
    })?;
    super::define_variadic("ffi.SystemLib", |call| {
        system::module(call.first().map_or(Ok(""), Value::to_str)?).map(Value::from)
    })?;
    define("opdock.SystemLibCheckPrefix", system::check_prefix)?;
    define("opdock.VisitContextSymbols", |visit: &Function| {
        let slots = modules::context::slots().into_iter();
        slots
            .map(|(name, value)| (Value::string_from_bytes(&name), value))
            .try_for_each(|slot| visit.call(slot).map(drop))
    })?;

    let pinned = Dict::new();
    let unpinned = pinned.clone();
    define("ffi.ModuleGlobalsAdd", move |module: Module| pinned.insert(module, ()).map(drop))?;
    define("ffi.ModuleGlobalsRemove", move |module: Module| unpinned.remove(module).map(drop))
}
