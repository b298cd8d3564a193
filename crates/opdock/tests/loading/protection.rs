//! An installed plugin is safe from what happens to its file, and still takes itself for that file.

use crate::support::*;
use opdock::LoadOptions;
use opdock::plugins::{self, InstallOptions};
use opdock_testkit::{assert_fails, has_program, run};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

const TABLES: &str = "
    static const volatile char constants[1 << 17] = {[(1 << 17) - 1] = NUMBER};
    static volatile long calls = 100;
    int support_version(void);
    OPDOCK_EXPORT(version) { *result = opdock_int(constants[(1 << 17) - 1] + MORE); return 0; }
    OPDOCK_EXPORT(count) { *result = opdock_int(++calls); return 0; }";

fn truncate(path: &Path) {
    fs::File::create(path).unwrap();
}

#[test]
fn a_plugin_and_its_support_library_outlive_their_files() {
    alone(&[], || {
        let builds = Builds::new("");
        let support = builds.compile("support.c", "libown.so", &["FUNCTION=support_version"]);
        let options = ["NUMBER=1", "MORE=support_version()", "-lown", "-Wl,-rpath,$ORIGIN"];
        let plugin = install_plainly("own", builds.inline("own.c", TABLES, &options)).unwrap();
        assert_eq!(call(&plugin, "count"), 101);
        fs::copy(builds.inline("next.c", TABLES, &["NUMBER=2", "MORE=0"]), plugin.path()).unwrap();
        assert_eq!((call(&plugin, "version"), call(&plugin, "count")), (8, 102));
        [plugin.path(), &support].into_iter().for_each(truncate);
        assert_eq!((call(&plugin, "version"), call(&plugin, "count")), (8, 103));
    });
}

#[test]
fn installing_what_is_loaded_protects_that_very_library() {
    let builds = Builds::new("");
    let path = builds.inline("both.c", TABLES, &["NUMBER=1", "MORE=0"]);
    let count = load(&path).unwrap().function("count").unwrap();
    assert_eq!(count.call_as::<i64>(()).unwrap(), 101);
    let plugin = install_plainly("both", &path).unwrap();
    truncate(&path);
    assert_eq!((call(&plugin, "version"), call(&plugin, "count")), (1, 102));
}

#[test]
fn another_loader_gets_the_installed_library() {
    let source = "
        inline long& calls() { static long calls = 100; return calls; }
        extern \"C\" OPDOCK_VISIBLE void bump() { calls()++; }
        OPDOCK_EXPORT(count) { *result = opdock_int(++calls()); return 0; }";
    // The second would get the first's static, and so runs from a copy.
    for name in ["in_place", "copied"] {
        let builds = Builds::new("");
        let plugin = install_plainly(name, builds.inline("two.cc", source, &[])).unwrap();
        // SAFETY: the library is this test's own, and `bump` has this signature.
        unsafe {
            let library = libloading::Library::new(plugin.path()).unwrap();
            library.get::<extern "C" fn()>(b"bump").unwrap()();
        }
        assert_eq!(call(&plugin, "count"), 102, "{name}");
    }
}

#[test]
fn a_thread_that_an_initialiser_has_put_to_work_loses_no_write() {
    let builds = Builds::new("");
    let pool = "
        #include <pthread.h>
        #include <sched.h>
        static void (*_Atomic job)(void);
        static void* work(void* unused) { while (!job) sched_yield(); job(); job = 0; return 0; }
        void start(void) { pthread_t t; pthread_create(&t, 0, work, 0); pthread_detach(t); }
        void submit(void (*next)(void)) { job = next; }
        void finish(void) { while (job) sched_yield(); }
        OPDOCK_EXPORT(start) { start(); return 0; }";
    let pool = load(builds.inline("libworker.c", pool, &["-pthread", "-Wl,-soname,libworker.so"]));
    let filler = "
        void submit(void (*)(void)), finish(void);
        static volatile int table[1 << 18] = {1}, started;
        static void fill(void) { started = 1; for (int i = 0; i < 8 << 18; i++) table[i % (1 << 18)]++; }
        __attribute__((constructor)) static void init(void) { submit(fill); while (!started); }
        OPDOCK_EXPORT(sum) {
          finish();
          *result = opdock_int(0);
          for (int i = 0; i < 1 << 18; i++) result->v_int64 += table[i];
          return 0;
        }";
    let filler = builds.inline("filler.c", filler, &["-lworker"]);
    for round in 0..4 {
        pool.as_ref().unwrap().function("start").unwrap().call(()).unwrap();
        let name = format!("filler{round}");
        fs::copy(&filler, builds.path(&name)).unwrap();
        assert_eq!(
            call(&install_plainly(&name, builds.path(&name)).unwrap(), "sum"),
            1 + (8 << 18)
        );
    }
}

/// Reads `scale.txt` beside itself as it loads and when it is called, and opens `liblate.so` there.
const NEIGHBOURLY: &str = r#"
    #include <dlfcn.h>
    #include <libgen.h>
    #include <stdio.h>
    #include <string.h>
    static int at_load;
    static int scale(void) {
      Dl_info self; char path[4096], beside[4200]; int scale = 0;
      dladdr(&at_load, &self);
      snprintf(beside, sizeof beside, "%s/scale.txt", dirname(strcpy(path, self.dli_fname)));
      FILE* file = fopen(beside, "r");
      if (file && fscanf(file, "%d", &scale)) fclose(file);
      return scale;
    }
    __attribute__((constructor)) static void init(void) { at_load = scale(); }
    OPDOCK_EXPORT(scales) { *result = opdock_int(10 * at_load + scale()); return 0; }
    #ifdef LATE
    OPDOCK_EXPORT(late) { *result = opdock_int(dlopen(LATE, RTLD_NOW) != 0); return 0; }
    #endif"#;

#[test]
fn every_build_finds_what_lies_beside_it() {
    for (name, late) in
        [("by_path", "LATE:liblate_by_path.so"), ("by_origin", "LATE:$ORIGIN/liblate_by_origin.so")]
    {
        let builds = Builds::new("");
        fs::write(builds.path("scale.txt"), "7").unwrap();
        builds.compile("support.c", &format!("liblate_{name}.so"), &["FUNCTION=unused"]);
        let options = ["_GNU_SOURCE", late, "-ldl", "-Wl,-rpath,$ORIGIN"];
        let plugin = install_plainly(name, builds.inline("near.c", NEIGHBOURLY, &options)).unwrap();
        let files = || fs::read_dir(builds.folder()).unwrap().count();
        let before = files();
        assert_eq!(call(&plugin, "scales"), 77);
        reload(&plugin).unwrap();
        assert_eq!((call(&plugin, "scales"), call(&plugin, "late"), files()), (77, 1, before));
    }
}

#[test]
fn each_release_reads_its_own_data_though_they_share_a_library() {
    let builds = Builds::new("");
    let library = builds.inline("shared.c", NEIGHBOURLY, &["_GNU_SOURCE", "-ldl"]);
    let set_scale = |release: &str, scale| fs::write(builds.path(release).join("scale.txt"), scale);
    for (release, scale) in [("a", "1"), ("b", "2")] {
        fs::create_dir(builds.path(release)).unwrap();
        fs::hard_link(&library, builds.path(release).join("shared.so")).unwrap();
        set_scale(release, scale).unwrap();
    }
    let make_current = |release| {
        std::os::unix::fs::symlink(release, builds.path("next")).unwrap();
        fs::rename(builds.path("next"), builds.path("current")).unwrap();
    };
    let path = builds.path("current/shared.so");
    make_current("a");
    let first = install_plainly("release_a", &path).unwrap();
    make_current("b");
    let second = install_plainly("release_b", &path).unwrap();
    assert_eq!((call(&first, "scales"), call(&second, "scales")), (11, 22));
    assert_eq!(first.files().unwrap(), [path.as_path()]);

    // Its initialiser runs again if it would read something else.
    plugins::uninstall("release_b").unwrap();
    set_scale("b", "3\n").unwrap();
    assert_eq!(call(&install_plainly("release_b", &path).unwrap(), "scales"), 33);
}

#[test]
fn nothing_need_be_writable() {
    unsafe extern "C" {
        safe fn setuid(user: u32) -> i32;
    }
    alone(&[("OPDOCK_CACHE_DIR", "/dev/null/cache")], || {
        let builds = Builds::new("");
        fs::write(builds.path("scale.txt"), "7").unwrap();
        builds.compile("support.c", "liblate.so", &["FUNCTION=unused"]);
        let simple = builds.inline("simple.c", NEIGHBOURLY, &["_GNU_SOURCE", "-ldl"]);
        let options = ["_GNU_SOURCE", "LATE:$ORIGIN/liblate.so", "-ldl"];
        let opening = builds.inline("opening.c", NEIGHBOURLY, &options);
        let writable = fs::File::options().write(true).open(&simple).unwrap();
        let set_mode =
            |mode| fs::set_permissions(builds.folder(), fs::Permissions::from_mode(mode));
        set_mode(0o555).unwrap();
        // Permissions do not bind root. For anyone else this fails, and is not needed.
        setuid(65534);

        let plugin = install_plainly("simple", simple).unwrap();
        reload(&plugin).unwrap();
        let opening = install("opening", opening).unwrap();
        writable.set_len(0).unwrap();
        assert_eq!((call(&plugin, "scales"), call(&opening, "late")), (77, 1));
        assert_fails(reload(&opening), &["uses $ORIGIN", "make that folder writable"]);
        _ = set_mode(0o755);
    });
}

/// The files that the process has a library of this name mapped from, to be run.
fn mapped_files(name: &str) -> Vec<String> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let code = maps.lines().filter(|line| line.contains(" r-xp ") && line.contains(name));
    code.map(|line| line[line.find('/').unwrap()..].to_owned()).collect()
}

#[test]
fn a_profiler_finds_the_symbols_of_every_build() {
    let builds = Builds::new("");
    let build = |number| builds.inline("profiled.c", TABLES, &[number, "MORE=0"]);
    let plugin = install_plainly("profiled", build("NUMBER=1")).unwrap();
    reload(&plugin).unwrap();
    fs::remove_file(plugin.path()).unwrap();
    let files = mapped_files("profiled.so");
    assert!(files.len() >= 2);
    for file in files {
        // A static is only in the table that the loader does not map.
        assert!(run(Command::new("nm").arg(file)).contains(" constants\n"));
    }
}

#[test]
fn a_debugger_stops_in_every_build() {
    const LIBRARY: &str = "OPDOCK_TEST_LIBRARY";
    let Some(test) = own_process() else {
        let plugin = install_plainly("debugged", std::env::var(LIBRARY).unwrap()).unwrap();
        call(&plugin, "version");
        reload(&plugin).unwrap();
        call(&plugin, "version");
        return;
    };
    if !has_program("gdb") {
        return;
    }
    let builds = Builds::new("");
    let source = "static int echo_given(int given) { return given; }
        OPDOCK_EXPORT(version) { *result = opdock_int(echo_given(41)); return 0; }";
    let mut gdb = Command::new("gdb");
    gdb.args(["-batch", "-nx", "-readnever", "-iex", "set auto-load off"]);
    let steps = ["set breakpoint pending on", "break echo_given", "run", "continue", "continue"];
    gdb.args(steps.into_iter().flat_map(|step| ["-ex", step]));
    gdb.arg("--args").arg(test.get_program()).args(test.get_args());
    gdb.envs(test.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let report = run(gdb.env(LIBRARY, builds.inline("debugged.c", source, &[])));
    assert_eq!(report.matches(" in echo_given () from ").count(), 2, "{report}");
    assert!(report.contains("1 passed"), "{report}");
}

#[test]
fn a_damaged_copy_is_made_again() {
    let builds = Builds::new("");
    alone(&[("OPDOCK_CACHE_DIR", builds.folder().to_str().unwrap())], || {
        let path = builds.inline("damaged.c", TABLES, &["NUMBER=1", "MORE=0"]);
        install("damaged", &path).unwrap();
        let copy = mapped_files("damaged.so").remove(0);
        // SAFETY: nothing of the plugin is in use.
        unsafe { plugins::unmap("damaged") }.unwrap();
        let size = fs::metadata(&copy).unwrap().len();
        fs::write(&copy, vec![0; size as usize]).unwrap();
        let pinned = LoadOptions::new().sha256(crate::trust::sha256(&path));
        // SAFETY: the library is this test's own.
        let plugin = unsafe { InstallOptions::new().load_options(pinned).install(&path) }.unwrap();
        assert_eq!(call(&plugin, "version"), 1);
        assert_eq!(fs::read(copy).unwrap(), fs::read(path).unwrap());
    });
}

#[test]
fn copies_that_nothing_uses_make_room_for_new_ones() {
    let builds = Builds::new("");
    alone(&[("OPDOCK_CACHE_DIR", builds.folder().to_str().unwrap())], || {
        let copies = Path::new(&std::env::var("OPDOCK_CACHE_DIR").unwrap()).join("copies-v1");
        fs::create_dir(&copies).unwrap();
        fs::set_permissions(&copies, fs::Permissions::from_mode(0o700)).unwrap();
        let [_, in_use, _] = [("old", 1), ("in_use", 2), ("recent", 3)].map(|(name, day)| {
            let file = fs::File::create(copies.join(name)).unwrap();
            file.set_len(600 << 20).unwrap();
            file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(day)).unwrap();
            file
        });
        in_use.lock_shared().unwrap();
        install_plainly("new", builds.inline("new.c", "", &[])).unwrap();
        let kept = ["old", "in_use", "recent"].map(|name| copies.join(name).exists());
        assert_eq!(kept, [false, true, true]);
    });
}
