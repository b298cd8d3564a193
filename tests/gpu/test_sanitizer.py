"""Our own kernels, under NVIDIA's checker of memory."""

import shutil
import subprocess
import sys

from conftest import HERE, lacks


def test_no_kernel_strays(backend):
    tool = []
    if backend.name == "cuda":
        if not shutil.which("compute-sanitizer"):
            lacks("cuda", "compute-sanitizer is not installed")
        # Running out of memory is one of the cases.
        tool = [
            "compute-sanitizer",
            "--error-exitcode=9",
            "--report-api-errors=no",
            "--target-processes=all",
        ]
    tests = [sys.executable, "-m", "pytest", "-q", HERE / "test_backend.py", "-k", backend.name]
    done = subprocess.run([*tool, *tests], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
