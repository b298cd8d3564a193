"""The part `llm` of run.py."""

import json
import os
import re
import shutil
import statistics
import subprocess
from pathlib import Path

from tools import HERE, OUT, REPO, Figures, Program, build, in_turn, number, ratio, table

EXAMPLE = REPO / "examples/llm"


class Generation(Program):
    def figures(self) -> Figures:
        prefill, *steps = json.loads(self.output().stdout)["seconds"]
        return {"prefill": prefill * 1e3, "step": statistics.median(steps) * 1e3}


class Clocked(Program):
    def figures(self) -> Figures:
        found = re.findall(r"^step (\d+) kernels (\d+) calls (\d+)$", self.output().stderr, re.M)
        _prefill, *steps = ([int(figure) for figure in step] for step in found)
        return {
            "calls": steps[0][2],
            "outside": statistics.median(step - kernels for step, kernels, _ in steps) / 1e3,
            "share": statistics.median(1 - kernels / step for step, kernels, _ in steps),
        }


def clocked_plugin() -> Path:
    """A copy of the example's plugin, in which the body of each kernel times itself."""
    copy = OUT / "llm-plugin"
    shutil.copytree(EXAMPLE / "plugin", copy, dirs_exist_ok=True)
    shutil.copy(EXAMPLE / "Cargo.lock", copy)
    shutil.copy(HERE / "llm_clock.rs", copy / "src/clock.rs")
    manifest, source = copy / "Cargo.toml", copy / "src/lib.rs"
    manifest.write_text(manifest.read_text().replace("../../..", str(REPO)) + "\n[workspace]\n")
    kernel = re.compile(r"^#\[(?:op|export)\b.*?^fn (\w+).*?\{$", re.M | re.S)
    clocked = kernel.sub(r'\g<0> let _body = clock::Body::start("\1");', source.read_text())
    source.write_text(clocked + "mod clock;\n")
    return copy


def llm() -> None:
    """examples/llm, against transformers"""
    env = Path(subprocess.check_output([REPO / "scripts/prepare-python-env"], text=True).strip())
    target, manifest = OUT / "llm", EXAMPLE / "Cargo.toml"
    command: list[str | Path] = ["cargo", "build", "--release", "--locked", "--manifest-path"]
    build([*command, manifest], CARGO_TARGET_DIR=target)
    threads = str(len(os.sched_getaffinity(0)))
    ours: list[str | Path] = [
        target / "release/generate",
        "--json",
        "--ignore-end",
        "--max-tokens=32",
    ]
    our_env = {"OPDOCK_NUM_THREADS": threads, "CARGO_TARGET_DIR": str(target)}
    clocked_env = {**our_env, "CARGO_TARGET_DIR": str(OUT / "llm-clocked")}
    their_env = {"OMP_NUM_THREADS": threads, "PYTHONPATH": str(env / "transformers")}
    clocked = clocked_plugin()

    times, shares, isolated = [], [], []
    prompts = (EXAMPLE / "tests/prompts.txt").read_text(encoding="utf-8").splitlines()
    for label, batch in ("one prompt", prompts[:1]), ("five prompts", prompts):
        we, apart, they, inside = in_turn(
            Generation([*ours, *batch], our_env),
            Generation([*ours, "--isolated", *batch], our_env),
            Generation([env / "bin/python", EXAMPLE / "tests/reference.py", *batch], their_env),
            Clocked([*ours, "--plugin", clocked, *batch], clocked_env),
        )
        for row, name in ("step", "A decode step"), ("prefill", "The first token"):
            cells = [number(we[row]), number(they[row]), ratio(they[row] / we[row])]
            times.append([f"{name}, {label}", *cells])
            cells = [number(we[row]), number(apart[row]), f"{we[row] / apart[row]:.0%}"]
            isolated.append([f"{name}, {label}", *cells])
        cells = [number(inside["calls"]), number(inside["outside"]), f"{inside['share']:.2%}"]
        shares.append([label.capitalize(), *cells])
    table(["Milliseconds", "opdock", "transformers", "Times as fast"], times)
    table(["Milliseconds", "In the process", "Isolated", "Share of the speed"], isolated)
    table(["A decode step", "Calls of ops", "Microseconds outside kernels", "Share"], shares)
