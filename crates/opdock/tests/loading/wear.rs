//! An install is one step, blocks nobody and wears nothing out.

use crate::stress::live_bytes;
use crate::support::*;
use crate::transactions::{borrowed, everything, found};
use opdock::{ops, plugins, registry};
use opdock_testkit::assert_fails;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

fn mappings() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

fn manifest(builds: &Builds, name: &str, count: usize, kernel: &str) -> PathBuf {
    let op = |at| format!("[[op]]\nschema = 'op{at}() -> ()'\nkernels = {{ cpu = '{kernel}' }}\n");
    let head = format!("format = 1\nname = '{name}'\nversion = '1.0.0'\nlibrary = 'plugin.so'\n");
    let path = builds.path(&format!("{name}.toml"));
    fs::write(&path, head + &(0..count).map(op).collect::<String>()).unwrap();
    path
}

#[test]
fn repeating_an_install_uses_up_nothing() {
    alone(&[], || {
        let builds = Builds::new("");
        let options = [&everything("again")[..], &["OWN_ATTRIBUTE:again.own".into()]].concat();
        let path = builds.build("plugin.so", &borrowed(&options));
        let (bytes, typo) = (fs::read(&path).unwrap(), manifest(&builds, "typo", 1, "absent"));
        let compiled = builds.inline("compiled.c", "void* __tvm_ffi__library_ctx;", &[]);
        let underlinked = builds.compile("underlinked.cc", "underlinked.so", &[]);
        let round = |at: usize| {
            assert_fails(install("underlinked", &underlinked), &["missing symbol"]);
            install_plainly("compiled", &compiled)
                .and_then(|_| plugins::uninstall("compiled"))
                .unwrap();
            assert_fails(install_plainly("typo", &typo), &["no function `absent`"]);
            registry::register("again.extra", || 5).unwrap();
            assert_fails(install_plainly("again", &path), &["`again.extra` is already registered"]);
            registry::remove("again.extra").unwrap();
            assert_eq!(found("again"), [false; 5]);
            // A build may write the same bytes to a new file.
            fs::write(builds.path("new"), &bytes).unwrap();
            fs::rename(builds.path("new"), &path).unwrap();
            match at % 2 {
                0 => install_plainly("again", &path),
                _ => install("again", &path),
            }
            .unwrap();
            assert_eq!(found("again"), [true; 5]);
            plugins::uninstall("again").unwrap();
        };
        let used = || [mappings(), fs::read_dir("/proc/self/fd").unwrap().count()];
        (0..100).for_each(round);
        let (before, bytes_before) = (used(), live_bytes());
        (0..200).for_each(round);
        assert_eq!(used(), before);
        assert!(live_bytes() < bytes_before + 4096, "{bytes_before} grew to {}", live_bytes());
    });
}

#[test]
fn a_reload_that_fails_again_and_again_maps_one_build() {
    alone(&[], || {
        let builds = Builds::new("failing");
        builds.build("plugin.so", &[]);
        let plugin = install("failing", manifest(&builds, "failing", 1, "version")).unwrap();
        manifest(&builds, "failing", 1, "absent");
        let fail = || assert_fails(reload(&plugin), &["no function `absent`"]);
        fail();
        let before = mappings();
        (0..20).for_each(|_| fail());
        assert_eq!((mappings(), global("failing.version")), (before, Some(1)));
    });
}

#[test]
fn reloading_stops_while_the_process_has_mappings_to_spare() {
    unsafe extern "C" {
        fn mmap(at: usize, size: usize, rights: i32, flags: i32, file: i32, offset: i64) -> isize;
    }
    let limit = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
    let limit: usize = limit.trim().parse().unwrap();
    alone(&[], || {
        let builds = Builds::new("crowded");
        let plugin = install("crowded", builds.build("plugin.so", &[])).unwrap();
        // These stand for earlier reloads. Neighbours with other rights do not merge.
        for at in 0..limit - mappings() - 2070 {
            // SAFETY: the system chooses a free address for private, anonymous memory.
            assert!(unsafe { mmap(0, 1, at as i32 % 2, 0x22, -1, 0) } != -1);
        }
        assert_fails((0..100).try_for_each(|_| reload(&plugin)), &["memory mappings", "restart"]);
        let thread = std::thread::spawn(move || call(&plugin, "version"));
        assert_eq!(thread.join().unwrap(), 1);
    });
}

#[test]
fn other_threads_list_all_of_a_plugins_ops_or_none() {
    let builds = Builds::new("listed");
    builds.build("plugin.so", &[]);
    let (path, done) = (manifest(&builds, "listed", 100, "version"), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let lister = scope.spawn(|| {
            while !done.load(Relaxed) {
                let ops = ops::list().unwrap();
                let count = ops.iter().filter(|op| op.name().starts_with("listed.")).count();
                assert!(count == 0 || count == 100, "{count} ops");
            }
        });
        let cycle = |_| install_plainly("listed", &path).and_then(|_| plugins::uninstall("listed"));
        let outcome = (0..60).try_for_each(cycle);
        done.store(true, Relaxed);
        (outcome.unwrap(), lister.join().unwrap())
    });
}

#[test]
fn a_loaded_module_answers_while_another_library_loads() {
    let builds = Builds::new("answering");
    let module = load(builds.build("ready.so", &[])).unwrap();
    let other = crate::transactions::on_another_thread(move || {
        let answers = (module.find_function("absent").unwrap(), module.doc("version").unwrap());
        version(&module) == 1 && matches!(answers, (None, None))
    });
    let (report, seen) = std::sync::mpsc::channel();
    registry::register("answering.ask", move || report.send(other()).unwrap()).unwrap();
    load(builds.build("slow.so", &["PREFIX:slow", "ON_LOAD:answering.ask"])).unwrap();
    assert_eq!(seen.recv().unwrap(), Some(true));
}
