//! The module of a shared library or of the system lib. They differ only in where symbols are.

use super::aligned::with_aligned_tensors;
use super::embedded::{self, Tree};
use super::{Kind, context, new_module, set_imports};
use crate::registry;
use opdock_abi::*;
use opdock_core::internal::listing;
use opdock_core::{Bytes, Context, Function, Module, ModuleKind, Result, error};
use std::sync::Arc;

/// A place that holds the ABI's symbols.
///
/// # Safety
/// Each address is what the ABI says of its symbol, and stays valid for the life of the process.
pub(crate) unsafe trait Symbols: Send + Sync + 'static {
    /// The address of the function whose symbol is `prefix` followed by `name`.
    fn function(&self, prefix: &str, name: &str) -> Option<*mut c_void>;

    /// The address of a variable, and how many bytes may be read there.
    fn variable(&self, symbol: &str) -> Option<(*mut c_void, usize)>;

    /// The names that follow `prefix` in symbols.
    fn names(&self, prefix: &str) -> Vec<String>;

    fn function_names(&self) -> Vec<String> {
        self.names(symbol::FUNCTION).into_iter().filter(|name| is_function_name(name)).collect()
    }

    /// Whether the function comes with the context slot that TVM's compiler gives its output.
    fn is_compiled_by_tvm(&self, function: &str) -> bool;

    /// The functions that an extension of PyTorch has registered, which have no symbols.
    fn operators(&self) -> Option<&dyn ModuleKind> {
        None
    }

    /// Where the symbols come from, for errors.
    fn origin(&self) -> String;

    /// What to tell someone who asks for a function that is not there.
    fn advice(&self) -> Option<String> {
        None
    }

    /// Called when a module over these symbols is gone.
    fn released(&self) {}
}

pub(crate) struct SymbolModule(pub(crate) Arc<dyn Symbols>);

/// Whether what follows `__tvm_ffi_` in a symbol names an exported function.
pub(crate) fn is_function_name(name: &str) -> bool {
    !["_metadata_", "_doc_", "_library_"].iter().any(|special| name.starts_with(special))
}

impl SymbolModule {
    #[inline]
    fn operators_for(&self, name: &str) -> Option<&dyn ModuleKind> {
        cfg!(feature = "torch").then(|| self.0.operators())?.filter(|_| name.contains("::"))
    }

    #[inline]
    fn wrap(&self, prefix: &str, name: &str, owner: Option<Module>) -> Option<Function> {
        let address = self.0.function(prefix, name)?;
        // SAFETY: a `Symbols` gives only functions with the ABI's signature, which stay mapped.
        Some(unsafe {
            Function::from_extern(
                std::mem::transmute::<*mut c_void, TVMFFISafeCallType>(address),
                std::ptr::null_mut(),
                owner,
            )
        })
    }

    /// The function keeps `owner` alive, since its code may look things up there.
    #[inline]
    pub(super) fn exported(&self, name: &str, owner: Option<Module>) -> Option<Function> {
        if let Some(operators) = self.operators_for(name) {
            return operators.function(name).ok()?;
        }
        let function =
            is_function_name(name).then(|| self.wrap(symbol::FUNCTION, name, owner))??;
        Some(if self.0.is_compiled_by_tvm(name) {
            with_aligned_tensors(function)
        } else {
            function
        })
    }

    fn text(&self, prefix: &str, name: &str) -> Result<Option<String>> {
        self.wrap(prefix, name, None).map(|getter| getter.call_as(())).transpose()
    }
}

impl Drop for SymbolModule {
    fn drop(&mut self) {
        self.0.released();
    }
}

impl ModuleKind for SymbolModule {
    fn kind(&self) -> &str {
        "library"
    }

    fn function(&self, name: &str) -> Result<Option<Function>> {
        Ok(self.exported(name, None))
    }

    fn function_names(&self) -> Vec<String> {
        let mut names = self.0.function_names();
        if let Some(operators) = self.operators_for("::") {
            names.extend(operators.function_names());
            names.sort_unstable();
        }
        names
    }

    fn doc(&self, function: &str) -> Result<Option<String>> {
        self.operators_for(function)
            .map_or_else(|| self.text(symbol::DOC, function), |it| it.doc(function))
    }

    fn metadata(&self, function: &str) -> Result<Option<String>> {
        self.operators_for(function)
            .map_or_else(|| self.text(symbol::METADATA, function), |it| it.metadata(function))
    }

    fn origin(&self) -> String {
        self.0.origin()
    }
}

fn load_embedded(kind: &str, payload: &[u8]) -> Result<Module> {
    const LOADER: &str = "ffi.Module.load_from_bytes.";
    let loader = registry::function(format!("{LOADER}{kind}").as_bytes()).ok_or_else(|| {
        let known = listing(registry::names_after(registry::Space::Global, LOADER));
        error!(
            RuntimeError,
            "it embeds a module of kind `{kind}`, and no loader `{LOADER}{kind}` is registered: \
             first load the backend or library that has it (kinds with a loader: {known})"
        )
    })?;
    // SAFETY: the payload is part of a library whose code and data the caller of `load` trusts.
    let loaded = unsafe { loader.call_unchecked((Bytes::new(payload),)) };
    loaded.and_then(|module| module.get()).context(|| format!("its embedded `{kind}` module"))
}

/// The module over `symbols`, with its embedded modules imported and its context slot set.
pub(crate) fn open(symbols: Arc<dyn Symbols>) -> Result<Module> {
    let own = new_module(Kind::Symbols(SymbolModule(symbols.clone())))?;
    let (mut root, mut context) = (own.clone(), own.clone());
    if let Some((address, size)) = symbols.variable(symbol::LIBRARY_BIN) {
        // SAFETY: a `Symbols` gives only variables that have `size` readable bytes and stay mapped.
        let data = unsafe { slice_or_empty(address.cast::<u8>(), size) };
        let Tree { nodes } = embedded::parse(data)?;
        let make = |node: &embedded::Node<'_>| {
            node.payload
                .map_or_else(|| Ok(own.clone()), |payload| load_embedded(node.kind, payload))
        };
        let modules = nodes.iter().map(make).collect::<Result<Vec<_>>>()?;
        for (node, module) in
            nodes.iter().zip(&modules).filter(|(node, _)| !node.imports.is_empty())
        {
            let added = node.imports.iter().map(|&child| modules[child].clone().into());
            set_imports(module, super::imports(module).iter().cloned().chain(added).collect());
        }
        root = modules[0].clone();
        if nodes.iter().all(|node| node.payload.is_some()) {
            context = root.clone();
        }
    }
    if let Some((slot, _)) = symbols.variable(symbol::LIBRARY_CTX) {
        // SAFETY: a `Symbols` gives the true address of a variable, here of the context slot.
        unsafe { context::set_library_context(slot, &context) };
    }
    Ok(root)
}
