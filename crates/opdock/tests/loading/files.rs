//! The check before loading.

use crate::support::*;
use opdock::LibraryFile;
use opdock_testkit::{assert_fails, run};
use std::fs;
use std::process::Command;

#[test]
fn a_file_that_is_no_library_for_this_machine_is_named_as_what_it_is() {
    let builds = Builds::new("kinds");
    let whole = fs::read(builds.build("whole.so", &[])).unwrap();
    let with = |at: usize, byte: u8| [&whole[..at], &[byte], &whole[at + 1..]].concat();
    let cases: [(&[u8], &str); 12] = [
        (b"", "is empty"),
        (b"\x7fEL", "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\xcf\xfa\xed\xfe\x0c\0\0\x01", "macOS"),
        (b"MZ\x90\0", "Windows"),
        (b"!<arch>\n", "static archive"),
        (b"<!DOCTYPE html>", "HTML"),
        (b"int main() {}", "not a shared library"),
        (&with(18, 40), "another architecture: arm"),
        (&with(7, 9), "another operating system"),
        (&with(16, 1), "object file"),
        (&with(16, 2), "a program"),
    ];
    let path = builds.path("bad.so");
    for (bytes, cause) in cases {
        fs::write(&path, bytes).unwrap();
        assert_fails(load(&path), &["bad.so", cause]);
    }
    assert_fails(load(std::env::current_exe().unwrap()), &["a program"]);
    assert_fails(load(builds.folder()), &["directory"]);
    assert_fails(load(builds.path("absent.so")), &["absent.so", "No such file"]);
    run(Command::new("mkfifo").arg(builds.path("pipe.so")));
    assert_fails(load(builds.path("pipe.so")), &["not a regular file"]);
    assert_eq!(global("kinds.version"), None);
}

#[test]
fn every_part_of_a_download_is_refused_as_unfinished() {
    let builds = Builds::new("parts");
    let whole = fs::read(builds.build("whole.so", &[])).unwrap();
    let path = builds.path("part.so");
    for length in (0..whole.len() - 64).step_by(61) {
        // Some downloaders give the file its full size first.
        let padded = [&whole[..length], &vec![0; whole.len() - length]].concat();
        for bytes in [&whole[..length], &padded] {
            fs::write(&path, bytes).unwrap();
            assert!(load(&path).is_err(), "{length} of {} bytes loaded", bytes.len());
            assert!(LibraryFile::is_unfinished(&path), "{length}: {:?}", load(&path));
        }
    }
    fs::write(&path, whole).unwrap();
    assert_eq!(version(&load(&path).unwrap()), 1);
}

#[test]
fn a_truncated_dependency_is_refused_like_the_library_itself() {
    let builds = Builds::new("cutdep");
    let plugin = builds.with_dependency("$ORIGIN", &[]);
    let support = fs::File::options().write(true).open(builds.path("libcutdep.so")).unwrap();
    support.set_len(5000).unwrap();
    assert_fails(load(plugin), &["it needs libcutdep.so", "truncated"]);
}

#[test]
fn the_same_file_by_any_path_is_the_same_library() {
    let builds = Builds::new("paths");
    let path = builds.build("plugin.so", &[]);
    let first = load(&path).unwrap();
    std::os::unix::fs::symlink(&path, builds.path("soft.so")).unwrap();
    fs::hard_link(&path, builds.path("hard.so")).unwrap();
    fs::create_dir(builds.path("sub")).unwrap();
    for other in ["soft.so", "hard.so", "sub/../plugin.so"] {
        assert!(load(builds.path(other)).unwrap().as_object() == first.as_object(), "{other}");
    }
}

#[test]
fn a_path_is_taken_literally() {
    let builds = Builds::new("dollar");
    fs::create_dir(builds.path("$LIB")).unwrap();
    assert_eq!(version(&load(builds.build("$LIB/plugin.so", &[])).unwrap()), 1);
}
