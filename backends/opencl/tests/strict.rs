//! The OpenCL backend on a driver that is less forgiving than PoCL.

#![cfg(target_os = "linux")]

use opdock::backends::Handle;
use opdock::{DType, StreamGuard, Tensor};
use opdock_opencl_backend::OpenCl;
use opdock_testkit::{cached_plugin, is_own_process, prerequisite};

/// Gives the default device of two, in a process of the test's own.
fn strict() -> Option<Handle> {
    // Under `scripts/test`, PoCL is there.
    prerequisite("libs/opencl.so")?;
    let flags = ["-Wl,--no-as-needed", "-l:libOpenCL.so.1"];
    let library = cached_plugin("tests/fixtures/backends/strict_opencl.c", &flags);
    let variables =
        [("OPENCL_DYLIB_PATH", library.to_str().unwrap()), ("POCL_DEVICES", "pthread pthread")];
    is_own_process(&variables).then(|| Handle::new(OpenCl::new, "").unwrap())
}

#[test]
fn an_upload_has_arrived_for_every_queue() {
    let Some(backend) = strict() else { return };
    let (x, other) = (
        backend.upload(&Tensor::from_vec(vec![7_u8], &[1]).unwrap()).unwrap(),
        backend.stream().unwrap(),
    );
    // SAFETY: the stream outlives the guard.
    let _current = unsafe { StreamGuard::new(backend.device(), other.as_raw()) }.unwrap();
    assert_eq!(backend.download(&x).unwrap().to_vec::<u8>().unwrap(), [7]);
}

#[test]
fn a_lack_of_resources_for_a_buffer_is_a_memory_error() {
    let Some(backend) = strict() else { return };
    assert_eq!(backend.zeros(DType::U8, &[12345]).unwrap_err().kind(), "MemoryError");
}

#[test]
fn the_default_device_has_a_compiler() {
    let Some(backend) = strict() else { return };
    assert_eq!(backend.device().index(), 1);
}
