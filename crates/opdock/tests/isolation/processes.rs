use crate::*;
use opdock::plugins;
use opdock_testkit::is_own_process;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

#[test]
fn threads_call_at_once_on_no_more_workers_than_allowed() {
    let plugin = deadly(isolated("pooled").workers(3));
    let used: BTreeSet<i32> = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| worker(&plugin, 300))).map(|it| it.join().unwrap()).into()
    });
    assert_eq!(used.len(), 3);
}

#[test]
fn an_idle_worker_sleeps_and_an_uninstall_ends_it() {
    let plugin = deadly(isolated("asleep"));
    let (nap, process) = (plugin.op("nap").unwrap(), worker(&plugin, 0));
    die(&plugin, "child").unwrap();
    let keeper = parent_of(process).unwrap();
    let switches = || {
        [process, keeper].map(|it| {
            let text = std::fs::read_to_string(format!("/proc/{it}/status")).unwrap();
            text.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>()
        })
    };
    eventually(|| status(process).unwrap()[0] == "S");
    let before = switches();
    std::thread::sleep(Duration::from_millis(400));
    assert_eq!(switches(), before);

    let all = [descendants(keeper), vec![keeper]].concat();
    assert_eq!(all.len(), 3);
    plugins::uninstall("asleep").unwrap();
    eventually(|| !all.iter().any(|it| is_running(*it)));
    assert_eq!(number(nap.call(())), number(nap.call(())));
}

/// The process's descriptors, mappings, and kilobytes of memory.
fn usage() -> [usize; 3] {
    let read = |name| std::fs::read_to_string(format!("/proc/self/{name}")).unwrap();
    let pages: usize = read("statm").split(' ').nth(1).unwrap().parse().unwrap();
    [std::fs::read_dir("/proc/self/fd").unwrap().count(), read("maps").lines().count(), pages * 4]
}

#[test]
fn eight_threads_call_through_a_thousand_kills() {
    if !is_own_process(&[]) {
        return;
    }
    let plugin = deadly(isolated("killed").workers(4));
    let op = plugin.op("die").unwrap();
    let (is_over, right, failed) =
        (AtomicBool::new(false), AtomicUsize::new(0), AtomicUsize::new(0));
    let call = |step: f32| {
        let (x, mut total, mut sum) = (vector(&[step; 64]), vector(&[0.0; 64]), 0.0);
        while !is_over.load(Relaxed) {
            match op.call((&x, &mut total, if sum % 2.0 == 0.0 { "dawdle" } else { "" })) {
                Ok(y) => {
                    sum += step;
                    assert_eq!(y.get::<Tensor>().unwrap().as_slice::<f32>().unwrap(), [sum; 64]);
                    right.fetch_add(1, Relaxed);
                }
                Err(error) => {
                    assert!(error.message().contains("SIGKILL"), "{error}");
                    failed.fetch_add(1, Relaxed);
                }
            }
            assert_eq!(total.as_slice::<f32>().unwrap(), [sum; 64]);
        }
    };
    let [early, late] = std::thread::scope(|scope| {
        let threads: Vec<_> = (1..=8).map(|step| scope.spawn(move || call(step as f32))).collect();
        let (us, mut killed) = (std::process::id() as i32, BTreeSet::new());
        let usages = [100, 1000].map(|count| {
            while killed.len() < count && !threads.iter().any(|it| it.is_finished()) {
                let workers = descendants(us).into_iter().filter(|it| parent_of(*it) != Some(us));
                workers.filter(|it| killed.insert(*it)).for_each(kill);
                let so_far = right.load(Relaxed);
                eventually(|| right.load(Relaxed) > so_far + 8);
            }
            usage()
        });
        is_over.store(true, Relaxed);
        usages
    });
    assert!(failed.into_inner() > 100);
    // The workers that are starting at the moment of each count make a small difference.
    for (at, slack) in [24, 40, 4096].into_iter().enumerate() {
        assert!(late[at] <= early[at] + slack, "{early:?} became {late:?}");
    }
    assert!(descendants(std::process::id() as i32).len() <= 8);
}

/// Runs `body` in a forked child, which exits with 0 unless that panics.
fn fork(body: impl FnOnce()) -> i32 {
    // SAFETY: the test has its process to itself, and the child never returns.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err().into(),
            ),
            child => child,
        }
    }
}

fn wait(child: i32) -> i32 {
    let mut status = -1;
    // SAFETY: the status is ours to write.
    unsafe { libc::waitpid(child, &mut status, 0) };
    status
}

#[test]
fn a_forked_host_has_workers_of_its_own() {
    if !is_own_process(&[]) {
        return;
    }
    let plugin = deadly(isolated("forks").workers(1));
    let instance = plugin.op("count").unwrap().instance([]).unwrap();
    let count = || number(instance.call((&mut Tensor::zeros::<i64>(&[3]).unwrap(),)));
    let (ours, x) = (worker(&plugin, 0), plugins::share(&vector(&[4.0])).unwrap());
    assert_eq!(count(), 1);
    std::thread::scope(|scope| {
        scope.spawn(|| worker(&plugin, 300));
        std::thread::sleep(Duration::from_millis(50));
        let child = fork(|| {
            assert_ne!(worker(&plugin, 0), ours);
            assert_eq!(count(), 1);
            let y: Tensor = plugin.op("add").unwrap().call((&x,)).unwrap().get().unwrap();
            assert_eq!(y.as_slice::<f32>().unwrap(), [5.0]);
            die(&plugin, "segv").unwrap_err();
            plugins::uninstall("forks").unwrap();
        });
        assert_eq!(wait(child), 0);
    });
    assert_eq!((worker(&plugin, 0), count()), (ours, 2));
}

#[test]
fn nothing_outlives_a_host_that_is_killed() {
    if !is_own_process(&[]) {
        return;
    }
    library();
    let host = fork(|| {
        let plugin = deadly(isolated("orphan"));
        // This one holds the host's descriptors for longer.
        fork(|| std::thread::sleep(Duration::from_secs(60)));
        _ = die(&plugin, "child_hang");
    });
    eventually(|| descendants(host).len() == 4);
    let is_ours = |it: &i32| {
        std::fs::read_to_string(format!("/proc/{it}/comm")).unwrap().starts_with("opdock-")
    };
    let (left, bystander): (Vec<_>, Vec<_>) = descendants(host).into_iter().partition(is_ours);
    assert_eq!(left.len(), 3);
    kill(host);
    wait(host);
    eventually(|| !left.iter().any(|it| is_running(*it)));
    kill(bystander[0]);
}

#[test]
fn a_host_that_ignores_its_children_and_blocks_signals_still_learns_the_cause() {
    if is_own_process(&[]) {
        library();
        // SAFETY: no handler runs, and the set is initialised before it is read.
        unsafe {
            let mut all = std::mem::MaybeUninit::uninit();
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), std::ptr::null_mut());
            libc::signal(libc::SIGCHLD, libc::SIG_IGN);
        }
        opdock_testkit::assert_fails(die(&deadly(isolated("careless")), "raise"), &["SIGSEGV"]);
    }
}
