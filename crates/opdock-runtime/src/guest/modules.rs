//! The other runtime's modules.

use super::{fallbacks, theirs};
use crate::entry;
use crate::modules::aligned::with_aligned_tensors;
use crate::modules::symbols::{SymbolModule, Symbols};
use crate::modules::{Kind, reachable};
use crate::os::Image;
use crate::registry::{self, Space};
use opdock_abi::c_void;
use opdock_core::{Call, Callable, Function, Module, Result, Value};
use std::sync::Arc;

/// The library that is behind a module of the other runtime.
struct Loaded {
    kind: Kind,
    /// Kept alive because the other runtime unloads the library when its module is dropped.
    root: Module,
}

impl Callable for Loaded {
    fn call(&self, _: Call<'_>) -> Result<Value> {
        Ok(self.root.clone().into())
    }
}

fn key(module: &Module) -> [u8; size_of::<usize>()] {
    module.as_object().as_raw().addr().to_ne_bytes()
}

/// The other runtime's module for a library that we have mapped.
pub(crate) fn module(symbols: Arc<dyn Symbols>, image: &Image) -> Result<Module> {
    let load = theirs::function("ffi.Module.load_from_file.so")?;
    // SAFETY: the library is trusted and loaded already, so no initialiser runs again.
    let load = || unsafe { load.call_unchecked((&*image.loader_name(), "so")) };
    let module: Module = fallbacks::lend(load)?.get()?;
    // The other runtime has refilled the slots, and its lookup would cache a replaced function.
    if let Some(slot) = image.symbol(b"__TVMFFIEnvModLookupFromImports") {
        let ours = entry::TVMFFIEnvModLookupFromImports as *mut c_void;
        // SAFETY: a variable of this name is a slot for that function, and nothing reads it yet.
        unsafe { slot.cast::<*mut c_void>().write(ours) };
    }
    // An embedded module may be the root, and import the library's own.
    let is_library = |module: &Module| module.kind().is_ok_and(|kind| kind == "library");
    let own = reachable(&module).find(is_library).map(|own| key(&own).to_vec());
    let loaded = Loaded { kind: Kind::Symbols(SymbolModule(symbols)), root: module.clone() };
    let name = own.unwrap_or_else(|| [&key(&module)[..], b" only kept"].concat());
    registry::set_for_good(Space::Module, &name, Function::from_callable(loaded).into());
    Ok(module)
}

/// The library that we have loaded for one of the other runtime's modules.
#[cold]
pub(crate) fn library_behind(module: &Module) -> Option<&Kind> {
    let kind = registry::get(Space::Module, &key(module), |entry| {
        let loaded = entry.value.downcast_ref::<Function>()?.callable::<Loaded>()?;
        Some(&raw const loaded.kind)
    });
    // SAFETY: an entry from `set_for_good` is never replaced or removed, so `kind` is never freed.
    kind?.map(|kind| unsafe { &*kind })
}

/// Wraps the other runtime's `ffi.Module*` functions in one that takes a method's name first.
pub(crate) fn methods_of(module: &Module) -> Function {
    let module = module.clone();
    Function::variadic(move |call| {
        let (module, text) = (&module, |at| call.arg::<String>(at));
        let named = |name: &str| theirs::function(&format!("ffi.Module{name}"));
        match &*text(0)? {
            "kind" => named("GetKind")?.call((module,)),
            "property_mask" => named("GetPropertyMask")?.call((module,)),
            "write_formats" => named("GetWriteFormats")?.call((module,)),
            "function" => {
                let function: Option<_> =
                    named("GetFunction")?.call_as((module, text(1)?, false))?;
                // That runtime does not say which of its libraries TVM has compiled.
                let is_library = named("GetKind")?.call_as::<String>((module,))? == "library";
                Ok(function.map(|it| if is_library { with_aligned_tensors(it) } else { it }).into())
            }
            "doc" => named("GetFunctionDoc")?.call((module, text(1)?, false)),
            "metadata" => named("GetFunctionMetadata")?.call((module, text(1)?, false)),
            "source" => named("InspectSource")?.call((module, text(1)?)),
            "write_to_file" => {
                named("WriteToFile")?.call((module, text(1)?, text(2)?)).map(|_| true.into())
            }
            _ => Ok(Value::NONE),
        }
    })
}
