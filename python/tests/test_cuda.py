"""The tests that need a CUDA driver, in processes that have the strict mock for one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT


@pytest.fixture(scope="module")
def mocked(tmp_path_factory, nn_path):
    """Runs pytest, and gives its last line."""
    folder, test_env = tmp_path_factory.mktemp("mocked"), Path(os.environ["OPDOCK_TEST_ENV"])
    compiler = ["c++", "-std=c++17", "-O1", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(
        [*compiler, ROOT / "tests/fixtures/cuda/driver.cc", "-o", folder / "libcuda.so.1"],
        check=True,
    )
    for library in nn_path, *test_env.glob("libs/*.so"):
        (folder / library.name).symlink_to(library)
    variables = {
        "LD_LIBRARY_PATH": folder,
        "OPDOCK_GPU_FILES": folder,
        "CUDA_HOME": test_env / "nvidia/cu13",
    }

    def run(*arguments):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
        env = os.environ | {name: str(value) for name, value in variables.items()}
        done = subprocess.run(
            command, cwd=ROOT, env=env, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.splitlines()[-1]

    return run


def test_other_libraries_are_kept_in_order(mocked):
    assert "skipped" not in mocked("python/tests/mocked_cuda.py")


def test_the_gpus_tests_pass_wherever_else_they_can(mocked):
    assert "skipped" not in mocked("tests/gpu/test_backend.py")
    assert "skipped" not in mocked(
        "tests/gpu/test_exchange.py", "tests/gpu/test_registered.py", "-k", "not cuda"
    )
