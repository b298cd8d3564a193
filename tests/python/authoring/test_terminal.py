"""Help, shell completions and progress."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios

import pytest

ERASE_LINE = "\r\x1b[2K"


def commands(cli) -> list[str]:
    listed = cli("--help").split("Commands:\n")[1].split("\n\n")[0]
    names = [name for name in re.findall(r"^  (\w+)", listed, re.MULTILINE) if name != "help"]
    assert {"new", "completions"} <= set(names)
    return names


def test_each_command_has_an_example_and_is_in_the_manual(cli, repo):
    manual = (repo / "docs/command.md").read_text()
    for command in commands(cli):
        assert f"opdock {command}" in cli(command, "--help").split("\nExample")[1]
        assert f"`{command}" in manual


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ins", "inspect"), ("new demo --lang ", "rust c cpp"), ("cache --pr", "--prune")],
)
def test_bash_completes(cli, typed, offered):
    script = """source <("$OPDOCK" completions bash)
        COMP_WORDS=(opdock "$@") COMP_CWORD=$#
        [[ $(complete -p opdock) =~ -F\\ ([^ ]+) ]]
        "${BASH_REMATCH[1]}" opdock "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}"
    """
    command = ["bash", "-c", script, "bash", *typed.split(" ")]
    assert subprocess.check_output(command, env=cli.env, text=True) == offered + "\n"


@pytest.mark.parametrize("shell", ["zsh", "fish", "elvish", "powershell"])
def test_other_shells_are_told_of_each_command(cli, shell):
    script = cli("completions", shell)
    assert all(command in script for command in commands(cli))


def on_terminal(cli, *args) -> tuple[str, str]:
    """What a run puts on its stdout, and on a terminal that is its stderr."""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 300, 0, 0))
    options = {"cwd": cli.folder, "env": {**cli.env, "TERM": "xterm"}, "text": True}
    process = subprocess.Popen(
        [cli.program, *args], stdout=subprocess.PIPE, stderr=terminal, **options
    )
    os.close(terminal)
    shown = b""
    # Linux ends a terminal's output with an error.
    with open(screen, "rb", buffering=0) as reader, pytest.raises(OSError):
        while True:
            shown += reader.read(4096)
    printed = process.communicate()[0]
    assert process.returncode == 0, shown
    return printed, shown.decode()


def test_a_build_shows_its_steps_only_on_a_terminal(cli):
    source = cli.write_constant("plugin.c", 7, "#warning mind the gap")
    printed, shown = on_terminal(cli, "call", "plugin.c", "get")
    assert printed == "7\n"
    assert f"compile {source}" in shown and "link the library" in shown
    assert f"{ERASE_LINE}{source}:2:" in shown and shown.endswith(ERASE_LINE)
    assert on_terminal(cli, "call", "plugin.c", "get") == ("7\n", "")

    cli.env["TERM"] = "xterm"
    assert cli.start("call", cli.write_constant("quiet.c", 8), "get").communicate() == ("8\n", "")


@pytest.mark.parametrize(
    ("command", "step"),
    [
        ("check demo", "check demo.add_one (1 of 1)"),
        ("bench demo add_one --backend cpu --time 1", "time demo.add_one on cpu"),
        ("backends --test cpu", "s test "),
    ],
)
def test_other_long_work_shows_its_steps(cli, command, step):
    cli("new", "demo", "--lang", "c")
    printed, shown = on_terminal(cli, *command.split())
    assert step in shown and shown.endswith(ERASE_LINE)
    assert printed and step not in printed and "\x1b" not in printed
