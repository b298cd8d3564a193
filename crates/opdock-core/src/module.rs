//! Modules: named functions from a library, the system lib, or a custom kind.

use crate::object::object_wrapper;
use crate::suggest::{did_you_mean, listing};
use crate::types::TypeInfo;
use crate::{Args, Bytes, Call, Callable, FromValue, Function, Object, Result, Value, registry};
use opdock_abi::kTVMFFIModule;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// A set of functions by name, which may import other modules.
///
/// A library's code stays mapped after its module is dropped, so whatever it made stays valid.
#[derive(Clone)]
#[repr(transparent)]
pub struct Module(Object);

object_wrapper!(Module, kTVMFFIModule, "ffi.Module");

/// A kind of module written in Rust, such as code for a device.
pub trait ModuleKind: Send + Sync + 'static {
    /// The name of the kind. Its loader is registered under the same name.
    fn kind(&self) -> &str;

    /// The function of this name, if there is one. Fails if it cannot be prepared.
    fn function(&self, name: &str) -> Result<Option<Function>>;

    /// The names of the functions, if they can be listed.
    fn function_names(&self) -> Vec<String> {
        Vec::new()
    }

    /// A function's documentation. Fails if it exists but cannot be read.
    fn doc(&self, _function: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// A function's metadata, as JSON. Fails if it exists but cannot be read.
    fn metadata(&self, _function: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// The source code in `format`, or the usual one if that is empty. Fails if it cannot be read.
    fn source(&self, _format: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// The bytes from which the kind's loader makes the same module, or `None` if the kind cannot
    /// be saved. Fails if saving goes wrong.
    fn save(&self) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Where the module came from, for errors.
    fn origin(&self) -> String {
        format!("the `{}` module", self.kind())
    }
}

/// Carries a [`ModuleKind`] across the ABI: the first argument names the method.
struct KindAdapter(Arc<dyn ModuleKind>);

impl Callable for KindAdapter {
    fn call(&self, call: Call<'_>) -> Result<Value> {
        let text = || call.arg::<String>(1);
        Ok(match call.arg::<String>(0)?.as_str() {
            "kind" => self.0.kind().into(),
            "function" => self.0.function(&text()?)?.into(),
            "function_names" => self.0.function_names().into(),
            "doc" => self.0.doc(&text()?)?.into(),
            "metadata" => self.0.metadata(&text()?)?.into(),
            "source" => self.0.source(&text()?)?.into(),
            "save" => self.0.save()?.map(Bytes::new).into(),
            "origin" => self.0.origin().into(),
            _ => Value::NONE,
        })
    }
}

/// The function through which the runtime reaches `kind`.
pub fn kind_as_function(kind: impl ModuleKind) -> Function {
    Function::from_callable(KindAdapter(Arc::new(kind)))
}

fn ask<R: FromValue>(global: &str, args: impl Args) -> Result<R> {
    registry::get(global)?.call_as(args)
}

impl Module {
    /// Loads a shared library, whatever its name, or a file of a format that has a loader.
    /// A relative path starts at the working folder. No other folder is searched. Fails if the file
    /// cannot be read or loaded, or if a name that it registers is taken.
    ///
    /// # Safety
    /// This runs the library's code, with all the rights of the process. The library must keep to
    /// the ABI, and each call to it must pass as `&mut` every tensor that it writes, and meet what
    /// it assumes without checking, such as sizes and which threads may share an object.
    /// The manual's `hosts.md` has the whole contract under "Safety".
    pub unsafe fn load(path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the caller has accepted running this file's code, which keeps to the ABI.
        unsafe { registry::get("ffi.ModuleLoadFromFile")?.call_unchecked((path.as_ref(),)) }?.get()
    }

    /// The code that is linked into the program and registered under `prefix`. Fails with a
    /// `LookupError` if nothing is registered under it.
    ///
    /// Whoever links foreign code takes on the contract of [`Module::load`] for it.
    pub fn system_lib(prefix: &str) -> Result<Self> {
        if let Some(check) = registry::find("opdock.SystemLibCheckPrefix") {
            check.call((prefix,))?;
        }
        ask("ffi.SystemLib", (prefix,))
    }

    /// Makes a module of a custom kind. Fails if the host is not opdock.
    pub fn new(kind: impl ModuleKind) -> Result<Self> {
        ask("opdock.ModuleCreate", (kind_as_function(kind),))
    }

    /// Registers how to make a module from the bytes that its kind saves, so that libraries that
    /// embed one can be loaded. Fails if the kind has a loader already, other than a built-in one.
    pub fn register_loader<K: ModuleKind>(
        kind: &str,
        load: impl Fn(&[u8]) -> Result<K> + Send + Sync + 'static,
    ) -> Result<()> {
        let name = format!("ffi.Module.load_from_bytes.{kind}");
        registry::register(&name, move |bytes: Bytes| Self::new(load(&bytes)?))
    }

    /// The kind of module, such as `library` or `cuda`. Fails if the runtime cannot tell.
    pub fn kind(&self) -> Result<String> {
        ask("ffi.ModuleGetKind", (self,))
    }

    /// The function of this name, here or in an import, if any. Fails if a module's lookup does.
    pub fn find_function(&self, name: &str) -> Result<Option<Function>> {
        ask("ffi.ModuleGetFunction", (self, name, true))
    }

    /// The function of this name, here or in an import. Fails with an `AttributeError`, which
    /// suggests the nearest names, if there is none.
    pub fn function(&self, name: &str) -> Result<Function> {
        if let Some(function) = self.find_function(name)? {
            return Ok(function);
        }
        let origin =
            ask("opdock.ModuleGetOrigin", (self,)).unwrap_or_else(|_| "the module".to_owned());
        let names = self.function_names().unwrap_or_default();
        let mut hint = did_you_mean(name, &names);
        if hint.is_empty() && !names.is_empty() {
            hint = format!("; it has {}", listing(&names));
        }
        let error = error!(AttributeError, "{origin} has no function `{name}`{hint}");
        Err(match ask::<Option<String>>("opdock.ModuleGetAdvice", (self,)) {
            Ok(Some(advice)) => error.with_note(advice),
            _ => error,
        })
    }

    /// The names of the module's own functions, sorted. Fails if the host is not opdock.
    pub fn function_names(&self) -> Result<Vec<String>> {
        ask("opdock.ModuleListFunctions", (self,))
    }

    /// A function's documentation. Fails if the module has it but cannot produce it.
    pub fn doc(&self, function: &str) -> Result<Option<String>> {
        ask("ffi.ModuleGetFunctionDoc", (self, function, true))
    }

    /// A function's metadata, as JSON. Fails if the module has it but cannot produce it.
    pub fn metadata(&self, function: &str) -> Result<Option<String>> {
        ask("ffi.ModuleGetFunctionMetadata", (self, function, true))
    }

    /// The module's source code in `format`, or in its usual format if that is empty. A module
    /// without source gives an empty string. Fails if the module cannot produce its source.
    pub fn source(&self, format: &str) -> Result<String> {
        ask("ffi.ModuleInspectSource", (self, format))
    }

    /// Makes the functions of `other` available to this module. Fails if that would form a cycle.
    pub fn import(&self, other: &Module) -> Result<()> {
        ask("ffi.ModuleImportModule", (self, other))
    }

    /// The modules that this one imports. Fails if the runtime does not reflect them.
    pub fn imports(&self) -> Result<Vec<Module>> {
        TypeInfo::of_live_index(kTVMFFIModule)?.field("imports_")?.get(&self.0)?.get()
    }

    /// This module and all that it imports, as the contents of a `__tvm_ffi__library_bin` symbol. A
    /// shared library among them is saved as a reference to the library that will hold the symbol.
    /// Fails if one of the modules cannot be saved, or if the host is not opdock.
    pub fn to_embedded(&self) -> Result<Vec<u8>> {
        Ok(ask::<Bytes>("opdock.ModuleToEmbedded", (self,))?.to_vec())
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
