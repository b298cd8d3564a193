"""The C++ symbols: hosts and libraries built on the reference's headers, and TVM's own runtime."""

import json
import subprocess

import numpy as np
import pytest


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def compile_host(repo, test_env, tmp_path_factory):
    def compile_host(version, *flags):
        out = tmp_path_factory.mktemp("cxx") / "host"
        source, headers = repo / "tests/fixtures/cxx_host.cc", test_env / "headers" / version
        output("c++", "-std=c++17", "-I", headers, source, *flags, "-o", out)
        return out

    return compile_host


@pytest.fixture(scope="module")
def run_host(compile_host, test_env):
    host = compile_host("0.1.16", "-L", test_env / "reference/lib", "-ltvm_ffi")
    return lambda libs: output(host, test_env / "libs/cpu.so", env={"LD_LIBRARY_PATH": libs})


def test_a_cxx_host_sees_no_difference(run_host, cargo_build, test_env):
    expected = run_host(test_env / "reference/lib")
    assert "42 about anything" in expected and "KeyError thrown by a modul" in expected
    assert run_host(cargo_build("-p", "opdock-capi").parent) == expected


@pytest.mark.parametrize("version", ["0.1.12", "0.1.16"])
def test_a_rust_host_provides_the_symbols(run_host, compile_host, opdock, test_env, version):
    library = compile_host(version, "-shared", "-fPIC")
    report = output(opdock, "call", library, "report", test_env / "libs/cpu.so")
    assert json.loads(report) == run_host(test_env / "reference/lib")


@pytest.mark.parametrize("runtime_first", [True, False])
def test_tvms_services_replace_ours_in_either_order(opdock, test_env, tmp_path, runtime_first):
    kernels, runtime = test_env / "libs/cpu.so", test_env / "reference/../tvm/lib/libtvm_runtime.so"
    first, second = (runtime, kernels) if runtime_first else (kernels, runtime)
    x = np.arange(128 * 128, dtype="float32").reshape(128, 128) % 7
    np.save(tmp_path / "x", x)
    args = ["matmul_par", "@x.npy", "@x.npy", "out:float32:128x128:y.npy"]
    output(opdock, "call", "--with", first, "--with", second, kernels, *args, cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x @ x)
