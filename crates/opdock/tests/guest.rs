//! opdock in a process where the reference's runtime was loaded first.

use opdock::plugins::{self, InstallOptions};
use opdock::{Dict, Function, List, Module, Tensor, ops, registry};
use opdock_testkit::{assert_fails, native_plugin, prerequisite, repo, rust_plugin, scratch};

fn safe_code_stays_safe() {
    let global = |name| registry::get(name).unwrap();
    let (list, dict) = (List::new(), Dict::new());
    let add = |first: i64| {
        for number in first..first + 20_000 {
            global("ffi.ListAppend").call((&list, number)).unwrap();
            global("ffi.DictSetItem").call((&dict, number, ())).unwrap();
        }
    };
    std::thread::scope(|scope| _ = [0, 20_000].map(|first| scope.spawn(move || add(first))));
    assert_eq!((list.len(), dict.len()), (40_000, 40_000));
    let missing = global("ffi.DictGetItemOrMissing").call((&dict, -1)).unwrap();
    assert_eq!(missing.as_object(), global("ffi.GetInvalidObject").call(()).unwrap().as_object());

    let tensor = Tensor::zeros::<f32>(&[2]).unwrap();
    assert_fails(global("ffi.Array").call((&tensor.view(),)), &["cannot be kept"]);
    assert_fails(global("ffi.MakeFieldSetter").call((1, 1, 1)), &["is unsafe"]);
    assert_fails(global("ffi.FunctionRemoveGlobal").call(("ffi.Array",)), &["is reserved"]);
}

/// One test, because the runtime is chosen once, at first use.
#[test]
fn plugins_and_ops_work_on_the_references_runtime() {
    let Some(reference) = prerequisite("reference/lib/libtvm_ffi.so") else { return };
    // SAFETY: this is the reference's own library, and it stays loaded.
    std::mem::forget(unsafe { libloading::Library::new(reference) }.unwrap());
    assert!(opdock::is_guest());
    assert!(registry::find("ffi.StructuralHash").is_some());
    assert_fails(
        registry::get("ffi.ModuleLoadFromFile").unwrap().call(("any.so",)),
        &["is unsafe"],
    );

    safe_code_stays_safe();

    // SAFETY: here and below, these are the tests' own plugins.
    let install =
        |path: &std::path::Path| unsafe { InstallOptions::new().reloadable(true).install(path) };
    let nn = install(&rust_plugin("nn-plugin")).unwrap();
    // For its first backtrace, the reference maps the file of every library, private copies too.
    assert_fails(registry::get("ffi.ModuleGetKind").unwrap().call((1,)), &["Mismatched type"]);
    let x = Tensor::zeros::<f32>(&[2]).unwrap();
    let run = |op: &str| {
        ops::get(op).unwrap().call((&x,)).unwrap().get::<Tensor>().unwrap().to_vec::<f32>().unwrap()
    };
    assert_eq!(run("nn.softmax"), [0.5, 0.5]);
    assert_eq!(ops::list().unwrap().len(), 4);
    assert_fails(
        nn.module().unwrap().function("softmx"),
        &["libnn.so has no function", "did you mean `softmax`"],
    );
    plugins::uninstall("nn").unwrap();
    assert!(ops::list().unwrap().is_empty());

    // A compiled kernel finds a callback in the other runtime's registry.
    let folder = scratch();
    let path = |name: &str| folder.path().join(name);
    std::fs::copy(prerequisite("libs/cpu.so").unwrap(), path("cpu.so")).unwrap();
    std::fs::copy(repo("tests/fixtures/ops/demo.toml"), path("demo.toml")).unwrap();
    registry::register("demo.callback", |_: &[f32], c: &mut [f32]| c.fill(7.0)).unwrap();
    let demo = install(&path("demo.toml")).unwrap();
    assert_eq!([run("demo.via_callback"), run("demo.double_rev")], [[7.0; 2], [0.0; 2]]);
    std::fs::write(path("cpu.so"), "broken").unwrap();
    // SAFETY: as above.
    assert_fails(unsafe { demo.reload() }, &["no ELF header"]);
    assert_eq!(run("demo.add_one"), [1.0; 2]);

    // A second build would make the other runtime abort.
    let headers = prerequisite("headers/0.1.16").unwrap();
    let build = |flag| {
        native_plugin(
            "tests/accidents/plugins/rival.cc",
            path("rival.so"),
            &["-I", headers.to_str().unwrap(), flag],
        )
    };
    let rival = install(&build("-O0")).unwrap();
    let answer: Function = registry::get("suite.answer").unwrap();
    build("-g");
    // SAFETY: as above.
    unsafe {
        assert_fails(rival.reload(), &["cannot take back"]);
        assert_fails(Module::load(path("cpu.so")), &["no ELF header"]);
    }
    assert_eq!(answer.call_as::<i64>(()).unwrap(), 43);
}
