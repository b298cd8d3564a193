//! The OpenCL backend on a real driver, such as PoCL.

use opdock::backends::{self, Code, Launch, OpenBackend, Origin, conformance, payload::Payload};
use opdock::{DType, Device, Module, Tensor, registry};
use opdock_opencl_backend::OpenCl;
use opdock_testkit::{assert_fails, prerequisite, run, scratch};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, Once};

/// One test at a time, so that the context's reference count can be compared.
fn opencl() -> Option<(OpenBackend, MutexGuard<'static, ()>)> {
    static REGISTER: Once = Once::new();
    static TURN: Mutex<()> = Mutex::new(());
    REGISTER.call_once(|| backends::register("opencl", OpenCl::new).unwrap());
    let turn = TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    // SAFETY: a registered backend loads no file.
    match unsafe { backends::create("OpenCL:0") } {
        Ok(backend) => Some((backend, turn)),
        Err(error) => {
            assert!(error.message().contains("no OpenCL driver"), "{error}");
            prerequisite("an OpenCL driver, such as pocl-opencl-icd").map(|_| unreachable!())
        }
    }
}

fn ramp(len: usize) -> Tensor {
    Tensor::from_vec((0..len).map(|at| at as f32).collect(), &[len]).unwrap()
}

/// Runs the test `name` alone in a new process, and says whether this is that process.
fn is_child(name: &str, variable: &str, value: &std::path::Path) -> bool {
    if std::env::var_os("OPDOCK_TEST_CHILD").is_some() {
        return true;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output =
        run(child.args(["--exact", name]).env("OPDOCK_TEST_CHILD", "1").env(variable, value));
    assert!(output.contains("1 passed"), "{output}");
    false
}

#[test]
fn conforms_and_leaks_nothing() {
    let Some((backend, _turn)) = opencl() else { return };
    let probe = backend.zeros(DType::U8, &[1]).unwrap();
    let context =
        cl3::memory::get_mem_object_info(probe.as_raw().data, cl3::memory::CL_MEM_CONTEXT);
    let context = std::ptr::with_exposed_provenance_mut(isize::from(context.unwrap()) as usize);
    // Every buffer, queue and program holds a reference to its context.
    let references = || {
        let count = cl3::context::CL_CONTEXT_REFERENCE_COUNT;
        u32::from(cl3::context::get_context_info(context, count).unwrap())
    };
    conformance::run(&backend).unwrap();
    let before = references();
    let held: Vec<_> = (0..100).map(|_| backend.upload(&probe).unwrap()).collect();
    assert!(references() > before + 50, "the count shows what is held");
    drop(held);
    conformance::run(&backend).unwrap();
    // The driver's own threads may still be letting go of the last commands.
    for _ in (0..6000).take_while(|_| references() > before) {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert!(references() <= before, "{before} references became {}", references());
}

#[test]
fn runs_a_library_compiled_by_tvm() {
    let (Some((backend, _turn)), Some(path)) = (opencl(), prerequisite("libs/opencl.so")) else {
        return;
    };
    // SAFETY: the library comes from our own script.
    let library = unsafe { Module::load(path) }.unwrap();
    let (add_one, x) = (library.function("add_one").unwrap(), ramp(1000));
    let mut y = backend.zeros(DType::F32, &[1000]).unwrap();
    backend.stream().unwrap().scope(|| add_one.call((&backend.upload(&x)?, &mut y))).unwrap();
    let y = backend.download(&y).unwrap();
    assert_eq!(y.as_slice::<f32>().unwrap(), &ramp(1001).as_slice::<f32>().unwrap()[1..]);
    assert_fails(add_one.call((&x, &mut ramp(1000))), &["device_type", "opencl"]);

    let module = &library.imports().unwrap()[0];
    assert!(module.source("").unwrap().contains("__kernel void add_one_kernel"));
    assert_fails(module.function("add_one_kernel").unwrap().call(()), &["is unsafe"]);
}

#[test]
fn an_embedded_module_builds_each_kernel_alone() {
    let Some((backend, _turn)) = opencl() else { return };
    let kernel = |name: &str, tag: &str| backends::payload::Kernel {
        name: name.into(),
        params: vec!["handle".parse().unwrap(), DType::F32],
        launch_tags: vec![tag.into()],
        param_tags: vec![0, 0],
    };
    let kernels =
        vec![kernel("fill_2", "blockIdx.y"), kernel("fill", "blockIdx.y"), kernel("odd", "new.x")];
    let code = b"// Function: fill_2\n#error nonsense\n// Function: fill\n\
        kernel void fill(global float *y, float value) { y[get_group_id(1)] = value; }";
    let saved = opdock::Bytes::new(Payload { format: "cl", kernels, code }.to_bytes());
    let load = registry::get("ffi.Module.load_from_bytes.opencl").unwrap();
    let (module, y) =
        (load.call_as::<Module>((saved,)).unwrap(), backend.upload(&ramp(3)).unwrap());
    // SAFETY: two threads write one element each.
    let call = |name| unsafe { module.function(name)?.call_unchecked((y.as_raw().data, 7.0, 2)) };
    call("fill").unwrap();
    assert_eq!(backend.download(&y).unwrap().as_slice::<f32>().unwrap(), [7.0, 7.0, 2.0]);
    assert_fails(call("fill_2"), &["OpenCL compiler", "nonsense"]);
    assert_fails(call("odd"), &["launch tag `new.x` is not supported"]);
    assert_fails(load.call((opdock::Bytes::new("cl"),)), &["damaged"]);
}

#[test]
fn bad_launches_and_options_are_refused() {
    let Some((backend, _turn)) = opencl() else { return };
    let code = Code::new("cl", b"kernel void touch(global float *y) { y[0] = 1; }");
    let (host, whole) = (ramp(4), backend.upload(&ramp(4)).unwrap());
    let tail = whole.as_strided(&[2], &[1], 2).unwrap();
    // SAFETY: each launch is refused.
    let launch = |threads, args: &[_]| unsafe {
        code.launch(backend.device(), "touch", Launch::new(1, threads), args)
    };
    assert_fails(launch(1, &[(&host).into()]), &["float32[4] on cpu:0 is on the wrong device"]);
    assert_fails(launch(1, &[(&tail).into()]), &["must start where its buffer does"]);
    assert_fails(launch(1, &[]), &["expected 1 arguments, got 0"]);
    assert_fails(launch(1 << 30, &[(&whole).into()]), &["CL_INVALID_WORK"]);
    assert_fails(OpenCl::new("99"), &["there is no device 99"]);
    assert_fails(OpenCl::new("fast=1"), &["unknown option `fast`"]);
}

#[test]
fn serves_the_default_allocator() {
    let Some(_opencl) = opencl() else { return };
    let allocate = registry::get("opdock.allocate.opencl").unwrap();
    let tensor: Tensor = allocate.call_as(([2, 3], DType::F32, Device::opencl(0))).unwrap();
    assert_eq!(format!("{tensor:?}"), "float32[2, 3] on opencl:0");
}

#[test]
fn gives_way_to_another_runtime_whichever_comes_first() {
    let name = "gives_way_to_another_runtime_whichever_comes_first";
    if is_child(name, "OPDOCK_BACKEND_PATH", "".as_ref()) {
        let globals = ["__tvm_set_device", "ffi.Module.load_from_bytes.opencl"];
        registry::register(globals[0], || "theirs").unwrap();
        backends::register("opencl", OpenCl::new).unwrap();
        assert!(registry::find(globals[1]).is_some());
        registry::register(globals[1], || "theirs").unwrap();
        for global in globals {
            assert_eq!(registry::get(global).unwrap().call_as::<String>(()).unwrap(), "theirs");
        }
    }
}

/// Cargo puts the backend's shared library beside this program.
#[test]
fn is_found_as_a_file_beside_the_program() {
    let name = "is_found_as_a_file_beside_the_program";
    if std::env::var_os("OPDOCK_TEST_CHILD").is_none() && opencl().is_none() {
        return;
    }
    if is_child(name, "OPDOCK_BACKEND_PATH", "".as_ref()) {
        // SAFETY: the file is this project's.
        let backend = unsafe { backends::create("opencl") }.unwrap();
        assert!(matches!(backend.origin(), Origin::File(_)));
        conformance::run(&backend).unwrap();
    }
}

#[test]
fn says_so_without_a_driver() {
    if is_child("says_so_without_a_driver", "OCL_ICD_VENDORS", scratch().path()) {
        assert_fails(OpenCl::new(""), &["no OpenCL driver is installed"]);
    }
}
