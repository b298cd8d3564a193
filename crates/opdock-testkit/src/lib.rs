//! Builds and finds the plugins that opdock's tests load.

#![forbid(unsafe_code)]

use std::ffi::OsStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use tempfile::TempDir;

/// A path in the repository.
pub fn repo(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("a workspace").join(relative)
}

/// A new folder, which is removed when the result is dropped.
pub fn scratch() -> TempDir {
    tempfile::tempdir().expect("a temporary folder")
}

/// Runs a command that must succeed, and returns its stdout.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{command:?} ended with {}:\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

fn skip(needed: &str, advice: &str) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    // Written directly, as the test harness would hide `eprintln!`.
    _ = writeln!(std::io::stderr(), "SKIPPED {test}: it needs {needed}; {advice}");
}

/// Whether a program is installed. If not, this says that the test is skipped, or in CI fails it.
pub fn has_program(name: &str) -> bool {
    let is_there = Command::new(name).arg("--version").output().is_ok();
    if !is_there {
        assert!(std::env::var_os("CI").is_none(), "{name} is missing");
        skip(name, ".ci/run installs it");
    }
    is_there
}

/// The command for a program of the architecture under test, which may take an emulator.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let Some(emulator) = std::env::var_os("OPDOCK_TEST_EMULATOR") else {
        return Command::new(program);
    };
    let mut command = Command::new(emulator);
    command.arg(program);
    command
}

/// Something that `scripts/test` prepares, such as `libs/cpu.so` or `headers/0.1.16`.
///
/// Under that script it must exist. Under plain `cargo test` this says that the test is skipped.
pub fn prerequisite(relative: &str) -> Option<PathBuf> {
    let Some(environment) = std::env::var_os("OPDOCK_TEST_ENV") else {
        skip(relative, "run scripts/test");
        return None;
    };
    let path = Path::new(&environment).join(relative);
    assert!(path.exists(), "{} is missing", path.display());
    Some(path)
}

/// Compiles a C or C++ file of the repository into the shared library `output`.
#[track_caller]
pub fn native_plugin(source: &str, output: impl AsRef<Path>, flags: &[&str]) -> PathBuf {
    let (variable, compiler, standard) = if source.ends_with(".c") {
        ("CC", "cc", "-std=gnu11")
    } else {
        ("CXX", "c++", "-std=c++17")
    };
    let mut command = Command::new(std::env::var_os(variable).unwrap_or_else(|| compiler.into()));
    command.args([standard, "-shared", "-fPIC", "-I"]).arg(repo("crates/opdock-abi/include"));
    run(command.arg(repo(source)).args(flags).arg("-o").arg(output.as_ref()));
    output.as_ref().to_owned()
}

/// Like [`native_plugin`], but the library is kept under `target/` until its source, its flags or a
/// file that they name changes.
/// Every caller gets the same file, so it must not be changed.
#[track_caller]
pub fn cached_plugin(source: &str, flags: &[&str]) -> PathBuf {
    let inputs = [source, "crates/opdock-abi/include/opdock.h"].map(|file| {
        std::fs::read(repo(file)).unwrap_or_else(|error| panic!("cannot read {file}: {error}"))
    });
    let named: Vec<_> = flags.iter().filter_map(|flag| std::fs::read(flag).ok()).collect();
    let key = BuildHasherDefault::<DefaultHasher>::default().hash_one((
        inputs,
        named,
        flags,
        std::env::consts::ARCH,
    ));
    let folder = repo("target/test-plugins").join(format!("{key:016x}"));
    let library = folder.join(Path::new(source).with_extension("so").file_name().expect("a file"));
    std::fs::create_dir_all(&folder).expect("a folder for plugins");
    let lock = std::fs::File::create(folder.join("lock")).expect("a lock file");
    lock.lock().expect("a lock");
    if !library.exists() {
        let built = native_plugin(source, folder.join("partial"), flags);
        std::fs::rename(built, &library).expect("a rename");
    }
    library
}

/// Runs a Python script of the repository with the test packages, and returns its stdout.
/// It is a [`prerequisite`].
#[track_caller]
pub fn python(script: &str, args: &[&OsStr]) -> Option<String> {
    Some(run(Command::new(prerequisite("venv/bin/python")?).arg(repo(script)).args(args)))
}

/// Builds a `cdylib` package of the workspace, and returns its library.
#[track_caller]
pub fn rust_plugin(package: &str) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    // Under `scripts/test`, this finds all but the library itself already built.
    match std::env::var_os("OPDOCK_TEST_ENV") {
        Some(_) => cargo.arg("build-all"),
        None => cargo.args(["build", "-p", package]),
    };
    let messages = run(cargo.current_dir(repo("")).arg("--message-format=json-render-diagnostics"));
    let is_own = |line: &&str| {
        let ids = [format!("#{package}@"), format!("/{package}#")];
        line.contains(r#""cdylib""#) && ids.iter().any(|id| line.contains(id))
    };
    let artifact = messages.lines().rfind(is_own).expect("a cdylib");
    let library = artifact.split('"').find(|field| field.ends_with(std::env::consts::DLL_SUFFIX));
    library.expect("a shared library").into()
}

/// Reruns the calling test alone in a new process, with `variables` set or, if empty, removed.
///
/// It returns true in that process, which should do the work, and false once that has passed.
#[track_caller]
pub fn is_own_process(variables: &[(&str, &str)]) -> bool {
    const MARK: &str = "OPDOCK_TEST_OWN_PROCESS";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let test = std::thread::current().name().expect("the thread of a test").to_owned();
    let mut command = command(std::env::current_exe().expect("the test program"));
    for (name, value) in variables {
        if value.is_empty() {
            command.env_remove(name)
        } else {
            command.env(name, value)
        };
    }
    let output = run(command.args(["--exact", &test]).env(MARK, "1"));
    assert!(output.contains(" 1 passed"), "{test} did not run:\n{output}");
    false
}

/// Asserts that a result is an error whose message has each of `parts`.
#[track_caller]
pub fn assert_fails<T, E: std::fmt::Display>(result: Result<T, E>, parts: &[&str]) {
    let Err(error) = result else { panic!("expected an error with {parts:?}") };
    let message = error.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}

/// Runs the examples of a page of the documentation as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/plugins.md")]
struct PluginsPage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/reloading.md")]
struct ReloadingPage;
