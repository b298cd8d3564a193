//! One build takes the place of another while callers go on.

use super::*;
use opdock::{Function, Map, Value, ops, plugins, registry};
use opdock_testkit::{assert_fails, scratch};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

fn schema(text: &str) -> PathBuf {
    library(&[&format!("-DSCHEMA={text:?}")])
}

/// Eight threads call by name, by handle and through a held build, while the builds alternate.
fn call_through_upgrades(options: InstallOptions, upgrades: usize) {
    let packs = [scratch(), scratch()];
    pack(&library(&["-DADDS=10"]), packs[0].path()).unwrap();
    pack(&library(&["-DADDS=11", "-DVERSION=\"1.1.0\""]), packs[1].path()).unwrap();
    let (plugin, is_done) = (install(options, &packs[0]).unwrap(), AtomicBool::new(false));
    let call = || {
        let mut seen = [0, 0];
        while !is_done.load(Relaxed) {
            let build = plugin.hold().unwrap();
            let expected = if build.version() == Some("1.0.0") { 10.0 } else { 11.0 };
            let by_name = added(ops::get(&format!("{}.shift", plugin.name())));
            seen[by_name as usize - 10] += 1;
            seen[added(plugin.op("shift")) as usize - 10] += 1;
            assert_eq!(added(build.op("shift")), expected);
            std::thread::yield_now();
        }
        seen
    };
    let seen = std::thread::scope(|scope| {
        let callers: Vec<_> = (0..8).map(|_| scope.spawn(call)).collect();
        let upgraded = (1..=upgrades).try_for_each(|at| {
            install(named(plugin.name()).replace(true), &packs[at % 2])?;
            opdock::ensure!(plugin.path() == packs[at % 2].path(), AssertionError, "an old path");
            Ok(())
        });
        is_done.store(true, Relaxed);
        upgraded.unwrap();
        callers.into_iter().map(|it| it.join().unwrap()).collect::<Vec<_>>()
    });
    assert!([0, 1].iter().all(|build| seen.iter().any(|it| it[*build] > 0)), "{seen:?}");
}

#[test]
fn eight_threads_call_through_a_thousand_upgrades() {
    let mappings =
        || std::fs::read_to_string("/proc/self/maps").unwrap().matches("versioned").count();
    call_through_upgrades(named("busy"), 1000);
    // A build that comes back is not mapped again.
    assert!(mappings() < 1000, "{}", mappings());
}

#[test]
fn an_isolated_plugin_stays_isolated() {
    call_through_upgrades(named("apart").isolated(true).workers(2), 20);
    let plugin = plugins::get("apart").unwrap();
    assert_fails(plugin.op("crash").unwrap().call(()), &["SIGSEGV"]);
    install(named("apart").replace(true).isolated(false), library(&[])).unwrap();
    assert!(!plugin.is_isolated());
}

#[test]
fn a_build_that_would_break_callers_is_refused() {
    let start = "shift(x: float32[N], a: int = 1, b: int = 2) -> (y: float32[N])";
    let plugin = install(named("strict").replace(true), schema(start)).unwrap();
    let upgrade = |path| install(named("strict").replace(true), path);
    for (from, to, reason) in [
        ("a: int = 1, b: int = 2", "b: int = 2, a: int = 1", "in the order x, b, a"),
        ("a: int = 1", "c: int = 0, a: int = 1", "in the order x, c, a, b"),
        ("a: int = 1", "a: int", "`a` has lost its default"),
        ("x: float32", "x: float64", "`x` was"),
        ("shift", "moved", "shift: the op is gone"),
    ] {
        assert_fails(upgrade(schema(&start.replace(from, to))), &[reason, "allow_breaking"]);
    }
    let next_series = library(&[&format!("-DSCHEMA={start:?}"), "-DVERSION=\"2.0.0\""]);
    assert_fails(upgrade(next_series.clone()), &["1.0.0 and 2.0.0"]);
    assert_eq!(plugin.path(), schema(start));

    upgrade(schema(&start.replace("= 2", "= 2, c: int = 3"))).unwrap();
    install(named("strict").replace(true).allow_breaking(true), next_series).unwrap();
    assert_eq!(plugin.version().unwrap().unwrap(), "2.0.0");
}

#[test]
fn a_reload_keeps_the_rule() {
    let folder = scratch();
    let path = folder.path().join("k.so");
    let builds = ["a: float32[N], b: float32[N]", "b: float32[N], a: float32[N]"];
    let write = |at: usize| {
        std::fs::copy(schema(&format!("f({}) -> (y: float32[N])", builds[at])), &path).unwrap()
    };
    // SAFETY: the builds are the test's own.
    let reload = |name| unsafe { plugins::reload(name) };
    write(0);
    install(named("kept"), &path).unwrap();
    install(named("loose").allow_breaking(true), &path).unwrap();
    write(1);
    assert_fails(reload("kept"), &["are now in the order b, a"]);
    reload("loose").unwrap();
    install(named("kept").replace(true).allow_breaking(true), &path).unwrap();
    write(0);
    assert_fails(reload("kept"), &["are now in the order a, b"]);
}

#[test]
fn a_pack_is_reloaded_through_a_link_that_moves() {
    let folder = scratch();
    let current = folder.path().join("current");
    let release = |adds: &str| {
        pack(&library(&[&format!("-DADDS={adds}")]), &folder.path().join(adds)).unwrap();
        _ = std::fs::remove_file(&current);
        std::os::unix::fs::symlink(adds, &current).unwrap();
    };
    release("2");
    let (plugin, (sender, outcomes)) =
        (install(named("linked"), &current).unwrap(), std::sync::mpsc::channel());
    // SAFETY: the builds are the test's own.
    let _watcher = unsafe { plugin.watch(move |it| _ = sender.send(it)) }.unwrap();
    release("3");
    outcomes.recv_timeout(std::time::Duration::from_secs(60)).unwrap().unwrap();
    assert_eq!(added(plugin.op("shift")), 3.0);
}

#[test]
fn no_other_thread_sees_a_build_before_it_passes_its_check() {
    let plugin = install(named("checked"), library(&[])).unwrap();
    let options = named("checked").replace(true).check(|build| {
        let elsewhere = std::thread::spawn(|| added(ops::get("checked.shift")));
        assert_eq!(elsewhere.join().unwrap(), 1.0);
        opdock::ensure!(added(build.op("shift")) == 3.0, ValueError, "a wrong answer");
        Ok(())
    });
    assert_fails(
        install(options.clone(), library(&["-DADDS=2"])),
        &["failed its check: a wrong answer"],
    );
    assert_eq!(added(plugin.op("shift")), 1.0);
    install(options, library(&["-DADDS=3"])).unwrap();
    assert_eq!(added(plugin.op("shift")), 3.0);
}

#[test]
fn a_host_in_c_upgrades_and_holds() {
    plugins::register_globals().unwrap();
    let (old, new) = (library(&["-DNAME=\"in_c\""]), library(&["-DNAME=\"in_c\"", "-DADDS=2"]));
    let upgrade = |path: &Path, answer: Value| {
        let check =
            Function::new(move |ops: Map| ops.get("shift").map(|it| it.map(|_| answer.clone())));
        let options = Map::from_iter([("replace", Value::from(true)), ("check", check.into())]);
        let args = [path.into(), Value::NONE, Value::NONE, options.into()];
        // SAFETY: the plugins are the test's own.
        unsafe { registry::get("opdock.InstallPlugin")?.call_unchecked(&args[..]) }
    };
    upgrade(&old, true.into()).unwrap();
    let held: Map = registry::get("opdock.HoldPlugin").unwrap().call_as(("in_c",)).unwrap();
    assert_fails(upgrade(&new, false.into()), &["it returned false"]);
    for unclear in [Value::from(-1), "it differs".into()] {
        assert_fails(upgrade(&new, unclear), &["failed its check", "bool"]);
    }
    upgrade(&new, Value::NONE).unwrap();
    let of_old: Function = held.get("shift").unwrap().unwrap().get().unwrap();
    assert_eq!([added(Op::try_from(&of_old)), added(ops::get("in_c.shift"))], [1.0, 2.0]);
}
