//! Many reloads under load, and many rounds of registration.

use crate::reloading::{LIBRARY, rust_plugin_path};
use crate::support::*;
use opdock::registry;
use opdock_testkit::run;
use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

const RELOADS: usize = 1000;

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

pub fn live_bytes() -> usize {
    LIVE_BYTES.load(Relaxed)
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every block comes from `System` and goes back to it, with the layout unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: `GlobalAlloc`'s caller passes a layout whose size is not zero.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `address` came from `System.alloc` with this layout.
        unsafe { System.dealloc(address, layout) }
    }
}

/// Bytes of private memory, bytes of the copies whose label is `name`, and mappings.
fn footprint(name: &str) -> [usize; 3] {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let private = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let hex = |digits| usize::from_str_radix(digits, 16).unwrap();
    let mut copies = std::collections::HashMap::new();
    for line in maps.lines().filter(|line| line.contains(name)) {
        let fields: Vec<&str> = line.split(' ').collect();
        let (start, end) = fields[0].split_once('-').unwrap();
        let reach = copies.entry(fields[4]).or_insert(0);
        *reach = (hex(fields[2]) + hex(end) - hex(start)).max(*reach);
    }
    let private = private.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10;
    [private, copies.values().sum(), maps.lines().count()]
}

/// Sets the flag even if the test fails, so that its threads end.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Overwrites the plugin with each of two builds in turn, whose versions are 1 and 2.
fn reload_under_load(name: &str, versions: [Vec<u8>; 2]) {
    let builds = Builds::new("");
    let (path, global_name) = (builds.path("under_load.so"), format!("{name}.version"));
    fs::write(&path, &versions[0]).unwrap();
    let plugin = install(name, &path).unwrap();
    let (handle, done) = (plugin.function("version").unwrap(), AtomicBool::new(false));
    let keep_calling = || {
        let mut calls = [0_u64; 2];
        while !done.load(Relaxed) {
            for version in [global(&global_name).unwrap(), handle.call(()).unwrap().get().unwrap()]
            {
                calls[version as usize - 1] += 1;
            }
            // On few cores, threads that never rest would leave none to the reloads.
            if (calls[0] + calls[1]) % 64 == 0 {
                thread::sleep(std::time::Duration::from_micros(100));
            }
        }
        calls
    };
    thread::scope(|scope| {
        let callers = [(); 8].map(|()| scope.spawn(keep_calling));
        let (stop, before) = (Raise(&done), footprint("under_load.so"));
        let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
        let open_before = descriptors();
        for round in 1..=RELOADS {
            fs::write(&path, &versions[round % 2]).unwrap();
            reload(&plugin).unwrap();
            let expected = (round % 2 + 1) as i64;
            assert_eq!(
                (call(&plugin, "version"), global(&global_name)),
                (expected, Some(expected))
            );
            assert_eq!([call(&plugin, "mark"), call(&plugin, "mark")], [0, 1], "stale statics");
        }
        let after = footprint("under_load.so");
        drop(stop);
        let calls = callers.map(|caller| caller.join().unwrap());
        assert!(calls.as_flattened().iter().all(|count| *count > 0), "{calls:?}");
        assert_eq!(descriptors(), open_before);
        let [private, copy, mappings] = [0, 1, 2].map(|at| (after[at] - before[at]) / RELOADS);
        let (size, calls) = (versions[0].len(), calls.as_flattened().iter().sum::<u64>());
        println!(
            "{name}: {calls} calls; a reload of {size} bytes keeps a copy of {copy}, {private} private, {mappings} mappings"
        );
        assert!(private + copy < size + (128 << 10));
    });
}

#[test]
fn eight_threads_call_a_rust_plugin_through_a_thousand_reloads() {
    let library = rust_plugin_path();
    alone(&[(LIBRARY, &library)], || {
        let builds = Builds::new("");
        run(Command::new("strip").arg(&library).arg("-o").arg(builds.path("stripped.so")));
        let first = fs::read(builds.path("stripped.so")).unwrap();
        let second = patched(&first, "reloaded build 1", "reloaded build 2");
        reload_under_load("reloaded", [first, second]);
    });
}

#[test]
fn eight_threads_call_a_cxx_plugin_through_a_thousand_reloads() {
    alone(&[], || {
        let builds = Builds::new("");
        let build = |version| {
            fs::read(builds.compile("statics.cc", "built.so", &[version, "-O2"])).unwrap()
        };
        reload_under_load("cxx", ["VERSION=1", "VERSION=2"].map(build));
    });
}

#[test]
fn a_hundred_thousand_registrations_leave_memory_flat() {
    alone(&[], || {
        let run = |rounds: std::ops::Range<i64>| {
            for round in rounds {
                let name = format!("a.name.that.is.too.long.to.be.stored.inline.{round}");
                registry::register(&name, move || round).unwrap();
                assert_eq!(global(&name), Some(round));
                assert!(registry::remove(&name).unwrap());
            }
            live_bytes()
        };
        let (before, after) = (run(0..2000), run(2000..102_000));
        println!("live bytes: {before} before, {after} after");
        assert!(after <= before + 4096, "{before} bytes grew to {after}");
    });
}
