use crate::*;
use opdock::plugins;
use opdock_testkit::assert_fails;

#[test]
fn each_death_is_an_error_of_that_call_and_harms_nothing() {
    let plugin = deadly(isolated("each"));
    let (op, x) = (plugin.op("die").unwrap(), vector(&[1.0, 2.0]));
    let earlier: Tensor = plugin.op("add").unwrap().call((&x,)).unwrap().get().unwrap();
    let deaths = [
        ("segv", "crashed in its worker with SIGSEGV"),
        ("raise", "crashed in its worker with SIGSEGV"),
        ("abort", "crashed in its worker with SIGABRT"),
        ("trap", "crashed in its worker with SIGILL"),
        ("kill", "crashed in its worker with SIGKILL"),
        ("stop", "stopped its worker with SIGSTOP"),
        ("exit", "made its worker exit with status 0"),
        ("exit3", "made its worker exit with status 3"),
        ("recurse", "crashed in its worker with SIGSEGV from a stack overflow"),
        ("overrun", "wrote past the end of `y` in its worker"),
        ("runaway", "crashed in its worker with SIGSEGV"),
        ("close", "closed its worker's descriptors"),
        ("close_segv", "crashed in its worker with SIGSEGV"),
        ("child_segv", "crashed in its worker with SIGSEGV"),
    ];
    for (how, cause) in deaths {
        let (before, mut total, mut y) =
            (worker(&plugin, 0), vector(&[10.0, 20.0]), vector(&[0.5, 0.5]));
        let keeper = parent_of(before).unwrap();
        let error = op.call_into((&x, &mut total, how), (&mut y,)).unwrap_err();
        let shapes = "x: float32[2], total: float32[2], y: float32[2]";
        assert_eq!(error.message(), format!("each.die {cause}, in `die_kernel`\n  {shapes}"));
        assert_eq!(error.kind(), "RuntimeError");
        assert_eq!(descendants(keeper), [0; 0], "{how}");
        for (tensor, was) in
            [(&x, [1.0, 2.0]), (&total, [10.0, 20.0]), (&y, [0.5, 0.5]), (&earlier, [2.0, 3.0])]
        {
            assert_eq!(tensor.as_slice::<f32>().unwrap(), was, "{how}");
        }
        op.call_into((&x, &mut total, ""), (&mut y,)).unwrap();
        assert_eq!(total.as_slice::<f32>().unwrap(), [11.0, 22.0]);
        assert_ne!(worker(&plugin, 0), before);
    }
}

#[test]
fn a_worker_that_ruins_all_its_shared_memory_is_only_an_error() {
    let plugin = deadly(isolated("ruin"));
    let (x, mut total) =
        (plugins::share(&vector(&[1.0])).unwrap(), plugins::share(&vector(&[5.0])).unwrap());
    let op = plugin.op("die").unwrap();
    assert_fails(op.call((&x, &mut total, "scribble")), &["ruin.die crashed", "SIGABRT"]);
    assert_fails(op.call((&x, &mut total, "input")), &["SIGSEGV"]);
    assert_eq!([&x, &total].map(|it| it.as_slice::<f32>().unwrap()[0]), [1.0, 5.0]);
    op.call((&x, &mut total, "")).unwrap();
    assert_eq!(total.as_slice::<f32>().unwrap(), [6.0]);
}

#[test]
fn an_error_or_a_write_to_an_input_changes_nothing_and_keeps_the_worker() {
    let plugin = deadly(isolated("mild"));
    let (op, first) = (plugin.op("die").unwrap(), worker(&plugin, 0));
    let (x, mut total) = (vector(&[1.0]), vector(&[5.0]));
    assert_fails(op.call((&x, &mut total, "error")), &["mild.die: no good"]);
    assert_eq!(total.as_slice::<f32>().unwrap(), [5.0]);
    op.call((&x, &mut total, "input")).unwrap();
    assert_eq!(x.as_slice::<f32>().unwrap(), [1.0]);
    let plain = plugin.function("add_kernel").unwrap();
    assert_fails(plain.call((&x, &total)), &["it wrote argument 1"]);
    for _ in 0..20 {
        die(&plugin, "child_returns").unwrap();
    }
    assert_eq!(worker(&plugin, 0), first);
}

#[test]
fn a_size_past_its_bound_changes_nothing() {
    let (claim, mut x) = (deadly(isolated("boasts")).op("claim").unwrap(), vector(&[0.0, 0.0]));
    for size in [-1, 3] {
        assert_fails(claim.call((&mut x, size)), &["not from 0 to the bound"]);
    }
    claim.call((&mut x, 2)).unwrap();
    assert_eq!(x.as_slice::<f32>().unwrap(), [1.0, 0.0]);
}

#[test]
fn a_hang_is_a_timeout() {
    let plugin = deadly(isolated("slow").timeout(Duration::from_millis(500)));
    let keeper = parent_of(worker(&plugin, 0)).unwrap();
    let error = die(&plugin, "child_hang").unwrap_err();
    assert_eq!(error.kind(), "TimeoutError");
    assert_fails(
        Err::<(), _>(error),
        &["slow.die timed out in its worker after 0.5 s, in `die_kernel`"],
    );
    assert_eq!(descendants(keeper), [0; 0]);
    assert_eq!(add(&plugin, 1.0).unwrap(), 2.0);
}

#[test]
fn a_death_in_an_initialiser_fails_the_install() {
    let options = isolated("unborn").timeout(Duration::from_millis(100));
    for (how, cause) in
        [("segv", "SIGSEGV"), ("exit", "status 0"), ("stop", "SIGSTOP"), ("hang", "timed out")]
    {
        let path = cached_plugin(SOURCE, &[&format!("-DAT_LOAD=\"{how}\"")]);
        assert_fails(
            install(&options, &path),
            &["cannot install", cause, "while loading deadly.so"],
        );
        assert!(plugins::find("unborn").is_none() && opdock::ops::find("unborn.add").is_none());
    }
}

#[test]
fn a_worker_or_a_keeper_that_is_killed_while_idle_fails_no_call() {
    let plugin = deadly(isolated("idle"));
    for is_keeper in [false, true] {
        let process = worker(&plugin, 0);
        kill(if is_keeper { parent_of(process).unwrap() } else { process });
        eventually(|| !is_running(process));
        assert_eq!(add(&plugin, 1.0).unwrap(), 2.0);
    }
}

#[test]
fn a_memory_limit_holds_in_each_worker() {
    let plugin = deadly(isolated("lean").memory_limit(64 << 20));
    let allocate = plugin.op("allocate").unwrap();
    for _ in 0..2 {
        allocate.call((16 << 20,)).unwrap();
        assert_fails(
            allocate.call((128 << 20,)),
            &["SIGSEGV", "its memory limit is 67108864 bytes"],
        );
    }
}

#[test]
fn options_that_cannot_hold_are_refused() {
    let wrong = [
        (InstallOptions::new().timeout(Duration::from_secs(1)), "only an isolated plugin"),
        (isolated("none").workers(0), "from 1 to 1024"),
        (isolated("none").timeout(Duration::ZERO), "more than zero"),
    ];
    for (options, reason) in wrong {
        assert_fails(install(&options, &library()), &[reason]);
    }
}
