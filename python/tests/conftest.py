"""Builds the real plugins that the tests load."""

import json
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

import opdock

ROOT = Path(__file__).resolve().parents[2]


def cargo_library(folder: str) -> Path:
    """The shared library of the package in a folder, from the build that all the tests share."""
    manifest = ROOT / folder / "Cargo.toml"
    command = ["cargo", "build-all", "--message-format=json"]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    messages = [json.loads(line) for line in output.splitlines()]
    ours = [message for message in messages if message.get("manifest_path") == str(manifest)]
    files = [name for message in ours for name in message.get("filenames", [])]
    return Path(next(name for name in files if name.endswith(".so")))


@pytest.fixture(scope="session")
def nn_path() -> Path:
    return cargo_library("examples/nn")


@pytest.fixture(scope="session")
def showcase_path() -> Path:
    return cargo_library("tests/plugins/showcase")


@pytest.fixture(scope="session")
def clamp_path() -> Path:
    return opdock.build(ROOT / "examples/nn/clamp.c")


@pytest.fixture(scope="session")
def nn(nn_path: Path) -> Iterator[opdock.Plugin]:
    """The example plugin, installed as `nn`."""
    plugin = opdock.install(nn_path, name="nn")
    yield plugin
    plugin.uninstall()


@pytest.fixture(scope="session")
def kernels() -> Iterator[opdock.Plugin]:
    """Ops with ranges, bounds, seeds and several kernels."""
    plugin = opdock.install(cargo_library("tests/plugins/kernels"), name="kernels")
    yield plugin
    plugin.uninstall()


@pytest.fixture(scope="session")
def showcase(showcase_path: Path) -> opdock.Module:
    return opdock.load(showcase_path)


@pytest.fixture(scope="session")
def probes_path() -> Path:
    return opdock.build(Path(__file__).with_name("probes.c"))


@pytest.fixture(scope="session")
def probes(probes_path: Path) -> Iterator[opdock.Module]:
    """The functions of `probes.c`. Its ops are in `opdock.ops.probes`."""
    plugin = opdock.install(probes_path)
    yield plugin.module
    plugin.uninstall()


@pytest.fixture
def python() -> Callable[..., str]:
    """Runs a script in a new process, which must end cleanly, and returns what it printed."""

    def run(script: str, *arguments: object) -> str:
        command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout.strip()

    return run
