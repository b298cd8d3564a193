//! Ops that `#[op]` declares in a plugin, and ops that cross between binaries.

use crate::{counting, floats, op_with, vector};
use opdock::ops::{self, Op};
use opdock::plugins::{self, Plugin};
use opdock::{DType, Float, Function, Tensor, bf16, f16};
use opdock_testkit::{assert_fails, rust_plugin, scratch};
use std::sync::LazyLock;

// SAFETY: this is the tests' own plugin.
static KERNELS: LazyLock<Plugin> =
    LazyLock::new(|| unsafe { plugins::install(rust_plugin("kernels")) }.unwrap());

#[test]
fn one_generic_function_serves_each_combination_of_dtypes() {
    fn table<T: Float>() -> Tensor {
        vector(&[1.0, 2.0, 3.0, 4.0].map(T::from_f32)).reshape(&[2, 2]).unwrap()
    }
    let take = KERNELS.op("take").unwrap();
    for table in [table::<f16>(), table::<bf16>(), table::<f32>()] {
        assert_eq!(floats(take.call((&table, &vector(&[1, 0])))), [3.0, 4.0, 1.0, 2.0]);
        let wide: Tensor =
            take.call((&table, &vector(&[1_i64]), DType::F64)).unwrap().get().unwrap();
        assert_eq!(wide.as_slice::<f64>().unwrap(), [3.0, 4.0]);
    }
    let raw = KERNELS.module().unwrap().function("take").unwrap();
    assert_fails(
        raw.call((&vector(&[1_i8]), &vector(&[0]), DType::F32, &mut counting(&[1]))),
        &["`table`", "got int8"],
    );
}

#[test]
fn an_attribute_declares_conditions_bounds_seeds_and_effects() {
    let nonzero = KERNELS.op("nonzero").unwrap();
    for (x, target, positions) in
        [(&[5.0_f32][..], "cpu when N == 1", &[0][..]), (&[0.0, 1.0, 2.0], "cpu", &[1, 2])]
    {
        let plan = nonzero.plan((&vector(x),)).unwrap();
        assert_eq!(plan.target().to_string(), target);
        let at: Tensor = plan.run((&vector(x),)).unwrap().get().unwrap();
        assert_eq!(at.as_slice::<i64>().unwrap(), positions);
    }
    let (stir, mut xs) = (KERNELS.op("stir").unwrap(), [vector(&[0_u64, 2])]);
    stir.call((&mut xs, u64::MAX)).unwrap();
    assert_eq!((xs[0].as_slice().unwrap(), stir.is_pure()), (&[u64::MAX, 1][..], false));
}

#[test]
fn a_manifest_cannot_swap_a_kernels_named_arguments() {
    let folder = scratch();
    let install = |args: &str| {
        let (library, path) = (rust_plugin("kernels"), folder.path().join("swapped.toml"));
        let op = "schema = 'f(a: T[N], b: T[N]) -> (y: T[N])'\nkernels = { cpu = 'subtract' }";
        let text = format!(
            "format = 1\nname = 'swapped'\nversion = '1.0.0'\nlibrary = {library:?}\n[[op]]\n{op}\n{args}"
        );
        std::fs::write(&path, text).unwrap();
        // SAFETY: this is the tests' own plugin.
        unsafe { plugins::install(path) }
    };
    assert_fails(install(""), &["in `subtract`, `b` would be given `a`"]);
    let too_few = "`subtract` takes (b, a, y), but would be given (b, y)";
    assert_fails(install("args = ['b', 'y']"), &[too_few]);
    let f = install("args = ['b', 'a', 'y']").unwrap().op("f").unwrap();
    assert_eq!(floats(f.call((&vector(&[5.0_f32]), &vector(&[3.0_f32])))), [2.0]);
}

#[test]
fn an_op_is_described_and_run_by_another_binary() {
    let kernel = Function::new(|y: &mut [f32], x: &[f32]| y.copy_from_slice(x));
    let copy = op_with("hosts", "copy(x: T[N]) -> (y: T[N]) where N > 1", kernel, |op| {
        op.args = Some(vec!["y".into(), "x".into()]);
    });
    ops::register(&copy).unwrap();
    let run = |x: Tensor| {
        KERNELS
            .module()?
            .function("run_hosts_op")?
            .call_as::<(u64, Vec<String>, Tensor)>(("hosts.copy", x))
    };
    let (id, copies, y) = run(counting(&[4]).as_strided(&[2], &[2], 1).unwrap()).unwrap();
    assert_eq!(
        (id, copies, y.to_vec().unwrap()),
        (copy.id().0, vec!["x".to_owned()], vec![1.0_f32, 3.0])
    );
    assert_fails(run(counting(&[1])), &["hosts.copy: it needs N > 1"]);

    KERNELS.module().unwrap().function("register_own_op").unwrap().call(()).unwrap();
    let seven = ops::get("made.seven").unwrap();
    assert_eq!(ops::get(seven.id()).unwrap().name(), "made.seven");
    assert_eq!(seven.call(()).unwrap().get::<Tensor>().unwrap().as_slice::<i8>().unwrap(), [7]);
    assert_fails(Op::try_from(&Function::new(|| ())), &["not an op"]);
}
