use crate::*;
use opdock::ops::Instance;
use opdock_testkit::{assert_fails, rust_plugin, scratch};

fn log() -> Tensor {
    Tensor::zeros::<i64>(&[3]).unwrap()
}

fn count(instance: &Instance) -> i64 {
    number(instance.call((&mut log(),)))
}

#[test]
fn an_instance_keeps_its_state_and_is_set_up_again_in_a_new_worker() {
    let plugin = deadly(isolated("counts"));
    let op = plugin.op("count").unwrap();
    let instance = op.instance([("start", 10.into())]).unwrap();
    assert_eq!([count(&instance), count(&instance), number(op.call((&mut log(),)))], [11, 12, 1]);
    die(&plugin, "segv").unwrap_err();
    assert_eq!([count(&instance), count(&instance)], [11, 12]);

    let teardowns = || number(plugin.op("teardowns").unwrap().call(()));
    assert_eq!(teardowns(), 0);
    drop(instance);
    assert_eq!(teardowns(), 1);
    assert_fails(
        op.instance([("start", (-1).into())]),
        &["counts.count: its set-up failed", "SIGSEGV, in `count_setup`"],
    );
}

#[test]
fn threads_share_one_state() {
    let plugin = deadly(isolated("together"));
    let instance = plugin.op("count").unwrap().instance([]).unwrap();
    let mut counts: Vec<i64> = std::thread::scope(|scope| {
        let run = || (0..100).map(|_| (worker(&plugin, 0), count(&instance)).1).collect::<Vec<_>>();
        [(); 4].map(|()| scope.spawn(run)).into_iter().flat_map(|it| it.join().unwrap()).collect()
    });
    counts.sort_unstable();
    assert!(counts.into_iter().eq(1..=400));
}

#[test]
fn hooks_succeed_or_fail_with_their_kernel() {
    let (op, mut log) = (deadly(isolated("hooked")).op("count").unwrap(), log());
    op.call((&mut log,)).unwrap();
    assert_fails(
        op.call((&mut log, 0, "abort")),
        &["hooked.count crashed in its worker with SIGABRT, in `count_after`"],
    );
    assert_eq!(log.as_slice::<i64>().unwrap(), [1, 1, 1]);
}

#[test]
fn an_object_stays_in_its_worker_and_ends_with_it() {
    let (folder, showcase) = (scratch(), rust_plugin("showcase"));
    let manifest = format!(
        "format = 1\nname = 'objects'\nversion = '1.0.0'\nlibrary = {showcase:?}\n\
         [[op]]\nschema = 'look(it: object(\"ffi.Object\")) -> ()'\nkernels = {{ cpu = 'echo' }}\n\
         [[op]]\nschema = 'other(it: object(\"showcase.Counter\")) -> ()'\nkernels = {{ cpu = 'echo' }}\n\
         [[op]]\nschema = 'nap(ms: int) -> (pid: int64[])'\nkernels = {{ cpu = {{ library = {:?}, function = 'nap_kernel' }} }}",
        library()
    );
    std::fs::write(folder.path().join("objects.toml"), manifest).unwrap();
    let plugin = install(&isolated("objects"), &folder.path().join("objects.toml")).unwrap();
    let object = plugin.function("call_global").unwrap().call(("ffi.GetKwargsObject",)).unwrap();
    plugin.op("look").unwrap().call((&object,)).unwrap();
    assert_fails(
        plugin.op("other").unwrap().call((&object,)),
        &["`it`: expected showcase.Counter, got ffi.Object"],
    );

    let process = worker(&plugin, 0);
    kill(process);
    eventually(|| !is_running(process));
    assert_fails(plugin.op("look").unwrap().call((&object,)), &["has ended with its worker"]);
}
