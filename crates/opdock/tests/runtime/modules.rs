//! Libraries as modules: functions, imports, embedded modules, loaders and slots.

use crate::support::{global, load};
use opdock::embedded::{self, Node, Tree};
use opdock::{Function, Module, ModuleKind, Result, registry};
use opdock_testkit::{TempDir, assert_fails, native_plugin, scratch};
use proptest::prelude::*;

/// A module whose function `slots.helper` returns its text.
struct Text(&'static str, String);

impl ModuleKind for Text {
    fn kind(&self) -> &str {
        self.0
    }

    fn function(&self, name: &str) -> Result<Option<Function>> {
        let text = self.1.clone();
        Ok((name == "slots.helper").then(|| Function::new(move || text.clone())))
    }

    fn save(&self) -> Result<Option<Vec<u8>>> {
        Ok(Some(self.1.clone().into()))
    }
}

fn text_module(text: &str) -> Module {
    Module::new(Text("text", text.into())).unwrap()
}

fn build_and_load(folder: &TempDir, name: &str, flags: &[&str]) -> Result<Module> {
    load(native_plugin("tests/fixtures/slots.c", folder.path().join(name), flags))
}

fn load_embedding(data: &[u8]) -> Result<Module> {
    let folder = scratch();
    let file = folder.path().join("tree.bin");
    std::fs::write(&file, data)?;
    build_and_load(&folder, "embedding.so", &[&format!("-DEMBEDDED=\"{}\"", file.display())])
}

fn tree_of(kind: &str) -> Tree<'_> {
    let library = Node { kind: "_lib", payload: None, imports: vec![1] };
    Tree { nodes: vec![library, Node { kind, payload: Some(b"embedded text"), imports: vec![] }] }
}

#[test]
fn a_library_of_any_name_lists_and_documents_its_functions() -> Result<()> {
    let folder = scratch();
    for name in ["no_extension", "kernels.so.1.2", "with space.bin"] {
        let module = build_and_load(&folder, name, &[])?;
        assert_eq!(module.kind()?, "library");
        assert_eq!(module.function_names()?, ["call_helper", "fail_silently"]);
        assert_eq!(module.doc("call_helper")?.as_deref(), Some("Calls `slots.helper`."));
        assert_eq!((module.doc("fail_silently")?, module.metadata("fail_silently")?), (None, None));
    }
    Ok(())
}

#[test]
fn a_misspelt_function_names_the_library_and_the_nearest_name() -> Result<()> {
    let module = build_and_load(&scratch(), "spelling.so", &[])?;
    assert_fails(module.function("call_helpr"), &["spelling.so", "`call_helpr`", "`call_helper`"]);
    assert!(module.find_function("call_helpr")?.is_none());
    Ok(())
}

#[test]
fn a_missing_file_is_one_line() {
    let error = load("no/such/kernels.so").unwrap_err();
    assert_eq!(error.kind(), "FileNotFoundError");
    assert!(error.message().contains("no/such/kernels.so"));
    assert_eq!(error.to_string().lines().count(), 1, "{error}");
}

#[test]
fn safe_code_cannot_load_a_library_by_another_route() {
    for name in
        ["ffi.ModuleLoadFromFile", "ffi.Module.load_from_file.so", "ffi.FunctionFromExternC"]
    {
        assert_fails(global::<()>(name, ("kernels.so", "so")), &[name, "unsafe"]);
    }
}

#[test]
fn a_function_outlives_its_module() -> Result<()> {
    let function = build_and_load(&scratch(), "dropped.so", &[])?.function("fail_silently")?;
    assert_fails(function.call(()), &["failed without raising an error"]);
    Ok(())
}

#[test]
fn an_unfillable_slot_fails_the_load_and_is_named() {
    let outcome = build_and_load(&scratch(), "odd.so", &["-DWITH_UNKNOWN_SLOT"]);
    assert_fails(outcome, &["odd.so", "__TVMBackendTeleport"]);
}

#[test]
fn compiled_code_looks_in_imports_and_then_among_globals() -> Result<()> {
    let folder = scratch();
    let alone = build_and_load(&folder, "alone.so", &[])?;
    assert_fails(alone.function("call_helper")?.call(()), &["slots.helper"]);
    registry::register("slots.helper", || "a global".to_owned())?;
    assert_eq!(alone.function("call_helper")?.call_as::<String>(())?, "a global");

    let importer = build_and_load(&folder, "importer.so", &[])?;
    importer.import(&text_module("an import"))?;
    assert_eq!(importer.function("call_helper")?.call_as::<String>(())?, "an import");
    assert_eq!(importer.function("slots.helper")?.call_as::<String>(())?, "an import");
    Ok(())
}

#[test]
fn a_cycle_of_imports_is_refused() -> Result<()> {
    let [a, b, c] = ["a", "b", "c"].map(text_module);
    a.import(&b)?;
    b.import(&c)?;
    a.import(&c)?;
    assert!(c.import(&a).is_err() && a.import(&a).is_err());
    assert_eq!((a.imports()?.len(), c.imports()?.len()), (2, 0));
    Ok(())
}

#[test]
fn embedded_modules_are_loaded_by_kind() -> Result<()> {
    let data = tree_of("poem").to_bytes();
    assert_fails(load_embedding(&data), &["poem"]);

    Module::register_loader("poem", |bytes| Ok(Text("poem", bytes.escape_ascii().to_string())))?;
    let module = load_embedding(&data)?;
    assert_eq!(module.imports()?[0].kind()?, "poem");
    assert_eq!(module.function("call_helper")?.call_as::<String>(())?, "embedded text");
    assert_eq!(module.to_embedded()?, data);
    assert_fails(load_embedding(&data[..data.len() - 1]), &["damaged", "truncated"]);
    Ok(())
}

#[test]
fn a_file_is_loaded_by_format() -> Result<()> {
    registry::register("ffi.Module.load_from_file.verse", |path: std::path::PathBuf, _: &str| {
        Module::new(Text("verse", std::fs::read_to_string(path)?))
    })?;
    let folder = scratch();
    let file = folder.path().join("saved.verse");
    global::<()>("ffi.ModuleWriteToFile", (text_module("from a file"), &*file, ""))?;
    assert_eq!(load(file)?.function("slots.helper")?.call_as::<String>(())?, "from a file");
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_tree_is_refused_or_consistent(
        changes in proptest::collection::vec((any::<prop::sample::Index>(), 0..4_u8), 1..4),
    ) {
        let mut data = tree_of("kind").to_bytes();
        for (at, byte) in changes {
            *at.get_mut(&mut data) = [0, 1, 2, 0xff][usize::from(byte)];
        }
        if let Ok(Tree { nodes }) = embedded::parse(&data) {
            prop_assert!(!nodes.is_empty());
            for (at, node) in nodes.iter().enumerate() {
                prop_assert!(node.imports.iter().all(|child| *child < nodes.len() && *child != at));
            }
        }
    }
}
