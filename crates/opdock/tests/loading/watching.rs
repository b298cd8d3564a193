//! The watcher. A test waits for what must happen, and gives what must not a moment to show.

use crate::support::*;
use opdock::Watcher;
use opdock_testkit::assert_fails;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(60);
const MOMENT: Duration = Duration::from_millis(600);

/// Each call back sends what the file then holds.
fn watch(path: &Path) -> (Watcher, Receiver<Vec<u8>>) {
    let ((report, calls), file) = (mpsc::channel(), path.to_owned());
    (
        Watcher::new(path, move || _ = report.send(fs::read(&file).unwrap_or_default())).unwrap(),
        calls,
    )
}

#[track_caller]
fn expect_none(calls: &Receiver<Vec<u8>>) {
    assert_eq!(calls.recv_timeout(MOMENT).map(|bytes| bytes.len()), Err(RecvTimeoutError::Timeout));
}

#[track_caller]
fn expect_one(calls: &Receiver<Vec<u8>>, contents: &[u8]) {
    assert!(calls.recv_timeout(PATIENCE).unwrap() == contents);
    expect_none(calls);
}

#[test]
fn each_way_of_replacing_a_file_calls_back_once() {
    let builds = Builds::new("watched");
    let library = fs::read(builds.build("built.so", &[])).unwrap();
    let (folder, path) = (builds.path("out"), builds.path("out/plugin.so"));
    fs::create_dir(&folder).unwrap();
    let (_watcher, calls) = watch(&path);
    let ways: [&dyn Fn(); 5] = [
        &|| fs::write(&path, &library).unwrap(),
        &|| fs::write(&path, &library).unwrap(),
        &|| fs::rename(builds.path("built.so"), &path).unwrap(),
        &|| fs::remove_file(&path).and_then(|()| fs::write(&path, &library)).unwrap(),
        &|| {
            fs::remove_dir_all(&folder).unwrap();
            expect_none(&calls);
            fs::create_dir(&folder).and_then(|()| fs::write(&path, &library)).unwrap();
        },
    ];
    for replace in ways {
        replace();
        expect_one(&calls, &library);
    }
}

#[test]
fn it_waits_for_the_whole_file_and_for_its_writer() {
    let builds = Builds::new("watched");
    let path = builds.build("plugin.so", &[]);
    let library = fs::read(&path).unwrap();
    let (_watcher, calls) = watch(&path);
    fs::write(builds.path("neighbour.so"), &library).unwrap();
    expect_none(&calls);
    fs::write(&path, &library[..library.len() / 2]).unwrap();
    expect_none(&calls);
    let mut writer = File::create(&path).unwrap();
    writer.write_all(&library).unwrap();
    expect_none(&calls);
    drop(writer);
    expect_one(&calls, &library);
}

#[test]
fn it_follows_a_symbolic_link_that_moves() {
    let builds = Builds::new("watched");
    let (link, next) = (builds.path("current.so"), builds.path("next.so"));
    std::os::unix::fs::symlink(builds.build("one.so", &[]), &link).unwrap();
    std::os::unix::fs::symlink(builds.build("two.so", &["VERSION=2"]), &next).unwrap();
    let (_watcher, calls) = watch(&link);
    fs::rename(&next, &link).unwrap();
    expect_one(&calls, &fs::read(&link).unwrap());
}

#[test]
#[cfg(target_os = "linux")]
fn it_lets_go_of_a_folder_that_a_link_has_left() {
    use std::os::unix::fs::{MetadataExt, symlink};
    let is_watched = |folder: &Path| {
        let inode = format!(" ino:{:x} ", folder.metadata().unwrap().ino());
        let mut all = fs::read_dir("/proc/self/fdinfo").unwrap().flatten();
        all.any(|it| fs::read_to_string(it.path()).is_ok_and(|text| text.contains(&inode)))
    };
    let [old, new, links] = ["old", "new", "links"].map(Builds::new);
    let (link, next) = (links.path("current.so"), links.path("next.so"));
    symlink(old.build("plugin.so", &[]), &link).unwrap();
    symlink(new.build("plugin.so", &["VERSION=2"]), &next).unwrap();
    let (_watcher, calls) = watch(&link);
    assert_eq!([&old, &new].map(|it| is_watched(&it.path(""))), [true, false]);
    fs::rename(&next, &link).unwrap();
    expect_one(&calls, &fs::read(&link).unwrap());
    assert_eq!([&old, &new].map(|it| is_watched(&it.path(""))), [false, true]);
}

#[test]
fn it_stops_when_dropped() {
    let builds = Builds::new("watched");
    let (watcher, calls) = watch(&builds.path("plugin.so"));
    drop(watcher);
    assert_eq!(calls.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    assert_fails(Watcher::new(builds.path("absent/plugin.so"), || {}), &["cannot watch", "absent"]);
}

#[test]
fn a_watched_plugin_reloads_and_reports_a_broken_build() {
    let builds = Builds::new("live");
    let (library, manifest) = (builds.build("plugin.so", &[]), builds.path("live.toml"));
    let text = "format = 1\nname = 'live'\nversion = '1.0.0'\nlibrary = 'plugin.so'\n";
    fs::write(&manifest, text).unwrap();
    let plugin = install("live", &manifest).unwrap();
    let (report, outcomes) = mpsc::channel();
    // SAFETY: the builds are this test's own.
    let _watcher = unsafe { plugin.watch(move |outcome| _ = report.send(outcome)) }.unwrap();
    let next = || outcomes.recv_timeout(PATIENCE).unwrap();

    builds.build("plugin.so", &["VERSION=2"]);
    next().unwrap();
    assert_eq!(call(&plugin, "version"), 2);
    fs::write(&library, "no library").unwrap();
    assert_fails(next(), &["not a shared library"]);
    assert_eq!(call(&plugin, "version"), 2);

    builds.build("other.so", &["VERSION=3"]);
    fs::write(&manifest, text.replace("plugin.so", "other.so")).unwrap();
    next().unwrap();
    assert_eq!(call(&plugin, "version"), 3);
    builds.build("other.so", &["VERSION=4"]);
    next().unwrap();
    assert_eq!(call(&plugin, "version"), 4);
}
