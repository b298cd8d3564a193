//! Work comes in the order in which it was asked for, and memory outlives the work on it.

use crate::mock::{ADD, Foreign, add, add_by, alone, call, filled, values, within};
use opdock::backends::{Code, Launch, OpenBackend};
use opdock::{DType, Tensor};
use opdock_testkit::assert_fails;
use std::sync::mpsc::channel;

#[test]
fn a_scope_comes_after_earlier_work() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (x, stream) = (filled(&backend, 1.0), backend.stream().unwrap());
    add(&x, 1.0);
    assert_eq!(stream.scope(|| Ok(values(&backend, &x))).unwrap(), [2.0; 4]);
}

#[test]
fn later_work_comes_after_a_scope_even_if_that_failed() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (x, outer, inner) =
        (filled(&backend, 1.0), backend.stream().unwrap(), backend.stream().unwrap());
    let failed = outer.scope(|| {
        inner.scope(|| add_by(&ADD, &x, 1.0))?;
        Err::<(), _>("no more".into())
    });
    assert_fails(failed, &["no more"]);
    assert_eq!(values(&backend, &x), [2.0; 4]);
}

/// Queues a copy of `source` on the current stream.
fn copy_into(backend: &OpenBackend, source: &Tensor, target: &mut Tensor) {
    backend.copy(source, &mut target.view_mut().unwrap()).unwrap();
}

/// Writes to whatever memory the backend has to spare.
fn scribble(backend: &OpenBackend) {
    drop([9.0; 20].map(|value| filled(backend, value)));
}

#[test]
fn memory_outlives_the_work_on_its_own_stream() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let mut y = filled(&backend, 0.0);
    copy_into(&backend, &filled(&backend, 1.0), &mut y);
    within(&backend.stream().unwrap(), || scribble(&backend));
    assert_eq!(values(&backend, &y), [1.0; 4]);
}

#[test]
fn memory_outlives_the_work_of_another_threads_scope() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (backend, main) = (&backend, backend.stream().unwrap());
    // The memory is made and freed on the legacy stream, and then in a scope.
    let share = || {
        let ((send, receive), (give_back, take_back)) = (channel::<Tensor>(), channel());
        std::thread::scope(|threads| {
            threads.spawn(move || {
                let read = || {
                    let (mut y, x) = (filled(backend, 0.0), receive.recv().unwrap());
                    copy_into(backend, &x, &mut y);
                    give_back.send(x).unwrap();
                    assert!(receive.recv().is_err());
                    Ok(values(backend, &y))
                };
                assert_eq!(backend.stream().unwrap().scope(read).unwrap(), [1.0; 4]);
            });
            send.send(filled(backend, 1.0)).unwrap();
            drop(take_back.recv().unwrap());
            drop([9.0; 4].map(|value| filled(backend, value)));
            drop(send);
        });
    };
    share();
    within(&main, share);
}

#[test]
fn memory_outlives_the_work_of_another_librarys_stream() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (x, mut y, foreign) = (filled(&backend, 1.0), filled(&backend, 0.0), Foreign::new());
    foreign.current(|| copy_into(&backend, &x, &mut y));
    drop(x);
    scribble(&backend);
    Foreign::new().current(|| scribble(&backend));
    assert_eq!(foreign.current(|| values(&backend, &y)), [1.0; 4]);
}

#[test]
fn zeros_are_ready_for_any_stream() {
    let Some(backend) = alone("cuda", &[]) else { return };
    scribble(&backend);
    let zeros = backend.zeros(DType::F32, &[4]).unwrap();
    assert_eq!(Foreign::new().current(|| values(&backend, &zeros)), [0.0; 4]);
}

#[test]
fn a_kernels_fault_says_that_the_device_is_lost() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (x, trap) =
        (filled(&backend, 1.0), Code::new("ptx", b".version 6.0 .entry trap() { trap; }"));
    // SAFETY: the kernel has no parameters.
    unsafe { trap.launch(backend.device(), "trap", Launch::new(1, 1), &[]) }.unwrap();
    let lost = ["CUDA_ERROR_LAUNCH_FAILED", "lost until the process restarts"];
    assert_fails(backend.download(&x), &lost);
    assert_fails(backend.zeros(DType::U8, &[1]), &lost);
}

#[test]
fn a_fork_after_another_library_started_cuda_is_explained() {
    if !opdock_testkit::is_own_process(&[]) {
        return;
    }
    assert_eq!(call("cuInit", &[0]), 0);
    // SAFETY: the only other thread is waiting for this one, and the child ends at once.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            let error = opdock_cuda_backend::Cuda::new("").err();
            libc::_exit(i32::from(!error.is_some_and(|it| it.message().contains("after `fork`"))));
        }
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    }
}
