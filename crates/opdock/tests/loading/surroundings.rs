//! Loading changes nothing else in the process, and what opdock starts with gives way.

use crate::support::*;
use opdock::types::TypeInfo;
use opdock::{LibraryFile, Requirements, plugins, registry};
use opdock_testkit::assert_fails;
use std::hint::black_box;
use std::path::Path;

#[test]
fn an_initialiser_leaves_the_thread_as_it_was() {
    let source = "
        #include <fenv.h>
        #include <sched.h>
        #include <signal.h>
        __attribute__((constructor)) static void upset(void) {
          fesetround(FE_UPWARD);
          cpu_set_t one; CPU_ZERO(&one); CPU_SET(sched_getcpu(), &one);
          sched_setaffinity(0, sizeof one, &one);
          sigset_t all; sigfillset(&all); sigprocmask(SIG_BLOCK, &all, 0);
        }";
    let state = || {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let lines = status.lines().filter(|it| it.starts_with("SigBlk") || it.starts_with("Cpus_"));
        let sums = [black_box(1e-310) * 2.0, black_box(1.0) + 1e-300].map(f64::to_bits);
        (sums, lines.collect::<String>())
    };
    let builds = Builds::new("");
    let options = ["_GNU_SOURCE", "-ffast-math", "-lm"];
    builds.inline("libupset.c", source, &options);
    let needing = ["-Wl,--no-as-needed", "-lupset", "-Wl,-rpath,$ORIGIN"];
    let paths = [builds.inline("own.c", source, &options), builds.inline("user.c", "", &needing)];
    let before = state();
    for path in paths {
        load(path).unwrap();
        assert_eq!(state(), before);
    }
}

/// The load fails, and the requirements say so beforehand.
fn assert_refused(path: &Path, cause: &str) {
    assert_fails(load(path), &[cause]);
    let problems = Requirements::of(&LibraryFile::open(path).unwrap()).unwrap().problems();
    assert!(problems.iter().any(|problem| problem.contains(cause)), "{problems:?}");
}

#[test]
fn a_library_that_would_make_stacks_executable_is_refused() {
    let builds = Builds::new("");
    let stacky = builds.inline("libstacky.c", "", &["-Wl,-z,execstack"]);
    assert_refused(&stacky, "it would make the stack of every thread executable");
    let needing = ["-Wl,--no-as-needed", "-lstacky", "-Wl,-rpath,$ORIGIN"];
    assert_refused(&builds.inline("user.c", "", &needing), "libstacky.so would make the stack");
}

#[test]
fn a_build_on_the_one_release_with_another_layout_is_refused() {
    let Some(headers) = opdock_testkit::prerequisite("headers/0.1.13") else { return };
    let builds = Builds::new("");
    let include = format!("-I{}", headers.display());
    assert_refused(
        &builds.compile("class.cc", "class.so", &[&include, "VERSION=1", "FIELD=int"]),
        "0.1.13",
    );
}

#[test]
fn a_symbol_that_nothing_uses_is_not_missing() {
    let builds = Builds::new("");
    let path = builds.inline("unused.c", r#"__asm__(".globl never_used");"#, &[]);
    let needs = Requirements::of(&LibraryFile::open(&path).unwrap()).unwrap();
    assert_eq!(needs.problems(), [""; 0]);
    load(path).unwrap();
}

#[test]
fn the_imports_of_a_library_that_exports_nothing_are_seen() {
    let builds = Builds::new("");
    let source =
        "void absent(void); __attribute__((constructor)) static void init(void) { absent(); }";
    assert_refused(&builds.inline("silent.c", source, &[]), "missing symbol: absent");
}

#[test]
fn a_built_in_function_or_attribute_gives_way_and_comes_back() {
    alone(&[], || {
        let source = r#"
            __attribute__((constructor)) static void init(void) {
              TVMFFIAny number = opdock_int(5);
              TVMFFITypeRegisterAttr(kTVMFFIBigInt, &(TVMFFIByteArray){"__any_hash__", 12}, &number);
            }"#;
        let builds = Builds::new("usurper");
        let hook = || TypeInfo::get("ffi.BigInt").unwrap().attribute("__any_hash__").unwrap();
        install("attribute", builds.inline("attribute.c", source, &[])).unwrap();
        install("function", builds.build("plugin.so", &["GLOBAL:ffi.json.Parse"])).unwrap();
        assert_eq!((hook().get::<i64>().unwrap(), global("ffi.json.Parse")), (5, Some(1)));
        // It has an owner now.
        let rival = builds.build("rival.so", &["PREFIX:rival", "GLOBAL:ffi.json.Parse"]);
        assert_fails(load(rival), &["`ffi.json.Parse` is already registered by"]);
        ["attribute", "function"].into_iter().try_for_each(plugins::uninstall).unwrap();
        assert!(hook().get::<opdock::Function>().is_ok());
        assert_eq!(registry::get("ffi.json.Parse").unwrap().call_as::<i64>(("3",)).unwrap(), 3);
    });
}
