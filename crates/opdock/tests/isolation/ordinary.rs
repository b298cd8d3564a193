use crate::*;
use opdock::ops::TensorMeta;
use opdock::{DType, Device, Function, Map, Value, plugins, registry};
use opdock_testkit::{assert_fails, rust_plugin};

#[test]
fn ops_give_the_same_results_and_errors() {
    let path = rust_plugin("nn-plugin");
    let [here, there] = [InstallOptions::new().name("here"), isolated("there")]
        .map(|it| install(&it, &path).unwrap());
    let counting = |shape: &[usize]| {
        Tensor::from_vec(
            (0..shape.iter().product::<usize>()).map(|it| (it % 7) as f32).collect(),
            shape,
        )
        .unwrap()
    };
    let big = counting(&[600, 600]);
    let shared = plugins::share(&big).unwrap();
    let strided = |whole: &Tensor| whole.as_strided(&[3, 4], &[1, 600], 5).unwrap();
    let calls: [(&str, Vec<Value>); 8] = [
        ("rms_norm", vec![big.clone().into(), counting(&[600]).into(), 0.5.into()]),
        ("rms_norm", vec![counting(&[0, 4]).into(), counting(&[4]).into()]),
        ("rms_norm", vec![strided(&shared).into(), counting(&[4]).into()]),
        ("softmax", vec![shared.clone().into()]),
        ("matmul", vec![strided(&big).into(), counting(&[4, 2]).into()]),
        ("matmul", vec![strided(&shared).into(), counting(&[4, 2]).into()]),
        ("matmul", vec![counting(&[3, 5]).into(), counting(&[4, 2]).into()]),
        ("softmax", vec![1.into()]),
    ];
    for (name, args) in calls {
        let [ours, theirs] = [&here, &there].map(|plugin| {
            let result = plugin.op(name).unwrap().call(&args[..]);
            let result = result.and_then(|it| it.get::<Tensor>()?.to_vec::<f32>());
            result.map_err(|it| (it.kind().to_owned(), it.message().replacen(plugin.name(), "", 1)))
        });
        assert_eq!(ours, theirs);
    }
}

#[test]
fn bounded_outputs_and_variadic_inputs_come_back() {
    let plugin = install(&isolated("varied"), &rust_plugin("kernels")).unwrap();
    let at: Tensor = plugin
        .op("nonzero")
        .unwrap()
        .call((&vector(&[0.0, 3.0, 0.0, 4.0]),))
        .unwrap()
        .get()
        .unwrap();
    assert_eq!(at.as_slice::<i64>().unwrap(), [1, 3]);
    let mut xs = [0_u64, 1].map(|it| Tensor::from_vec(vec![it], &[1]).unwrap());
    plugin.op("stir").unwrap().call((&mut xs[..], 6)).unwrap();
    assert_eq!(xs.map(|it| it.as_slice::<u64>().unwrap()[0]), [6, 7]);
}

#[test]
fn a_device_tensor_is_refused_with_the_reason() {
    let plugin = deadly(isolated("placed"));
    let x = TensorMeta { device: Device::cuda(0), ..TensorMeta::new(DType::F32, &[2]) };
    assert_fails(
        plugin.op("add").unwrap().plan((x,)),
        &["cuda:0", "an isolated op takes only CPU tensors"],
    );
}

#[test]
fn functions_take_and_give_what_can_be_copied() {
    let plugin = install(&isolated("shown"), &rust_plugin("showcase")).unwrap();
    let function = |name| plugin.function(name).unwrap();
    let long = "é".repeat(100_000);
    let map = Map::from_iter([
        ("a", Value::from((1, 2.5, true, DType::F16, Device::CPU))),
        ("b", long.into()),
    ]);
    assert_eq!(
        format!("{:?}", function("echo").call((map.clone(),)).unwrap()),
        format!("{:?}", Value::from(map))
    );
    let range: Tensor = function("range").call((50_000,)).unwrap().get().unwrap();
    assert!(range.as_slice::<i32>().unwrap().iter().copied().eq(0..50_000));

    let (x, mut y) = (vector(&[1.0]), vector(&[0.0]));
    function("add_one").call((&x, &mut y)).unwrap();
    assert_eq!(y.as_slice::<f32>().unwrap(), [2.0]);
    assert!(function("add_one").call((&x, &y)).is_err());
    // SAFETY: the function runs on copies.
    let in_place = unsafe { function("add_one").current().unwrap().call_unchecked((&y, &y)) };
    assert_fails(in_place, &["overlaps"]);

    assert_eq!(function("halve").call((3,)).unwrap_err().kind(), "ValueError");
    assert_fails(function("explode").call(("now",)), &["exploded: now"]);
    assert_fails(
        function("twice").call((Function::new(|x: i64| x), 1)),
        &["argument 0", "another process"],
    );
    assert_fails(plugin.function("greeet"), &["did you mean `greet`"]);
    assert_fails(plugin.module(), &["is isolated"]);
    assert!(registry::find("showcase.scale").is_none());
    assert_eq!(function("showcase.scale").call((2.0, 3.0)).unwrap().get::<f64>().unwrap(), 6.0);
}

#[test]
fn a_tensor_that_a_kernel_keeps_stays_as_it_was() {
    let keep = deadly(isolated("keeps")).op("keep").unwrap();
    for x in [3.0, 4.0, 5.0] {
        let first: Tensor = keep.call((&vector(&[x]),)).unwrap().get().unwrap();
        assert_eq!(first.as_slice::<f32>().unwrap(), [3.0]);
    }
}

#[test]
fn a_shared_tensor_is_read_where_it_is_and_unmapped_when_dropped() {
    let plugin = deadly(isolated("shares"));
    let (process, keep) = (worker(&plugin, 0), plugin.op("keep").unwrap());
    let mappings = || {
        std::fs::read_to_string(format!("/proc/{process}/maps"))
            .unwrap()
            .matches("opdock-shared")
            .count()
    };
    let before = mappings();
    let weights = plugins::share_all([&*vector(&[1.0]), &vector(&[2.0])]).unwrap();
    plugin.op("add").unwrap().call((&weights[1],)).unwrap();
    assert_eq!(mappings(), before + 1);
    drop(weights);
    eventually(|| mappings() == before);

    // The kernel sees a later write, so it cannot have been given a copy.
    let mut x = plugins::share(&vector(&[3.0])).unwrap();
    keep.call((&x,)).unwrap();
    x.as_mut_slice::<f32>().unwrap()[0] = 8.0;
    let first: Tensor = keep.call((&vector(&[0.0]),)).unwrap().get().unwrap();
    assert_eq!(first.as_slice::<f32>().unwrap(), [8.0]);
}

#[test]
fn threads_may_write_different_parts_of_one_tensor() {
    let mark = Function::from(deadly(isolated("parts")).op("mark").unwrap());
    let cells = vector(&[0.0; 4]);
    std::thread::scope(|scope| {
        for at in 0..4 {
            let (mark, cells) = (&mark, &cells);
            // SAFETY: each call writes an element of its own.
            scope.spawn(move || unsafe { mark.call_unchecked((cells, at, 100)) }.unwrap());
        }
    });
    assert_eq!(cells.as_slice::<f32>().unwrap(), [1.0; 4]);
}
