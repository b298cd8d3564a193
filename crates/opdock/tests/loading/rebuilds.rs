//! Loading a file again after it has changed, without the plugin manager.

use crate::support::*;
use opdock::LoadOptions;
use opdock_testkit::assert_fails;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::time::{Duration, SystemTime};

#[test]
fn a_snapshot_survives_its_file_being_overwritten() {
    alone(&[("OPDOCK_SNAPSHOT", "1")], || {
        let builds = Builds::new("first");
        let path = builds.build("plugin.so", &[]);
        let old = load(&path).unwrap();
        fs::copy(builds.build("next.so", &["VERSION=2", "PREFIX:second"]), &path).unwrap();
        assert_eq!((version(&old), version(&load(&path).unwrap())), (1, 2));
    });
}

#[test]
fn a_rebuild_with_the_same_size_and_time_is_noticed() {
    let builds = Builds::new("");
    let path = builds.path("plugin.so");
    let sizes = [1, 2].map(|number| {
        let options = [format!("VERSION={number}"), format!("PREFIX:stamp{number}")];
        let size = fs::copy(builds.build("built.so", &[&options[0], &options[1]]), &path).unwrap();
        File::open(&path)
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1))
            .unwrap();
        assert_eq!(
            version(&load_with(LoadOptions::new().private_copy(true), &path).unwrap()),
            number
        );
        size
    });
    assert_eq!(sizes[0], sizes[1]);
}

#[test]
fn a_rebuild_that_differs_only_far_into_the_file_is_noticed() {
    let builds = Builds::new("");
    let source = "static const volatile char table[1 << 16] = {[(1 << 16) - 1] = NUMBER};
        OPDOCK_EXPORT(version) { *result = opdock_int(table[(1 << 16) - 1]); return 0; }";
    let path = builds.path("plugin.so");
    for number in [1, 2] {
        let options = [&format!("NUMBER={number}"), "-Wl,--build-id=none"];
        fs::copy(builds.inline("built.c", source, &options), &path).unwrap();
        File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(version(&load(&path).unwrap()), number);
    }
}

#[test]
fn a_rebuild_that_clashes_with_its_earlier_self_points_to_reloading() {
    let builds = Builds::new("self");
    load(builds.build("plugin.so", &[])).unwrap();
    fs::rename(builds.build("next.so", &["VERSION=2"]), builds.path("plugin.so")).unwrap();
    assert_fails(load(builds.path("plugin.so")), &["self.version", "reloadable plugin"]);
}

#[test]
fn a_global_build_does_not_stand_in_for_the_next() {
    alone(&[], || {
        let builds = Builds::new("first");
        let path = builds.build("plugin.so", &[]);
        let old = load_with(LoadOptions::new().global(true), &path).unwrap();
        fs::rename(builds.build("next.so", &["VERSION=2", "PREFIX:second"]), &path).unwrap();
        let new = load_with(LoadOptions::new().global(true), &path).unwrap();
        assert_eq!((version(&old), version(&new)), (1, 2));
    });
}

#[test]
fn a_new_file_is_not_taken_for_a_deleted_library() {
    alone(&[], || {
        let builds = Builds::new("heir");
        let plugin = builds.with_dependency("$ORIGIN", &[]);
        let (support, gone) = (builds.path("libheir.so"), builds.path("gone.so"));
        fs::rename(&support, builds.path("staged")).unwrap();
        fs::copy(builds.build("built.so", &["PREFIX:gone"]), &gone).unwrap();
        drop(load(&gone).unwrap());
        // Most file systems give the next file the same number, if nothing holds on to it.
        fs::remove_file(&gone).unwrap();
        fs::copy(builds.path("staged"), &support).unwrap();
        assert_eq!(version(&load(plugin).unwrap()), 7);
    });
}

#[test]
fn copies_still_load_after_a_daemon_has_closed_every_descriptor() {
    unsafe extern "C" {
        fn close(descriptor: i32) -> i32;
    }
    alone(&[("OPDOCK_SNAPSHOT", "1")], || {
        let builds = Builds::new("before");
        load(builds.build("before.so", &[])).unwrap();
        let after = builds.build("after.so", &["PREFIX:after"]);
        // SAFETY: nothing in this process but the runtime has a descriptor in this range.
        (3..64).for_each(|descriptor| _ = unsafe { close(descriptor) });
        let logs: Vec<File> = (0..16).map(|_| File::create(builds.path("log")).unwrap()).collect();
        assert_eq!(version(&load(after).unwrap()), 1);
        for log in &logs {
            let target = fs::read_link(format!("/proc/self/fd/{}", log.as_raw_fd())).unwrap();
            assert!(target.ends_with("log"), "{target:?}");
        }
    });
}
