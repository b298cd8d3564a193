//! The backend's own graphs.

use crate::mock::{ADD, add, add_by, alone, count, filled, plus_one, values};
use opdock::backends::OpenBackend;
use opdock::{DType, Result, Tensor};
use opdock_testkit::assert_fails;

fn plus_three(backend: &OpenBackend, x: &Tensor) -> Result<Tensor> {
    let op = plus_one();
    (0..3).try_fold(x.clone(), |x, _| op.invoke().on(backend).arg(&x).call()?.get())
}

fn held(backend: &OpenBackend) -> u64 {
    backend.memory().unwrap()["bytes_held_for_graphs"]
}

#[test]
fn a_graph_replays_on_new_values_and_takes_nothing_from_the_driver() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let x = filled(&backend, 1.0);
    plus_three(&backend, &x).unwrap();
    let before = count("cuMemAlloc_v2");
    let (y, graph) = backend.capture(|| plus_three(&backend, &x)).unwrap();
    assert_eq!(count("cuMemAlloc_v2"), before);
    for expected in [14.0, 24.0] {
        add(&x, 10.0);
        graph.replay().unwrap();
        assert_eq!(values(&backend, &y), [expected; 4]);
    }
}

#[test]
fn a_graph_keeps_its_inputs_and_its_scratch_memory_from_other_tensors() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (x, inner) = (filled(&backend, 1.0), backend.stream().unwrap());
    add(&x, 0.0);
    let both = || plus_three(&backend, &inner.scope(|| plus_three(&backend, &x))?);
    let (y, graph) = backend.capture(both).unwrap();
    drop(x);
    backend.empty_cache().unwrap();
    let others = inner.scope(|| Ok([9.0; 12].map(|value| filled(&backend, value)))).unwrap();
    graph.replay().unwrap();
    assert_eq!(values(&backend, &y), [7.0; 4]);
    assert!(others.iter().all(|it| values(&backend, it) == [9.0; 4]));

    let before = held(&backend);
    drop(others);
    assert!(before > 0 && held(&backend) == before, "later tensors are not held");
    drop((graph, y));
    backend.empty_cache().unwrap();
    assert_eq!((held(&backend), count("bytes"), count("graphs")), (0, 0, 0));
}

#[test]
fn other_threads_go_on_during_a_capture() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (x, stream) = (filled(&backend, 1.0), backend.stream().unwrap());
    add(&x, 0.0);
    let elsewhere = || {
        let y = stream.scope(|| plus_three(&backend, &filled(&backend, 0.0))).unwrap();
        assert_eq!(values(&backend, &y), [3.0; 4]);
        assert_fails(backend.synchronize_device(), &["while a graph is being captured"]);
        assert_fails(
            backend.empty(DType::U8, &[1 << 40]),
            &["out of device", "bytes_held_for_graphs"],
        );
        (0..100).for_each(|_| drop(backend.empty(DType::U8, &[10 << 20]).unwrap()));
        backend.empty_cache().unwrap();
        assert!(count("bytes") < 1 << 20, "neither the graph nor the pool has those");
    };
    let (y, graph) = backend
        .capture(|| {
            std::thread::scope(|threads| drop(threads.spawn(elsewhere)));
            plus_three(&backend, &x)
        })
        .unwrap();
    graph.replay().unwrap();
    assert_eq!(values(&backend, &y), [4.0; 4]);
}

#[test]
fn a_capture_that_fails_leaves_nothing_behind() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let x = filled(&backend, 1.0);
    add(&x, 0.0);
    let failed = backend.capture(|| backend.download(&*plus_three(&backend, &x)?));
    assert_fails(failed, &["a graph cannot capture a copy"]);
    assert_fails(backend.capture(|| backend.capture(|| Ok(()))), &["being captured already"]);
    assert_eq!((held(&backend), count("graphs"), count("streams")), (0, 0, 0));
    assert_eq!(values(&backend, &plus_three(&backend, &x).unwrap()), [4.0; 4]);
}

#[test]
fn events_within_a_capture_and_from_before_it() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let (x, other) = (filled(&backend, 1.0), backend.stream().unwrap());
    let ((), earlier) = other.spawn(|| add_by(&ADD, &x, 1.0)).unwrap();
    let branch = || {
        earlier.wait()?;
        let (y, inner) = other.spawn(|| plus_three(&backend, &x))?;
        inner.wait().map(|()| (y, inner))
    };
    let ((y, inner), graph) = backend.capture(branch).unwrap();
    graph.replay().unwrap();
    assert_eq!(values(&backend, &y), [5.0; 4]);
    assert_fails(inner.synchronize(), &["record another after `replay`"]);
    assert_fails(inner.wait(), &["the event is in a graph"]);
    assert_fails(
        backend.capture(|| other.spawn(|| add_by(&ADD, &x, 1.0))),
        &["the event of a `spawn`"],
    );
}
