"""A host of our libtvm_ffi.so isolates a plugin through the global functions."""

import subprocess

PROGRAM = """
import sys, numpy as np, tvm_ffi
find = tvm_ffi.get_global_func
find("opdock.InstallPlugin")(sys.argv[1], None, False, {"isolated": True, "timeout": 30})
x, total = np.float32([1]), np.float32([1])
try:
    find("opdock.op.deadly.die")(x, total, "abort")
except RuntimeError as error:
    print(error)
find("opdock.op.deadly.die")(x, total, "")
print(total)
"""


def test_a_crash_is_an_error(ours, repo, tmp_path):
    source, include = repo / "tests/fixtures/ops/deadly.c", repo / "crates/opdock-abi/include"
    library = tmp_path / "deadly.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-I", include, source, "-o", library], check=True)
    first, *_, last = ours("-c", PROGRAM, library).splitlines()
    assert (first, last) == (
        "deadly.die crashed in its worker with SIGABRT, in `die_kernel`",
        "[2.]",
    )
