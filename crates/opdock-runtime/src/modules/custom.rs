//! Modules whose behaviour is a plugin's `ModuleKind`, reached through one function.

use opdock_core::{Bytes, Function, ModuleKind, Result};
use std::ffi::{CStr, CString};

#[derive(Clone)]
pub(crate) struct CustomKind {
    kind: CString,
    pub(crate) methods: Function,
}

impl CustomKind {
    pub(crate) fn new(methods: Function) -> Result<Self> {
        let kind = CString::new(methods.call_as::<String>(("kind",))?);
        Ok(Self { kind: kind.map_err(|_| "a module's kind cannot contain NUL")?, methods })
    }

    pub(crate) fn c_kind(&self) -> &CStr {
        &self.kind
    }
}

impl ModuleKind for CustomKind {
    fn kind(&self) -> &str {
        self.kind.to_str().unwrap_or_default()
    }

    fn function(&self, name: &str) -> Result<Option<Function>> {
        self.methods.call_as(("function", name))
    }

    fn function_names(&self) -> Vec<String> {
        self.methods.call_as(("function_names",)).unwrap_or_default()
    }

    fn doc(&self, function: &str) -> Result<Option<String>> {
        self.methods.call_as(("doc", function))
    }

    fn metadata(&self, function: &str) -> Result<Option<String>> {
        self.methods.call_as(("metadata", function))
    }

    fn source(&self, format: &str) -> Result<Option<String>> {
        self.methods.call_as(("source", format))
    }

    fn save(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.methods.call_as::<Option<Bytes>>(("save",))?.map(|bytes| bytes.to_vec()))
    }

    fn origin(&self) -> String {
        self.methods
            .call_as(("origin",))
            .unwrap_or_else(|_| format!("the `{}` module", self.kind()))
    }
}
