//! The services that TVM's compiled kernels call: parallel launches, workspace and run-once.

use crate::support::{Witness, c};
use opdock::abi::*;
use opdock::internal::{guard, status};
use opdock::runtime::entry::*;
use opdock::{DType, Device, Result, Tensor, ensure, registry};
use opdock_testkit::{assert_fails, is_own_process};
use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

struct Task {
    index: usize,
    group: *mut TVMParallelGroupEnv,
}

impl Task {
    fn count(&self) -> usize {
        // SAFETY: the group outlives its tasks.
        unsafe { (*self.group).num_task as usize }
    }

    fn barrier(&self) -> Result<()> {
        // SAFETY: `group` is the one that the launch gave this task, and outlives it.
        unsafe { c!(TVMBackendParallelBarrier(self.index as c_int, self.group)) }
    }
}

fn launch<F: Fn(Task) -> Result<()> + Sync>(count: c_int, body: F) -> Result<()> {
    unsafe extern "C" fn run<F: Fn(Task) -> Result<()>>(
        index: c_int,
        group: *mut TVMParallelGroupEnv,
        body: *mut c_void,
    ) -> c_int {
        // SAFETY: `body` points to `launch`'s closure, an `F` that outlives the launch.
        guard(|| unsafe { (*body.cast::<F>())(Task { index: index as usize, group }) })
    }
    // SAFETY: the closure is `Sync`, and outlives the launch.
    unsafe {
        c!(TVMBackendParallelLaunch(Some(run::<F>), (&raw const body).cast_mut().cast(), count))
    }
}

/// Checks that each task runs once and that none leaves a barrier early. Returns how many ran.
fn march(count: c_int, between_barriers: impl Fn() -> Result<()> + Sync) -> Result<usize> {
    let (steps, indices) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    launch(count, |task| {
        indices.lock().unwrap().push(task.index);
        for round in 1..=3 {
            steps.fetch_add(1, SeqCst);
            task.barrier()?;
            assert_eq!(steps.load(SeqCst), round * task.count());
            between_barriers()?;
            task.barrier()?;
        }
        Ok(())
    })?;
    let mut indices = indices.into_inner().unwrap();
    indices.sort_unstable();
    assert!(!indices.is_empty() && indices.iter().copied().eq(0..indices.len()));
    Ok(indices.len())
}

#[test]
fn any_number_of_tasks_meet_at_barriers() -> Result<()> {
    for count in [1, 2, 3, 17] {
        assert_eq!(march(count, || Ok(()))?, count as usize);
    }
    assert_fails(march(c_int::MAX, || Ok(())), &["over the limit"]);
    Ok(())
}

#[test]
fn launches_nest_and_run_concurrently() {
    std::thread::scope(|scope| {
        for (outer, inner) in [(0, 0), (0, 2), (2, 0), (3, 2)] {
            scope.spawn(move || {
                for _ in 0..5 {
                    let ran = march(outer, || march(inner, || Ok(())).map(drop)).unwrap();
                    assert!(outer == 0 || ran == outer as usize);
                }
            });
        }
    });
}

#[test]
fn the_pool_keeps_its_threads_even_after_a_failure() -> Result<()> {
    if !is_own_process(&[("OPDOCK_NUM_THREADS", "3")]) {
        return Ok(());
    }
    let threads = Mutex::new(HashSet::new());
    for failing in [None, Some(0), Some(2), None] {
        let outcome = launch(0, |task| {
            threads.lock().unwrap().insert(std::thread::current().id());
            ensure!(Some(task.index) != failing, ValueError, "task {} gave up", task.index);
            task.barrier()
        });
        let message = outcome.err().map(|error| error.to_string());
        assert_eq!(message, failing.map(|index| format!("task {index} gave up")));
    }
    assert_eq!(threads.into_inner().unwrap().len(), 3);
    Ok(())
}

#[test]
fn workspace_is_aligned_distinct_and_reused() -> Result<()> {
    // SAFETY: each block is written within its size, and freed once.
    unsafe {
        let allocate = |device, bytes| TVMBackendAllocWorkspace(device, 0, bytes, 2, 32);
        let sizes = [0, 1, 4096, 100_000];
        let blocks = sizes.map(|bytes| allocate(1, bytes));
        assert_eq!(HashSet::from(blocks).len(), sizes.len());
        for (block, bytes) in blocks.into_iter().zip(sizes) {
            assert!(!block.is_null() && block.addr().is_multiple_of(64));
            block.write_bytes(0xff, bytes as usize);
            c!(TVMBackendFreeWorkspace(1, 0, block))?;
        }
        let again = allocate(1, 50_000);
        assert_eq!(again, blocks[3]);
        c!(TVMBackendFreeWorkspace(1, 0, again))?;

        assert!(allocate(1, u64::MAX).is_null());
        assert_fails(status(-1), &["out of memory"]);
        assert!(allocate(8, 16).is_null());
        assert_fails(status(-1), &["metal:0"]);
    }
    Ok(())
}

#[test]
fn a_device_workspace_comes_from_its_backends_allocator() -> Result<()> {
    let (witness, device) = (Witness::default(), "vpi:1".parse::<Device>()?);
    let owner = Mutex::new(Some(witness.clone()));
    let handle = || std::ptr::without_provenance_mut(0x1000);
    registry::register(
        "opdock.allocate.vpi",
        move |shape: Vec<usize>, dtype: DType, on: Device| {
            assert_eq!((&shape[..], dtype), (&[100][..], DType::U8));
            let owner = owner.lock().unwrap().take();
            // SAFETY: nothing reads the memory of this device.
            unsafe { Tensor::from_raw_parts(handle(), &shape, None, dtype, on, owner) }
        },
    )?;
    // SAFETY: the space is never used.
    unsafe {
        assert_eq!(TVMBackendAllocWorkspace(device.kind(), 1, 100, 2, 32), handle());
        assert_fails(c!(TVMBackendFreeWorkspace(device.kind(), 0, handle())), &["not a workspace"]);
        assert!(witness.is_held());
        c!(TVMBackendFreeWorkspace(device.kind(), 1, handle()))?;
    }
    assert!(!witness.is_held());
    Ok(())
}

#[test]
fn an_allocator_that_gives_the_wrong_tensor_is_refused() -> Result<()> {
    let on_the_cpu = |shape: Vec<usize>, dtype: DType, _: Device| Tensor::zeros_of(dtype, &shape);
    registry::register("opdock.allocate.maia", on_the_cpu)?;
    let kind = "maia".parse::<Device>()?.kind();
    // SAFETY: the arguments are plain numbers.
    assert!(unsafe { TVMBackendAllocWorkspace(kind, 0, 100, 2, 32) }.is_null());
    assert_fails(opdock::internal::status(-1), &["uint8[100] on maia:0", "on cpu:0"]);
    Ok(())
}

#[test]
fn run_once_stops_after_its_first_success() {
    unsafe extern "C" fn succeed_second_time(runs: *mut c_void) -> c_int {
        // SAFETY: the data is a counter.
        let runs = unsafe { &mut *runs.cast::<u32>() };
        *runs += 1;
        guard(|| if *runs > 1 { Ok(()) } else { Err("not yet".into()) })
    }
    let (mut flag, mut runs) = (std::ptr::null_mut(), 0_u32);
    // SAFETY: the flag and the counter outlive the calls.
    let outcomes = [(); 3].map(|()| unsafe {
        c!(TVMBackendRunOnce(&mut flag, Some(succeed_second_time), (&raw mut runs).cast(), 4))
            .is_ok()
    });
    assert_eq!((outcomes, runs), ([false, true, true], 2));
}
