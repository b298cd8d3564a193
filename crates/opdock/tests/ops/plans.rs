//! Plans that a host keeps.

use crate::{allocations, counting, floats, nothing, op, op_with, unreachable, vector};
use opdock::ops::{Op, TensorMeta};
use opdock::{DType, Function, IntoArg, Tensor, Value};
use opdock_testkit::assert_fails;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Gathers through its workspace, which must have exactly the declared length.
fn gather() -> Op {
    let kernel =
        Function::new(|x: &[u8], at: &[i32], plus: u8, y: &mut [u8], workspace: &mut [u8]| {
            workspace.copy_from_slice(x);
            y.iter_mut().zip(at).for_each(|(y, at)| *y = workspace[*at as usize] + plus);
        });
    let schema = "gather(x: uint8[N], at: int32[M] in 0..N, plus: int = 0) -> (y: uint8[M])";
    op_with("test", schema, kernel, |op| op.workspace = Some("N".to_owned()))
}

#[test]
fn a_plan_is_made_without_data_and_runs_on_new_data() {
    let meta = |dtype, size| TensorMeta::new(dtype, &[size]);
    let plan = gather().plan((meta(DType::U8, 3), meta(DType::I32, 2), 10)).unwrap();
    assert_eq!(plan.outputs(), [Some(meta(DType::U8, 2))]);
    assert_eq!(
        (plan.workspace_bytes(), plan.copies().len(), plan.target().to_string()),
        (3, 0, "cpu".into())
    );

    let run = |x: [u8; 3], at: [i32; 2]| {
        plan.run((&vector(&x), &vector(&at)))?.get::<Tensor>()?.to_vec::<u8>()
    };
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(run([1, 2, 3], [2, 0]).unwrap(), [13, 11]));
        assert_eq!(run([4, 5, 6], [1, 1]).unwrap(), [15, 15]);
    });
    assert_fails(run([1, 2, 3], [0, 3]), &["test.gather: `at[1]` is 3", "`x` makes N = 3"]);
}

#[test]
fn outputs_come_from_a_source_that_is_checked() {
    let (op, x, at) = (gather(), vector(&[1_u8, 2, 3]), vector(&[2, 0]));
    let plan = op.plan((&x, &at)).unwrap();
    let run = |is_planned: bool, y: &mut Tensor| {
        let (mut invocation, mut y) =
            (if is_planned { plan.invoke() } else { op.invoke() }, Some(y));
        invocation.set(1, &at);
        invocation.set(0, &x);
        invocation.sizes_with(|index, dtype, shape, _| {
            assert_eq!((index, dtype, shape), (0, DType::U8, &[2][..]));
            y.take().unwrap().into_arg()
        })
    };
    for is_planned in [false, true] {
        let mut y = vector(&[0_u8; 2]);
        run(is_planned, &mut y).unwrap();
        assert_eq!(y.to_vec::<u8>().unwrap(), [3, 1]);
        assert_fails(
            run(is_planned, &mut vector(&[0_u8])),
            &["`y` must be a packed uint8[2] on cpu:0"],
        );
    }

    let mut twice = op.invoke().arg(&x);
    twice.set(0, &x);
    assert_fails(twice.outputs(), &["`x`", "twice"]);
}

#[test]
fn a_plan_refuses_what_it_was_not_made_for() {
    let f = op("f(x: T[N, D], more: T[_]*, bias: T[D]?) -> (y: T[N, D])", unreachable());
    let (x, more) = (counting(&[2, 2]), || [counting(&[1])]);
    let plan = f.plan((&x, more())).unwrap();
    let made_for = "but the plan was made for float32[2, 2] on cpu:0";
    assert_fails(
        plan.run((&counting(&[2, 3]), more())),
        &["`x` is float32[2, 3] on cpu:0", made_for],
    );
    assert_fails(plan.run((&counting(&[4]), more())), &[made_for]);
    assert_fails(plan.run((&Tensor::zeros::<i32>(&[2, 2]).unwrap(), more())), &[made_for]);
    assert_fails(
        plan.run((&x.as_strided(&[2, 2], &[1, 2], 0).unwrap(), more())),
        &["with strides [1, 2]"],
    );
    assert_fails(plan.run((1, more())), &["`x` is 1"]);
    assert_fails(plan.run(((), more())), &["`x` is None"]);
    assert_fails(plan.run((&x,)), &["`more` is missing"]);
    assert_fails(plan.run((&x, Vec::<Tensor>::new())), &["`more` is []"]);
    assert_fails(plan.run((&x, (1,))), &["`more` is"]);
    assert_fails(
        plan.run((&x, more(), &counting(&[2]))),
        &["`bias` is float32[2]", "made for None"],
    );
    assert_fails(plan.run_into((&x, more()), (&mut counting(&[2]),)), &["`y` is float32[2]"]);
    assert_fails(plan.run_into((&x, more()), (&counting(&[2, 2]),)), &["not passed as `&mut`"]);
    // SAFETY: the plan refuses this before it writes.
    assert_fails(
        unsafe { Function::from(plan).call_unchecked((&x, more(), (), &x)) },
        &["overlaps `x`"],
    );
}

#[test]
fn a_plan_knows_strides_and_ignores_those_that_lead_nowhere() {
    let copy = op(
        "f(x: T[N, D]) -> (y: T[N, D])",
        Function::new(|x: &[f32], y: &mut [f32]| y.copy_from_slice(x)),
    );
    let plan = copy.plan((TensorMeta::new(DType::F32, &[2, 2]).with_strides(&[1, 2]),)).unwrap();
    assert_eq!(plan.copies(), ["x"]);
    let transposed = counting(&[4]).as_strided(&[2, 2], &[1, 2], 0).unwrap();
    assert_eq!(floats(plan.run((&transposed,))), [0.0, 2.0, 1.0, 3.0]);

    let row = counting(&[4]).as_strided(&[1, 2], &[77, 1], 2).unwrap();
    assert_eq!(floats(copy.plan((&counting(&[1, 2]),)).unwrap().run((&row,))), [2.0, 3.0]);
}

#[test]
fn a_host_brings_its_own_workspace() {
    let (x, at, mut y) = (vector(&[1_u8, 2, 3]), vector(&[2, 0]), vector(&[0_u8; 2]));
    let (gather, bytes) = (gather(), |count| Tensor::zeros::<u8>(&[count]).unwrap());
    let (plan, mut exact, mut longer) = (gather.plan((&x, &at)).unwrap(), bytes(3), bytes(99));
    let before = allocations::count();
    plan.run_into((&x, &at), (&mut y, &mut exact)).unwrap();
    plan.run_into((&x, &at), (&mut y, &mut longer)).unwrap();
    gather.call_into((&x, &at), (&mut y, &mut longer)).unwrap();
    assert_eq!(allocations::count(), before);
    assert_eq!(
        (y.as_slice().unwrap(), &longer.as_slice().unwrap()[..4]),
        (&[3_u8, 1][..], &[1_u8, 2, 3, 0][..])
    );

    let with = |workspace: &mut Tensor| {
        plan.invoke().arg(&x).arg(&at).named("workspace", workspace).call()
    };
    assert_fails(with(&mut bytes(2)), &["`workspace`", "uint8[3] or longer"]);
    assert_fails(with(&mut counting(&[3])), &["uint8[3] or longer"]);
    assert_fails(with(&mut bytes(9).narrow(0, 1..).unwrap()), &["not aligned to 64 bytes"]);
    assert_fails(plan.run((&x, &at, (), &exact)), &["not passed as `&mut`"]);
    // SAFETY: the op refuses this before it writes.
    assert_fails(
        unsafe { Function::from(gather).call_unchecked((&x, &at, 0, (), &x)) },
        &["it overlaps `x`"],
    );
}

#[test]
fn a_plan_sets_up_once_or_shares_its_instances_state() {
    let alive = Arc::new(AtomicUsize::new(0));
    let (up, down) = (alive.clone(), alive.clone());
    let f = op_with("test", "f(k: int = 1) -> ()", nothing(), |op| {
        op.setup = Some(Function::new(move |_: i64| up.fetch_add(1, Relaxed)));
        op.teardown = Some(Function::new(move |_: &Value| down.fetch_sub(1, Relaxed)));
    });
    let (own, shared) = (f.plan(()).unwrap(), f.instance([]).unwrap().invoke().plan().unwrap());
    [&own, &shared].iter().for_each(|plan| _ = plan.run(()).unwrap());
    assert_eq!(alive.load(Relaxed), 2);
    assert_fails(own.invoke().named("k", 2).call(), &["`k` is given twice"]);
    drop((own, shared));
    assert_eq!(alive.load(Relaxed), 0);
}
