"""The command's backends: listing them, finding them, and calling on them."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest

TOY_FILE = "libopdock_toy_chip_backend.so"


@pytest.fixture
def command(opdock, tmp_path):
    def run(*arguments, status=0, program=opdock, **variables):
        environment = {**os.environ, "OPDOCK_BACKEND_PATH": "", **variables}
        line = [program, *map(str, arguments)]
        done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    return run


@pytest.fixture(scope="module")
def toy(repo, tmp_path_factory):
    library = tmp_path_factory.mktemp("toy") / TOY_FILE
    source, include = repo / "tests/fixtures/backends/toy.c", repo / "crates/opdock-abi/include"
    subprocess.run(["cc", "-shared", "-fPIC", "-I", include, source, "-o", library], check=True)
    return library


@pytest.fixture
def x(tmp_path):
    values = np.random.default_rng(0).standard_normal(1000, dtype=np.float32)
    np.save(tmp_path / "x.npy", values)
    return values


def listed(command, **options):
    return {row["name"]: row for row in json.loads(command("backends", "--json", **options))}


def test_a_library_from_tvm_runs_on_opencl(command, test_env, tmp_path, x):
    call = [test_env / "libs/opencl.so", "add_one", "@x.npy", "out:float32:1000:y.npy"]
    assert "opencl" in command("call", *call, status=1), "the tensors are on the wrong device"
    assert not (tmp_path / "y.npy").exists()
    command("call", "--backend", "opencl", *call)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x + 1)


def test_tensors_in_a_result_come_back(command, test_env, x):
    call = [test_env / "libs/cpu.so", "ffi.Array", "@x.npy", "7"]
    assert command("call", "--backend", "opencl", *call) == command("call", *call)


def test_the_list_has_devices_or_a_reason(command, toy):
    rows = listed(command, OPDOCK_BACKEND_PATH=str(toy.parent), CUDA_VISIBLE_DEVICES="")
    assert rows["cpu"]["devices"][0]["properties"]["threads"] >= 1
    assert rows["opencl"]["origin"] == "built in"
    assert rows["opencl"]["devices"][0]["device"] == "opencl:0"
    assert rows["cuda"]["devices"] == [] and "NVIDIA driver" in rows["cuda"]["error"]
    assert rows["toy_chip"]["origin"] == str(toy)
    assert [name for name, row in rows.items() if not row["passed_over"]] == ["toy_chip"]
    text = command("backends", OPDOCK_BACKEND_PATH=str(toy.parent))
    assert f"toy_chip ({toy})" in text and "ext_dev:0  Toy accelerator" in text


def test_cuda_without_a_device_says_so_in_one_line(command, test_env):
    call = ["call", "--backend", "cuda", test_env / "libs/cuda.so", "add_one"]
    (line,) = command(*call, status=1, CUDA_VISIBLE_DEVICES="").splitlines()
    assert "NVIDIA driver" in line


def test_the_suite_runs_from_the_shell(command, toy):
    report = command("backends", "--test", "toy_chip", OPDOCK_BACKEND_PATH=str(toy.parent))
    assert {line.split()[0] for line in report.splitlines()} == {"ok"}


def test_files_are_found_near_the_program_but_not_in_the_working_folder(
    command, opdock, toy, tmp_path
):
    program = tmp_path / "prefix/bin/opdock"
    program.parent.mkdir(parents=True)
    shutil.copy(opdock, program)
    shutil.copy(toy, tmp_path)
    options = {"program": program, "OPDOCK_BACKEND_PATH": "::/nowhere"}
    assert "toy_chip" not in listed(command, **options)
    error = command("backends", "--test", "toy_chip", status=1, **options)
    assert f"searched: /nowhere, {program.parent}, {tmp_path}/prefix/lib\n" in error
    for folder in (tmp_path / "prefix/lib", program.parent):
        folder.mkdir(exist_ok=True)
        shutil.copy(toy, folder)
        assert listed(command, **options)["toy_chip"]["origin"] == str(folder / TOY_FILE)


@pytest.fixture(scope="module")
def nn(cargo_build):
    return cargo_build("-p", "nn-plugin")


@pytest.fixture
def cpus(command):
    """The CPU builds of the example's RMSNorm that this processor can run."""
    best = listed(command)["cpu"]["devices"][0]["properties"]["isa"]
    return ["cpu:isa=baseline", "cpu:isa=avx2"] if best.startswith("avx") else ["cpu"]


@pytest.mark.parametrize("shape", [(1,), (5, 31), (3, 7, 4099), (0, 8), (4, 0)])
def test_the_kernels_of_rms_norm_agree(command, nn, cpus, tmp_path, shape):
    random = np.random.default_rng(0)
    x, weight = (random.standard_normal(size, dtype=np.float32) for size in (shape, shape[-1:]))
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "w.npy", weight)
    mean_square = np.square(x, dtype=np.float64).sum(-1, keepdims=True) / max(shape[-1], 1)
    inputs = ["x=@x.npy", "weight=@w.npy", "eps=0.01"]
    for backend in [*cpus, "opencl"]:
        command("run", nn, "rms_norm", *inputs, "--backend", backend, "--out", backend)
        y = np.load(tmp_path / backend / "y.npy")
        np.testing.assert_allclose(y, x / np.sqrt(mean_square + 0.01) * weight, rtol=1e-5)


def test_run_falls_back_to_the_cpu_only_when_asked(command, nn, x):
    run = ["run", nn, "softmax", "x=@x.npy"]
    error = command(*run, "--backend", "opencl", status=1)
    assert "no kernel for opencl:0" in error and "it has kernels for cpu" in error
    assert command(*run, "--backend", "opencl", "--cpu-fallback") == command(*run)


def test_check_passes_the_opencl_kernel(command, nn):
    assert "ok   nn.rms_norm" in command("check", nn, "--op", "rms_norm", "--backend", "opencl")


def test_bench_times_each_backend_or_says_why_not(command, nn, cpus):
    bench = ["bench", nn, "rms_norm", "--time", "0", "--batch", "2x3"]
    report = json.loads(command(*bench, "--dim", "D=40", "--json", CUDA_VISIBLE_DEVICES=""))
    assert report["call"] == "nn.rms_norm(x: float32[2, 3, 40], weight: float32[40])"
    results = {row["backend"]: row for row in report["results"]}
    assert [name for name, row in results.items() if row.get("seconds")] == [*cpus, "opencl"]
    assert "NVIDIA driver" in results["cuda"]["skipped"]
    assert "no dimension `E`" in command(*bench, "--dim", "E=4", status=1)
    assert "does not take int8" in command(*bench, "--dtype", "int8", status=1)
    assert "no kernel" in command(*bench, "--dtype", "float64", "--backend", "opencl", status=1)
