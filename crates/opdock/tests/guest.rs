//! opdock in a process where the reference's runtime was loaded first.

use opdock::plugins::{self, InstallOptions};
use opdock::{Dict, List, Module, Tensor, ops, registry};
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

    // SAFETY: only the tests' own plugins are installed.
    let install =
        |path: &std::path::Path| unsafe { InstallOptions::new().reloadable(true).install(path) };
    let nn = install(&rust_plugin("nn-plugin")).unwrap();
    // For its first backtrace, the reference maps the file of every library, private copies too.
    assert_fails(registry::get("ffi.json.Parse").unwrap().call((1,)), &["Mismatched type"]);
    let x = Tensor::zeros::<f32>(&[2]).unwrap();
    let run = |op: &str| {
        ops::get(op).unwrap().call((&x,)).unwrap().get::<Tensor>().unwrap().to_vec::<f32>().unwrap()
    };
    assert_eq!(run("nn.softmax"), [0.5, 0.5]);
    assert_eq!(ops::list().unwrap().len(), 4);
    // SAFETY: this is the tests' own plugin, which the other runtime loads.
    let adapter = unsafe {
        registry::get("ffi.Module.load_from_file.so")
            .unwrap()
            .call_unchecked((rust_plugin("kernels").to_str().unwrap(), "so"))
    };
    let adapter = adapter.unwrap().get::<Module>().unwrap().function("run_hosts_op").unwrap();
    let (_, _, y): (u64, Vec<String>, Tensor) = adapter.call_as(("nn.softmax", x.clone())).unwrap();
    assert_eq!(y.as_slice::<f32>().unwrap(), [0.5, 0.5]);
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
    // SAFETY: the plugin is the tests' own, and its broken library is refused before it runs.
    assert_fails(unsafe { demo.reload() }, &["no ELF header"]);
    assert_eq!(run("demo.add_one"), [1.0; 2]);

    // A clash would make the other runtime abort.
    let headers = prerequisite("headers/0.1.16").unwrap();
    let build = |source: &str, name: &str, flags: &[&str]| {
        native_plugin(source, path(name), &[&["-I", headers.to_str().unwrap()], flags].concat())
    };
    let rival = |name| build("tests/accidents/plugins/rival.cc", name, &[]);
    let answer = || registry::find("suite.answer").map(|it| it.call_as::<i64>(()).unwrap());
    let first = install(&rival("first.so")).unwrap();
    assert_fails(
        install(&rival("second.so")),
        &["`suite.answer`", "first.so, so ", "second.so cannot"],
    );
    // SAFETY: the new build is the tests' own plugin.
    unsafe { first.reload() }.unwrap();
    assert_eq!((answer(), first.registrations().unwrap().globals.len()), (Some(43), 1));
    plugins::uninstall("first").unwrap();
    assert_eq!(answer(), None);
    registry::register("suite.answer", || 5).unwrap();
    assert_fails(
        install(&path("second.so")),
        &["`suite.answer` is already registered by the program"],
    );
    registry::remove("suite.answer").unwrap();
    install(&path("second.so")).unwrap();
    assert_eq!(answer(), Some(43));

    // A compiled kernel follows a function that is replaced, and that comes back.
    let fill = |_: &[f32], c: &mut [f32]| c.fill(8.0);
    registry::Global::new("demo.callback", fill).replace().unwrap();
    assert_eq!(run("demo.via_callback"), [8.0; 2]);
    let flags = ["-DPREFIX=\"patch\"", "-DOVERRIDE=\"suite.answer\""];
    install(&native_plugin("tests/fixtures/loading/plugin.c", path("patch.so"), &flags)).unwrap();
    assert_eq!(answer(), Some(1));
    plugins::uninstall("patch").unwrap();
    assert_eq!(answer(), Some(43));

    // A library that exports nothing is reloaded too.
    let script = path("hide.map");
    std::fs::write(&script, "{ local: *; };").unwrap();
    let hidden = |version| {
        let flags =
            ["-DPREFIX=\"hidden\"", version, "-Wl,--version-script", script.to_str().unwrap()];
        native_plugin("tests/fixtures/loading/plugin.c", path("hidden.so"), &flags)
    };
    let hidden_plugin = install(&hidden("-DVERSION=1")).unwrap();
    hidden("-DVERSION=2");
    // SAFETY: the new build is the tests' own plugin.
    unsafe { hidden_plugin.reload() }.unwrap();
    assert_eq!(registry::get("hidden.version").unwrap().call_as::<i64>(()).unwrap(), 2);

    // A type cannot be taken back, so a second build is refused, and the first goes on.
    let class =
        |version| build("tests/fixtures/loading/class.cc", "class.so", &[version, "-DFIELD=int"]);
    let class_plugin = install(&class("-DVERSION=1")).unwrap();
    class("-DVERSION=2");
    // SAFETY: the new build is the tests' own plugin, and the broken file is refused unrun.
    unsafe {
        assert_fails(class_plugin.reload(), &["`class.Box`", "cannot take a type back"]);
        assert_fails(Module::load(path("cpu.so")), &["no ELF header"]);
    }
    let made = registry::get("class.make").unwrap().call_as(()).unwrap();
    let value = opdock::types::TypeInfo::get("class.Box").unwrap().field("value").unwrap();
    assert_eq!(value.get(&made).unwrap().get::<i64>().unwrap(), 1);

    // A Rust plugin's registrations have owners too.
    install(&rust_plugin("reloaded")).unwrap();
    assert!(registry::find("reloaded.version").is_some());
    plugins::uninstall("reloaded").unwrap();
    assert!(registry::find("reloaded.version").is_none());
}
