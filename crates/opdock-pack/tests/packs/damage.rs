//! A pack that is not as it was written is refused, and the plugin that is installed stays.

use super::*;
use opdock_testkit::{assert_fails, scratch};
use std::fs;
use std::os::unix::fs::symlink;

#[test]
fn each_file_that_is_missing_cut_or_edited_is_named() {
    let (home, out) = (scratch(), scratch());
    let sha256 =
        pack(&with_support(home.path(), "libdamaged.so", "$ORIGIN/lib"), out.path()).unwrap();
    let plugin = install(named("damaged"), library(&[])).unwrap();
    let upgrade = || install(named("damaged").replace(true), out.path());
    let all = files(out.path());
    assert_eq!(all.len(), 6);
    for (name, bytes) in all {
        let (path, mut edited) = (out.path().join(&name), bytes.clone());
        // In the index this is a digit of the metadata's hash, and either may be the wrong one.
        edited[bytes.len() - 12] ^= 1;
        let stem = name.extension().unwrap().to_str().unwrap();
        for damaged in [&bytes[..bytes.len() / 2], &edited, b""] {
            fs::write(&path, damaged).unwrap();
            assert_fails(
                upgrade(),
                &[if name.ends_with("opdock.json") { stem } else { name.to_str().unwrap() }],
            );
        }
        fs::remove_file(&path).unwrap();
        assert_fails(upgrade(), &[name.to_str().unwrap(), "is missing"]);
        assert_eq!(added(plugin.op("shift")), 1.0);
        fs::write(&path, bytes).unwrap();
    }
    let stray = variant(out.path()).join("libm.so.6");
    fs::write(&stray, "").unwrap();
    assert_fails(upgrade(), &["libm.so.6 is not among the files"]);
    fs::rename(&stray, stray.with_file_name("._libdemo.so")).unwrap();
    let pinned = |hash: &str| install(named("damaged").replace(true).sha256(hash), out.path());
    assert_fails(pinned(&"0".repeat(64)), &[&sha256, "was pinned"]);
    assert_eq!(added(pinned(&sha256).unwrap().op("shift")), 5.0);
}

#[test]
fn a_newer_format_says_so() {
    let out = scratch();
    pack(&library(&[]), out.path()).unwrap();
    fs::write(out.path().join("build/opdock.json"), r#"{"format": 2, "builds": []}"#).unwrap();
    assert_fails(install(named("newer"), out.path()), &["format 2", "upgrade opdock"]);
    let before = files(out.path());
    assert_fails(pack(&library(&[]), out.path()), &["upgrade opdock"]);
    assert_eq!(files(out.path()), before);
}

#[test]
fn no_path_leads_outside() {
    let out = scratch();
    pack(&library(&[]), out.path()).unwrap();
    // One variant alone has no index to vouch for its metadata.
    fs::remove_file(out.path().join("build/opdock.json")).unwrap();
    let folder = variant(out.path());
    let (path, attempt) = (folder.join("metadata.json"), || install(named("outside"), &folder));
    let metadata = fs::read_to_string(&path).unwrap();
    for (old, new) in [("\"__init__.py\"", "\"../x.py\""), ("\"__init__.py\"", "\"/etc/passwd\"")] {
        fs::write(&path, metadata.replace(old, new)).unwrap();
        assert_fails(attempt(), &["leads outside the pack"]);
    }
    let entry = format!("\"entry\": {:?}", library(&[]));
    fs::write(&path, metadata.replace("\"entry\": \"opdock.toml\"", &entry)).unwrap();
    assert_fails(attempt(), &["is not among the files"]);

    fs::write(&path, metadata).unwrap();
    fs::remove_file(folder.join("versioned.so")).unwrap();
    symlink(library(&[]), folder.join("versioned.so")).unwrap();
    assert_fails(attempt(), &["versioned.so leads outside the pack"]);
}

#[test]
fn a_library_that_changes_after_its_check_does_not_run() {
    let out = scratch();
    pack(&library(&["-DADDS=7"]), out.path()).unwrap();
    let (packed, other) = (variant(out.path()).join("versioned.so"), library(&["-DADDS=8"]));
    // A library that is loaded first runs between the check of the files and the plugin's load.
    let source = out.path().join("swap.c");
    let swap = format!(
        "#include <stdlib.h>\n__attribute__((constructor)) void swap(void) {{ system(\"cp '{}' '{}'\"); }}",
        other.display(),
        packed.display()
    );
    fs::write(&source, swap).unwrap();
    let first =
        opdock_testkit::native_plugin(source.to_str().unwrap(), out.path().join("swap.so"), &[]);
    assert_fails(
        install(named("raced").with_library(first), out.path()),
        &["versioned.so", "SHA-256"],
    );
}

#[test]
fn each_variant_says_why_it_does_not_fit() {
    let out = scratch();
    let here = format!("{}-linux", std::env::consts::ARCH);
    let reasons = [
        ("tvm-ffi01-cpu-riscv64-linux".to_owned(), "it is for riscv64 on linux"),
        (format!("tvm-ffi-0.2-cpu-{here}"), "TVM FFI 0.2"),
        (format!("tvm-ffi-0.1-cuda-99.0-cpython-3.9-abi3-{here}"), "CUDA 99.0"),
        (format!("tvm-ffi01-rocm64-{here}"), "no backend for `rocm64`"),
        (format!("torch28-cxx11-cpu-{here}"), "neither TVM FFI nor"),
        ("tvm-ffi".to_owned(), "not understood"),
    ];
    assert_fails(install(named("unfit"), out.path()), &["it is a folder, but no pack"]);
    for (name, _) in &reasons {
        fs::create_dir_all(out.path().join("build").join(name)).unwrap();
        fs::write(out.path().join("build").join(name).join("metadata.json"), "{}").unwrap();
    }
    let error = install(named("unfit"), out.path()).unwrap_err().to_string();
    for (name, reason) in reasons {
        assert!(
            error.lines().any(|it| it.contains(&format!("{name}: ")) && it.contains(reason)),
            "{error}"
        );
    }
}
