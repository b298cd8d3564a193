//! A library runs its own code and data, and never another build's in silence.

use crate::support::*;
use opdock::{LoadOptions, Module, plugins, registry};
use opdock_testkit::assert_fails;
use std::path::PathBuf;

fn ask(module: &Module, function: &str) -> i64 {
    module.function(function).unwrap().call_as(()).unwrap()
}

#[test]
fn builds_share_no_inline_or_template_static() {
    let source = "
        inline const int* table() { static const int values[] = {NUMBER}; return values; }
        template <class T> struct Count { static inline thread_local int calls; };
        OPDOCK_EXPORT(version) { *result = opdock_int(10 * *table() + Count<int>::calls++); return 0; }";
    let builds = Builds::new("");
    let build = |name, number| builds.inline(name, source, &[&format!("NUMBER={number}")]);
    let loaded = [("a.cc", 1), ("b.cc", 2)].map(|(name, at)| load(build(name, at)).unwrap());
    assert_eq!(loaded.each_ref().map(version), [10, 20]);
    for number in [3, 4] {
        let plugin = install_plainly("statics", build("c.cc", number)).unwrap();
        assert_eq!(call(&plugin, "version"), 10 * number);
        plugins::uninstall("statics").unwrap();
    }
    assert_eq!(loaded.each_ref().map(version), [11, 21]);
}

/// A plugin and `lib<name>.so`, which have a singleton in common. `hook` may be given for both.
fn with_singleton(builds: &Builds, name: &str, hooks: [&str; 2]) -> PathBuf {
    let shared = "inline int& counter() { static int count; return count; }";
    let support = format!(
        r#"{shared} extern "C" {{ {} int bump() {{ ++counter(); return hook(); }} }}"#,
        hooks[0]
    );
    let rename = format!("counter=counter_{name}");
    builds.inline(&format!("lib{name}.cc"), &support, &[&rename]);
    let plugin = format!(
        r#"{shared} extern "C" {{ int bump(); {} }}
        OPDOCK_EXPORT(bump) {{ int hook = bump(); *result = opdock_int(10 * counter() + hook); return 0; }}"#,
        hooks[1]
    );
    builds.inline("plugin.cc", &plugin, &[&rename, &format!("-l{name}"), "-Wl,-rpath,$ORIGIN"])
}

#[test]
fn a_plugin_and_its_support_library_bind_as_under_dlopen() {
    let hooks = ["__attribute__((weak)) int hook() { return 0; }", "int hook() { return 1; }"];
    for (name, is_copy) in [("bound", false), ("bound_copy", true)] {
        let builds = Builds::new("");
        let path = with_singleton(&builds, name, hooks);
        let module = load_with(LoadOptions::new().private_copy(is_copy), path).unwrap();
        assert_eq!(ask(&module, "bump"), 11);
    }
}

#[test]
fn a_singleton_stays_shared_with_the_support_library_through_reloads() {
    for (name, is_copy) in [("single", false), ("single_copy", true)] {
        let builds = Builds::new("");
        let path = with_singleton(&builds, name, ["static int hook() { return 0; }", ""]);
        let plugin =
            if is_copy { install(name, path) } else { install_plainly(name, path) }.unwrap();
        for count in 1..4 {
            assert_eq!(call(&plugin, "bump"), 10 * count);
            reload(&plugin).unwrap();
        }
    }
}

#[test]
fn a_support_library_that_calls_the_old_build_stops_a_reload() {
    let builds = Builds::new("");
    let path = with_singleton(&builds, "calling", ["int hook();", "int hook() { return 1; }"]);
    let plugin = install("calling", path).unwrap();
    assert_fails(reload(&plugin), &["libcalling.so is bound for good to `hook`", "restart"]);
    assert_eq!(call(&plugin, "bump"), 11);
}

/// A plugin whose version is `number`, which it gets from `lib<name>.so` via `lib<name>_outer.so`.
fn layered(builds: &Builds, name: &str, number: i64) -> PathBuf {
    let link = |name: &str| [format!("-l{name}"), "-Wl,-rpath,$ORIGIN".to_owned()];
    let outer = format!("{name}_outer");
    builds.inline(&format!("lib{name}.c"), &format!("int inner(void) {{ return {number}; }}"), &[]);
    let source = "int inner(void); int outer(void) { return inner(); }";
    builds.inline(&format!("lib{outer}.c"), source, &link(name).each_ref().map(String::as_str));
    let source =
        "int outer(void); OPDOCK_EXPORT(version) { *result = opdock_int(outer()); return 0; }";
    builds.inline("plugin.c", source, &link(&outer).each_ref().map(String::as_str))
}

#[test]
fn a_rebuilt_support_library_is_refused_however_the_plugin_comes_back() {
    let builds = Builds::new("");
    let plugin = install_plainly("rebuilt", layered(&builds, "rebuilt", 1)).unwrap();
    // The same bytes in new files are the same build.
    layered(&builds, "rebuilt", 1);
    reload(&plugin).unwrap();
    let path = layered(&builds, "rebuilt", 2);
    let parts = ["librebuilt.so", "an earlier build", "restart"];
    assert_fails(reload(&plugin), &parts);
    assert_eq!(call(&plugin, "version"), 1);
    plugins::uninstall("rebuilt").unwrap();
    assert_fails(install_plainly("rebuilt", &path), &parts);
    assert_fails(load(&path), &parts);
    let needs = opdock::Requirements::of(&opdock::LibraryFile::open(path).unwrap()).unwrap();
    assert!(needs.problems()[0].contains("an earlier build"));
}

#[test]
fn a_second_version_gets_its_own_support_library_or_is_refused() {
    let [first, same, other] = [1, 1, 2].map(|number| (Builds::new(""), number));
    let load = |(builds, number): &(Builds, i64)| load(layered(builds, "versions", *number));
    assert_eq!([&first, &same].map(|it| version(&load(it).unwrap())), [1, 1]);
    assert_fails(load(&other), &["another libversions.so", first.0.folder().to_str().unwrap()]);
}

#[test]
fn a_support_library_that_another_loader_has_brought_is_compared_too() {
    let [first, second] = [(); 2].map(|()| Builds::new(""));
    // SAFETY: the library is this test's own.
    let _held = unsafe { libloading::Library::new(layered(&first, "foreign", 1)) }.unwrap();
    assert_fails(load(layered(&second, "foreign", 2)), &["another libforeign.so"]);
}

#[test]
fn a_library_that_runs_from_a_copy_is_not_loaded_twice_as_a_dependency() {
    let builds = Builds::new("");
    let path = layered(&builds, "twice", 1);
    install("inner", builds.path("libtwice.so")).unwrap();
    assert_eq!(version(&load(path).unwrap()), 1);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let is_own_file = |line: &&str| line.ends_with(builds.path("libtwice.so").to_str().unwrap());
    assert_eq!(maps.lines().find(is_own_file), None);
}

/// As TVM's kernels do, it looks its callee up once.
const CALLER: &str = r#"
    OPDOCK_VISIBLE void* __tvm_ffi__library_ctx;
    void* __tvm_ffi__library_ctx = 0;
    static TVMFFIObjectHandle callee;
    OPDOCK_EXPORT(version) {
      if (!callee && TVMFFIEnvModLookupFromImports(__tvm_ffi__library_ctx, CALLEE, &callee)) return -1;
      return TVMFFIFunctionCall(callee, 0, 0, result);
    }"#;

#[test]
fn compiled_code_follows_a_global_function() {
    let builds = Builds::new("callee");
    let kernel = load(builds.inline("kernel.c", CALLER, &["CALLEE:callee.version"])).unwrap();
    let plugin = install("callee", builds.build("plugin.so", &[])).unwrap();
    assert_eq!(version(&kernel), 1);
    builds.build("plugin.so", &["VERSION=2"]);
    reload(&plugin).unwrap();
    assert_eq!(version(&kernel), 2);
    plugins::uninstall("callee").unwrap();
    assert_fails(kernel.function("version").unwrap().call(()), &["calls `callee.version`"]);
    registry::register("callee.version", || 3).unwrap();
    assert_eq!(version(&kernel), 3);
}
