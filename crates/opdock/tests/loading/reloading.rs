//! A reload swaps everything in one step, or changes nothing.

use crate::support::*;
use crate::transactions::{borrowed, everything, found};
use opdock::plugins::InstallOptions;
use opdock::types::TypeInfo;
use opdock::{LoadOptions, Module, registry};
use opdock_testkit::{assert_fails, native_plugin, prerequisite, rust_plugin};
use std::fs;

#[test]
fn a_bad_build_leaves_the_old_one_serving() {
    let builds = Builds::new("");
    let options = everything("serving");
    let rebuild = |more: &[&str]| builds.build("plugin.so", &[&borrowed(&options), more].concat());
    let plugin = install("serving", rebuild(&[])).unwrap();
    let attribute = || TypeInfo::get("ffi.String").unwrap().attribute("serving.attribute").unwrap();
    let expect = |number| {
        assert_eq!(found("serving"), [true; 5]);
        assert_eq!((call(&plugin, "version"), global("serving.extra")), (number, Some(number)));
        assert_eq!(attribute().get::<i64>().unwrap(), number);
        let linked = Module::system_lib("serving_").unwrap();
        assert_eq!(linked.function("symbol").unwrap().call_as::<i64>(()).unwrap(), number);
        assert!(linked.function("has_context").unwrap().call_as::<bool>(()).unwrap());
    };
    let refuses = |cause| {
        assert_fails(reload(&plugin), &["cannot reload the plugin `serving`", cause]);
        expect(1);
    };
    registry::register("serving.taken", || 5).unwrap();

    fs::File::options().write(true).open(plugin.path()).unwrap().set_len(5000).unwrap();
    refuses("truncated");
    fs::remove_file(plugin.path()).unwrap();
    refuses("No such file");
    rebuild(&["VERSION=support_version()"]);
    refuses("missing symbol: support_version");
    rebuild(&["VERSION=2", "TYPE_SIZE=40"]);
    refuses("the layout of the type `serving.Type` differs");
    rebuild(&["VERSION=2", "-w", "GLOBAL:serving.taken"]);
    refuses("`serving.taken` is already registered by the program");

    let old = plugin.function("version").unwrap().current().unwrap();
    rebuild(&["VERSION=2"]);
    reload(&plugin).unwrap();
    expect(2);
    assert_eq!(old.call_as::<i64>(()).unwrap(), 1);
}

#[test]
fn names_that_the_new_build_lacks_are_gone() {
    let builds = Builds::new("fewer");
    let plugin =
        install("fewer", builds.build("plugin.so", &borrowed(&everything("fewer")))).unwrap();
    builds.build("plugin.so", &[]);
    reload(&plugin).unwrap();
    assert_eq!(found("fewer"), [true, false, false, false, false]);
}

#[test]
fn a_dependency_stays_through_reloads_with_what_it_registered() {
    let builds = Builds::new("needs");
    let plugin =
        install("needs", builds.with_dependency("$ORIGIN", &["GLOBAL:needs.shared"])).unwrap();
    reload(&plugin).unwrap();
    assert_eq!(call(&plugin, "version"), 7);
    assert!(registry::find("needs.shared").is_some());
}

#[test]
fn a_pin_holds_for_reloads() {
    let builds = Builds::new("pinned");
    let path = builds.build("plugin.so", &[]);
    let pin = LoadOptions::new().sha256(crate::trust::sha256(&path));
    // SAFETY: the library is this test's own.
    let plugin =
        unsafe { InstallOptions::new().name("pinned").load_options(pin).install(path) }.unwrap();
    builds.build("plugin.so", &["VERSION=2"]);
    assert_fails(reload(&plugin), &["was pinned"]);
    assert_eq!(call(&plugin, "version"), 1);
}

#[test]
fn a_cxx_class_reloads_unless_its_fields_change() {
    let Some(headers) = prerequisite("headers/0.1.16") else { return };
    let builds = Builds::new("");
    let build = |version, field| {
        let flags = [
            format!("-I{}", headers.display()),
            format!("-DVERSION={version}"),
            format!("-DFIELD={field}"),
        ];
        native_plugin("tests/fixtures/loading/class.cc", builds.path("class.so"), &borrowed(&flags))
    };
    let make = || registry::get("class.make").unwrap().call_as::<opdock::Object>(()).unwrap();
    let read = |object| {
        let field = TypeInfo::get("class.Box").unwrap().field("value").unwrap();
        field.get(&object).unwrap().get::<i64>().unwrap()
    };
    let plugin = install("class", build(1, "int64_t")).unwrap();
    let old = make();
    build(2, "int64_t");
    reload(&plugin).unwrap();
    build(3, "double");
    assert_fails(reload(&plugin), &["the layout of the type `class.Box` differs"]);
    assert_eq!((read(old), read(make())), (1, 2));
}

#[test]
fn reloading_stops_before_the_process_runs_out_of_thread_local_keys() {
    unsafe extern "C" {
        fn pthread_key_create(key: &mut u32, destructor: usize) -> i32;
    }
    let library = rust_plugin_path();
    alone(&[(LIBRARY, &library)], || {
        let plugin = install("keys", &library).unwrap();
        // SAFETY: the key has a place, and no destructor. This stands for many earlier reloads.
        (0..960).for_each(|_| _ = unsafe { pthread_key_create(&mut 0, 0) });
        let refusal = (0..100).try_for_each(|_| {
            plugin.function("thread_name")?.call(())?;
            reload(&plugin)
        });
        assert_fails(refusal, &["thread-local keys", "restart"]);
        assert_eq!(call(&plugin, "version"), 1);
    });
}

pub const LIBRARY: &str = "OPDOCK_TEST_LIBRARY";

/// The Rust fixture, which a test builds once and passes to its own process.
pub fn rust_plugin_path() -> String {
    std::env::var(LIBRARY).unwrap_or_else(|_| rust_plugin("reloaded").display().to_string())
}
