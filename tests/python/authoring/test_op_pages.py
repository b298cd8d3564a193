"""The commands in the README and in the pages on ops run."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest


def blocks(path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", path.read_text(), re.MULTILINE | re.DOTALL)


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
        script = "".join(code for code in blocks(repo / page, "sh") if code.startswith("opdock "))
        assert script
        command = ["bash", "-euc", script]
        done = subprocess.run(
            command, cwd=cli.folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_readme(shell, repo):
    (promised,) = re.findall(r"# .*prints (\{.*\})", (repo / "README.md").read_text())
    assert promised in shell("README.md").splitlines()


def test_the_ops_page(shell, cli, repo):
    (manifest,) = blocks(repo / "docs/ops.md", "toml")
    cli.write("demo.toml", manifest)
    shell("docs/ops.md")
    np.testing.assert_array_equal(np.load(cli.folder / "results/y.npy"), np.arange(1, 1001))

    error, _ = blocks(repo / "docs/ops.md", "text")
    np.save(cli.folder / "x.npy", np.ones(768, "float32"))
    np.save(cli.folder / "w.npy", np.ones(512, "float32"))
    assert error in cli.fails("run", "libnn.so", "rms_norm", "x=@x.npy", "weight=@w.npy")


def test_the_backends_page(shell, cli):
    shell("docs/backends.md")
    np.testing.assert_array_equal(np.load(cli.folder / "y.npy"), np.arange(1, 1001))


def test_the_pages_on_isolation_and_checking(shell):
    assert shell("docs/isolation.md").startswith('{"y":[')
    assert shell("docs/checking.md").count("ok   ") == 2
