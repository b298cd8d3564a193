//! Only what was named gets loaded, and copies are private.

use crate::support::*;
use opdock::LoadOptions;
use opdock_testkit::{assert_fails, run};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

pub fn sha256(path: &Path) -> String {
    run(Command::new("sha256sum").arg(path))[..64].to_owned()
}

#[test]
fn a_pin_is_checked_on_the_bytes_that_run() {
    let builds = Builds::new("pin");
    let (path, other) = (builds.build("plugin.so", &[]), builds.build("other.so", &["VERSION=2"]));
    let (right, wrong) = (sha256(&path), sha256(&other));
    let pinned = |hash: &str| load_with(LoadOptions::new().sha256(hash), &path);
    assert_fails(pinned(&wrong), &[&right, &wrong]);
    assert_fails(pinned("abc"), &["64 hex digits"]);
    assert_eq!(global("pin.version"), None);

    let module = pinned(&right.to_uppercase()).unwrap();
    assert_fails(pinned(&wrong), &[&right]);
    fs::copy(&other, &path).unwrap();
    assert_eq!(version(&module), 1);
    assert_fails(pinned(&right), &[&wrong]);
}

#[test]
fn nothing_comes_from_the_working_folder_unless_it_is_named() {
    alone(&[("LD_LIBRARY_PATH", "")], || {
        let builds = Builds::new("here");
        std::env::set_current_dir(builds.folder()).unwrap();
        for run_path in [".", "/nowhere:"] {
            assert_fails(
                load(builds.with_dependency(run_path, &[])),
                &["working folder", "$ORIGIN"],
            );
        }
        let plugin = builds.with_dependency("/nowhere", &[]);
        assert_fails(load(plugin), &["missing library: libhere.so"]);
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("libhere.so"));

        // A bare name is a file in the working folder, and never one of the system's.
        assert_fails(load("libc.so.6"), &["No such file"]);
        builds.build("named.so", &[]);
        assert_eq!(version(&load("named.so").unwrap()), 1);
    });
}

#[test]
fn a_copy_finds_its_dependencies_and_writes_nothing_beside_them() {
    let builds = Builds::new("readonly");
    let plugin = builds.with_dependency("$ORIGIN", &[]);
    let set_mode =
        |mode| fs::set_permissions(builds.folder(), fs::Permissions::from_mode(mode)).unwrap();
    // Permissions do not bind root, but even a file that is removed again changes this time.
    let modified = || builds.folder().metadata().unwrap().modified().unwrap();
    set_mode(0o555);
    let before = modified();
    let loaded = load_with(LoadOptions::new().private_copy(true), plugin);
    assert_eq!(modified(), before);
    set_mode(0o755);
    assert_eq!(version(&loaded.unwrap()), 7);
}
