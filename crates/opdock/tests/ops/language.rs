//! What a schema can say, beyond dtypes and shapes.

use crate::{counting, floats, nothing, op, op_with, unreachable, vector};
use opdock::ops::{self, Instance, TensorMeta};
use opdock::{DType, Function, Object, Tensor, Value};
use opdock_testkit::assert_fails;

#[test]
fn constraints_are_checked_and_their_errors_give_the_values() {
    let schema = "f(w: T[K], G: int, p: float = 1, bias: T[B]?) -> () where K % G == 0 or G == -1, 0 < p <= 1, B >= 2";
    let (f, w) = (op(schema, nothing()), counting(&[6]));
    for group in [1, 3, -1] {
        f.call((&w, group)).unwrap();
    }
    let message = "it needs K % G == 0 or G == -1, but `w` makes K = 6 and `G` makes G = 4";
    assert_fails(f.call((&w, 4)), &[message]);
    assert_fails(f.call((&w, 0)), &["G = 0"]);
    for wrong in [0.0, 1.5, f64::NAN] {
        assert_fails(f.call((&w, 1, wrong)), &[&format!("`p` is {wrong:?}")]);
    }
    assert_fails(f.call((&w, 1, 1, &counting(&[1]))), &["it needs B >= 2, but `bias` makes B = 1"]);
    assert_fails(f.invoke().arg(TensorMeta::new(DType::F32, &[7])).arg(2).infer(), &["K = 7"]);
}

#[test]
fn an_element_outside_its_range_never_reaches_the_kernel() {
    let schema = "embed(table: T[V, D], ids: I[...] in 0..V) -> (y: T[..., D])";
    let (embed, table) = (op(schema, unreachable()), counting(&[5, 2]));
    let error = embed.call((&table, &vector(&[0_i64, 4, 1, 5, -1]))).unwrap_err();
    let message = "test.embed: `ids[3]` is 5, but must be in 0..V, and `table` makes V = 5";
    assert_eq!(error.to_string(), format!("{message}\n  {schema}"));
    assert_fails(embed.call((&table, &vector(&[-1_i8]))), &["`ids[0]` is -1"]);
    assert_fails(embed.call((&table, &vector(&[u64::MAX]))), &["is 18446744073709551615"]);
    assert_fails(embed.call((&table, &vector(&[1.0_f32]))), &["must hold integers"]);
    assert_fails(embed.call((&counting(&[0, 2]), &vector(&[0]))), &["V = 0"]);
    assert_fails(embed.call((&table, &vector(&[7]).reshape(&[]).unwrap())), &["`ids` is 7"]);

    // Only its own elements count, at any strides.
    let (embed, all) = (op(schema, nothing()), vector(&[0, 9, 1, 9, 2, 8]));
    embed.call((&table, &all.as_strided(&[3], &[-2], 4).unwrap())).unwrap();
    let transposed = all.as_strided(&[2, 3], &[1, 2], 0).unwrap();
    assert_fails(embed.call((&table, &transposed)), &["`ids[1, 0]` is 9"]);
    embed.call((&counting(&[0, 2]), &vector::<i32>(&[]))).unwrap();
}

#[test]
fn offsets_must_be_sorted_and_each_tensor_of_a_variadic_input_is_checked() {
    let f = op(
        "f(x: T[N], starts: int32[..., B + 1] in 0..=N sorted, more: int64[_]* in -1..N) -> ()",
        nothing(),
    );
    let (x, none) = (counting(&[4]), Vec::<Tensor>::new);
    f.call((&x, &vector(&[0, 2, 2, 4]), [vector(&[-1_i64, 3])])).unwrap();
    f.call((&x, &vector(&[0, 4, 1, 2]).reshape(&[2, 2]).unwrap(), none())).unwrap();
    let unsorted = "`starts[2]` is 1, but `starts` must be sorted, and `starts[1]` is 3";
    assert_fails(f.call((&x, &vector(&[0, 3, 1]), none())), &[unsorted]);
    assert_fails(f.call((&x, &vector(&[0, 5]), none())), &["must be in 0..N + 1"]);
    let more = [vector(&[0_i64]), vector(&[0_i64, -2])];
    assert_fails(f.call((&x, &vector(&[0]), more)), &["`more[1][1]` is -2"]);

    let unknown = op("f(ids: int32[N] in 0..V, table: T[V]?) -> ()", unreachable());
    assert_fails(unknown.call((&vector(&[0]),)), &["the range of `ids` cannot be checked"]);
}

fn positives() -> ops::Op {
    let kernel = Function::new(|x: &[f32], at: &mut [i64], pairs: &mut [f32]| {
        let found = x.iter().enumerate().filter(|(_, x)| **x > 0.0);
        for (count, (position, value)) in found.clone().enumerate() {
            (at[count], pairs[count], pairs[x.len() + count]) = (position as i64, *value, -value);
        }
        found.count()
    });
    op("positives(x: T[N]) -> (at: int64[M <= N], pairs: T[2, M])", kernel)
}

#[test]
fn the_data_can_decide_a_size() {
    let (f, x) = (positives(), vector(&[3.0_f32, -1.0, 4.0]));
    let (mut at, pairs): (Tensor, Tensor) = f.call((&x,)).unwrap().get().unwrap();
    assert_eq!(at.as_mut_slice::<i64>().unwrap(), [0, 2]);
    assert_eq!(
        (pairs.shape(), pairs.as_slice().unwrap()),
        (&[2, 2][..], &[3.0_f32, 4.0, -3.0, -4.0][..])
    );
    let (at, pairs): (Tensor, Tensor) = f.call((&vector(&[-1.0_f32]),)).unwrap().get().unwrap();
    assert_eq!((at.shape(), pairs.shape()), (&[0][..], &[2, 0][..]));

    let (mut at, mut pairs) = (vector(&[9_i64; 3]), counting(&[2, 3]));
    assert_fails(f.call_into((&x,), (&mut at, &mut pairs)), &["the data decides the sizes"]);
    assert_eq!(f.plan((&x,)).unwrap().run_into((&x,), (&mut at, &mut pairs)).unwrap(), [2]);
    assert_eq!(at.as_slice::<i64>().unwrap(), [0, 2, 9]);
    let cut = f.invoke().arg(&x).arg(&mut at.view_mut().unwrap()).outputs().unwrap();
    assert_eq!(cut[0].get::<Tensor>().unwrap().shape(), [2]);
    assert_fails(f.call((&x, &mut vector(&[0_i64; 2]))), &["it needs room for M = 3"]);
}

#[test]
fn a_size_past_its_bound_is_an_error() {
    let returning = |answer: Value| {
        let schema = "f(x: T[N]) -> (a: T[M <= N], b: T[K <= 2 * N, M])";
        op(schema, Function::variadic(move |_| Ok(answer.clone())))
            .invoke()
            .arg(counting(&[3]))
            .outputs()
    };
    assert_eq!(returning([1, 6].into()).unwrap()[1].get::<Tensor>().unwrap().shape(), [6, 1]);
    assert_fails(returning([1, 7].into()), &["returned K = 7", "the bound 2 * N = 6"]);
    assert_fails(returning([-1, 0].into()), &["returned M = -1"]);
    for wrong in [Value::NONE, 1.into(), [1.0, 1.0].into(), [true, true].into()] {
        assert_fails(returning(wrong), &["must return M and K"]);
    }
}

#[test]
fn the_first_kernel_whose_condition_holds_runs() {
    let writing =
        |number: f32| Function::new(move |_: &Value, _: &str, y: &mut [f32]| y.fill(number));
    let f = op_with("test", "f(x: T[M], mode: str = 'a') -> (y: float32[])", nothing(), |op| {
        let targets = [
            "cpu when M == 1",
            "cpu when M < 4 and mode != 'b'",
            "cpu:int8 when M == 2",
            "cpu when M < 9",
        ];
        op.kernels = targets
            .iter()
            .zip(1..)
            .map(|(it, n)| (it.parse().unwrap(), writing(n as f32)))
            .collect();
    });
    let on = |dtype, size, mode| f.call((&Tensor::zeros_of(dtype, &[size]).unwrap(), mode));
    let cases =
        [(DType::I8, 1, "a"), (DType::F32, 2, "a"), (DType::I8, 2, "a"), (DType::F32, 2, "b")];
    assert_eq!(
        cases.map(|(dtype, size, mode)| floats(on(dtype, size, mode))[0]),
        [1.0, 2.0, 3.0, 4.0]
    );
    assert_fails(
        on(DType::F32, 9, "a"),
        &["no kernel for cpu:0 with float32 when `x` makes M = 9"],
    );
}

#[test]
fn an_op_that_writes_nothing_is_not_pure() {
    let is_pure = |schema, pure| op_with("test", schema, nothing(), |op| op.pure = pure).is_pure();
    assert!(is_pure("f() -> (y: int8[])", true) && is_pure("f(mut x: Tensor) -> ()", true));
    assert!(!is_pure("f() -> (y: int8[])", false) && !is_pure("f(x: Tensor) -> ()", true));
}

#[test]
fn an_optional_output_is_given_on_request_or_by_its_condition() {
    let kernel =
        Function::new(|_: &[f32], _: bool, a: Option<&mut [f32]>, b: Option<&mut [f32]>| {
            [a, b].into_iter().flatten().for_each(|output| output.fill(1.0));
        });
    let (f, x) = (
        op("f(x: T[N], both: bool = false) -> (a: T[N]?, b: T[N] if both)", kernel),
        counting(&[2]),
    );
    let given = |result: opdock::Result<Value>| {
        result
            .unwrap()
            .get::<(Option<Tensor>, Option<Tensor>)>()
            .map(|(a, b)| [a.is_some(), b.is_some()])
            .unwrap()
    };
    assert_eq!(given(f.call((&x,))), [false, false]);
    assert_eq!(given(f.call((&x, true))), [false, true]);
    assert_eq!(given(f.invoke().arg(&x).named("a", true).call()), [true, false]);
    assert_eq!(given(f.call((&x, false, &mut counting(&[2])))), [true, false]);
    assert_fails(
        f.call((&x, false, (), &mut counting(&[2]))),
        &["it gives `b` only if both, but `both` is false"],
    );
    assert_eq!(
        f.invoke().arg(&x).arg(true).infer_each().unwrap(),
        [None, Some(TensorMeta::from(&*x))]
    );

    let plan = f.invoke().arg(&x).named("a", true).plan().unwrap();
    assert_eq!(given(plan.run((&x,))), [true, false]);
    assert_fails(plan.run((&x, (), &mut counting(&[2]))), &["the plan was made for None"]);
}

#[test]
fn a_variadic_input_can_be_written() {
    let kernel = Function::new(|xs: Vec<&mut [f32]>, steps: Vec<&[f32]>| {
        xs.into_iter().zip(steps).for_each(|(x, step)| x.iter_mut().for_each(|x| *x += step[0]));
    });
    let f = op("f(mut xs: T[_, _]*, steps: T[1]*) -> ()", kernel.clone());
    let [left, right] = counting(&[2, 2]).split(1, [1, 1]).unwrap();
    let (mut xs, steps) =
        (vec![left, right, counting(&[1, 2])], || [10.0_f32, 20.0, 30.0].map(|it| vector(&[it])));
    f.call((&mut xs, steps())).unwrap();
    let found: Vec<Vec<f32>> = xs.iter().map(|x| x.to_vec().unwrap()).collect();
    assert_eq!(found, [[10.0, 12.0], [21.0, 23.0], [30.0, 31.0]]);

    let x = counting(&[1, 1]);
    for function in [Function::from(f), kernel] {
        assert_fails(function.call((vec![x.clone()], steps())), &["not passed as `&mut`"]);
        assert_fails(function.call((&mut [x.clone()], steps())), &["item 0", "it is shared"]);
        // SAFETY: each of these is refused before anything is written.
        unsafe {
            assert_fails(function.call_unchecked(([x.clone(), x.clone()], steps())), &["overlap"]);
            let step = x.clone().reshape(&[1]).unwrap();
            assert_fails(function.call_unchecked(([x.clone()], [step])), &["overlaps"]);
            assert_fails(
                function.call_unchecked(([counting(&[1, 1]).into_read_only()], steps())),
                &["read-only"],
            );
        }
    }
}

#[derive(Object)]
#[object(key = "language.Packed")]
struct Packed {}

#[test]
fn a_parameter_can_be_a_choice_a_seed_or_an_object() {
    let echo = Function::new(|mode: &str, seed: i64, _: &Value, y: &mut [i64]| {
        y.copy_from_slice(&[mode.len() as i64, seed]);
    });
    let schema = "f(mode: ('max' | 'mean'), seed: seed = 18446744073709551615, w: object('language.Packed')?) -> (y: int64[2])";
    let f = op_with("choices", schema, echo, |_| {});
    let got = |result: opdock::Result<Value>| {
        result.unwrap().get::<Tensor>().unwrap().to_vec::<i64>().unwrap()
    };
    assert_eq!(got(f.call(("mean",))), [4, -1]);
    assert_eq!(
        got(f.call(("max", 1_u64 << 63, opdock::Ref::new(Packed {}).unwrap()))),
        [3, i64::MIN]
    );
    assert_fails(
        f.call(("maen",)),
        &[r#"`mode`: "maen" is not one of "max", "mean"; did you mean `mean`"#],
    );
    assert_fails(
        f.call(("max", opdock::BigInt::from_words(&[0, 1]))),
        &["does not fit in 64 bits"],
    );
    assert_fails(f.call(("max", 1.0)), &["`seed`: expected int"]);
    assert_fails(f.call(("max", 1, nothing())), &["`w`: expected language.Packed"]);
    assert_fails(
        op("f(w: object) -> ()", unreachable()).call((&counting(&[1]),)),
        &["an opaque object"],
    );

    ops::register(&f).unwrap();
    let saved = f.instance([("mode", "max".into())]).unwrap().to_json().unwrap();
    assert_eq!(got(Instance::from_json(&saved).unwrap().call(())), [3, -1]);
    let holding =
        f.instance([("mode", "max".into()), ("w", opdock::Ref::new(Packed {}).unwrap().into())]);
    assert_fails(holding.unwrap().to_json(), &["`w` is an object"]);
}

#[test]
fn expressions_have_min_max_remainders_and_sizes_of_dtypes() {
    let schema = "f(bytes: uint8[N * sizeof(T)], x: T[N]) -> (y: T[min(N, 2), max(N, 4, 1), -N % 4, sizeof(T)])";
    let f = op(schema, nothing());
    let infer = |bytes, dtype| {
        f.invoke()
            .arg(TensorMeta::new(DType::U8, &[bytes]))
            .arg(TensorMeta::new(dtype, &[3]))
            .infer()
    };
    assert_eq!(infer(24, DType::F64).unwrap()[0].shape, [2, 4, 1, 8]);
    assert_fails(infer(24, DType::F32), &["`bytes` has shape [24]", "`x` makes sizeof(T) = 4"]);
}

#[test]
fn a_flag_is_not_taken_for_a_number() {
    let f = op("f(k: int = 2, p: float = 1, s: seed = 0, ks: list[int] = []) -> ()", unreachable());
    assert_fails(f.call((true,)), &["`k`: expected int, got bool"]);
    assert_fails(f.call((1, true)), &["`p`: expected float, got bool"]);
    assert_fails(f.call((1, 1, true)), &["`s`: expected seed, got bool"]);
    assert_fails(f.call((1, 1, 1, [false])), &["`ks`: item 0: expected int, got bool"]);
}

#[test]
fn a_call_that_returns_no_output_must_be_given_each_that_it_makes() {
    let f = op("f(x: T[N], more: bool) -> (y: T[N], z: T[N] if more, w: T[N]?)", nothing());
    let (x, mut y) = (counting(&[2]), counting(&[2]));
    f.call_into((&x, false), (&mut y, (), ())).unwrap();
    assert_fails(f.call_into((&x, false), ((), (), ())), &["`y` is missing"]);
    assert_fails(f.call_into((&x, true), (&mut y, (), ())), &["`z` is missing"]);
    let plan = f.plan((&x, true)).unwrap();
    assert_fails(plan.run_into((&x,), (&mut y, (), ())), &["`z` is missing"]);
    assert_fails(plan.run((&x, true)), &["a plan's run takes only the tensors"]);
}
