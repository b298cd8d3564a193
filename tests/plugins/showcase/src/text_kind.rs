//! A custom kind of module, whose one function returns its text.

use opdock_core::{Bytes, Function, Module, ModuleKind, Result, export};

struct Text(String);

impl ModuleKind for Text {
    fn kind(&self) -> &str {
        "showcase_text"
    }

    fn function(&self, name: &str) -> Result<Option<Function>> {
        let text = self.0.clone();
        Ok((name == "text").then(|| Function::new(move || text.clone())))
    }

    fn source(&self, _format: &str) -> Result<Option<String>> {
        Ok(Some(self.0.clone()))
    }

    fn save(&self) -> Result<Option<Vec<u8>>> {
        Ok(Some(self.0.clone().into_bytes()))
    }
}

#[export(global = "ffi.Module.load_from_bytes.showcase_text")]
fn load_text(bytes: Bytes) -> Result<Module> {
    Module::new(Text(String::from_utf8_lossy(&bytes).into_owned()))
}

/// The embedded data of a library that imports the first text, which imports the second.
#[export]
fn embed(first: String, second: String) -> Result<Bytes> {
    let (library, first) = (Module::system_lib("")?, Module::new(Text(first))?);
    first.import(&Module::new(Text(second))?)?;
    library.import(&first)?;
    library.to_embedded().map(Bytes::new)
}
