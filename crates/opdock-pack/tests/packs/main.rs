//! Real plugins are packed, installed from their packs, and upgraded.

#![cfg(target_os = "linux")]

mod damage;
mod making;
mod upgrades;

use opdock::ops::Op;
use opdock::plugins::{InstallOptions, Plugin};
use opdock::{Result, Tensor};
use opdock_pack::Options;
use opdock_testkit::cached_plugin;
use std::path::{Path, PathBuf};

fn library(flags: &[&str]) -> PathBuf {
    cached_plugin("tests/fixtures/versioned.c", flags)
}

/// Gives the pack's hash.
fn pack(source: &Path, folder: &Path) -> Result<String> {
    Options::new().read(source)?.write(folder)
}

fn variant(pack: &Path) -> PathBuf {
    pack.join(format!("build/tvm-ffi01-cpu-{}-linux", std::env::consts::ARCH))
}

fn named(name: &str) -> InstallOptions {
    InstallOptions::new().name(name)
}

fn install(options: InstallOptions, path: impl AsRef<Path>) -> Result<Plugin> {
    // SAFETY: the plugins are the tests' own.
    unsafe { options.install(path) }
}

/// What one build's `shift` adds.
fn added(op: Result<Op>) -> f32 {
    let y = op.unwrap().call((&Tensor::zeros::<f32>(&[1]).unwrap(),)).unwrap();
    y.get::<Tensor>().unwrap().to_vec().unwrap()[0]
}

/// Every file under a folder, with its bytes.
fn files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut found = Vec::new();
    for entry in folder.read_dir().unwrap().map(|it| it.unwrap().path()) {
        let name = Path::new(entry.file_name().unwrap());
        match entry.is_dir() {
            true => {
                found.extend(files(&entry).into_iter().map(|(it, bytes)| (name.join(it), bytes)))
            }
            false => found.push((name.into(), std::fs::read(&entry).unwrap())),
        }
    }
    found.sort();
    found
}

/// A plugin that adds 5, which it gets from a support library in `lib` beside it.
fn with_support(folder: &Path, soname: &str, run_path: &str) -> PathBuf {
    std::fs::create_dir_all(folder.join("lib")).unwrap();
    let source = folder.join("support.c");
    std::fs::write(&source, "float supported(void) { return 5; }").unwrap();
    let (support, named) = (folder.join("lib").join(soname), format!("-Wl,-soname,{soname}"));
    opdock_testkit::native_plugin(source.to_str().unwrap(), &support, &[&named]);
    let flags = [
        "-DSUPPORTED",
        "-DADDS=supported()",
        support.to_str().unwrap(),
        &format!("-Wl,-rpath,{run_path}"),
    ];
    opdock_testkit::native_plugin("tests/fixtures/versioned.c", folder.join("libdemo.so"), &flags)
}
