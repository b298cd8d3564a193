//! Ops whose kernels make their own outputs, and sizes as a kernel's arguments.

use super::{counting, floats, op_with, vector};
use opdock::ops::{Op, TensorMeta};
use opdock::{DType, Function, Tensor, TensorView, Value};
use opdock_testkit::assert_fails;

fn returning(schema: &str, kernel: Function) -> Op {
    op_with("test", schema, kernel, |it| it.returns = true)
}

fn positives() -> Function {
    Function::new(|x: &[f32]| vector(&x.iter().copied().filter(|it| *it > 0.0).collect::<Vec<_>>()))
}

#[test]
fn outputs_that_the_schema_leaves_open_are_known_only_afterwards() {
    let (op, x) =
        (returning("positives(x: float32[N]) -> (y: Tensor)", positives()), counting(&[3]));
    assert_eq!(floats(op.call((&x,))), [1.0, 2.0]);
    assert_eq!(floats(op.plan((&x,)).unwrap().run((&x,))), [1.0, 2.0]);
    assert_eq!(floats(Op::try_from(&Function::from(op.clone())).unwrap().call((&x,))), [1.0, 2.0]);
    let advice = ["do not determine the dtype of `y`", "manifest"];
    assert_fails(op.invoke().arg(&x).infer(), &advice);
    assert_fails(op.call_into((&x,), (&mut counting(&[2]),)), &advice);
    assert_fails(op.call((&x, &mut counting(&[2]))), &advice);
}

#[test]
fn a_bounded_output_has_the_size_that_the_kernel_gave_it() {
    let (op, x) = (
        returning("positives(x: float32[N]) -> (y: float32[M <= N])", positives()),
        counting(&[3]),
    );
    assert_eq!(floats(op.call((&x,))), [1.0, 2.0]);
    assert_eq!(op.invoke().arg(&x).infer().unwrap(), [TensorMeta::new(DType::F32, &[3])]);
    let mut y = vector(&[9.0f32; 3]);
    assert_eq!(op.plan((&x,)).unwrap().run_into((&x,), (&mut y,)).unwrap(), [2]);
    assert_eq!(y.to_vec::<f32>().unwrap(), [1.0, 2.0, 9.0]);
}

#[test]
fn a_kernel_that_contradicts_the_schema_changes_no_output() {
    let (x, mut y) = (counting(&[3]), vector(&[9.0f32; 3]));
    let whole = returning("f(x: float32[N]) -> (y: float32[N])", positives());
    assert_fails(
        whole.call_into((&x,), (&mut y,)),
        &["contradicts", "`y` has shape [2], but `x` makes N = 3"],
    );
    assert_eq!(y.to_vec::<f32>().unwrap(), [9.0; 3]);
    for (outputs, problem) in [
        ("y: int32[_]", "`y` is float32, but must be int32"),
        ("y: float32[M <= N - 2]", "M = 2 is past the bound N - 2 = 1"),
        ("y: Tensor, z: Tensor", "2 outputs, but its kernel returned 1"),
    ] {
        assert_fails(
            returning(&format!("f(x: float32[N]) -> ({outputs})"), positives()).call((&x,)),
            &[problem],
        );
    }
    let none = returning("f(x: float32[N]) -> (y: float32[N])", Function::new(|_: &[f32]| ()));
    assert_fails(none.call((&x,)), &["returned None for `y`"]);
}

#[test]
fn an_output_is_packed_and_shares_nothing() {
    let column = Function::new(|x: Tensor| x.narrow(1, ..1));
    let (op, x) = (returning("first(x: T[N, _]) -> (y: T[N, 1])", column), counting(&[2, 2]));
    let mut y: Tensor = op.call((&x,)).unwrap().get().unwrap();
    y.as_mut_slice::<f32>().unwrap()[0] = 7.0;
    assert_eq!(
        [y, x].map(|it| it.to_vec::<f32>().unwrap()),
        [vec![7.0, 2.0], vec![0.0, 1.0, 2.0, 3.0]]
    );
}

#[test]
fn a_kernel_can_take_sizes() {
    let kernel = Function::new(|columns: i64, _: TensorView<'_>, rows: i64| {
        vector(&[rows as f32, columns as f32])
    });
    let op = op_with("test", "shape(x: T[R, C]) -> (y: float32[2])", kernel, |it| {
        (it.returns, it.args) = (true, Some(["C", "x", "R"].map(String::from).into()));
    });
    assert_eq!(floats(op.call((Value::from(counting(&[3, 5])),))), [3.0, 5.0]);
}
