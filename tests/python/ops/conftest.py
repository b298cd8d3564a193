"""The command, and plugins of ops."""

import os
import shutil
import subprocess
import sys

import pytest


@pytest.fixture
def cli(opdock, tmp_path):
    def run(*args, ok=True):
        env = {"OPDOCK_PYTHON": sys.executable, **os.environ}
        done = subprocess.run(
            [opdock, *args], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert (done.returncode == 0) == ok, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def demo(repo, test_env, tmp_path):
    shutil.copy(test_env / "libs/cpu.so", tmp_path)
    return shutil.copy(repo / "tests/fixtures/ops/demo.toml", tmp_path)


@pytest.fixture(scope="module")
def nn(cargo_build):
    return cargo_build("-p", "nn-plugin")


@pytest.fixture(scope="module")
def kernels(cargo_build):
    return cargo_build("-p", "kernels")
