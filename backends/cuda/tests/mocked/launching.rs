//! What a launch asks of the driver.

use crate::mock::{alone, count, filled, last_launch};
use opdock::backends::{Code, Launch};
use opdock::ops::{Declaration, Op};
use opdock::{Function, Module};
use opdock_cuda_backend::Cuda;
use opdock_testkit::{assert_fails, prerequisite};

/// It has 16 kB of shared memory of its own.
static TILED: Code =
    Code::new("ptx", b".version 6.0 .entry tiled() { .shared .b8 tile[16384]; ret; }");

fn launch(device: opdock::Device, code: &Code, name: &str, launch: Launch) -> opdock::Result<()> {
    // SAFETY: the tests' kernels have no parameters.
    unsafe { code.launch(device, name, launch, &[]) }
}

#[test]
fn a_launch_has_its_sizes_stream_and_context() {
    let Some(backend) = alone("cuda:1", &[]) else { return };
    let (device, stream) = (backend.device(), backend.stream().unwrap());
    stream
        .scope(|| {
            launch(device, &TILED, "tiled", Launch::new_3d([2, 3, 4], [5, 6, 7]).shared_bytes(256))
        })
        .unwrap();
    assert_eq!(last_launch(), format!("2 3 4 5 6 7 256 on {:p} of 1", stream.as_raw()));
    assert_eq!((backend.scope(|| Ok(count("contexts"))).unwrap(), count("contexts")), (1, 0));

    let one = Launch::new(1, 1);
    assert_fails(launch(device, &TILED, "other", one), &["no kernel `other`"]);
    assert_fails(
        launch(device, &Code::new("ptx", b"junk"), "tiled", one),
        &["INVALID_PTX", "cannot read junk"],
    );
    assert_fails(
        launch(device, &TILED, "tiled", Launch::new(1, 2048)),
        &["INVALID_VALUE", "a block [2048, 1, 1]"],
    );
    assert_fails(Cuda::new("3"), &["there is no device 3"]);
}

#[test]
fn the_limit_on_shared_memory_counts_the_static_part_and_is_set_once() {
    let Some(backend) = alone("cuda", &[]) else { return };
    let with = |kilobytes: usize| {
        launch(backend.device(), &TILED, "tiled", Launch::new(1, 1).shared_bytes(kilobytes << 10))
    };
    [40, 84, 50].into_iter().try_for_each(with).unwrap();
    assert_eq!(count("cuFuncSetAttribute"), 1);
    assert_fails(with(85), &["87040 bytes of dynamic shared memory, but may have 86016"]);
}

#[test]
fn an_extent_of_zero_from_tvm_is_one() {
    let Some(path) = prerequisite("libs/cuda.so") else { return };
    let Some(backend) =
        alone("cuda:2", &[("CUDA_HOME", crate::compiling::toolkit(13).unwrap().to_str().unwrap())])
    else {
        return;
    };
    // SAFETY: the library comes from our own script, and the mock runs no cubin.
    unsafe {
        let (x, module) =
            (filled(&backend, 1.0), &Module::load(path).unwrap().imports().unwrap()[0]);
        assert_eq!(module.function_names().unwrap(), ["add_one_kernel"]);
        opdock::registry::get("__tvm_set_device").unwrap().call((2, 2)).unwrap();
        module.function("add_one_kernel").unwrap().call_unchecked((&x, &x, 4, 0, 64)).unwrap();
    }
    assert_eq!(last_launch(), "1 1 1 64 1 1 0 on 0 of 2");
}

#[test]
fn the_kernel_is_chosen_by_compute_capability() {
    let Some(backend) = alone("cuda:1", &[]) else { return };
    let x = filled(&backend, 0.0);
    let chosen = |targets: &[&str]| {
        let mut declared = Declaration::new("f(x: Tensor) -> ()")?;
        for target in targets {
            declared = declared.kernel(target, Function::new(|| ()))?;
        }
        Op::new("demo", "1.0.0", declared)?.plan((&x,)).map(|plan| plan.target().to_string())
    };
    assert_eq!(chosen(&["cuda", "cuda:sm75", "cuda:sm80", "cuda:sm90"]).unwrap(), "cuda:sm80");
    assert_eq!(chosen(&["cuda:sm80a", "cuda:sm75f", "cuda"]).unwrap(), "cuda");
    assert_eq!(chosen(&["cuda:sm80f", "cuda:sm_80"]).unwrap(), "cuda:sm80f");
    assert_fails(chosen(&["cuda:sm90"]), &["no kernel for cuda:1", "cuda:sm90"]);
}
