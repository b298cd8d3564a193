"""Builds the real plugins that the tests load."""

import importlib.util
import json
import os
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

import opdock

ROOT = Path(__file__).resolve().parents[2]
# For `shard_map`. JAX reads this when it is imported.
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
KERNELS = """#include <opdock.h>
#define F(at) ((float*)opdock_data(opdock_tensor(&args[at])))
OPDOCK_EXPORT(kernel) { BODY; return 0; }
"""


def command(*arguments: object) -> subprocess.CompletedProcess[str]:
    """Runs `opdock`."""
    program = [sys.executable, "-m", "opdock", *map(str, arguments)]
    return subprocess.run(program, capture_output=True, text=True, check=False)


def versioned(*flags: str) -> Path:
    return opdock.build(ROOT / "tests/fixtures/versioned.c", flags=flags)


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
def llm() -> Iterator[opdock.Plugin]:
    """The ops of a language model."""
    plugin = opdock.install(opdock.build(ROOT / "examples/llm/plugin"), name="llm")
    yield plugin
    plugin.uninstall()


@pytest.fixture(scope="session")
def kernels() -> Iterator[opdock.Plugin]:
    """Ops with ranges, bounds, seeds and several kernels."""
    plugin = opdock.install(cargo_library("tests/plugins/kernels"), name="kernels")
    yield plugin
    plugin.uninstall()


@pytest.fixture(scope="session")
def adapted_path(tmp_path_factory: pytest.TempPathFactory) -> Path:
    library = opdock.build(ROOT / "tests/fixtures/adapted.c")
    manifest = tmp_path_factory.mktemp("adapted") / "adapted.toml"
    text = (ROOT / "tests/fixtures/adapted.toml").read_text()
    manifest.write_text(f"library = '{library}'\n{text}")
    return manifest


@pytest.fixture(scope="session")
def adapted(adapted_path: Path) -> Iterator[opdock.Plugin]:
    """Ops that are hard for a framework to get right."""
    plugin = opdock.install(adapted_path)
    yield plugin
    plugin.uninstall()


@pytest.fixture(scope="session")
def ops(nn: opdock.Plugin):
    """The operators of `nn`."""
    return importlib.import_module("opdock.torch").register(nn)


@pytest.fixture(scope="session")
def hard(adapted: opdock.Plugin):
    """The operators of `adapted`."""
    with pytest.warns(UserWarning, match="adapted.opaque is left out: `w` is an object"):
        return importlib.import_module("opdock.torch").register(adapted)


@pytest.fixture
def fresh_torch():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def rebuilt(tmp_path: Path) -> Iterator[Callable[..., opdock.Plugin]]:
    """Installs a plugin whose ops all have one kernel, or reloads it if it has been installed."""
    plugins: dict[str, opdock.Plugin] = {}

    def build(
        name: str, schemas: list[str], body: str = "", extra: str = "", first: str = ""
    ) -> opdock.Plugin:
        """`extra` goes in each op's table, and `first` in only the first."""
        library = opdock.build_source(KERNELS.replace("BODY", body))
        text = f"format = 1\nname = '{name}'\nversion = '1.0.0'\nlibrary = '{library}'\n"
        for schema in schemas:
            text += f"[[op]]\nschema = {json.dumps(schema)}\nkernels.cpu = 'kernel'\n{extra}\n"
            text += f"{first}\n" * (schema == schemas[0])
        (tmp_path / f"{name}.toml").write_text(text)
        if name in plugins:
            plugins[name].reload()
        else:
            plugins[name] = opdock.install(
                tmp_path / f"{name}.toml", reloadable=True, allow_breaking=True
            )
        return plugins[name]

    yield build
    for plugin in set(plugins.values()) & set(opdock.plugins()):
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


@pytest.fixture(scope="session")
def mock_driver(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder that has the strict mock of CUDA's driver."""
    library = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    compiler = ["c++", "-std=c++17", "-O1", "-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
    subprocess.run([*compiler, ROOT / "tests/fixtures/cuda/driver.cc", "-o", library], check=True)
    return library.parent


@pytest.fixture(scope="session")
def torchvision_path() -> Path:
    return Path(os.environ["OPDOCK_TEST_ENV"]) / "torchvision/_C_stable.so"


def build_extension(source: Path, *flags: str) -> Path:
    """Builds on the installed PyTorch's headers, and links its libraries with no run path."""
    package = Path(importlib.util.find_spec("torch").origin).parent
    # conda keeps the headers in its own folder, beside others that must not hide the system's.
    folders = [f"-idirafter{it}/include" for it in (package, sys.prefix)]
    linked = [f"-L{package}/lib", "-Wl,--no-as-needed", "-ltorch_cpu"]
    return opdock.build(source, flags=["-std=c++20", "-O0", *folders, *flags], link_flags=linked)


@pytest.fixture(scope="session")
def probe_path() -> Path:
    return build_extension(Path(__file__).with_name("extension.cc"))


@pytest.fixture(scope="session")
def old_probe_path() -> Path:
    return build_extension(Path(__file__).with_name("extension.cc"), "-DOLD")
