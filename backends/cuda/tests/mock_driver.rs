//! What the CUDA backend asks of the driver, seen by a mock. `scripts/test-gpu` uses a real one.

use opdock::backends::{self, Code, Launch, conformance};
use opdock::ops::{Declaration, Op};
use opdock::{DType, Function, Module};
use opdock_cuda_backend::Cuda;
use opdock_testkit::{assert_fails, cached_plugin, prerequisite};

#[test]
fn uses_the_primary_context_and_the_current_stream_and_leaks_nothing() {
    // The system's loader knows the mock by this name from now on.
    let mock = cached_plugin("tests/fixtures/backends/mock_cuda.c", &["-Wl,-soname,libcuda.so"]);
    backends::register("cuda", Cuda::new).unwrap();
    // SAFETY: the mock is this project's, and a registered backend loads no file.
    let (mock, backend) =
        unsafe { (Module::load(mock).unwrap(), backends::create("cuda:1").unwrap()) };
    let ask = |name| mock.function(name).unwrap().call(()).unwrap();
    let count = |name| ask(name).get::<i64>().unwrap();
    let alive = count("alive");
    for (name, case) in conformance::CASES.iter().filter(|(name, _)| !name.contains("code")) {
        case(&backend).expect(name);
    }

    let (code, y) = (Code::new("ptx", b".version fill"), backend.zeros(DType::F32, &[8]).unwrap());
    let (stream, tail) = (backend.stream().unwrap(), y.as_strided(&[6], &[1], 2).unwrap());
    let sizes = Launch::new_3d([2, 3, 4], [5, 6, 7]).shared_bytes(256);
    // SAFETY: the mock reads a pointer and an integer, and runs nothing.
    let launch = |code: &Code, name| unsafe {
        code.launch(backend.device(), name, sizes, &[(&tail).into(), 42.into()])
    };
    stream.scope(|| launch(&code, "fill")).unwrap();
    let (on, data) = (stream.as_raw(), y.data_ptr().wrapping_byte_add(8));
    let expected = format!("fill<<<2 3 4, 5 6 7, 256, {on:p}>>>({data:p}, 42) in 101");
    assert_eq!(ask("launched").to_str().unwrap(), expected);
    assert_fails(launch(&code, "other"), &["no kernel `other`"]);
    assert_fails(launch(&Code::new("ptx", b"junk"), "fill"), &["INVALID_PTX", "cannot read junk"]);
    assert_eq!(backend.scope(|| Ok(count("depth"))).unwrap(), 1);
    // The mock's compute capability is 8.8.
    let chosen = |targets: &[&str]| {
        let mut declared = Declaration::new("f(x: Tensor) -> ()")?;
        for target in targets {
            declared = declared.kernel(target, Function::new(|| ()))?;
        }
        Op::new("demo", "1.0.0", declared)?.plan((&y,)).map(|plan| plan.target().to_string())
    };
    assert_eq!(chosen(&["cuda", "cuda:sm75", "cuda:sm80", "cuda:sm90"]).unwrap(), "cuda:sm80");
    assert_eq!(chosen(&["cuda:sm80a", "cuda:sm75f", "cuda"]).unwrap(), "cuda");
    assert_eq!(chosen(&["cuda:sm80f", "cuda:sm_80"]).unwrap(), "cuda:sm80f");
    assert_fails(chosen(&["cuda:sm90"]), &["no kernel for cuda:1", "cuda:sm90"]);
    assert_fails(Cuda::new("2"), &["there is no device 2"]);

    drop((code, y, tail, stream));
    assert_eq!((count("alive"), count("depth")), (alive, 0));

    if let Some(path) = prerequisite("libs/cuda.so") {
        // SAFETY: the library comes from our own script.
        let module = &unsafe { Module::load(path) }.unwrap().imports().unwrap()[0];
        assert_eq!(module.function_names().unwrap(), ["add_one_kernel"]);
        assert!(module.source("").unwrap().contains("__global__ void"));
    }
}
