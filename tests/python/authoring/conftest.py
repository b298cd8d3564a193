"""Fixtures for the tests of the command, and of building and linking plugins."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


class Command:
    """Runs `opdock` in a scratch folder, with a build cache of its own."""

    def __init__(self, program: Path, folder: Path, target: Path):
        self.program, self.folder, self.cache = program, folder, folder / "cache"
        self.env = {
            **os.environ,
            "OPDOCK": str(program),
            "OPDOCK_CACHE_DIR": str(self.cache),
            "CARGO_TARGET_DIR": str(target),
            # The command finds the reference's headers through this Python.
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }

    def start(self, *args, **options) -> subprocess.Popen:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [self.program, *map(str, args)]
        return subprocess.Popen(command, cwd=self.folder, env=self.env, **pipes, **options)

    def __call__(self, *args) -> str:
        """The stdout of a run that must succeed."""
        process = self.start(*args)
        stdout, stderr = process.communicate()
        assert process.returncode == 0, stderr
        return stdout.removesuffix("\n")

    def fails(self, *args) -> str:
        """The stderr of a run that must fail cleanly, with nothing on stdout."""
        process = self.start(*args)
        stdout, stderr = process.communicate()
        assert (process.returncode, stdout) == (1, ""), stderr
        return stderr

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if text.startswith("#!"):
            path.chmod(0o755)
        return path

    def write_constant(self, name: str, value: object, prologue: str = "") -> Path:
        """Writes a C plugin whose function `get` returns `value`."""
        body = f"OPDOCK_EXPORT(get) {{ *result = opdock_int({value}); return 0; }}"
        return self.write(name, f"#include <opdock.h>\n{prologue}\n{body}\n")


@pytest.fixture
def cli(opdock, tmp_path, repo) -> Command:
    return Command(opdock, tmp_path, repo / "target/outside-plugins")


@pytest.fixture
def examples(cli, repo):
    """Writes the files that a page of the manual shows, and returns its blocks of commands."""

    def extract(page: str) -> list[str]:
        text = (repo / page).read_text().replace("/path/to/opdock", str(repo))
        commands = []
        for language, code in re.findall(r"^```(.*?)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            if language == "sh":
                commands.append(code)
            elif name := re.match(r"(?://|#) (\S+)\n", code):
                cli.write(name[1], code)
            else:
                assert language == "rust", f"neither this nor `cargo test` runs:\n{code}"
        return commands

    return extract


@pytest.fixture(scope="session")
def showcase(cargo_build) -> Path:
    return cargo_build("-p", "showcase").with_name("libshowcase.so")


@pytest.fixture(scope="session")
def reference():
    """Runs Python code under the reference, in a process of its own, and returns its stdout."""

    def run(code: str, *args) -> str:
        prologue = "import sys, numpy as np, pytest, tvm_ffi\n"
        command = [sys.executable, "-c", prologue + code, *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
