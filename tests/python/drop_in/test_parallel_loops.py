"""Parallel loops use the pool of our libtvm_ffi.so, and do without one under the reference."""

import subprocess

import pytest

PROGRAM = """
import sys, numpy as np, tvm_ffi
plugin, y = tvm_ffi.load_module(sys.argv[1]), np.zeros(1000, "int64")
plugin.add_index(y)
assert (y == np.arange(1000)).all()
print(plugin.meet(False), end="")
"""


@pytest.fixture(params=["c", "rust"])
def plugin(request, repo, cargo_build, tmp_path):
    if request.param == "rust":
        return cargo_build("-p", "loops")
    source, include = repo / "tests/fixtures/parallel/loops.c", repo / "crates/opdock-abi/include"
    library = tmp_path / "loops.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-I", include, source, "-o", library], check=True)
    return library


def test_a_loop_runs_with_or_without_a_pool(stock, ours, plugin):
    threads = [run("-c", PROGRAM, plugin, OPDOCK_NUM_THREADS="3") for run in (stock, ours)]
    assert threads == ["1", "3"]
