//! The parallel loops of Rust and of `opdock.h`, in a host, in plugins and in the system lib.

#[path = "common/allocations.rs"]
mod allocations;

use opdock::{Module, Result, Tensor, backends, fail, parallel, registry};
use opdock_testkit::{
    assert_fails, is_own_process, native_plugin, prerequisite, repo, rust_plugin, scratch,
};
use std::path::Path;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

const THREE_THREADS: [(&str, &str); 1] = [("OPDOCK_NUM_THREADS", "3")];
const COUNTS: [usize; 8] = [0, 1, 2, 3, 7, 97, 1000, 100_003];

fn load(path: impl AsRef<Path>) -> Module {
    // SAFETY: these are the tests' own plugins.
    unsafe { Module::load(path) }.unwrap()
}

/// A plugin of two files, of which the first is compiled as `language`.
fn native(language: &str, flags: &[&str]) -> Module {
    let (folder, first) = (scratch(), repo("tests/fixtures/parallel/loops.c"));
    let flags = [flags, &["-w", "-x", language, first.to_str().unwrap()]].concat();
    load(native_plugin("tests/fixtures/parallel/second.cc", folder.path().join("a.so"), &flags))
}

fn check_plugin(plugin: &Module) -> Result<()> {
    for count in COUNTS {
        let mut y = Tensor::zeros::<i64>(&[count])?;
        plugin.function("add_index")?.call((&mut y,))?;
        assert!(y.as_slice::<i64>()?.iter().copied().eq(0..count as i64));
    }
    let meet = plugin.function("meet")?;
    let error = meet.call((true,)).unwrap_err();
    assert_eq!((error.kind(), error.message().contains("a worker failed")), ("IndexError", true));
    assert_eq!(meet.call_as::<usize>((false,))?, 3);
    for threads in [1, 2] {
        // SAFETY: this backend is built in.
        let backend = unsafe { backends::create(&format!("cpu:threads={threads}")) }?;
        assert_eq!(backend.scope(|| meet.call_as::<usize>((false,)))?, threads);
    }
    Ok(())
}

fn check_plugins() -> Result<()> {
    check_plugin(&load(rust_plugin("loops")))?;
    for language in ["c", "c++"] {
        let plugin = native(language, &[]);
        check_plugin(&plugin)?;
        for count in [1, 100] {
            assert_fails(plugin.function("throw_at_last")?.call((count,)), &["thrown at the end"]);
        }
    }
    Ok(())
}

/// Each row waits for the others, so this returns only if each has a thread.
fn meet(threads: usize, then: impl Fn() + Sync) -> Result<()> {
    let all = Barrier::new(threads);
    parallel::for_each(0..threads, |_| {
        all.wait();
        then();
    })
}

#[test]
fn plugins_share_their_loops_among_the_hosts_threads() -> Result<()> {
    if is_own_process(&THREE_THREADS) {
        check_plugins()?;
        native("c", &["-DOPDOCK_SYSTEM_LIB=\"loops_\""]);
        check_plugin(&Module::system_lib("loops_")?)?;
        assert_fails(registry::remove("opdock.GetThreadPool"), &["reserved"]);
    }
    Ok(())
}

#[test]
fn a_guest_has_its_pool_too() -> Result<()> {
    let Some(reference) = prerequisite("reference/lib/libtvm_ffi.so") else { return Ok(()) };
    if is_own_process(&THREE_THREADS) {
        // SAFETY: this is the reference's own library, and it stays loaded.
        std::mem::forget(unsafe { libloading::Library::new(reference) }.unwrap());
        meet(3, || ())?;
        assert!(opdock::is_guest());
        check_plugins()?;
    }
    Ok(())
}

#[test]
fn each_row_is_done_once_whatever_its_size() -> Result<()> {
    fn check<const PADDING: usize>(count: usize) -> Result<()> {
        let mut y = vec![0; count];
        let rows = y.iter_mut().enumerate().map(|row| (row, [1u8; PADDING]));
        parallel::for_each(rows, |((at, y), _)| *y += at)?;
        assert!(y.into_iter().eq(0..count));
        Ok(())
    }
    if is_own_process(&THREE_THREADS) {
        for check in [check::<0>, check::<100>, check::<1000>] {
            COUNTS.into_iter().try_for_each(check)?;
        }
    }
    Ok(())
}

#[test]
fn an_iterator_that_is_wrong_about_its_length_loses_no_row() -> Result<()> {
    struct Wrong(std::ops::Range<usize>);
    impl Iterator for Wrong {
        type Item = usize;
        fn next(&mut self) -> Option<usize> {
            self.0.next()
        }
        fn size_hint(&self) -> (usize, Option<usize>) {
            (50, Some(50))
        }
    }
    impl ExactSizeIterator for Wrong {}
    for count in [10, 100] {
        let done = AtomicUsize::new(0);
        parallel::for_each(Wrong(0..count), |_| _ = done.fetch_add(1, SeqCst))?;
        assert_eq!(done.into_inner(), count);
    }
    Ok(())
}

#[test]
fn an_error_or_a_panic_ends_the_loop_and_leaves_the_pool_whole() -> Result<()> {
    if !is_own_process(&THREE_THREADS) {
        return Ok(());
    }
    for count in [1, 1000] {
        let failed = parallel::for_each(0..count, |at| match at {
            0 => fail!(KeyError, "row {at}"),
            _ => Ok(()),
        });
        assert_eq!(format!("{:?}", failed.unwrap_err()), "KeyError: row 0");
        let in_body = parallel::for_each(0..count, |at| assert!(at + 1 < count, "the last"));
        assert_fails(in_body, &["panicked: the last"]);
        let rows = (0..count).inspect(|at| assert!(at + 1 < count, "the iterator"));
        assert_fails(parallel::for_each(rows, drop), &["panicked: the iterator"]);
    }
    let caller = thread::current().id();
    assert_fails(meet(3, || assert!(thread::current().id() == caller, "a worker")), &["a worker"]);
    meet(3, || ())
}

#[test]
fn loops_nest_and_run_side_by_side() -> Result<()> {
    if !is_own_process(&THREE_THREADS) {
        return Ok(());
    }
    let fill = || {
        let mut y = vec![0; 64 * 64];
        let add_one = |row: &mut [i32]| parallel::for_each(row.iter_mut(), |y| *y += 1);
        (0..50).for_each(|_| parallel::for_each(y.chunks_mut(64), add_one).unwrap());
        assert!(y.iter().all(|y| *y == 50));
    };
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(fill)));
    // One row stays on its caller, and leaves the pool to a loop within it.
    let caller = thread::current().id();
    parallel::for_each(0..1, |_| {
        assert_eq!(thread::current().id(), caller);
        meet(3, || ())
    })
}

#[test]
fn a_loop_allocates_nothing() -> Result<()> {
    if !is_own_process(&THREE_THREADS) {
        return Ok(());
    }
    let on_all_threads = || {
        let sum = AtomicUsize::new(0);
        meet(3, || _ = sum.fetch_add(allocations::count(), SeqCst)).unwrap();
        sum.into_inner()
    };
    let mut y = vec![0; 10_000];
    let before = on_all_threads();
    parallel::for_each(y.chunks_mut(4), |row| row.fill(1))?;
    assert_eq!(on_all_threads(), before);
    Ok(())
}
