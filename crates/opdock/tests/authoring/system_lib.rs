//! This program's own exports, and symbols that it registers as linked-in code would.

use opdock::embedded::{Node, Tree};
use opdock::internal::calls::TVMFFIEnvModRegisterSystemLibSymbol;
use opdock::{Function, Module, ModuleKind, Result, ensure, export};
use opdock_testkit::assert_fails;
use std::ffi::{CStr, c_void};
use std::sync::Barrier;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};

/// Doubles a number.
#[export]
fn double(x: i64) -> i64 {
    2 * x
}

#[test]
fn a_linked_export_is_under_its_crates_name() -> Result<()> {
    let module = Module::system_lib("authoring_")?;
    assert_eq!(module.function("double")?.call_as::<i64>((21,))?, 42);
    assert_eq!(module.doc("double")?.unwrap(), "Doubles a number.");
    Ok(())
}

#[test]
fn an_unknown_name_lists_what_is_there_and_mentions_the_linker() -> Result<()> {
    assert_fails(Module::system_lib("absent_"), &["`absent_`", "authoring_double", "linker"]);
    let module = Module::system_lib("authoring_")?;
    assert_fails(module.function("transpose"), &["`transpose`", "double", "linker"]);
    Ok(())
}

struct Constant(i64);

impl ModuleKind for Constant {
    fn kind(&self) -> &str {
        "constant"
    }

    fn function(&self, name: &str) -> Result<Option<Function>> {
        let number = self.0;
        Ok((name == "get").then(|| Function::new(move || number)))
    }
}

#[test]
fn embedded_modules_are_imported_once_and_a_failure_is_tried_again() -> Result<()> {
    static ATTEMPTS: AtomicUsize = AtomicUsize::new(0);
    static CONTEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    let nodes = vec![
        Node { kind: "_lib", payload: None, imports: vec![1] },
        Node { kind: "constant", payload: Some(&[7]), imports: Vec::new() },
    ];
    static DATA: std::sync::OnceLock<Vec<u8>> = std::sync::OnceLock::new();
    let data = DATA.get_or_init(|| Tree { nodes }.to_bytes());
    // SAFETY: both addresses are what the ABI says of their symbols, and live for ever.
    let register = |name: &CStr, address| unsafe {
        TVMFFIEnvModRegisterSystemLibSymbol(name.as_ptr(), address)
    };
    register(c"once___tvm_ffi__library_bin", data.as_ptr().cast_mut().cast())?;
    register(c"once___tvm_ffi__library_ctx", CONTEXT.as_ptr().cast())?;

    assert_fails(Module::system_lib("once_"), &["`constant`", "no loader"]);
    Module::register_loader("constant", |bytes| {
        ensure!(ATTEMPTS.fetch_add(1, SeqCst) > 0, RuntimeError, "not yet");
        Ok(Constant(bytes[0].into()))
    })?;
    assert_fails(Module::system_lib("once_"), &["not yet"]);
    assert!(CONTEXT.load(SeqCst).is_null());

    let start = Barrier::new(8);
    let first_use = || {
        start.wait();
        let get = Module::system_lib("once_").unwrap().function("get").unwrap();
        assert_eq!(get.call_as::<i64>(()).unwrap(), 7);
    };
    std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(first_use)));
    assert_eq!(ATTEMPTS.load(SeqCst), 2);
    assert!(!CONTEXT.load(SeqCst).is_null());
    Ok(())
}
