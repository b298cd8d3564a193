//! Installing and uninstalling.

use crate::support::*;
use crate::transactions::{borrowed, everything, found};
use opdock::types::TypeInfo;
use opdock::{Function, Object, plugins, registry};
use opdock_testkit::{assert_fails, rust_plugin};
use std::sync::{Arc, Barrier};

#[test]
fn uninstalling_removes_exactly_what_the_plugin_owns() {
    let builds = Builds::new("");
    let [going, staying] = ["going", "staying"].map(|name| {
        install(name, builds.build(&format!("{name}.so"), &borrowed(&everything(name)))).unwrap()
    });
    registry::register("going.by_the_program", || 5).unwrap();
    let owned = going.registrations().unwrap();
    assert_eq!(owned.globals, ["going.extra", "going.version"]);
    assert_eq!(owned.types, ["going.Type"]);
    assert!(owned.system_symbols.contains(&"__tvm_ffi_going_symbol".to_owned()));
    let is_listed = |name| plugins::list().unwrap().iter().any(|plugin| plugin.name() == name);
    assert!(is_listed("going"));
    assert_fails(install("going", staying.path()), &["`going` is taken", "going.so"]);

    plugins::uninstall("going").unwrap();
    assert_eq!((found("going"), found("staying")), ([false; 5], [true; 5]));
    assert_eq!(global("going.by_the_program"), Some(5));
    assert!(!is_listed("going") && is_listed("staying"));
    assert_fails(plugins::uninstall("going"), &["no plugin `going`"]);
    assert_fails(reload(&going), &["uninstalled"]);

    install("going", going.path()).unwrap();
    assert_eq!(found("going"), [true; 5]);
}

#[test]
fn a_function_that_a_plugin_replaced_comes_back() {
    let builds = Builds::new("patch");
    registry::register("patched.answer", || 5).unwrap();
    install("patch", builds.build("plugin.so", &["OVERRIDE:patched.answer"])).unwrap();
    assert_eq!(global("patched.answer"), Some(1));
    plugins::uninstall("patch").unwrap();
    assert_eq!(global("patched.answer"), Some(5));
}

#[test]
fn a_call_in_flight_finishes() {
    let builds = Builds::new("flight");
    let after =
        install("flight", builds.build("plugin.so", &[])).unwrap().function("after").unwrap();
    let meeting = Arc::new(Barrier::new(2));
    let inside = meeting.clone();
    let wait = Function::new(move || _ = (inside.wait(), inside.wait()));
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| after.call((&wait,)));
        meeting.wait();
        plugins::uninstall("flight").unwrap();
        meeting.wait();
        assert_eq!(caller.join().unwrap().unwrap().get::<i64>().unwrap(), 1);
    });
    assert_fails(after.call((&wait,)), &["uninstalled"]);
}

#[test]
fn values_outlive_their_plugin() {
    let plugin = install("values", rust_plugin("reloaded")).unwrap();
    let token: Object = plugin.function("token").unwrap().call(()).unwrap().get().unwrap();
    let field = TypeInfo::get("reloaded.Token").unwrap().field("version").unwrap();
    let function = registry::get("reloaded.version").unwrap();
    // SAFETY: the plugin registered a type, so the call fails before it unmaps anything.
    assert_fails(unsafe { plugins::unmap("values") }, &["reloaded.Token"]);
    plugins::uninstall("values").unwrap();
    assert_eq!(field.get(&token).unwrap().get::<i64>().unwrap(), 1);
    assert_eq!(function.call_as::<i64>(()).unwrap(), 1);
}

#[test]
fn only_unmapping_gives_the_memory_back() {
    let builds = Builds::new("unmap");
    let is_mapped = |name| std::fs::read_to_string("/proc/self/maps").unwrap().contains(name);
    let path = builds.build("to_unmap.so", &[]);
    install("unmap", &path).unwrap();
    assert!(is_mapped("to_unmap.so"));
    // SAFETY: nothing of the plugin is in use.
    unsafe { plugins::unmap("unmap") }.unwrap();
    assert!(!is_mapped("to_unmap.so"));
    assert_eq!(global("unmap.version"), None);

    assert_eq!(call(&install("unmap", &path).unwrap(), "version"), 1);
    plugins::uninstall("unmap").unwrap();
    assert!(is_mapped("to_unmap.so"));
}

#[test]
fn a_new_build_leaves_no_attribute_of_an_uninstalled_one() {
    let builds = Builds::new("stale");
    let attribute = || TypeInfo::get("stale.Type").unwrap().attribute("stale.hook").is_some();
    install("stale", builds.build("old.so", &["TYPE:stale.Type", "OWN_ATTRIBUTE:stale.hook"]))
        .unwrap();
    assert!(attribute());
    plugins::uninstall("stale").unwrap();
    install("stale", builds.build("new.so", &["TYPE:stale.Type"])).unwrap();
    assert!(!attribute());
}

#[test]
fn a_library_stays_until_its_last_plugin_goes() {
    let builds = Builds::new("twice");
    let path = builds.build("plugin.so", &[]);
    let [first, _] = ["twice_a", "twice_b"].map(|name| install(name, &path).unwrap());
    // A reload that fails leaves its plugin as a user.
    std::fs::remove_file(&path).unwrap();
    assert_fails(reload(&first), &["cannot reload"]);
    plugins::uninstall("twice_b").unwrap();
    assert_eq!(global("twice.version"), Some(1));
    plugins::uninstall("twice_a").unwrap();
    assert_eq!(global("twice.version"), None);
}

#[test]
fn an_initialiser_may_wait_for_a_thread_that_uses_the_runtime() {
    unsafe extern "C" {
        safe fn alarm(seconds: u32) -> u32;
    }
    alone(&[], || {
        let builds = Builds::new("threaded");
        let path = builds.compile("threaded.c", "plugin.so", &["-pthread"]);
        // A hang must end.
        alarm(60);
        assert_eq!(call(&install("threaded", path).unwrap(), "steps"), 3);
    });
}
