//! The ops of `tests/fixtures/adapted.toml` on candle's tensors.

use candle_core::{D, DType, Device, IndexOp, Result, Tensor, Var};
use opdock::ops::Op;
use opdock::plugins::{self, Plugin};
use opdock_candle::invoke;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

fn op(name: &str) -> Op {
    static PLUGIN: LazyLock<Plugin> = LazyLock::new(|| {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let mut cc = Command::new("cc");
        cc.args([
            "-shared",
            "-fPIC",
            "-Icrates/opdock-abi/include",
            "tests/fixtures/adapted.c",
            "-lm",
            "-o",
        ]);
        assert!(cc.arg(folder.join("adapted.so")).current_dir(&root).status().unwrap().success());
        let ops = std::fs::read_to_string(root.join("tests/fixtures/adapted.toml")).unwrap();
        std::fs::write(folder.join("adapted.toml"), format!("library = 'adapted.so'\n{ops}"))
            .unwrap();
        // SAFETY: the library is the tests' own.
        unsafe { plugins::install(folder.join("adapted.toml")) }.unwrap()
    });
    PLUGIN.op(name).unwrap()
}

fn vector(values: &[f64]) -> Tensor {
    Tensor::new(values, &Device::Cpu).unwrap()
}

fn variable(values: &[f64]) -> Var {
    Var::new(values, &Device::Cpu).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).unwrap().flatten_all().unwrap().to_vec1().unwrap()
}

fn gradient(of: &Tensor, by: &Var) -> Result<Vec<f64>> {
    Ok(values(of.sum_all()?.backward()?.get(by).expect("there is no gradient")))
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, expected: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn views_are_read_where_they_are() -> Result<()> {
    let matrix = Tensor::arange(0f64, 6., &Device::Cpu)?.reshape((2, 3))?;
    let running_sum = |x: &Tensor| invoke(&op("running_sum")).arg(x).call().map(|it| values(&it));
    assert_eq!(running_sum(&matrix.i(1)?)?, [3., 7., 12.]);
    assert_eq!(running_sum(&matrix.t()?)?, [0., 3., 4., 8., 10., 15.]);
    assert_eq!(running_sum(&vector(&[2.]).broadcast_as(3)?)?, [2., 4., 6.]);
    assert!(running_sum(&matrix.narrow(D::Minus1, 3, 0)?)?.is_empty());
    assert_eq!(invoke(&op("running_sum")).arg(&matrix.i((1, 1))?).call()?.to_scalar::<f64>()?, 4.);
    Ok(())
}

#[test]
fn every_dtype_passes_through() -> Result<()> {
    use DType::*;
    for dtype in [U8, U32, I16, I32, I64, BF16, F16, F32, F64, F8E4M3] {
        let x = vector(&[1., 0., 4.]).to_dtype(F32)?.to_dtype(dtype)?;
        let y = invoke(&op("same")).arg(&x).call()?;
        assert_eq!((y.dtype(), values(&y.to_dtype(F32)?)), (dtype, vec![1., 0., 4.]));
        assert_eq!(invoke(&op("zeros")).arg(1).arg(dtype).call()?.dtype(), dtype);
    }
    assert_fails(invoke(&op("zeros")).arg(1).arg("int8").call(), "candle has no dtype int8");
    Ok(())
}

#[test]
fn parameters_go_by_position_or_by_name() -> Result<()> {
    let echo = op("echo");
    let call = invoke(&echo).named("scale", 0.5).arg(-4).arg(2.0).named("lambda", Some(7.0));
    let y = call.named("axes", vec![4, 5]).named("mode", "ab").named("seed", 9_u64).call()?;
    assert_eq!(values(&y), [-4., 0.5, 2., 1., 7., 2., 9., 0., 9.]);
    Ok(())
}

#[test]
fn optional_and_variadic_tensors() -> Result<()> {
    let (x, sum_of, waves) = (vector(&[1., -2.]), op("sum_of"), op("waves"));
    assert_eq!(
        values(&invoke(&sum_of).arg(&x).arg(()).arg(&[x.clone(), x.clone()]).call()?),
        [3., -6.]
    );
    assert_eq!(
        values(&invoke(&sum_of).arg(&x).arg(Some(&x)).arg(&Vec::<Tensor>::new()).call()?),
        [2., -4.]
    );
    assert!(invoke(&waves).arg(&x).outputs()?[2].is_none());
    assert_eq!(
        invoke(&waves).arg(&x).arg(true).outputs()?[2].as_ref().map(values),
        Some(vec![1., 0.])
    );
    Ok(())
}

#[test]
fn the_data_decides_a_size() -> Result<()> {
    let found = |x| {
        invoke(&op("positives"))
            .arg(&vector(x))
            .outputs()
            .map(|it| it.iter().flatten().map(values).collect::<Vec<_>>())
    };
    assert_eq!(found(&[1., -1., 3.])?, [[0., 2.], [1., 3.]]);
    assert_eq!(found(&[-1.])?, [[0.; 0]; 2]);
    Ok(())
}

#[test]
fn a_written_input_may_share_its_storage_but_not_its_elements() -> Result<()> {
    let (matrix, add_to) = (Tensor::new(&[[1f64, 2.], [10., 20.]], &Device::Cpu)?, op("add_to"));
    invoke(&add_to).arg(&matrix.i(0)?).arg(&matrix.i(1)?).outputs()?;
    assert_eq!(values(&matrix), [11., 22., 10., 20.]);
    assert_fails(invoke(&add_to).arg(&matrix.i(0)?).arg(&matrix.i(0)?).outputs(), "overlap");
    assert_fails(
        invoke(&add_to).arg(&vector(&[0.]).broadcast_as(2)?).arg(&matrix.i(0)?).outputs(),
        "adapted.add_to: candle will not have a `mut` input written",
    );
    assert_eq!(values(&matrix), [11., 22., 10., 20.]);
    Ok(())
}

#[test]
fn threads_that_write_each_others_inputs_take_turns() {
    let (a, b, add_to) = (vector(&[0.; 64]), vector(&[0.; 64]), &op("add_to"));
    std::thread::scope(|scope| {
        for (total, x) in [(&a, &b), (&b, &a)] {
            scope.spawn(move || {
                (0..2000).for_each(|_| drop(invoke(add_to).arg(total).arg(x).outputs().unwrap()))
            });
        }
    });
    assert_eq!(values(&a), [0.; 64]);
}

#[test]
fn errors_name_their_cause() {
    let (x, product) = (vector(&[1., -1.]), op("product"));
    assert_fails(invoke(&op("checked")).arg(&x).call(), "adapted.checked: item 1 is negative");
    assert_fails(invoke(&op("keep")).arg(&x).call(), "its kernel kept `x`");
    assert_fails(invoke(&product).arg(&x).arg(&vector(&[1.])).call(), "`b` has shape [1]");
    assert_fails(invoke(&product).arg(&x).call(), "`b`");
    assert_fails(invoke(&product).arg(&x).arg(&x).arg(&x).call(), "too many arguments");
    assert_fails(invoke(&product).arg(&x).named("a", &x).call(), "`a` is given twice");
    assert_fails(invoke(&product).named("c", &x).call(), "it has no input `c`");
    assert_fails(invoke(&product).named("y", &x).call(), "`y` is an output");
    assert_fails(invoke(&op("waves")).arg(&x).call(), "it has 3 outputs: use `outputs`");
}

#[test]
fn gradients_flow_through_ops_and_around_them() -> Result<()> {
    let (a, b, product) = (variable(&[2., 3.]), variable(&[5., 7.]), op("product"));
    let ab = invoke(&product).arg(&(a.as_tensor() * 10.)?).arg(&b).call()?;
    let y = (invoke(&product).arg(&ab).arg(&a).call()? + &ab)?;
    // y = 10 a b (a + 1), and a graph serves any number of passes.
    for _ in 0..2 {
        assert_eq!(gradient(&y, &a)?, [250., 490.]);
        assert_eq!(gradient(&y, &b)?, [60., 120.]);
    }
    assert_eq!(gradient(&invoke(&product).arg(&a).arg(&a).call()?, &a)?, [4., 6.]);
    let empty = variable(&[]);
    assert!(gradient(&invoke(&product).arg(&empty).arg(&empty).call()?, &empty)?.is_empty());
    Ok(())
}

#[test]
fn each_of_several_outputs_has_its_gradient() -> Result<()> {
    let x = variable(&[0.5]);
    let outputs = invoke(&op("waves")).arg(&x).arg(true).outputs()?;
    let [Some(sin), Some(cos), Some(sign)] = &outputs[..] else { panic!("{outputs:?}") };
    let (s, c) = (values(sin)[0], values(cos)[0]);
    assert_eq!(gradient(sin, &x)?, [c]);
    assert_eq!(gradient(cos, &x)?, [-s]);
    assert_eq!(gradient(&((sin * 2.)? + cos)?, &x)?, [2. * c - s]);
    assert_eq!(values(cos), [c], "the backward op writes a copy");
    assert!(!sign.track_op());
    Ok(())
}

#[test]
fn a_gradient_that_is_not_given_is_an_error() -> Result<()> {
    let (x, constant) = (variable(&[1., 2.]), vector(&[1., 2.]));
    assert_fails(
        gradient(&invoke(&op("checked")).arg(&x).call()?, &x),
        "declares no `backward` op",
    );
    let outputs = invoke(&op("sine")).arg(&x).outputs()?;
    let [Some(sin), Some(cos), None] = &outputs[..] else { panic!("{outputs:?}") };
    assert_eq!(gradient(sin, &x)?, values(cos));
    assert_fails(gradient(cos, &x), "takes no `grad_cos`");
    let more = [x.as_tensor().clone()];
    let y = invoke(&op("sum_of")).arg(&constant).arg(()).arg(&more).call()?;
    assert_fails(gradient(&y, &x), "gives no `grad_more`");
    assert_fails(invoke(&op("add_to")).arg(&constant).arg(&x).outputs(), "as it writes `total`");
    assert_eq!(values(&constant), [1., 2.]);

    let y = invoke(&op("product")).arg(&x).arg(&x).call()?;
    let first = y.sum_all()?.backward()?.get(&x).cloned().expect("there is no gradient");
    assert_fails(gradient(&first, &x), "no second derivative");
    Ok(())
}

#[test]
fn backward_passes_run_at_once() -> Result<()> {
    let x = variable(&[3.]);
    let y = invoke(&op("product")).arg(&x).arg(&x).call()?;
    std::thread::scope(|scope| {
        for scale in [1., 10.] {
            let (x, y) = (&x, (&y * scale).unwrap());
            scope.spawn(move || {
                (0..300).for_each(|_| assert_eq!(gradient(&y, x).unwrap(), [6. * scale]))
            });
        }
    });
    Ok(())
}
