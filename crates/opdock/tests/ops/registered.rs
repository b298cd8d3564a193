use crate::{counting, nothing, op_with};
use opdock::ops::{self, Declaration, Instance, Op, TensorMeta};
use opdock::{DType, Function, Map, Tensor, Value, registry};
use opdock_testkit::{assert_fails, repo};

fn named(plugin: &str) -> Op {
    op_with(plugin, "copy(x: T[N]) -> (y: T[N])", nothing(), |_| {})
}

#[test]
fn an_op_is_found_and_removed_by_name_or_by_id() {
    let first = named("ids");
    ops::register(&first).unwrap();
    assert_eq!(ops::get("ids.copy").unwrap().id(), first.id());
    assert_eq!(ops::get(first.id()).unwrap().name(), "ids.copy");
    assert!(ops::list().unwrap().iter().any(|op| op.id() == first.id()));
    assert_fails(ops::get("ids.cpoy"), &["did you mean `ids.copy`"]);

    let second = named("ids");
    assert_fails(ops::register(&second), &["`ids.copy` is already registered"]);
    assert!(ops::find(second.id()).is_none());
    ops::remove(first.id()).unwrap();
    ops::register(&second).unwrap();
    assert_fails(ops::get(first.id()), &["no op with id"]);
    assert_eq!(ops::remove("ids.copy").unwrap().id(), second.id());
    assert!(ops::find("ids.copy").is_none() && ops::find(second.id()).is_none());
    first.call((&counting(&[1]),)).unwrap();
}

#[test]
fn racing_threads_register_one_op() {
    let barrier = std::sync::Barrier::new(4);
    let race = || {
        let make = || Ok((barrier.wait(), named("race")).1);
        ops::find_or_register("race.copy", make).unwrap().id()
    };
    let ids = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(race)).map(|thread| thread.join().unwrap())
    });
    assert_eq!(ids, [ops::get("race.copy").unwrap().id(); 4]);
}

#[test]
fn global_functions_reach_ops() {
    opdock::plugins::register_globals().unwrap();
    let op = named("globals");
    ops::register(&op).unwrap();
    let global = |name: &str| registry::get(name).unwrap();
    let id: u64 = global("opdock.GetOpId").call_as(("globals.copy",)).unwrap();
    assert_eq!(global("opdock.GetOpName").call_as::<String>((id,)).unwrap(), "globals.copy");
    assert_eq!(
        global("opdock.GetOpSchema").call_as::<String>(("globals.copy",)).unwrap(),
        op.schema().to_string()
    );
    assert!(
        global("opdock.ListOps")
            .call_as::<Vec<String>>(())
            .unwrap()
            .contains(&"globals.copy".to_owned())
    );
    let y: Tensor = global(&format!("opdock.op_id.{id}")).call_as((&counting(&[4]),)).unwrap();
    let meta = TensorMeta::new(DType::F32, &[4]);
    let inferred: Vec<TensorMeta> =
        global("opdock.InferOp").call_as(("globals.copy", meta.clone())).unwrap();
    assert_eq!((inferred, TensorMeta::from(&*y)), (vec![meta.clone()], meta));
    let described: Map = global("opdock.DescribeOp").call_as(("globals.copy",)).unwrap();
    assert_eq!(
        described.get("schema").unwrap().unwrap().to_str().unwrap(),
        op.schema().to_string()
    );
    let gaps = || TensorMeta::new(DType::F32, &[2]).with_strides(&[2]);
    let plan: Map = global("opdock.PlanOp").call_as(("globals.copy", true, gaps())).unwrap();
    assert_eq!(format!("{:?}", plan.get("copies").unwrap().unwrap()), r#"["x"]"#);
    let run: Function = plan.get("run").unwrap().unwrap().get().unwrap();
    let x = counting(&[4]).as_strided(&[2], &[2], 0).unwrap();
    assert_eq!(run.call_as::<Tensor>((&x,)).unwrap().shape(), [2]);
    assert_fails(global("opdock.PlanOp").call(("globals.copy", false, gaps())), &["forbidden"]);
    assert_fails(global("opdock.InstallPlugin").call(("any.so",)), &["is unsafe"]);
}

#[test]
fn an_op_needs_a_version_that_it_can_be_saved_with() {
    let declaration = Declaration::new("f() -> ()").unwrap();
    assert_fails(Op::new("demo", "v1", declaration), &["`v1` is not of the form 1.0.0"]);
}

#[test]
fn a_saved_op_loads_or_says_what_differs() {
    const SCHEMA: &str = "pool(x: T[N], size: int, limit: float = inf, mode: str = 'max', to: dtype = float16, \
        axes: list[int] = [0], on: device? = none) -> (y: T[N]) where T: float32";
    let stored = std::fs::read_to_string(repo("tests/fixtures/ops/saved-format-1.json")).unwrap();
    let load_against = |version: &str, from: &str, to: &str| {
        let declaration = Declaration::new(&SCHEMA.replacen(from, to, 1)).unwrap();
        ops::register(
            &Op::new("saved", version, declaration.kernel("cpu", nothing()).unwrap()).unwrap(),
        )
        .unwrap();
        let loaded = Instance::from_json(&stored);
        ops::remove("saved.pool").unwrap();
        loaded
    };
    assert_fails(
        Instance::from_json(&stored),
        &["there is no op `saved.pool`", "saved from version 1.2.0"],
    );

    let loaded = load_against("1.2.0", "", "").unwrap();
    let params = [
        ("size", Value::from(3)),
        ("mode", "a \"b\"".into()),
        ("axes", [1, 2].into()),
        ("on", "cuda:1".into()),
    ];
    let fresh = loaded.op().instance(params).unwrap();
    assert_eq!(format!("{loaded:?}"), format!("{fresh:?}"));
    assert_eq!(fresh.to_json().unwrap(), stored.trim_end());

    assert!(
        format!(
            "{:?}",
            load_against("1.9.0", "size: int", "fast: bool = true, size: int").unwrap()
        )
        .contains("\"size\": 3")
    );
    load_against("1.0.0", "T: float32", "T: float32 | float64").unwrap();
    assert_fails(
        load_against("2.0.0", "", ""),
        &["the versions 1.2.0 and 2.0.0 are not compatible"],
    );
    assert_fails(
        load_against("1.2.0", "size: int", "size: float"),
        &["`size` was int, and is now float"],
    );
    assert_fails(load_against("1.2.0", "size", "width"), &["`size` is gone", "`width` is new"]);
    assert_fails(load_against("1.2.0", "x: T", "mut x: T"), &["`x` was T[N], and is now mut T[N]"]);
    assert_fails(load_against("1.2.0", "T: float32", "T: int8"), &["T is now only int8"]);
    assert_fails(
        Instance::from_json(&stored.replace("\"format\": 1", "\"format\": 2")),
        &["format 2", "upgrade opdock"],
    );
}
