//! The pool of memory, events and transfers.

use crate::mock::{
    ADD, Foreign, add, add_by, alone, count, filled, in_context, plus_one, values, within,
};
use opdock::backends::{OpenBackend, conformance};
use opdock::{DType, Tensor};

fn waits() -> std::ffi::c_long {
    ["cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize"].map(count).iter().sum()
}

fn stat(backend: &OpenBackend, name: &str) -> u64 {
    backend.memory().unwrap()[name]
}

#[test]
fn it_conforms_without_nvrtc() {
    let Some(backend) = alone("cuda", &[]) else { return };
    for (name, case) in conformance::CASES.iter().filter(|(name, _)| !name.contains("code")) {
        case(&backend).expect(name);
    }
}

#[test]
fn after_a_first_call_an_op_neither_allocates_nor_waits() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (op, x, stream, other) =
        (plus_one(), filled(&backend, 1.0), backend.stream().unwrap(), backend.stream().unwrap());
    let call = || op.invoke().on(&backend).arg(&x).call().map(drop);
    let is_steady = |call: &dyn Fn() -> opdock::Result<()>| {
        call().unwrap();
        let before = (count("cuMemAlloc_v2"), waits());
        (0..50).for_each(|_| call().unwrap());
        (count("cuMemAlloc_v2"), waits()) == before
    };
    assert!(is_steady(&call), "on the legacy stream");
    assert!(is_steady(&|| stream.scope(call)), "in a scope for each call");
    other.spawn(call).unwrap();
    assert!(stream.scope(|| Ok(is_steady(&call))).unwrap(), "beside a busy stream");
    assert!(Foreign::new().current(|| is_steady(&call)), "on another library's stream");
}

#[test]
fn a_stream_does_not_wait_for_another_to_get_memory() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (x, busy, other) =
        (filled(&backend, 1.0), backend.stream().unwrap(), backend.stream().unwrap());
    let ((), added) = busy.spawn(|| add_by(&ADD, &x, 1.0)).unwrap();
    within(&other, || (0..3).for_each(|_| drop(filled(&backend, 0.0))));
    assert!(!added.is_done().unwrap());

    added.wait().unwrap();
    assert_eq!(values(&backend, &x), [2.0; 4]);
    assert!(added.is_done().unwrap());
    (0..2000).for_each(|_| drop(filled(&backend, 0.0)));
    assert!(
        stat(&backend, "driver_allocations") < 25,
        "blocks come back once the streams are past them"
    );
}

#[test]
fn the_pool_counts_its_memory_and_gives_it_back() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let bytes = |count: usize| backend.empty(DType::U8, &[count]);
    let kept = bytes(1000).unwrap();
    drop((bytes(4000), bytes(1)));
    drop(bytes(3900));
    let stats =
        ["bytes_in_use", "peak_bytes_in_use", "bytes_idle", "allocations", "driver_allocations"];
    assert_eq!(stats.map(|it| stat(&backend, it)), [1024, 5632, 4608, 4, 3]);
    backend.empty_cache().unwrap();
    assert_eq!((stat(&backend, "bytes_idle"), count("bytes")), (0, 1024));

    // The device has 512 MiB, so the second fits only without the first, and without rounding up.
    drop((kept, bytes(300 << 20).unwrap()));
    let large = bytes(511 << 20).unwrap();
    assert_eq!(stat(&backend, "retries"), 1);
    assert_eq!(bytes(2 << 20).unwrap_err().kind(), "MemoryError");
    drop(large);
}

#[test]
fn shared_memory_outlives_work_that_the_backend_never_sees_and_then_comes_back() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (x, y, foreign) = (filled(&backend, 1.0), filled(&backend, 0.0), Foreign::new());
    backend.share(&x.clone().narrow(0, 2..).unwrap()).unwrap();
    in_context("cuMemcpyDtoDAsync_v2", &[y.data_ptr().addr(), x.data_ptr().addr(), 16, foreign.0]);
    drop((x, foreign));
    drop([9.0; 4].map(|value| filled(&backend, value)));
    backend.synchronize_device().unwrap();
    assert_eq!(values(&backend, &y), [1.0; 4]);

    (0..5000).for_each(|_| backend.share(&backend.empty(DType::U8, &[1]).unwrap()).unwrap());
    assert!(stat(&backend, "driver_allocations") < 1100);
}

#[test]
fn a_transfer_does_not_wait_and_pinned_memory_is_pooled() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (mut x, pinned) = (filled(&backend, 0.0), || backend.pinned(DType::F32, &[4]).unwrap());
    let (mut host, before) = (pinned(), waits());
    host.as_mut_slice::<f32>().unwrap().fill(5.0);
    let upload = backend.start_upload(host, &mut x.view_mut().unwrap()).unwrap();
    add(&x, 1.0);
    let download = backend.start_download(&x, pinned()).unwrap();
    assert_eq!((waits(), download.event().is_done().unwrap()), (before, false));
    assert_eq!(download.finish().unwrap().to_vec::<f32>().unwrap(), [6.0; 4]);
    drop(upload);
    assert_eq!((pinned().to_vec::<f32>().unwrap(), count("cuMemHostAlloc")), (vec![0.0; 4], 2));

    let shared: Tensor = pinned();
    assert!(
        backend.start_download(&x, shared.clone()).is_err(),
        "the host could read it meanwhile"
    );
}
