"""Plants each of the bugs in a copy of the examples, and counts those that the checker finds.

Usage: run.py [WORD], with a Python that has NumPy. A word picks the bugs whose labels have it.
It builds a plugin for each, so it takes some minutes.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from bugs import BUGS

REPO = Path(__file__).resolve().parents[2]
WORK = REPO / "target/planted"
PLUGINS = {
    "examples/nn/clamp.c": ("examples/nn/clamp.c", "examples/nn/reference.py"),
    "examples/nn/src": ("examples/nn", "examples/nn/reference.py"),
    "examples/llm": ("examples/llm/plugin", "examples/llm/plugin/reference.py"),
}
NN_PACKAGE = f"""[package]
name = "nn"
version = "0.1.0"
edition = "2024"
[lib]
crate-type = ["cdylib"]
[dependencies]
ndarray = "0.17"
opdock-backend = {{ path = "{REPO}/crates/opdock-backend" }}
opdock-core = {{ path = "{REPO}/crates/opdock-core", features = ["ndarray"] }}
[workspace]
"""


def copy_examples():
    shutil.rmtree(WORK / "examples", ignore_errors=True)
    for folder in "examples/nn", "examples/llm/plugin":
        shutil.copytree(REPO / folder, WORK / folder, copy_function=shutil.copy)
        shutil.copy(REPO / "Cargo.lock", WORK / folder)
    (WORK / "examples/nn/Cargo.toml").write_text(NN_PACKAGE)
    llm = WORK / "examples/llm/plugin/Cargo.toml"
    llm.write_text(llm.read_text().replace("../../..", str(REPO)) + "[workspace]\n")


def check(plugin, *options):
    """The kind of the first fault, or None."""
    command = [REPO / "target/debug/opdock", "check", plugin, *options]
    env = {**os.environ, "OPDOCK_PYTHON": sys.executable, "CARGO_TARGET_DIR": str(WORK / "out")}
    done = subprocess.run(command, cwd=WORK, env=env, capture_output=True, text=True)
    if done.returncode == 0:
        return None
    assert "FAIL" in done.stdout, done.stderr
    return done.stdout[done.stdout.index("FAIL") :].splitlines()[1].strip()


def main(word=""):
    subprocess.run(["cargo", "build-all", "--quiet"], cwd=REPO, check=True)
    copy_examples()
    for plugin, reference in PLUGINS.values():
        fault = check(plugin, "--reference", reference)
        assert fault is None, f"{plugin} has a fault without any bug: {fault}"
    bugs, found = [bug for bug in BUGS if word in bug[1]], [0, 0]
    for op, label, name, old, new in bugs:
        plugin, reference = next(it for start, it in PLUGINS.items() if name.startswith(start))
        text = (WORK / name).read_text()
        assert text.count(old) == 1, f"{label}: {name} has changed"
        (WORK / name).write_text(text.replace(old, new))
        alone = check(plugin, "--op", op)
        fault = alone or check(plugin, "--op", op, "--reference", reference)
        (WORK / name).write_text(text)
        found = [found[0] + bool(alone), found[1] + bool(fault)]
        print(f"{op}, {label}: {fault or 'NOT FOUND'}", flush=True)
    print(f"Of {len(bugs)} bugs, it finds {found[0]} alone, and {found[1]} with the references.")


if __name__ == "__main__":
    main(*sys.argv[1:])
