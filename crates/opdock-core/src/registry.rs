//! The process-wide registry of functions by name.
//!
//! It is safe to use from any thread at any time, and a lookup never waits for a writer.

use crate::error::raised::status;
use crate::suggest::did_you_mean;
use crate::sys::calls::*;
use crate::{Device, Function, IntoFunction, Object, Result};
use opdock_abi::*;

/// The metadata of a default global function, which a later one of its name replaces without error.
#[doc(hidden)]
pub const FALLBACK: &str = r#"{"fallback":true}"#;

/// Fails for the name of a function whose results unsafe code relies on, such as an address.
#[doc(hidden)]
pub fn check_not_reserved(name: &str) -> Result<()> {
    const RESERVED: [&str; 9] = [
        "ffi.",
        "opdock.backend.",
        "opdock.load_code.",
        "opdock.open_backend.",
        "opdock.ModuleGetKindAddress",
        "opdock.ModuleSaveToBytes",
        "opdock.VisitContextSymbols",
        crate::function::LEDGER,
        OpdockThreadPool::GETTER,
    ];
    let is_open = name.starts_with("ffi.Module.load_from_") && !name.ends_with("_file.so");
    ensure!(
        is_open || !RESERVED.iter().any(|prefix| name.starts_with(prefix)),
        ValueError,
        "the name `{name}` is reserved, as unsafe code relies on its function: choose another, or \
         see `Global::allow_reserved`"
    );
    Ok(())
}

/// The function of this name, if there is one.
#[inline]
pub fn find(name: &str) -> Option<Function> {
    lookup(name).ok().flatten()
}

#[inline]
fn lookup(name: &str) -> Result<Option<Function>> {
    let mut handle = std::ptr::null_mut();
    // SAFETY: the name is valid during the call, and the handle is null or ours afterwards.
    unsafe {
        status(TVMFFIFunctionGetGlobal(&TVMFFIByteArray::new(name), &mut handle)?)?;
        Ok(Object::from_raw(handle).and_then(|object| object.downcast().ok()))
    }
}

/// The function of this name. Fails with a `LookupError` that suggests near names if there is none.
#[inline]
pub fn get(name: &str) -> Result<Function> {
    lookup(name)?.ok_or_else(|| {
        let hint = did_you_mean(name, names().unwrap_or_default());
        error!(LookupError, "there is no global function `{name}`{hint}")
    })
}

/// Registers a closure. Fails if the name is taken or [reserved](Global::allow_reserved).
pub fn register<Params>(name: &str, closure: impl IntoFunction<Params>) -> Result<()> {
    Global::new(name, closure).register()
}

/// Removes a name, and says whether it was there. Whoever holds the function can still call it.
/// Fails for a [reserved](Global::allow_reserved) name.
pub fn remove(name: &str) -> Result<bool> {
    check_not_reserved(name)?;
    get("ffi.FunctionRemoveGlobal")?.call_as((name,))
}

/// Every name, sorted. Fails if the runtime cannot list them.
pub fn names() -> Result<Vec<String>> {
    let Some(list) = lookup("ffi.FunctionListGlobalNamesFunctor")? else { return Ok(Vec::new()) };
    let name_at: Function = list.call_as(())?;
    let names = (0..name_at.call_as::<i64>((-1,))?).map(|at| name_at.call((at,)));
    let lossy = |name: crate::Value| {
        String::from_utf8_lossy(name.as_string_bytes().unwrap_or_default()).into_owned()
    };
    let mut names: Vec<String> = names.map(|name| name.map(lossy)).collect::<Result<_>>()?;
    names.sort_unstable();
    Ok(names)
}

/// The functions whose names start with `prefix`, sorted by name, as they all were at one moment.
/// This needs a host that is opdock.
#[doc(hidden)]
pub fn find_all(prefix: &str) -> Result<Vec<Function>> {
    get("opdock.FindGlobals")?.call_as((prefix,))
}

/// A function's documentation, if it has any and the runtime is opdock's. Fails with a
/// `LookupError` if there is no such function.
pub fn doc(name: &str) -> Result<Option<String>> {
    get(name)?;
    let Some(doc_of) = find("opdock.GetGlobalFuncDoc") else { return Ok(None) };
    Ok(Some(doc_of.call_as::<String>((name,))?).filter(|doc| !doc.is_empty()))
}

/// A function's metadata, as JSON, if it has any. Fails if there is no such function.
pub fn metadata(name: &str) -> Result<Option<String>> {
    get(name)?;
    let metadata: String = get("ffi.GetGlobalFuncMetadata")?.call_as((name,))?;
    Ok(Some(metadata).filter(|metadata| !metadata.is_empty()))
}

/// A function on its way into the registry, with its documentation and metadata.
#[must_use = "call `register` or `replace`"]
#[derive(Debug)]
pub struct Global<'a> {
    name: &'a str,
    function: Function,
    doc: &'a str,
    metadata: String,
    allows_reserved: bool,
}

impl<'a> Global<'a> {
    /// From a closure, whose signature becomes the metadata.
    pub fn new<Params, F: IntoFunction<Params>>(name: &'a str, closure: F) -> Self {
        Self::from_function(name, closure.into_function(Some(name))).metadata(F::metadata())
    }

    /// From a function that already exists.
    pub fn from_function(name: &'a str, function: Function) -> Self {
        Self { name, function, doc: "", metadata: String::new(), allows_reserved: false }
    }

    /// Sets the documentation.
    pub fn doc(self, doc: &'a str) -> Self {
        Self { doc, ..self }
    }

    /// Sets the metadata, which is a JSON object.
    pub fn metadata(self, json: impl Into<String>) -> Self {
        Self { metadata: json.into(), ..self }
    }

    /// Allows a name that unsafe code relies on: `opdock.load_code.*`, a few more of opdock's own,
    /// and `ffi.*` apart from the loaders of modules.
    ///
    /// # Safety
    /// The function does all that the callers of that name expect of it.
    pub unsafe fn allow_reserved(self) -> Self {
        Self { allows_reserved: true, ..self }
    }

    /// Registers the function. Fails if the name is taken or [reserved](Global::allow_reserved).
    pub fn register(self) -> Result<()> {
        self.submit(false)
    }

    /// Registers the function, in place of any other of that name. Fails if the name is
    /// [reserved](Global::allow_reserved).
    pub fn replace(self) -> Result<()> {
        self.submit(true)
    }

    fn submit(self, allow_override: bool) -> Result<()> {
        if !self.allows_reserved {
            check_not_reserved(self.name)?;
        }
        let info = TVMFFIMethodInfo {
            name: TVMFFIByteArray::new(self.name),
            doc: TVMFFIByteArray::new(self.doc),
            metadata: TVMFFIByteArray::new(&self.metadata),
            flags: 0,
            method: TVMFFIAny::from_ptr(kTVMFFIFunction, self.function.as_object().as_raw()),
        };
        // SAFETY: the runtime copies what it keeps.
        status(unsafe { TVMFFIFunctionSetGlobalFromMethodInfo(&info, allow_override.into()) }?)
    }
}

/// A global function of the backend that serves a kind of device. Fails if none does.
#[doc(hidden)]
pub fn service(name: &str, device: Device) -> Result<Function> {
    find(&format!("opdock.{name}.{}", kind_name(device))).ok_or_else(|| {
        error!(RuntimeError, "no backend serves {device}; create one first, or pass `--backend`")
    })
}

/// What stands for a kind of device in the names of its backend's functions.
#[doc(hidden)]
pub fn kind_name(device: Device) -> String {
    device.kind_name().map_or_else(|| format!("device{}", device.kind()), str::to_owned)
}
