"""What CUDA's own headers and tools say of our declarations and our device code."""

import os
import re
import subprocess

import numpy as np
import pytest

C_TYPES = {
    "c_int": "int",
    "c_uint": "unsigned",
    "c_uchar": "unsigned char",
    "c_ulonglong": "unsigned long long",
    "c_char": "char",
    "c_void": "void",
    "usize": "size_t",
}


def c_type(rust):
    if pointer := re.fullmatch(r"\*(mut|const) (.*)", rust):
        return f"{c_type(pointer[2])}{' const' * (pointer[1] == 'const')}*"
    return C_TYPES.get(rust, rust)


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("driver.rs", "cu13/include/cuda.h"),
        ("driver.rs", "cuda_runtime/include/cuda.h"),
        ("nvrtc.rs", "cu13/include/nvrtc.h"),
        ("nvrtc.rs", "cuda_nvrtc/include/nvrtc.h"),
    ],
)
def test_the_declarations_are_the_headers(repo, test_env, tmp_path, source, header):
    rust, header = (repo / "backends/cuda/src" / source).read_text(), test_env / "nvidia" / header
    status, table = re.search(r"functions! \{ \w+ -> (\w+) \{(.*?)\}\}", rust, re.DOTALL).groups()
    lines = [f'#include "{header}"']
    for name, params in re.findall(r"(\w+)\((.*?)\);", table):
        types = ", ".join(map(c_type, filter(None, params.split(", "))))
        lines.append(f"{status} (*check_{name})({types}) = {name};")
    for name, kind in re.findall(r"type (\w+) = (.*);", rust):
        lines.append(f"static_assert(sizeof({name}) == sizeof({c_type(kind)}));")
    constants = re.findall(r"const ((?:CU|NVRTC)\w+): \w+ = (\d+);", rust)
    # CUDA 12 lacks the newest errors.
    constants = [it for it in constants if "cu13" in str(header) or it[0] in header.read_text()]
    wrong = "".join(
        f' if ((size_t){name} != {value}) return "{name}";' for name, value in constants
    )
    lines.append(f'const char* wrong() {{{wrong} return "none"; }}')
    lines.append("int main() { __builtin_puts(wrong()); }")
    assert len(lines) > 12 and constants

    (tmp_path / "check.cc").write_text("\n".join(lines))
    link = ["-fdata-sections", "-Wl,--gc-sections"]
    subprocess.run(
        ["c++", "-std=c++17", *link, "check.cc", "-o", "check"], cwd=tmp_path, check=True
    )
    assert subprocess.check_output([tmp_path / "check"], text=True) == "none\n"


def test_nvidias_assembler_takes_our_ptx(repo, test_env, tmp_path):
    files = list(repo.glob("crates/*/src/**/*.ptx"))
    assert files
    for file in files:
        assemble = [test_env / "nvidia/cu13/bin/ptxas", "--warning-as-error", "-arch=sm_90"]
        subprocess.run([*assemble, file, "-o", tmp_path / "out.cubin"], check=True)


@pytest.fixture
def command(opdock, tmp_path):
    def run(*arguments, **variables):
        env = (
            os.environ
            | {"OPDOCK_CACHE_DIR": str(tmp_path / "cache")}
            | {k: str(v) for k, v in variables.items()}
        )
        return subprocess.run(
            [opdock, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True
        )

    return run


def test_nvcc_builds_for_the_gpu_that_is_there(command, repo, test_env, tmp_path):
    def build(capabilities, *flags):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{capabilities}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        variables = {
            "CUDA_HOME": test_env / "nvidia/cu13",
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
        }
        done = command("build", repo / "tests/gpu/square.cu", *flags, **variables)
        assert done.returncode == 0, done.stderr
        with open(done.stdout.strip(), "rb") as library:
            return set(re.findall(rb"-arch (sm_\w+)", library.read()))

    assert build(r"9.0\n8.6\n9.0\n") == {b"sm_86", b"sm_90a"}
    assert build(r"8.6\n") == {b"sm_86"}, "the cache knows of the GPU"
    assert build(r"9.0\n", "--", "-arch=sm_80") == {b"sm_80"}


def test_run_waits_for_an_op_that_gives_nothing(command, repo, tmp_path):
    mock = ["c++", "-std=c++17", "-shared", "-fPIC", repo / "tests/fixtures/cuda/driver.cc"]
    subprocess.run([*mock, "-o", tmp_path / "libcuda.so.1"], check=True)
    np.save(tmp_path / "x.npy", np.ones(4, "float32"))
    run = ["run", repo / "tests/fixtures/cuda/stray.c", "stray", "x=@x.npy", "--backend", "cuda"]
    done = command(*run, LD_LIBRARY_PATH=tmp_path)
    assert done.returncode == 1
    assert (
        "CUDA_ERROR_ILLEGAL_ADDRESS, and the device is lost until the process restarts"
        in done.stderr
    )
