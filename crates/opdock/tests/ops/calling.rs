use crate::{allocations, counting, floats, nothing, op, op_with};
use ndarray::{Array2, s};
use opdock::ops::{Op, TensorMeta};
use opdock::{DType, Device, Function, Tensor, TensorView, TensorViewMut, Value, registry};
use opdock_testkit::assert_fails;
use std::sync::{Arc, Mutex};

fn scale() -> Op {
    let kernel = Function::new(|x: &[f32], by: f32, y: &mut [f32]| {
        y.iter_mut().zip(x).for_each(|(y, x)| *y = x * by)
    });
    op("scale(x: float32[...], by: float = 2) -> (y: float32[...])", kernel)
}

#[test]
fn arguments_go_by_position_or_by_name() {
    let (scale, x) = (scale(), counting(&[3]));
    assert_eq!(floats(scale.call((&x,))), [0.0, 2.0, 4.0]);
    assert_eq!(floats(scale.call((&x, 3))), [0.0, 3.0, 6.0]);
    assert_eq!(floats(scale.invoke().named("by", 0.5).arg(&x).call()), [0.0, 0.5, 1.0]);

    let mut y = Tensor::zeros::<f32>(&[3]).unwrap();
    scale.call_into((&x,), (&mut y,)).unwrap();
    assert_eq!(y.as_slice::<f32>().unwrap(), [0.0, 2.0, 4.0]);
    scale.invoke().arg(&x).named("y", &mut y).named("by", -1).call().unwrap();
    assert_eq!(y.as_slice::<f32>().unwrap(), [0.0, -1.0, -2.0]);

    let marker = registry::get("ffi.GetKwargsObject").unwrap().call(()).unwrap();
    let function = Function::from(scale);
    assert_eq!(floats(function.call((&x, &marker, "by", 4))), [0.0, 4.0, 8.0]);
    assert_fails(function.call((&x, &marker, "x", &x)), &["`x` is given twice"]);
}

#[test]
fn a_wrong_call_never_reaches_the_kernel() {
    let schema =
        "f(x: T[..., D], w: T[D], eps: float = 1e-6) -> (y: T[..., D]) where T: float32 | float64";
    let f = op(schema, Function::variadic(|_| panic!("the kernel ran")));
    let (x, w, other) = (counting(&[2, 3]), counting(&[3]), counting(&[5]));
    let (doubles, ints) =
        (Tensor::zeros::<f64>(&[3]).unwrap(), Tensor::zeros::<i32>(&[3]).unwrap());
    // SAFETY: the memory is never touched.
    let remote = unsafe {
        Tensor::from_raw_parts(
            std::ptr::dangling_mut(),
            &[3],
            None,
            DType::F32,
            Device::cuda(0),
            (),
        )
    }
    .unwrap();

    let error = f.call((&x, &other)).unwrap_err();
    assert_eq!(
        error.to_string(),
        format!("test.f: `w` has shape [5], but `x` makes D = 3\n  {schema}")
    );
    assert_fails(f.call((&x, &x)), &["`w` has shape [2, 3], but it must be [D]"]);
    assert_fails(f.call((&x, &doubles)), &["`w` is float64, but `x` makes T = float32"]);
    assert_fails(f.call((&ints, &ints)), &["`x` is int32, but must be float32 or float64"]);
    assert_fails(f.call((&x, &remote)), &["`w` is on cuda:0, but `x` is on cpu:0"]);
    assert_fails(f.call((&remote, &remote)), &["no kernel for cuda:0", "it has kernels for cpu"]);
    assert_fails(f.call((&x,)), &["`w` is missing"]);
    assert_fails(f.call((&x, 1)), &["`w` must be a tensor, not int"]);
    assert_fails(f.call((&x, &w, "small")), &["`eps`: expected float, got str"]);
    assert_fails(f.call((&x, &w, 1, (), ())), &["too many arguments"]);
    assert_fails(f.invoke().named("epz", 1).call(), &["did you mean `eps`"]);

    assert_fails(
        f.call_into((&x, &w), (&mut counting(&[3, 3]),)),
        &["`y` has shape [3, 3], but `x` makes ... = [2]"],
    );
    assert_fails(f.call_into((&x, &w), (&counting(&[2, 3]),)), &["not passed as `&mut`"]);
    let (function, read_only) = (Function::from(f), counting(&[2, 3]).into_read_only());
    let broadcast = w.to_contiguous().unwrap().as_strided(&[2, 3], &[0, 1], 0).unwrap();
    for (y, reason) in [
        (&x, "it overlaps `x`"),
        (&read_only, "it is read-only"),
        (&broadcast, "its elements overlap"),
    ] {
        // SAFETY: the op refuses each of these before it writes.
        assert_fails(
            unsafe { function.call_unchecked((&x, &w, 1.0, y)) },
            &["`y` is written", reason],
        );
    }
}

#[test]
fn dimensions_are_computed_and_solved() {
    let shape_of = |op: &Op, shapes: &[&[usize]]| {
        let call = shapes
            .iter()
            .fold(op.invoke(), |call, shape| call.arg(TensorMeta::new(DType::I8, shape)));
        call.infer().map(|outputs| outputs[0].shape.clone())
    };
    let join = op("f(a: T[N, 3], b: T[M, 3]) -> (c: T[N + M, N / 2, M - 1])", nothing());
    assert_eq!(shape_of(&join, &[&[5, 3], &[2, 3]]).unwrap(), [7, 2, 1]);
    assert_fails(
        shape_of(&join, &[&[5, 4], &[2, 3]]),
        &["`a` has shape [5, 4], but it must be [N, 3]"],
    );
    assert_fails(
        shape_of(&join, &[&[5, 3], &[0, 3]]),
        &["M - 1 that is not a valid size: `b` makes M = 0"],
    );

    let pool = op("f(x: T[N], k: int) -> (y: T[N / k])", nothing());
    assert_fails(pool.call((&counting(&[10]), -20)), &["N / k that is not a valid size"]);

    let gate = op("f(x: T[2 * D + 1]) -> (y: T[D])", nothing());
    assert_eq!(shape_of(&gate, &[&[9]]).unwrap(), [4]);
    assert_fails(shape_of(&gate, &[&[8]]), &["it must be [2 * D + 1]"]);

    let product = op("f(a: T[N], b: T[N * D]) -> (y: T[N])", nothing());
    assert_eq!(shape_of(&product, &[&[0], &[0]]).unwrap(), [0]);
    assert_fails(shape_of(&product, &[&[0], &[2]]), &["`b` has shape [2]"]);

    let late = op("f(a: T[N / 2], b: T[N]) -> (y: T[N])", nothing());
    assert_eq!(shape_of(&late, &[&[3], &[7]]).unwrap(), [7]);
    assert_fails(shape_of(&late, &[&[4], &[7]]), &["`a` has shape [4]", "`b` makes N = 7"]);
}

#[test]
fn parameters_can_give_a_size_a_dtype_and_a_device() {
    let make =
        op("make(n: int, to: dtype = float16, on: device = cpu) -> (y: to[n, 2])", nothing());
    let y: Tensor = make.call((3, "int64")).unwrap().get().unwrap();
    assert_eq!(TensorMeta::from(&*y), TensorMeta::new(DType::I64, &[3, 2]));
    let described = make.invoke().arg(1).named("on", "cuda:1").infer().unwrap();
    assert_eq!(
        described,
        [TensorMeta { shape: vec![1, 2], dtype: DType::F16, device: Device::cuda(1) }]
    );
    assert_fails(make.call((-1,)), &["`n` makes n = -1"]);
    assert_fails(make.call((1_i64 << 60,)), &["`y`: out of memory"]);
}

#[test]
fn inputs_may_be_optional_variadic_or_written() {
    let kernel = Function::new(|total: &mut [f32], xs: Vec<Tensor>, bias: Option<&[f32]>| {
        for x in xs.iter().map(|x| x.as_slice().unwrap()).chain(bias) {
            total.iter_mut().zip(x).for_each(|(total, x)| *total += x);
        }
    });
    let add = op("add(mut total: float32[N], xs: float32[N]*, bias: float32[N]?) -> ()", kernel);
    let (x, every_other) = (counting(&[2]), counting(&[4]).as_strided(&[2], &[2], 1).unwrap());
    let mut total = counting(&[2]);
    assert!(add.call((&mut total, vec![x.clone(), every_other])).unwrap().is_none());
    add.call((&mut total, Vec::<Tensor>::new(), &x)).unwrap();
    assert_eq!(total.as_slice::<f32>().unwrap(), [1.0, 6.0]);
    assert_fails(
        add.call((&mut total, [counting(&[3])])),
        &["`xs` has shape [3], but `total` makes N = 2"],
    );
    assert_fails(add.call((&mut total, &x)), &["`xs` must be an array of tensors"]);
    assert_fails(
        add.call((&total, [x.clone()])),
        &["`total` is written, but it was not passed as `&mut`"],
    );

    let mut spaced = [1.0_f32, 9.0, 2.0];
    let mut view =
        TensorViewMut::try_from(ndarray::aview_mut1(&mut spaced).slice_move(s![..;2])).unwrap();
    add.call((&mut view, [x])).unwrap();
    assert_eq!(spaced, [1.0, 9.0, 3.0]);
}

#[test]
fn strided_tensors_are_copied_only_for_a_kernel_that_needs_it() {
    let x = Array2::from_shape_fn((2, 3), |(row, column)| (3 * row + column) as f32);
    let transposed = TensorView::try_from(x.t()).unwrap();
    let mut y = Array2::<f32>::zeros((3, 4));
    scale()
        .call_into(
            (&transposed,),
            (&mut TensorViewMut::try_from(y.slice_mut(s![.., ..;-2])).unwrap(),),
        )
        .unwrap();
    assert_eq!(
        y.into_raw_vec_and_offset().0,
        [0, 6, 0, 0, 0, 8, 0, 2, 0, 10, 0, 4].map(|n| n as f32)
    );

    let address = x.as_ptr().addr();
    let kernel = Function::new(move |x: TensorView<'_>| assert_eq!(x.data_ptr().addr(), address));
    op_with("test", "f(x: Tensor) -> ()", kernel, |op| op.strided = true)
        .call((&transposed,))
        .unwrap();

    let kernel = Function::new(|x: TensorView<'_>| {
        assert_eq!((x.data_ptr().addr() % 64, x.as_raw().byte_offset), (0, 0))
    });
    let shifted = Tensor::zeros::<f32>(&[4]).unwrap().as_strided(&[3], &[1], 1).unwrap();
    op_with("test", "f(x: Tensor) -> ()", kernel, |op| op.alignment = Some(64))
        .call((&shifted,))
        .unwrap();
}

#[test]
fn an_infer_function_says_what_the_schema_cannot() {
    let with_rank = |rank: usize| {
        let infer = Function::new(move |xs: Vec<TensorMeta>| {
            vec![TensorMeta::new(DType::F32, &vec![xs.iter().map(|x| x.shape[0]).sum(); rank])]
        });
        let kernel = Function::new(|xs: Vec<Tensor>, y: &mut [f32]| {
            y.copy_from_slice(&xs.iter().flat_map(|x| x.to_vec().unwrap()).collect::<Vec<_>>());
        });
        op_with("test", "concat(xs: float32[_]*) -> (y: float32[_])", kernel, |op| {
            op.infer = Some(infer)
        })
    };
    let xs = || [counting(&[2]), counting(&[1])];
    assert_eq!(floats(with_rank(1).call((xs(),))), [0.0, 1.0, 0.0]);
    assert_fails(
        with_rank(1).call_into((xs(),), (&mut counting(&[2]),)),
        &["must be float32[3] on cpu:0"],
    );
    assert_fails(with_rank(2).call((xs(),)), &["`infer` function contradicts the schema"]);
}

#[test]
fn the_most_specific_kernel_is_chosen() {
    let writing = |number: f32| Function::new(move |_: &Value, y: &mut [f32]| y.fill(number));
    let f = op_with("test", "f(x: T[]) -> (y: float32[])", writing(1.0), |op| {
        op.kernels.push(("cpu:int8".parse().unwrap(), writing(2.0)));
        op.kernels.push(("cuda:int16".parse().unwrap(), writing(3.0)));
    });
    let on = |dtype| floats(f.call((&Tensor::zeros_of(dtype, &[]).unwrap(),)))[0];
    assert_eq!([DType::I8, DType::I16].map(on), [2.0, 1.0]);
}

#[test]
fn an_output_can_pick_the_kernel() {
    let only_for = |target: &str, schema, inferred: Option<TensorMeta>| {
        op_with("test", schema, nothing(), |op| {
            op.kernels[0].0 = target.parse().unwrap();
            op.infer = inferred.map(|meta| Function::variadic(move |_| Ok([meta.clone()].into())));
        })
    };
    let (narrow, doubles) = ("f(x: float64[N]) -> (y: T[N])", Tensor::zeros::<f64>(&[2]).unwrap());
    let floats = TensorMeta::new(DType::F32, &[2]);
    only_for("cpu:float32", narrow, Some(floats.clone())).call((&doubles,)).unwrap();
    let wide = only_for("cpu:float64", narrow, Some(floats.clone()));
    assert_fails(wide.call((&doubles,)), &["no kernel for cpu:0 with float32"]);
    assert_fails(
        wide.call_into((&doubles,), (&mut counting(&[2]),)),
        &["no kernel for cpu:0 with float32"],
    );

    only_for("cpu:float32", "f() -> (y: float32[2])", None).call(()).unwrap();
    let remote = TensorMeta { device: Device::cuda(0), ..floats };
    assert_fails(
        only_for("cpu", "f() -> (y: Tensor)", Some(remote)).call(()),
        &["no kernel for cuda:0"],
    );
}

#[test]
fn state_hooks_and_workspace_come_in_the_declared_order() {
    let events = Arc::new(Mutex::new(Vec::new()));
    let recording = |label: &'static str| {
        let events = events.clone();
        Function::variadic(move |call| {
            events
                .lock()
                .unwrap()
                .push(format!("{label} {:?}", call.args()).replace(" on cpu:0", ""));
            Ok("the state".into())
        })
    };
    let declare = |args: Option<&[&str]>| {
        op_with(
            "test",
            "f(x: float32[N], k: int = 2) -> (y: float32[k])",
            recording("kernel"),
            |op| {
                (op.setup, op.teardown) = (Some(recording("setup")), Some(recording("teardown")));
                (op.before, op.after) = (Some(recording("before")), Some(recording("after")));
                op.workspace = Some("4 * N * k".to_owned());
                op.args = args.map(|args| args.iter().map(ToString::to_string).collect());
            },
        )
    };
    let taken = || std::mem::take(&mut *events.lock().unwrap());
    let x = counting(&[3]);

    declare(None).call((&x,)).unwrap();
    let args = r#"["the state", float32[3], 2, float32[2], uint8[24]]"#;
    let during = ["before", "kernel", "after"].map(|label| format!("{label} {args}"));
    assert_eq!(
        taken(),
        [&["setup [2]".to_owned()], &during[..], &[r#"teardown ["the state"]"#.to_owned()]]
            .concat()
    );

    let instance = declare(Some(&["y", "workspace", "x"])).instance([("k", 5.into())]).unwrap();
    instance.call((&x,)).unwrap();
    instance.invoke().named("x", &x).call().unwrap();
    drop(instance);
    let once = taken()
        .into_iter()
        .filter(|event| !event.starts_with("before") && !event.starts_with("after"));
    let kernel = "kernel [float32[5], uint8[60], float32[3]]";
    assert_eq!(
        once.collect::<Vec<_>>(),
        ["setup [5]", kernel, kernel, r#"teardown ["the state"]"#]
    );
}

#[test]
fn a_call_with_its_outputs_given_allocates_nothing() {
    let kernel = Function::new(|_: &[f32], _: &[f32], _: f64, y: &mut [f32]| y.fill(1.0));
    let f = op("f(x: T[..., D], w: T[D], eps: float = 1e-6) -> (y: T[..., D])", kernel);
    let (x, w, mut y) = (counting(&[2, 3]), counting(&[3]), counting(&[2, 3]));
    let (function, instance) = (Function::from(f.clone()), f.instance([]).unwrap());
    let plan = f.plan((&x, &w)).unwrap();
    let before = allocations::count();
    f.call_into((&x, &w), (&mut y,)).unwrap();
    f.call_into((&x, &w, 1), (&mut y,)).unwrap();
    f.call((&x, &w, 1, &mut y)).unwrap();
    f.invoke().arg(&x).arg(&w).named("y", &mut y).call().unwrap();
    function.call((&x, &w, 1, &mut y)).unwrap();
    instance.call((&x, &w, &mut y)).unwrap();
    plan.run_into((&x, &w), (&mut y,)).unwrap();
    assert_eq!(allocations::count(), before);
    assert_eq!(floats(f.call((&x, &w))), y.as_slice::<f32>().unwrap());
    assert!(allocations::count() > before);
}
