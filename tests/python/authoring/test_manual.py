"""The commands in the manual run, in order, and print what their comments say."""

import os
import re
import shlex
import shutil
import signal
import subprocess

import pytest
from pages import editions


@pytest.mark.parametrize("page", editions("docs/command.md", "docs/plugins.md", "docs/c-hosts.md"))
def test_a_page_runs(cli, examples, repo, page):
    # A watch does not end, so it goes last.
    script = "".join(sorted(examples(page), key=lambda block: "--watch" in block))
    promised = re.findall(r"  # (.*)", script)
    assert promised

    # To save time, Cargo reuses the workspace's unoptimised build of the same versions.
    home, target = (shlex.quote(str(path)) for path in (os.environ["HOME"], repo / "target"))
    shared = f"HOME={home} CARGO_TARGET_DIR={target} CARGO_PROFILE_DEV_DEBUG=line-tables-only"
    install = shlex.quote(str(repo / "scripts/install"))
    cli.write("scripts/install", f'#!/bin/sh\n{shared} {install} --profile dev "$@"')
    shutil.copy(repo / "Cargo.lock", cli.folder)
    prologue = f'cargo() {{ {shared} command cargo "$@"; }}\n'
    cli.env["PATH"] = f"{cli.program.parent}:{cli.env['PATH']}"
    if "$HOME" in script:
        cli.env["HOME"] = str(cli.folder)

    lines = []
    command = ["bash", "-euo", "pipefail", "-c", prologue + script]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=cli.folder, env=cli.env, process_group=0, **pipes) as shell:
        for line in shell.stdout:
            lines.append(line.rstrip("\n"))
            if line.startswith("watching "):
                os.killpg(shell.pid, signal.SIGTERM)
    assert shell.returncode == (-signal.SIGTERM if "--watch" in script else 0), "\n".join(lines)
    remaining = iter(lines)
    assert all(line in remaining for line in promised), "\n".join(lines)
