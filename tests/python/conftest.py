"""Fixtures for the tests that compare opdock with NumPy and with the reference."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def repo() -> Path:
    """The root of the repository."""
    return REPO


@pytest.fixture(scope="session")
def test_env() -> Path:
    """The folder that scripts/prepare-test-env fills."""
    folder = Path(os.environ.get("OPDOCK_TEST_ENV", REPO / "target/test-env"))
    assert (folder / "libs/cpu.so").exists(), f"{folder} is not prepared: run scripts/test"
    return folder


@pytest.fixture(scope="session")
def cargo_build():
    """Returns the program or library that `cargo build -p PACKAGE ...` gives.

    Unless there are other options, it comes from the one build that all the tests share.
    """

    def build(*arguments: str) -> Path:
        options = dict(zip(arguments[::2], arguments[1::2], strict=False))
        is_shared = len(arguments) % 2 == 0 and options.keys() <= {"-p", "--example"}
        command = ["cargo", *(["build-all"] if is_shared else ["build", *arguments])]
        command.append("--message-format=json-render-diagnostics")
        output = subprocess.run(command, cwd=REPO, check=True, stdout=subprocess.PIPE).stdout
        messages = [json.loads(line) for line in output.splitlines()]
        package, example = arguments[arguments.index("-p") + 1], options.get("--example")
        own = [
            message
            for message in messages
            if message["reason"] == "compiler-artifact"
            and re.search(rf"[/#]{package}[#@]", message["package_id"])
            and message["target"]["kind"] != ["custom-build"]
            and (message["target"]["kind"] == ["example"]) == (example is not None)
            and example in (None, message["target"]["name"])
        ]
        programs = [message["executable"] for message in own if message["executable"]]
        return Path((programs or own[0]["filenames"])[0])

    return build


@pytest.fixture(scope="session")
def opdock(cargo_build) -> Path:
    """The `opdock` command, freshly built in debug mode."""
    return cargo_build("-p", "opdock-cli")
