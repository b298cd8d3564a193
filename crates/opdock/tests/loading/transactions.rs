//! All that a library registers appears together, or not at all.

use crate::support::*;
use opdock::types::TypeInfo;
use opdock::{Module, registry};
use opdock_testkit::assert_fails;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

/// Options that make a build register one thing of each kind.
pub fn everything(prefix: &str) -> [String; 5] {
    [
        format!("PREFIX:{prefix}"),
        format!("GLOBAL:{prefix}.extra"),
        format!("TYPE:{prefix}.Type"),
        format!("ATTRIBUTE:{prefix}.attribute"),
        format!("SYMBOL:{prefix}_symbol"),
    ]
}

/// Which of those things can be found.
pub fn found(prefix: &str) -> [bool; 5] {
    let system_lib = Module::system_lib("").unwrap();
    [
        global(&format!("{prefix}.version")).is_some(),
        global(&format!("{prefix}.extra")).is_some(),
        TypeInfo::get(&format!("{prefix}.Type")).is_ok(),
        TypeInfo::get("ffi.String").unwrap().attribute(&format!("{prefix}.attribute")).is_some(),
        system_lib.find_function(&format!("{prefix}_symbol")).unwrap().is_some(),
    ]
}

pub fn borrowed(options: &[String]) -> Vec<&str> {
    options.iter().map(String::as_str).collect()
}

#[test]
fn a_clash_of_any_kind_names_both_owners_and_leaves_nothing() {
    let builds = Builds::new("");
    let held = everything("holder");
    load(builds.build("holder.so", &borrowed(&held))).unwrap();
    for kind in 1..held.len() {
        let mut options = everything("rival");
        options[kind] = held[kind].clone();
        let rival = builds
            .build(&format!("rival{kind}.so"), &[&borrowed(&options)[..], &["VERSION=2"]].concat());
        let (_, name) = held[kind].split_once(':').unwrap();
        let parts = [name, "holder.so, so ", &format!("rival{kind}.so cannot register it")];
        // The system's loader would not run the initialiser a second time.
        assert_fails(load(&rival), &parts);
        assert_fails(load(&rival), &parts);
        assert_eq!((found("holder"), found("rival")), ([true; 5], [false; 5]), "{name}");
        assert_eq!(global("holder.extra"), Some(1));
    }
    load(builds.build("fixed.so", &borrowed(&everything("rival")))).unwrap();
    assert_eq!(found("rival"), [true; 5]);
}

#[test]
fn a_library_loads_once_the_program_gives_up_the_name() {
    let builds = Builds::new("yield");
    let path = builds.build("plugin.so", &[]);
    registry::register("yield.version", || 5).unwrap();
    assert_fails(load(&path), &["yield.version", "by the program", "plugin.so"]);
    assert_eq!(global("yield.version"), Some(5));
    registry::remove("yield.version").unwrap();
    load(&path).unwrap();
    assert_eq!(global("yield.version"), Some(1));
}

/// A function that runs `task` on another thread, and waits for it. That thread starts now, since
/// one that starts during a load waits for the system's loader.
pub fn on_another_thread(
    task: impl FnOnce() -> bool + Send + 'static,
) -> impl Fn() -> Option<bool> + Send + Sync {
    let stage = Arc::new(AtomicU8::new(0));
    let shared = stage.clone();
    let reach = |stage: &AtomicU8, wanted| {
        (0..60_000).any(|_| {
            thread::sleep(Duration::from_millis(1));
            stage.load(Ordering::SeqCst) >= wanted
        })
    };
    thread::spawn(move || {
        // Makes and frees an object, which sets up this thread's cache of them.
        drop(opdock::Function::new(|| 5));
        shared.store(1, Ordering::SeqCst);
        reach(&shared, 2);
        shared.store(3 + u8::from(task()), Ordering::SeqCst);
    });
    reach(&stage, 1);
    move || {
        stage.store(2, Ordering::SeqCst);
        reach(&stage, 3).then(|| stage.load(Ordering::SeqCst) == 4)
    }
}

#[test]
fn other_threads_neither_see_a_load_under_way_nor_wait_for_it() {
    let (report, seen) = mpsc::channel();
    let other = on_another_thread(|| registry::find("hidden.extra").is_some());
    let look = move || report.send((global("hidden.extra"), other())).unwrap();
    registry::register("hidden.look", look).unwrap();
    let builds = Builds::new("hidden");
    load(builds.build("plugin.so", &["GLOBAL:hidden.extra", "ON_LOAD:hidden.look"])).unwrap();
    assert_eq!(seen.recv().unwrap(), (Some(1), Some(false)));
}

#[test]
fn a_name_that_another_thread_takes_meanwhile_fails_the_load() {
    let take = on_another_thread(|| registry::register("raced.extra", || 5).is_ok());
    registry::register("raced.take", take).unwrap();
    let builds = Builds::new("");
    let options = everything("raced");
    let path =
        builds.build("plugin.so", &[&borrowed(&options)[..], &["ON_LOAD:raced.take"]].concat());
    assert_fails(load(path), &["raced.extra", "by the program"]);
    assert_eq!(found("raced"), [false, true, false, false, false]);
    assert_eq!(global("raced.extra"), Some(5));
}

#[test]
fn a_load_from_an_initialiser_shares_the_fate_of_the_outer_one() {
    let builds = Builds::new("outer");
    let inner = builds.build("inner.so", &borrowed(&everything("inner")));
    registry::register("outer.load", move || load(&inner).map(drop)).unwrap();
    let clashing = builds.build("clashing.so", &["ON_LOAD:outer.load", "GLOBAL:outer.load"]);
    assert_fails(load(clashing), &["outer.load"]);
    assert_eq!(found("inner"), [false; 5]);
    load(builds.build("outer.so", &["ON_LOAD:outer.load"])).unwrap();
    assert_eq!(found("inner"), [true; 5]);
}

#[test]
fn a_clash_in_a_dependency_fails_every_load_that_needs_it_until_the_name_is_free() {
    let builds = Builds::new("depclash");
    registry::register("depclash.taken", || 5).unwrap();
    let plugin = builds.with_dependency("$ORIGIN", &["GLOBAL:depclash.taken"]);
    assert_fails(load(&plugin), &["depclash.taken", "libdepclash.so"]);
    assert_fails(load(&plugin), &["depclash.taken", "libdepclash.so"]);
    assert_eq!((global("depclash.version"), global("depclash.taken")), (None, Some(5)));
    registry::remove("depclash.taken").unwrap();
    assert_eq!(version(&load(&plugin).unwrap()), 7);
    assert!(registry::find("depclash.taken").is_some());
}

#[test]
fn a_dependency_keeps_what_it_registered_through_a_failed_load() {
    let builds = Builds::new("kept");
    registry::register("kept.version", || 5).unwrap();
    let plugin = builds.with_dependency("$ORIGIN", &["GLOBAL:kept.by_dependency"]);
    assert_fails(load(&plugin), &["kept.version"]);
    // Its initialiser will not run again, and the next attempt needs what it did.
    assert!(registry::find("kept.by_dependency").is_some());
    registry::remove("kept.version").unwrap();
    assert_eq!(version(&load(&plugin).unwrap()), 7);
    assert!(registry::find("kept.by_dependency").is_some());
}

#[test]
fn a_prefix_and_a_name_do_not_make_a_function_of_a_variable() {
    let builds = Builds::new("spelt");
    load(builds.build("plugin.so", &["SYMBOL:_library_spelt"])).unwrap();
    assert!(Module::system_lib("_").unwrap().find_function("library_spelt").unwrap().is_none());
}
