"""Runs Python with our libtvm_ffi.so in the place of the reference's."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def our_library(cargo_build):
    return cargo_build("-p", "opdock-capi")


@pytest.fixture(scope="session")
def stock():
    """Runs Python as it is installed, and returns what it prints."""

    def run(*arguments, cwd=None, **variables):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = {**os.environ, "PATH": path, **variables}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-20_000:]
        assert "opdock warn" not in done.stderr and "opdock error" not in done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def ours(stock, our_library, test_env, tmp_path_factory):
    """Like `stock`, with a copy of the `tvm_ffi` package that has our library."""
    overlay = tmp_path_factory.mktemp("overlay")
    package = (test_env / "reference").resolve()
    for folder in [package, *package.parent.glob("apache_tvm_ffi-*.dist-info")]:
        shutil.copytree(folder, overlay / folder.name)
    shutil.copy(our_library, overlay / "tvm_ffi/lib/libtvm_ffi.so")

    def run(*arguments, **options):
        return stock(*arguments, PYTHONPATH=str(overlay), **options)

    mapped = run("-c", "import tvm; print(open('/proc/self/maps').read())").split()
    assert {path for path in mapped if path.endswith("/libtvm_ffi.so")} == {
        str(overlay / "tvm_ffi/lib/libtvm_ffi.so")
    }
    return run
