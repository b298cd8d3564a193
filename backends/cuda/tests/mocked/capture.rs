//! Nothing that the backend does spoils another library's capture.

use crate::mock::{
    ADD_PTX, Foreign, add, add_by, alone, count, filled, in_context, op, place, plus_one, values,
};
use opdock::backends::Code;
use opdock::internal::calls;
use opdock::ops::Declaration;
use opdock::runtime::entry::{TVMBackendAllocWorkspace, TVMBackendFreeWorkspace};
use opdock::{DType, Device, Function, Tensor, TensorViewMut, abi};
use opdock_testkit::assert_fails;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[test]
fn another_thread_allocates_and_frees_meanwhile() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (x, foreign) = (filled(&backend, 1.0), Foreign::new());
    add(&x, 0.0);
    backend.synchronize().unwrap();
    let replay = foreign.capture(|| {
        add(&x, 1.0);
        std::thread::scope(|threads| {
            threads.spawn(|| {
                assert_eq!(values(&backend, &backend.zeros(DType::F32, &[1]).unwrap()), [0.0])
            });
        });
    });
    replay();
    assert_eq!(values(&backend, &x), [2.0; 4]);
}

#[test]
fn a_tensor_and_code_are_dropped_meanwhile() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (x, spare, code, foreign) =
        (filled(&backend, 1.0), filled(&backend, 0.0), Code::owned("ptx", ADD_PTX), Foreign::new());
    add_by(&code, &x, 0.0).unwrap();
    backend.synchronize().unwrap();
    let replay = foreign.capture(|| {
        add_by(&code, &x, 1.0).unwrap();
        drop((spare, code));
    });
    assert!(backend.zeros(DType::U8, &[1 << 40]).is_err(), "this frees all that can be freed");
    replay();
    replay();
    assert_eq!(values(&backend, &x), [3.0; 4]);
}

/// A framework's arena, and how much of it has been given out.
static ARENA: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

unsafe extern "C" fn from_arena(
    like: *mut abi::DLTensor,
    out: *mut *mut abi::DLManagedTensorVersioned,
    _: *mut c_void,
    _: abi::DLPackSetError,
) -> c_int {
    let data = (ARENA[0].load(Relaxed) + ARENA[1].fetch_add(256, Relaxed)) as *mut c_void;
    // SAFETY: DLPack passes a valid prototype and result slot, and each tensor fits in 256 bytes.
    unsafe {
        let like = opdock::TensorRef::borrow_raw(&*like).unwrap();
        *out = Tensor::from_raw_parts(data, like.shape(), None, like.dtype(), like.device(), ())
            .unwrap()
            .into_dlpack();
    }
    0
}

fn lend_arena() {
    let mut start = 0;
    in_context("cuMemAlloc_v2", &[place(&mut start), 1 << 16]);
    ARENA[0].store(start, Relaxed);
    // SAFETY: `from_arena` gives each request a tensor like its prototype, in memory of its own.
    unsafe { calls::TVMFFIEnvSetDLPackManagedTensorAllocator(Some(from_arena), 0, null_mut()) }
        .unwrap();
}

#[test]
fn tvms_workspaces_come_from_the_lent_allocator() {
    let Some(_backend) = alone("cuda", &[]) else { return };
    lend_arena();
    let (kind, foreign) = (Device::cuda(0).kind(), Foreign::new());
    // SAFETY: the workspace is freed once, and is not used.
    _ = foreign.capture(|| unsafe {
        let space = TVMBackendAllocWorkspace(kind, 0, 100, 2, 32);
        assert_eq!(
            (space.addr(), TVMBackendFreeWorkspace(kind, 0, space)),
            (ARENA[0].load(Relaxed), 0)
        );
    });
}

#[test]
fn an_op_is_captured_with_its_copies_and_workspace() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (plus_one, foreign) = (plus_one(), Foreign::new());
    let twice = Function::new(|x: TensorViewMut<'_>| add(&x, 2.0));
    let add_two = op(Declaration::new("add_two(mut x: float32[...]) -> ()"), twice);
    let mut odd = filled(&backend, 1.0).reshape(&[2, 2]).unwrap().narrow(1, 1..).unwrap();
    lend_arena();
    let mut run = || {
        add_two.call((&mut odd,)).unwrap();
        plus_one.call((&odd,)).unwrap().get::<Tensor>().unwrap()
    };
    run();
    backend.synchronize().unwrap();

    let (before, mut y) = ((count("cuMemAlloc_v2"), count("cuStreamSynchronize")), None);
    let replay = foreign.capture(|| y = Some(run()));
    assert_eq!((count("cuMemAlloc_v2"), count("cuStreamSynchronize")), before);
    replay();
    replay();
    assert_eq!(values(&backend, y.as_ref().unwrap()), [8.0; 2]);
}

#[test]
fn what_must_wait_says_so_and_spoils_nothing() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (x, foreign) = (filled(&backend, 1.0), Foreign::new());
    let bounded = op(
        Declaration::new("some(x: float32[N]) -> (y: float32[M <= N])"),
        Function::variadic(|_| Ok(1.into())),
    );
    bounded.call((&x,)).unwrap();
    _ = foreign.capture(|| {
        assert_fails(bounded.call((&x,)), &["test.some", "cannot be captured", "the data decides"]);
        assert_fails(bounded.invoke().on(&backend).arg(&x).call(), &["the data decides"]);
        assert_fails(
            backend.download(&x),
            &["a graph cannot capture a copy to or from main memory"],
        );
        assert_fails(backend.synchronize(), &["a graph cannot capture a wait"]);
        assert_fails(backend.zeros(DType::U8, &[1]), &["pass the outputs and the workspace"]);
        assert_fails(add_by(&Code::owned("ptx", ADD_PTX), &x, 1.0), &["once before the capture"]);
    });
}
