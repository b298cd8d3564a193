use crate::*;
use opdock::plugins;
use opdock_testkit::{assert_fails, native_plugin, scratch};

#[test]
fn a_new_worker_runs_the_installed_build_until_a_reload() {
    let folder = scratch();
    let path = folder.path().join("deadly.so");
    let put = |flag: &str| {
        std::fs::write(&path, std::fs::read(cached_plugin(SOURCE, &[flag])).unwrap()).unwrap()
    };
    put("-DSTEP=1");
    let plugin = install(&isolated("rebuilt"), &path).unwrap();
    let (old_op, old_worker) = (plugin.op("add").unwrap(), worker(&plugin, 0));
    assert!(
        !std::fs::read_to_string("/proc/self/maps").unwrap().contains(&*path.to_string_lossy())
    );
    assert_eq!(plugin.files().unwrap(), [path.as_path()]);

    put("-DAT_LOAD=\"segv\"");
    // SAFETY: the build is the test's own, and crashes only its worker.
    assert_fails(unsafe { plugin.reload() }, &["SIGSEGV"]);
    assert_eq!((add(&plugin, 0.0).unwrap(), worker(&plugin, 0)), (1.0, old_worker));
    put("-DSTEP=2");
    die(&plugin, "segv").unwrap_err();
    assert_eq!(add(&plugin, 0.0).unwrap(), 1.0);

    let old_worker = worker(&plugin, 0);
    // SAFETY: the build is the test's own.
    unsafe { plugin.reload() }.unwrap();
    eventually(|| !is_running(old_worker));
    drop(folder);
    die(&plugin, "segv").unwrap_err();
    assert_eq!(add(&plugin, 0.0).unwrap(), 2.0);
    let y: Tensor = old_op.call((&vector(&[0.0]),)).unwrap().get().unwrap();
    assert_eq!(y.as_slice::<f32>().unwrap(), [1.0]);
    plugins::uninstall("rebuilt").unwrap();
}

#[test]
fn a_file_that_is_written_while_workers_start_fails_no_call() {
    let folder = scratch();
    let path = folder.path().join("deadly.so");
    let [old, new] =
        ["-DSTEP=1", "-DSTEP=2"].map(|it| std::fs::read(cached_plugin(SOURCE, &[it])).unwrap());
    for delay in 0..30 {
        std::fs::write(&path, &old).unwrap();
        let plugin = install(&isolated("raced"), &path).unwrap();
        die(&plugin, "kill").unwrap_err();
        std::thread::scope(|scope| {
            scope.spawn(|| assert_eq!(add(&plugin, 0.0).unwrap(), 1.0));
            std::thread::sleep(Duration::from_micros(300 * delay));
            std::fs::write(&path, &new).unwrap();
        });
        plugins::uninstall("raced").unwrap();
    }
}

#[test]
fn a_new_worker_runs_the_same_support_library() {
    let folder = scratch();
    let support = |step: i32| {
        let source = folder.path().join("step.c");
        std::fs::write(&source, format!("int own_step(void) {{ return {step}; }}")).unwrap();
        native_plugin(source.to_str().unwrap(), folder.path().join("libstep.so"), &[])
    };
    support(7);
    let flags = [
        "-DSUPPORT=own_step",
        &format!("-L{}", folder.path().display()),
        "-lstep",
        "-Wl,-rpath,$ORIGIN",
    ];
    let plugin = install(
        &isolated("supported"),
        &native_plugin(SOURCE, folder.path().join("deadly.so"), &flags),
    )
    .unwrap();
    support(8);
    die(&plugin, "segv").unwrap_err();
    assert_eq!(add(&plugin, 0.0).unwrap(), 7.0);
    drop(folder);
    die(&plugin, "segv").unwrap_err();
    assert_eq!(add(&plugin, 0.0).unwrap(), 7.0);
}

#[test]
fn a_library_that_comes_first_is_loaded_in_each_worker() {
    let first = cached_plugin("tests/fixtures/loading/support.c", &["-DFUNCTION=seven"]);
    let path = cached_plugin(SOURCE, &["-DSUPPORT=seven"]);
    assert_fails(install(&isolated("needy"), &path), &["seven"]);
    let plugin = install(&isolated("needy").with_library(first), &path).unwrap();
    die(&plugin, "segv").unwrap_err();
    assert_eq!(add(&plugin, 0.0).unwrap(), 7.0);
}
