//! Libraries that other people's tools built, against answers from NumPy and from the reference.

use crate::support::{c, load, oracle};
use opdock::abi::{FTVMParallelLambda, TVMParallelGroupEnv, c_void};
use opdock::runtime::entry;
use opdock::{Object, Result, Tensor, registry};
use opdock_testkit::{assert_fails, is_own_process, prerequisite};
use serde_json::from_value;
use std::collections::HashSet;
use std::sync::Mutex;
use std::thread::ThreadId;

fn assert_not_loaded(library: &str) {
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains(library));
}

#[test]
fn the_kernels_of_tvm_give_numpys_answers() -> Result<()> {
    let Some(numpy) = oracle(&["kernels"]) else { return Ok(()) };
    let kernels = load(prerequisite("libs/cpu.so").unwrap())?;
    let numbers = |name: &str| from_value::<Vec<f32>>(numpy[name].clone()).unwrap();
    let input = |name, shape: &[usize]| Tensor::from_vec(numbers(name), shape);
    let check = |name, result: &Tensor, tolerance: f32| {
        let (ours, expected) = (result.as_slice::<f32>().unwrap(), numbers(name));
        assert_eq!(ours.len(), expected.len());
        for (ours, expected) in ours.iter().zip(expected) {
            assert!((ours - expected).abs() <= tolerance, "{name}: {ours} is not {expected}");
        }
    };
    registry::register("demo.callback", |a: &[f32], c: &mut [f32]| {
        c.iter_mut().zip(a).for_each(|(c, a)| *c = a.tanh());
    })?;

    let a = input("a", &[1001])?;
    for (name, tolerance) in [("add_one", 0.0), ("double_rev", 0.0), ("via_callback", 1e-6)] {
        let mut result = Tensor::zeros::<f32>(&[1001])?;
        kernels.function(name)?.call((&a, &mut result))?;
        check(name, &result, tolerance);
    }
    let (x, w) = (input("x", &[128, 128])?, input("w", &[128, 128])?);
    let mut y = Tensor::zeros::<f32>(&[128, 128])?;
    kernels.function("matmul_par")?.call((&x, &w, &mut y))?;
    check("matmul_par", &y, 1e-4);

    assert_fails(kernels.function("matmul_par")?.call((&a, &w, &mut y)), &["matmul_par", "ndim"]);
    assert_not_loaded("libtvm_runtime");
    Ok(())
}

/// The thread of each task that a kernel has launched through `watched_launch`.
static TASK_THREADS: Mutex<Vec<ThreadId>> = Mutex::new(Vec::new());

unsafe extern "C" fn watched_launch(
    task: FTVMParallelLambda,
    data: *mut c_void,
    count: i32,
) -> i32 {
    unsafe extern "C" fn watched(
        at: i32,
        group: *mut TVMParallelGroupEnv,
        job: *mut c_void,
    ) -> i32 {
        TASK_THREADS.lock().unwrap().push(std::thread::current().id());
        // SAFETY: the job is the pair below. No task passes the barrier unless all run at once.
        unsafe {
            let (task, data) = *job.cast::<(FTVMParallelLambda, *mut c_void)>();
            entry::TVMBackendParallelBarrier(at, group) | task(at, group, data)
        }
    }
    let mut job = (task, data);
    // SAFETY: the kernel's own launch, with each task wrapped.
    unsafe { entry::TVMBackendParallelLaunch(Some(watched), (&raw mut job).cast(), count) }
}

#[test]
fn the_parallel_kernel_has_a_thread_for_each_core() -> Result<()> {
    let Some(library) = prerequisite("libs/cpu.so") else { return Ok(()) };
    if !is_own_process(&[("OPDOCK_NUM_THREADS", ""), ("TVM_NUM_THREADS", "")]) {
        return Ok(());
    }
    let slot = c"__TVMBackendParallelLaunch".as_ptr();
    // SAFETY: the function has the slot's signature.
    unsafe { c!(TVMFFIEnvModRegisterContextSymbol(slot, watched_launch as *mut c_void)) }?;
    let ones = Tensor::from_vec(vec![1.0f32; 128 * 128], &[128, 128])?;
    let mut y = Tensor::zeros::<f32>(&[128, 128])?;
    load(library)?.function("matmul_par")?.call((&ones, &ones, &mut y))?;
    assert!(y.as_slice::<f32>()?.iter().all(|sum| *sum == 128.0));

    let threads: HashSet<ThreadId> = TASK_THREADS.lock().unwrap().drain(..).collect();
    assert_eq!(threads.len(), std::thread::available_parallelism()?.get());
    Ok(())
}

#[test]
fn xgrammars_masks_for_gpt2_equal_those_under_the_reference() -> Result<()> {
    const BYTE_LEVEL: i32 = 2;
    let Some(library) = prerequisite("libs/libxgrammar_bindings.so") else { return Ok(()) };
    let reference = oracle(&["xgrammar".as_ref(), library.as_os_str()]).unwrap();
    let vocabulary: Vec<String> = from_value(reference["vocabulary"].clone()).unwrap();
    let (size, stop) = (vocabulary.len(), reference["stop"].as_i64());
    assert_eq!(size, 50257);

    load(&library)?;
    let key = |name: &str| format!("xgrammar.tvm_ffi_binding.{name}");
    let tokenizer =
        Object::construct(&key("TokenizerInfo"), (vocabulary, BYTE_LEVEL, size, [stop], false))?;
    let compiler = Object::construct(&key("GrammarCompiler"), (&tokenizer, 2, true, -1, false))?;
    let mut mask = Tensor::zeros::<i32>(&[1, size.div_ceil(32)])?;
    let mut distinct_masks = HashSet::new();
    for walk in reference["walks"].as_array().unwrap() {
        let options = (walk["schema"].as_str(), false, (), (), true, (), false);
        let grammar = compiler.call_method("compile_json_schema", options)?;
        let matcher = Object::construct(&key("GrammarMatcher"), (&grammar, (), false, -1, ()))?;
        for (at, step) in walk["steps"].as_array().unwrap().iter().enumerate() {
            matcher.call_method("fill_next_token_bitmask", (&mut mask, 0, false))?;
            let expected: Vec<i32> = from_value(step["mask"].clone()).unwrap();
            assert!(mask.as_slice::<i32>()? == expected, "step {at} of {}", walk["schema"]);
            assert!(matcher.call_method("accept_token", (step["token"].as_i64(), false))?.get()?);
            distinct_masks.insert(expected);
        }
        assert_eq!(matcher.call_method("is_terminated", ())?.get::<bool>()?, walk["ended"]);
    }
    println!("{} distinct masks", distinct_masks.len());
    assert!(distinct_masks.len() >= 20);
    assert_not_loaded("/libtvm_ffi.so");
    Ok(())
}
