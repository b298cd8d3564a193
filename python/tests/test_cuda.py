"""The tests that need a CUDA driver, in processes that have the strict mock for one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT
from test_docs import examples

PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]


@pytest.fixture(scope="module")
def mocked(tmp_path_factory, nn_path, mock_driver):
    """Runs Python, and gives what it printed."""
    folder, test_env = tmp_path_factory.mktemp("mocked"), Path(os.environ["OPDOCK_TEST_ENV"])
    for library in nn_path, test_env / "torchvision", *test_env.glob("libs/*.so"):
        (folder / library.name).symlink_to(library)
    variables = {
        "LD_LIBRARY_PATH": mock_driver,
        "OPDOCK_GPU_FILES": folder,
        "CUDA_HOME": test_env / "nvidia/cu13",
    }

    def run(*arguments):
        command = [sys.executable, *arguments]
        env = os.environ | {name: str(value) for name, value in variables.items()}
        done = subprocess.run(
            command, cwd=ROOT, env=env, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_other_libraries_are_kept_in_order(mocked):
    assert "skipped" not in mocked(*PYTEST, "python/tests/mocked_cuda.py")


def test_the_manuals_example(mocked, nn_path):
    script, promised = examples((ROOT / "docs/cuda.md").read_text())
    start = "import sys, numpy, opdock; opdock.install(sys.argv[1], name='nn')\n"
    assert mocked("-c", start + script, nn_path).splitlines() == promised


def test_the_gpus_tests_pass_wherever_else_they_can(mocked):
    assert "skipped" not in mocked(*PYTEST, "tests/gpu/test_backend.py")
    assert "skipped" not in mocked(
        *PYTEST, "tests/gpu/test_exchange.py", "tests/gpu/test_registered.py", "-k", "not cuda"
    )
    assert "1 passed" in mocked(
        *PYTEST, "tests/gpu/test_extensions.py", "-k", "not cuda and not vllm"
    )


def test_an_extension_gets_the_backends_devices_streams_and_memory(mocked, probe_path):
    assert mocked("python/tests/mocked_extension.py", probe_path) == "ok\n"
