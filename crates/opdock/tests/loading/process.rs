//! The process forks, exits or is killed while other threads work.

use crate::support::*;
use opdock::{plugins, registry};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, thread};

unsafe extern "C" {
    fn fork() -> i32;
    fn waitpid(child: i32, status: &mut i32, options: i32) -> i32;
    safe fn alarm(seconds: u32) -> u32;
    safe fn _exit(status: i32) -> !;
}

const FOLDER: &str = "OPDOCK_TEST_FOLDER";

/// Builds the fixtures, and has `supervise` run this test in processes that run `work`.
fn with_workers(supervise: impl FnOnce(&mut Command, &Path), work: impl FnOnce(PathBuf)) {
    let Some(mut command) = own_process() else {
        return work(std::env::var_os(FOLDER).unwrap().into());
    };
    let builds = Builds::new("busy");
    builds.build("busy.so", &["TYPE:busy.Type"]);
    builds.build("child.so", &["PREFIX:child", "TYPE:child.Type"]);
    builds.compile("parallel.c", "parallel.so", &[]);
    supervise(command.env(FOLDER, builds.folder()).env("OPDOCK_NUM_THREADS", "3"), builds.folder());
}

fn sum_on_the_pool(folder: &Path) -> i64 {
    load(folder.join("parallel.so")).unwrap().function("sum").unwrap().call_as(()).unwrap()
}

/// Starts threads that never end, and returns once each has done a round.
fn start_workers(folder: &Path) {
    static WORKING: AtomicUsize = AtomicUsize::new(0);
    let (plugin, folder) = (install("busy", folder.join("busy.so")).unwrap(), folder.to_owned());
    let listed = plugin.clone();
    let rounds: [Box<dyn Fn() + Send>; 4] = [
        Box::new(move || {
            reload(&plugin).unwrap();
            thread::sleep(Duration::from_millis(10));
        }),
        Box::new(move || assert_eq!(sum_on_the_pool(&folder), 4950)),
        Box::new(move || {
            assert_eq!((global("busy.version"), listed.registrations().is_ok()), (Some(1), true))
        }),
        Box::new(|| {
            registry::register("busy.passing", || 5).unwrap();
            registry::remove("busy.passing").unwrap();
        }),
    ];
    let count = rounds.len();
    // A failure on any thread must fail the process, and a hang must end.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        _exit(1)
    }));
    alarm(240);
    for round in rounds {
        thread::spawn(move || {
            round();
            WORKING.fetch_add(1, Ordering::Relaxed);
            loop {
                round();
                thread::yield_now();
            }
        });
    }
    while WORKING.load(Ordering::Relaxed) < count {
        thread::yield_now();
    }
}

#[test]
fn the_child_of_a_fork_can_do_everything() {
    let supervise = |command: &mut Command, _: &Path| {
        assert!(opdock_testkit::run(command).contains("1 passed"))
    };
    with_workers(supervise, |folder| {
        start_workers(&folder);
        for _ in 0..50 {
            // SAFETY: the child uses only opdock and the allocator, and ends with `_exit`.
            let child = unsafe { fork() };
            if child == 0 {
                alarm(60);
                assert_eq!((sum_on_the_pool(&folder), global("busy.version")), (4950, Some(1)));
                reload(&plugins::get("busy").unwrap()).unwrap();
                plugins::uninstall("busy").unwrap();
                assert_eq!(version(&load(folder.join("child.so")).unwrap()), 1);
                _exit(0);
            }
            let mut status = -1;
            // SAFETY: `status` is a place for the result.
            assert_eq!((unsafe { waitpid(child, &mut status, 0) }, status), (child, 0));
        }
    });
}

#[test]
fn exit_is_clean_while_threads_call_register_and_reload() {
    let supervise = |command: &mut Command, _: &Path| {
        (0..20).for_each(|_| assert!(opdock_testkit::run(command).contains("exiting")));
    };
    with_workers(supervise, |folder| {
        start_workers(&folder);
        println!("exiting");
        std::process::exit(0);
    });
}

#[test]
fn a_kill_leaves_nothing_outside_the_cache() {
    let supervise = |command: &mut Command, folder: &Path| {
        for variable in ["TMPDIR", "HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"] {
            command.env(variable, folder);
        }
        let mut child = command.current_dir(folder).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("reloading")));
        let maps = fs::read_to_string(format!("/proc/{}/maps", child.id())).unwrap();
        child.kill().and_then(|()| child.wait()).unwrap();
        let copies: Vec<_> = maps.lines().filter(|line| line.contains("busy.so")).collect();
        assert!(!copies.is_empty() && copies.iter().all(|line| line.contains("/copies-v1/")));
        assert_eq!(fs::read_dir(folder).unwrap().count(), 3);
    };
    with_workers(supervise, |folder| {
        start_workers(&folder);
        println!("reloading");
        loop {
            thread::park();
        }
    });
}
