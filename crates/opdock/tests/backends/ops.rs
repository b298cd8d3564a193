use crate::{TOY_FILE, Toy, create};
use opdock::backends::OpenBackend;
use opdock::ops::{Declaration, Isa, Op};
use opdock::{Function, Result, Tensor, TensorView, TensorViewMut};
use opdock_testkit::assert_fails;

/// An op whose kernels each add their own number, so that the result shows which one ran.
fn adder(name: &str, kernels: &[(&str, f32)]) -> Op {
    let schema = format!("{name}(x: float32[N]) -> (y: float32[N])");
    let mut declared = Declaration::new(&schema).unwrap();
    for &(target, amount) in kernels {
        let kernel = move |x: TensorView<'_>, y: TensorViewMut<'_>| {
            let (from, to) = (x.data_ptr().cast::<f32>(), y.data_ptr().cast::<f32>());
            // SAFETY: the schema was checked, and the toy's device is in main memory.
            (0..x.len()).for_each(|at| unsafe { *to.add(at) = *from.add(at) + amount });
        };
        declared = declared.kernel(target, Function::new(kernel)).unwrap();
    }
    Op::new("demo", "1.0.0", declared).unwrap()
}

fn run(op: &Op, backend: &OpenBackend) -> Result<f32> {
    let x = backend.upload(&*Tensor::from_vec(vec![100.0_f32], &[1])?)?;
    let y: Tensor = op.invoke().on(backend).arg(&x).call()?.get()?;
    assert_eq!(y.device(), backend.device());
    Ok(backend.download(&y)?.as_slice()?[0])
}

#[test]
fn an_op_runs_its_kernel_for_the_device_and_is_counted() {
    let (toy, cpu) =
        (Toy::build(&[]).create("toy_chip").unwrap().profiling(true), create("cpu").unwrap());
    let op = adder("add", &[("cpu", 1.0), ("ext_dev", 2.0)]);
    assert!(toy.supports(&op).unwrap());
    assert_eq!([&cpu, &toy, &toy].map(|backend| run(&op, backend).unwrap()), [101.0, 102.0, 102.0]);
    let stats = toy.take_stats()["demo.add"];
    assert_eq!((stats.calls, cpu.stats()["demo.add"].calls), (2, 1));
    assert!(!stats.time.is_zero() && toy.stats().is_empty());

    let on_cpu = Tensor::zeros::<f32>(&[1]).unwrap();
    assert_fails(op.invoke().on(&toy).arg(&on_cpu).call(), &["on cpu:0", "runs on ext_dev:0"]);
    assert_eq!(toy.info().unwrap().get("bytes_in_use"), Some(0));
}

#[test]
fn falling_back_to_the_cpu_is_opt_in() {
    let toy = Toy::build(&[]).create("toy_chip").unwrap();
    let op = adder("add", &[("cpu", 1.0), ("cuda", 3.0)]);
    assert!(!toy.supports(&op).unwrap());
    assert_fails(run(&op, &toy), &["no kernel for ext_dev:0", "cpu, cuda"]);
    assert!(toy.stats().is_empty());
    assert_eq!(run(&op, &toy.cpu_fallback(true)).unwrap(), 101.0);
}

#[test]
fn a_fallback_brings_back_what_it_wrote() {
    let toy = Toy::build(&[]).create("toy_chip").unwrap().cpu_fallback(true);
    let declared = Declaration::new("bump(mut x: float32[N], at: int64[1] in 0..N) -> ()").unwrap();
    let kernel = Function::new(|x: &mut [f32], at: &[i64]| x[at[0] as usize] += 1.0);
    let op = Op::new("demo", "1.0.0", declared.kernel("cpu", kernel).unwrap()).unwrap();
    let mut x = toy.upload(&Tensor::from_vec(vec![5.0_f32, 7.0], &[2]).unwrap()).unwrap();
    let index = |at: i64| toy.upload(&Tensor::from_vec(vec![at], &[1]).unwrap()).unwrap();

    let plan = op.invoke().on(&toy).arg(&x).arg(index(0)).plan().unwrap();
    assert_eq!(plan.copies(), ["x", "at"]);
    plan.invoke().on(&toy).arg(&mut x).arg(index(1)).call().unwrap();
    assert_fails(plan.run((&mut x, &index(1))), &["made on a backend for ext_dev:0"]);
    assert_fails(op.invoke().on(&toy).arg(&mut x).arg(index(2)).call(), &["`at[0]` is 2"]);
    let strict = op.without_copies();
    assert_fails(strict.invoke().on(&toy).arg(&mut x).arg(index(0)).call(), &["runs on the CPU"]);
    assert_eq!(toy.download(&x).unwrap().as_slice::<f32>().unwrap(), [5.0, 8.0]);
}

#[test]
fn ranges_on_a_device_are_checked_when_the_host_asks() {
    let toy = Toy::build(&[]).create("toy_chip").unwrap();
    let schema = "f(ids: int32[N] in 0..N, lengths: int32[N] on cpu in 1..) -> (y: int8[N], n: int8[] on cpu)";
    let kernel = Function::variadic(|_| Ok(().into()));
    let op = Op::new(
        "demo",
        "1.0.0",
        Declaration::new(schema).unwrap().kernel("ext_dev", kernel).unwrap(),
    )
    .unwrap();
    let [zero, one] = [0, 1].map(|number| Tensor::from_vec(vec![number], &[1]).unwrap());
    let bad_ids = toy.upload(&one).unwrap();
    let call = |toy: &OpenBackend, lengths| op.invoke().on(toy).arg(&bad_ids).arg(lengths).call();

    let (y, n): (Tensor, Tensor) = call(&toy, &one).unwrap().get().unwrap();
    assert_eq!((y.device(), n.device().is_cpu()), (toy.device(), true));
    assert_fails(call(&toy, &zero), &["`lengths[0]` is 0, but must be in 1.."]);
    assert_fails(call(&toy, &bad_ids), &["`lengths` is on ext_dev:0, but it must be on the CPU"]);
    assert_fails(call(&toy.check_ranges(true), &one), &["`ids[0]` is 1, but must be in 0..N"]);
}

#[test]
fn a_backend_may_refuse_an_op() {
    let (toy, op) = (
        Toy::build(&[]).create("toy_chip").unwrap(),
        adder("refused", &[("ext_dev", 2.0), ("cpu", 1.0)]),
    );
    assert!(!toy.supports(&op).unwrap());
    assert_fails(run(&op, &toy), &["demo.refused", "the backend refuses it"]);
    assert_eq!(run(&op, &toy.cpu_fallback(true)).unwrap(), 101.0);
}

#[test]
fn the_isa_option_picks_a_build_but_never_an_unsupported_one() {
    let builds = [
        ("baseline", 0.0),
        ("neon", 1.0),
        ("avx2", 2.0),
        ("avx512", 3.0),
        ("avx512_bf16", 4.0),
        ("amx", 5.0),
    ];
    let targets = builds.map(|(isa, amount)| (format!("cpu:{isa}"), amount));
    let op = adder("add", &targets.each_ref().map(|(target, amount)| (target.as_str(), *amount)));
    for (name, amount) in builds {
        let (isa, backend) = (name.parse::<Isa>().unwrap(), create(&format!("cpu:isa={name}")));
        if isa.is_supported() {
            assert_eq!(run(&op, &backend.unwrap()).unwrap(), 100.0 + amount);
        } else {
            assert_fails(backend, &["this processor does not have", name]);
        }
        if isa == Isa::best() {
            assert_eq!(run(&op, &create("cpu").unwrap()).unwrap(), 100.0 + amount);
        }
    }
    assert_fails(create("cpu:isa=avx3"), &["bad option `isa=avx3`"]);
}

#[test]
fn the_file_of_an_unsupported_build_is_never_loaded() {
    let lacking = if Isa::Neon.is_supported() { "avx2" } else { "neon" };
    let (main, other) = (Toy::build(&[]), Toy::build(&[]));
    let manifest = main.0.path().join("builds.toml");
    let text = format!(
        r#"format = 1
        name = "builds"
        version = "1.0.0"
        library = "{TOY_FILE}"
        [[op]]
        schema = "touch(x: float32[N]) -> (y: float32[N])"
        kernels = {{ cpu = "loads", "cpu:{lacking}" = {{ library = {:?}, function = "loads" }} }}"#,
        other.0.path().join(TOY_FILE)
    );
    std::fs::write(&manifest, text).unwrap();
    // SAFETY: the libraries are this project's, and no kernel is called.
    unsafe { opdock::plugins::InstallOptions::new().install(manifest) }.unwrap();
    assert!(main.is_mapped() && !other.is_mapped());
}
