"""Builds in a process that forks and gets signals."""

import os
from pathlib import Path

import pytest

import opdock

SOURCE = "#include <opdock.h>\nOPDOCK_EXPORT(get) { *result = opdock_int(7); return 0; }"

# The compiler says that it has started, and waits to be let go.
GATED = """#!/bin/sh
case " $* " in *" -c "*) touch started; until [ -e go ]; do sleep 0.02; done ;; esac
exec cc "$@"
"""

BUILDING = """
    import os, signal, subprocess, sys, threading, time, warnings, opdock
    warnings.simplefilter("ignore")
    other = threading.Thread(target=opdock.build, args=["a.c"], daemon=True)
    other.start()
    while not os.path.exists("started"):
        time.sleep(0.01)
    """


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch) -> Path:
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def gated(folder, monkeypatch) -> None:
    (folder / "a.c").write_text(SOURCE)
    (folder / "gated").write_text(GATED)
    (folder / "gated").chmod(0o755)
    monkeypatch.setenv("CC", str(folder / "gated"))


def test_a_child_keeps_no_lock_even_if_its_parent_dies(python, gated):
    script = """
    if os.fork():
        os._exit(0)
    signal.alarm(60)
    open("go", "w").close()
    print(opdock.load(opdock.build("a.c")).get(), flush=True)
    prune = [sys.executable, "-m", "opdock", "cache", "--prune", "30"]
    print(subprocess.run(prune, stdout=subprocess.DEVNULL, timeout=50).returncode)
    """
    assert python(BUILDING + script) == "7\n0"


def test_a_signal_ends_a_wait_only_if_its_handler_raises(python, gated):
    script = """
    ticks = []
    def handler(*_):
        ticks.append(1)
        if len(ticks) == 10:
            raise KeyboardInterrupt
        if len(ticks) == 20:
            open("go", "w").close()
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.03, 0.03)
    try:
        opdock.build("a.c")
    except KeyboardInterrupt:
        print("stopped")
    print(opdock.load(opdock.build("a.c")).get())
    signal.setitimer(signal.ITIMER_REAL, 0)
    """
    assert python(BUILDING + script) == "stopped\n7"


def test_a_damaged_source_or_header_is_written_again(folder):
    opdock.build_source(SOURCE)
    (source,) = folder.rglob("inline.c")
    source.write_text(SOURCE.replace("7", "8"))
    os.truncate(opdock.include_dir() / "opdock.h", 100)
    assert opdock.load(opdock.build_source(SOURCE)).get() == 7
