//! Real NVRTC, as pip installs it.

use crate::mock::{alone, count, filled, values};
use opdock::backends::{Code, Launch, conformance};
use opdock::{Module, Tensor, plugins};
use opdock_testkit::{assert_fails, prerequisite, repo, rust_plugin};
use std::path::PathBuf;

/// Where pip has put a version of CUDA, as a prefix with a Python in it.
fn prefix() -> Option<PathBuf> {
    prerequisite("venv")
}

pub fn toolkit(major: u32) -> Option<PathBuf> {
    prerequisite(&format!("nvidia/cu{major}"))
}

/// Hides any other CUDA that this machine's variables name.
fn only<'a>(variable: &'a str, folder: &'a std::path::Path) -> Vec<(&'a str, &'a str)> {
    let others = ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"].map(|it| (it, ""));
    [&others[..], &[(variable, folder.to_str().unwrap())]].concat()
}

fn compile(backend: &opdock::backends::OpenBackend, source: &str) -> opdock::Result<()> {
    // SAFETY: a grid without blocks runs nothing.
    unsafe { Code::owned("cuda", source).launch(backend.device(), "none", Launch::new(0, 1), &[]) }
}

fn has_version(major: u32) -> String {
    format!(
        "#include <cuda/std/cstdint>\n#include <cuda_fp16.h>\nstatic_assert(__CUDACC_VER_MAJOR__ == {major});"
    )
}

#[test]
fn a_driver_for_13_gets_nvrtc_13_and_its_headers() {
    let Some(prefix) = prefix() else { return };
    let Some(backend) = alone("cuda:2", &only("VIRTUAL_ENV", &prefix)) else { return };
    compile(&backend, &has_version(13)).unwrap();
    compile(
        &backend,
        r#"extern "C" __global__ void f() { asm volatile("wgmma.fence.sync.aligned;"); }"#,
    )
    .unwrap();
    assert_fails(compile(&backend, "int x = missing;"), &["the CUDA compiler failed", "missing"]);
    compile(&backend, &std::fs::read_to_string(repo("examples/nn/src/rms_norm.cu")).unwrap())
        .unwrap();
}

#[test]
fn a_driver_for_12_gets_nvrtc_12_and_its_headers() {
    let Some(prefix) = prefix() else { return };
    let variables = [only("CONDA_PREFIX", &prefix), vec![("MOCK_CUDA_VERSION", "12040")]].concat();
    let Some(backend) = alone("cuda:2", &variables) else { return };
    compile(&backend, &has_version(12)).unwrap();
    compile(&backend, &std::fs::read_to_string(repo("examples/nn/src/rms_norm.cu")).unwrap())
        .unwrap();
}

#[test]
fn it_conforms_and_leaks_nothing() {
    let Some(toolkit) = toolkit(13) else { return };
    let Some(backend) = alone("cuda", &only("CUDA_HOME", &toolkit)) else { return };
    conformance::run(&backend).unwrap();
    backend.empty_cache().unwrap();
    assert_eq!(["bytes", "pinned", "streams", "graphs", "contexts"].map(count), [0; 5]);
}

#[test]
fn tvms_kernel_and_the_examples_run() {
    let Some(toolkit) = toolkit(13) else { return };
    let nn = rust_plugin("nn-plugin");
    let Some(backend) = alone("cuda", &only("CUDA_HOME", &toolkit)) else { return };
    // SAFETY: both libraries are this project's.
    let (tvm, nn) = unsafe {
        (
            Module::load(prerequisite("libs/cuda.so").unwrap()).unwrap(),
            plugins::install(nn).unwrap(),
        )
    };
    let mut y = filled(&backend, 0.0);
    tvm.function("add_one").unwrap().call((&filled(&backend, 1.0), &mut y)).unwrap();
    assert_eq!(values(&backend, &y), [2.0; 4]);

    let rms_norm = nn.op("rms_norm").unwrap();
    // Rows of whole vectors and of single numbers, both shorter and longer than a block.
    for length in [1, 8, 301, 5000] {
        let ramp = |shape: &[usize]| {
            Tensor::from_vec(
                (0..shape.iter().product::<usize>()).map(|it| (it as f32 + 1.0).sin()).collect(),
                shape,
            )
            .unwrap()
        };
        let (x, weight) = (ramp(&[3, length]), ramp(&[length]));
        let expected =
            rms_norm.call((&x, &weight)).unwrap().get::<Tensor>().unwrap().to_vec::<f32>().unwrap();
        let y: Tensor = rms_norm
            .call((&backend.upload(&x).unwrap(), &backend.upload(&weight).unwrap()))
            .unwrap()
            .get()
            .unwrap();
        assert!(
            values(&backend, &y).iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5),
            "{length}"
        );
    }
}
