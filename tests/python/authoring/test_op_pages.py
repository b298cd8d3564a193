"""The commands in the README and in the pages on ops run."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from pages import blocks, editions


@pytest.fixture
def shell(cli, repo, test_env, cargo_build):
    """Runs a page's `opdock` commands among the files that they name, and returns the output."""
    files = {
        "libnn.so": cargo_build("-p", "nn-plugin"),
        "cpu.so": test_env / "libs/cpu.so",
        "opencl.so": test_env / "libs/opencl.so",
    }
    for name, file in files.items():
        shutil.copy(file, cli.folder / name)
    (cli.folder / "examples").symlink_to(repo / "examples")
    np.save(cli.folder / "x.npy", np.arange(1000, dtype="float32"))
    np.save(cli.folder / "w.npy", np.ones(1000, "float32"))
    environment = {**cli.env, "PATH": f"{cli.program.parent}{os.pathsep}{cli.env['PATH']}"}
    environment["OPDOCK_PYTHON"] = sys.executable

    def run(page):
        script = "".join(re.findall(r"^opdock .*\n", "".join(blocks(page, "sh")), re.MULTILINE))
        assert script
        command = ["bash", "-euc", script]
        done = subprocess.run(
            command, cwd=cli.folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("page", editions("README.md"))
def test_the_readme(shell, repo, page):
    (promised,) = re.findall(r"# .*prints (\{.*\})", (repo / page).read_text())
    assert promised in shell(page).splitlines()


@pytest.mark.parametrize("page", editions("docs/ops.md"))
def test_the_ops_page(shell, cli, page):
    (manifest,) = blocks(page, "toml")
    cli.write("demo.toml", manifest)
    shell(page)
    np.testing.assert_array_equal(np.load(cli.folder / "results/y.npy"), np.arange(1, 1001))

    error, *_ = blocks(page, "text")
    np.save(cli.folder / "x.npy", np.ones(768, "float32"))
    np.save(cli.folder / "w.npy", np.ones(512, "float32"))
    assert error in cli.fails("run", "libnn.so", "rms_norm", "x=@x.npy", "weight=@w.npy")


@pytest.mark.parametrize("page", editions("docs/backends.md"))
def test_the_backends_page(shell, cli, page):
    shell(page)
    np.testing.assert_array_equal(np.load(cli.folder / "y.npy"), np.arange(1, 1001))


def test_the_pages_on_isolation_and_checking(shell):
    assert shell("docs/isolation.md").startswith('{"y":[')
    assert shell("docs/checking.md").count("ok   ") == 2


def test_the_page_on_extensions(shell, cli, test_env):
    # The page's first command fills this folder, as the tests' set-up has.
    (cli.folder / "libs").symlink_to(test_env)
    np.save(cli.folder / "boxes.npy", np.float32([[0, 0, 2, 2], [0, 0, 2, 2], [5, 5, 6, 6]]))
    np.save(cli.folder / "scores.npy", np.float32([0.5, 0.9, 0.1]))
    assert shell("docs/extensions.md").splitlines()[-1] == "[1,2]"
