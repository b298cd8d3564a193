"""The examples of docs/reloading.md run as written, and see each rebuild."""

import contextlib
import os
import re
import signal
import subprocess
import threading

import pytest
from pages import editions


@pytest.fixture(params=editions("docs/reloading.md"))
def page(repo, tmp_path, request):
    """The first block of each language, in a folder that has the page's C file."""
    text = (repo / request.param).read_text()
    blocks = dict(reversed(re.findall(r"^```(\w+).*?\n(.*?)^```", text, re.MULTILINE | re.DOTALL)))
    (tmp_path / "answer.c").write_text(blocks["c"])
    (tmp_path / "crates").symlink_to(repo / "crates")
    return blocks


def build(page, folder, answer):
    command = page["sh"].splitlines()[0].replace("ANSWER=1", f"ANSWER={answer}")
    subprocess.run(command, shell=True, cwd=folder, check=True)


@contextlib.contextmanager
def running(command, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, process_group=0, **pipes, **options) as process:

        def stop():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        # Ends a read if its line never comes.
        limit = threading.Timer(120, stop)
        limit.start()
        try:
            yield process
        finally:
            limit.cancel()
            stop()


def test_the_command_calls_each_build(page, opdock, tmp_path):
    env = {**os.environ, "PATH": f"{opdock.parent}:{os.environ['PATH']}"}
    with running(["bash", "-ec", page["sh"]], cwd=tmp_path, env=env) as shell:
        assert shell.stdout.readline() == "1\n"
        assert "watching" in shell.stderr.readline()
        build(page, tmp_path, 2)
        assert shell.stdout.readline() == "2\n"


def test_the_rust_host_follows_a_reload_and_outlives_a_bad_build(page, cargo_build, tmp_path):
    library = cargo_build("-p", "opdock")
    (tmp_path / "host.rs").write_text(page["rust"])
    crates = [f"--extern=opdock={library}", f"-Ldependency={library.parent / 'deps'}"]
    subprocess.run(["rustc", "--edition=2024", *crates, "host.rs"], cwd=tmp_path, check=True)
    build(page, tmp_path, 1)
    with running([tmp_path / "host"], cwd=tmp_path) as host:
        assert host.stdout.readline() == "1\n"
        build(page, tmp_path, 2)
        assert host.stdout.readline() == "2\n"
        (tmp_path / "answer.so").write_text("not a library")
        assert "the old build still serves" in host.stderr.readline()
        assert host.wait() == 0
