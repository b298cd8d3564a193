"""TileLang, which brings its own TVM and pins an older TVM FFI. It needs PyTorch, so it is here."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import cargo_library

KERNEL = """
import tilelang
import tilelang.language as T

@T.prim_func
def add_one(x: T.Tensor((128,), "float32"), y: T.Tensor((128,), "float32")):
    with T.Kernel(4) as block:
        for i in T.serial(32):
            y[block * 32 + i] = x[block * 32 + i] + 1.0

with tilelang.tvm.target.Target("c"):
    print(tilelang.lower(add_one, target="c").kernel_source)
print(*{line.split()[-1] for line in open("/proc/self/maps") if "/libtvm_ffi.so" in line})
"""


@pytest.fixture(scope="module")
def packages():
    folder = Path(sys.prefix, "tilelang")
    assert folder.exists(), f"{folder} is missing: run scripts/prepare-python-env"
    return folder


def test_it_lowers_a_kernel_on_our_library_as_on_the_references(packages, tmp_path):
    ours = shutil.copytree(packages / "tvm_ffi", tmp_path / "tvm_ffi") / "lib/libtvm_ffi.so"
    for record in packages.glob("apache_tvm_ffi-*.dist-info"):
        shutil.copytree(record, tmp_path / record.name)
    shutil.copy(cargo_library("crates/opdock-capi"), ours)
    (script := tmp_path / "scripts/kernel.py").parent.mkdir()
    script.write_text(KERNEL)

    def lower(*folders):
        variables = {"PYTHONPATH": os.pathsep.join(map(str, folders)), "HOME": str(tmp_path)}
        output = subprocess.check_output([sys.executable, script], env=os.environ | variables)
        return output.decode().strip().rsplit("\n", 1)

    source, library = lower(tmp_path, packages)
    assert library == str(ours) and "add_one_kernel(float* x, float* y)" in source
    assert source == lower(packages)[0]


def test_inspect_and_the_loader_agree_on_its_library(packages):
    command = [sys.executable, "-m", "opdock", "inspect", "--json"]
    for options in [[], ["--load"]]:
        output = subprocess.check_output(
            [*command, *options, packages / "tilelang/lib/libtilelang.so"]
        )
        assert (json.loads(output)["loadable"], json.loads(output)["problems"]) == (True, [])
