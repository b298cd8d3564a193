//! What goes into a pack, and what is refused.

use super::*;
use opdock::packs::Pack;
use opdock_testkit::{assert_fails, native_plugin, rust_plugin, scratch};
use std::fs;

#[test]
fn the_same_input_gives_the_same_bytes() {
    let (one, two) = (scratch(), scratch());
    let copy = two.path().join("versioned.so");
    fs::copy(library(&[]), &copy).unwrap();
    let hashes = [pack(&library(&[]), one.path()), pack(&copy, &two.path().join("a/b"))];
    let again = pack(one.path(), &two.path().join("again")).unwrap();
    assert_eq!(hashes.map(Result::unwrap), [again.clone(), again]);
    assert_eq!(files(one.path()), files(&two.path().join("a/b")));
    let wheels = |source: &Path| Options::new().read(source).unwrap().wheels().unwrap();
    assert_eq!(wheels(&copy), wheels(one.path()));
}

#[test]
fn a_manifest_and_support_libraries_come_along() {
    let (home, out) = (scratch(), scratch());
    with_support(&home.path().join("built"), "libalong.so", "$ORIGIN/lib");
    let other = library(&["-DADDS=2"]);
    let op = |name, kernel: &str| {
        format!(
            "[[op]]\r\nschema = '{name}(x: float32[N]) -> (y: float32[N])'\r\nkernels.cpu = {kernel}\r\n"
        )
    };
    let start = "\u{feff}format = 1\r\nname = 'along'\r\nversion = '2.1.0'\r\nlibrary = '../built/libdemo.so'\r\n";
    let text = [
        start.into(),
        op("five", "'shift'"),
        op("two", &format!("{{ function = 'shift', library = {other:?} }}")),
    ];
    fs::create_dir(home.path().join("share")).unwrap();
    fs::write(home.path().join("share/m.toml"), text.concat()).unwrap();
    let sha256 = pack(&home.path().join("share/m.toml"), out.path()).unwrap();
    drop(home);

    for isolated in [false, true] {
        let plugin =
            install(InstallOptions::new().sha256(&sha256).isolated(isolated), out.path()).unwrap();
        assert_eq!([added(plugin.op("five")), added(plugin.op("two"))], [5.0, 2.0]);
        assert_eq!((plugin.path(), plugin.hold().unwrap().sha256()), (out.path(), &*sha256));
        assert!(plugin.files().unwrap().iter().all(|it| it.starts_with(out.path()) && it.exists()));
        opdock::plugins::uninstall("along").unwrap();
    }
}

#[test]
fn a_library_that_works_only_here_is_refused() {
    let home = scratch();
    let out = home.path().join("pack");
    let absolute =
        with_support(home.path(), "libhere.so", home.path().join("lib").to_str().unwrap());
    assert_fails(pack(&absolute, &out), &["it needs libhere.so", "$ORIGIN"]);
    let above = with_support(&home.path().join("a"), "libhere.so", "$ORIGIN/../a/lib");
    assert_fails(pack(&above, &out), &["it needs libhere.so"]);
    let unlinked = library(&["-DSUPPORTED", "-DADDS=supported()"]);
    assert_fails(pack(&unlinked, &out), &["missing symbol: supported"]);
    fs::write(&absolute, &fs::read(library(&[])).unwrap()[..4000]).unwrap();
    assert_fails(pack(&absolute, &out), &["not a whole 64-bit library"]);
    assert!(!out.exists());
}

#[test]
#[cfg(target_arch = "x86_64")]
fn newer_instructions_need_a_declaration_or_a_question() {
    let home = scratch();
    let read = |path: &Path| Options::new().read(path).map(drop);
    assert_fails(read(&library(&["-march=haswell"])), &["`shift` uses avx2", "-march=native"]);
    assert_fails(
        read(&library(&["-O3", "-march=skylake-avx512", "-mprefer-vector-width=512"])),
        &["avx512"],
    );

    let manifest = home.path().join("m.toml");
    let (plain, fast) = (library(&[]), library(&["-march=haswell", "-DADDS=2"]));
    fs::copy(fast, home.path().join("fast.so")).unwrap();
    for (target, is_fine) in [("cpu:avx2", true), ("cpu:float32", false)] {
        let start =
            format!("format = 1\nname = 'm'\nversion = '1.0.0'\nlibrary = {plain:?}\n[[op]]\n");
        let kernels = format!(
            "kernels = {{ cpu = 'shift', '{target}' = {{ function = 'shift', library = 'fast.so' }} }}"
        );
        fs::write(&manifest, format!("{start}schema = 'f(x: T[N]) -> (y: T[N])'\n{kernels}"))
            .unwrap();
        assert_eq!(read(&manifest).is_ok(), is_fine);
    }

    let source = home.path().join("inner.c");
    let inner = "#include <opdock.h>\nfloat v; __attribute__((noinline, target(\"avx2\"))) void fast(void) { v *= v; }\n";
    for (call, is_fine) in
        [("fast()", false), ("if (__builtin_cpu_supports(\"avx2\")) fast()", true)]
    {
        fs::write(&source, format!("{inner}OPDOCK_EXPORT(f) {{ {call}; return 0; }}")).unwrap();
        let built = native_plugin(source.to_str().unwrap(), home.path().join("inner.so"), &[]);
        assert_eq!(read(&built).is_ok(), is_fine);
    }
    read(&rust_plugin("nn-plugin")).unwrap();
}

#[test]
fn packing_again_adds_a_variant_or_changes_nothing() {
    let out = scratch();
    let with_cuda = |version, flags: &[&str]| {
        Options::new().cuda(version).read(library(flags))?.write(out.path())
    };
    with_cuda("99.1", &[]).unwrap();
    assert_fails(
        install(named("no_fit"), out.path()),
        &["no variant for this machine", "cu991", "CUDA 99.1"],
    );
    pack(&library(&["-DADDS=2"]), out.path()).unwrap();
    pack(&library(&["-DADDS=3"]), out.path()).unwrap();
    assert_eq!(Pack::open(out.path()).unwrap().variant_names().count(), 2);
    assert_eq!(added(install(named("variants"), out.path()).unwrap().op("shift")), 3.0);

    let before = files(out.path());
    assert_fails(with_cuda("12", &[]), &["not of the form 12.8"]);
    assert_fails(
        with_cuda("12.8", &["-DVERSION=\"1.1.0\""]),
        &["it has demo 1.0.0, and this is demo 1.1.0"],
    );
    assert_fails(with_cuda("12.8", &["-DNAME=\"other\""]), &["choose another folder"]);
    assert_eq!(files(out.path()), before);

    let taken = scratch();
    fs::create_dir(taken.path().join("build")).unwrap();
    assert_fails(pack(out.path(), taken.path()), &["a `build` that opdock did not write"]);
    fs::write(variant(out.path()).join("notes.txt"), "mine").unwrap();
    assert_fails(pack(&library(&[]), out.path()), &["linux/notes.txt is no part of the pack"]);

    // The release that is there may be the one to roll back to.
    let release = scratch();
    pack(&library(&[]), release.path()).unwrap();
    assert_fails(pack(&library(&["-DVERSION=\"1.1.0\""]), release.path()), &["it has demo 1.0.0"]);
}

#[test]
fn packers_at_once_lose_no_variant() {
    let out = scratch();
    std::thread::scope(|scope| {
        for minor in 0..6 {
            let (options, out) = (Options::new().cuda(format!("12.{minor}")), out.path());
            scope.spawn(move || options.read(library(&[])).unwrap().write(out).unwrap());
        }
    });
    assert_eq!(Pack::open(out.path()).unwrap().variant_names().count(), 6);
    assert_eq!(out.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_wheel_needs_a_name_and_a_version_that_python_has() {
    let name_of =
        |flags: &[&str]| Options::new().read(library(flags))?.wheels().map(|it| it[0].0.clone());
    let name = name_of(&["-DNAME=\"My-ops\"", "-DVERSION=\"1.2.0-rc.3+cu12\""]).unwrap();
    assert!(name.starts_with("my_ops-1.2.0rc3+cu12-py3-none-manylinux_2_"), "{name}");
    assert_fails(name_of(&["-DVERSION=\"1.2.0-nightly\""]), &["Python has no version like"]);
    assert_fails(name_of(&["-DNAME=\"class\""]), &["--name"]);
    assert_fails(name_of(&["-DSCHEMA=\"plugin() -> ()\""]), &["rename the op"]);
}
