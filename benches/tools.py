"""Builds the programs that are timed, runs them in turn, and prints Markdown tables."""

import os
import shutil
import statistics
import subprocess
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPO = HERE.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", REPO / "target")).resolve()
OUT = TARGET / "bench"
# This runs in the environment that scripts/prepare-test-env makes.
REFERENCE = Path(sys.prefix).parent / "reference"
ROUNDS = 5
# The commit of release 0.1.0.
RELEASE = "17e834a"

Command = Sequence[str | Path]
Figures = dict[str, float]


def build(command: Command, **env: str | Path) -> None:
    """Run a step whose output is no part of the tables."""
    subprocess.run(command, check=True, cwd=REPO, env={**os.environ, **env}, stdout=sys.stderr)


def cc(source: str, *flags: str | Path) -> Path:
    """Compile a file of benches/c: to a library if `-shared` is among the flags."""
    out = OUT / (f"{source}.so" if "-shared" in flags else source)
    includes = [f"-I{REFERENCE}/include", f"-I{REPO}/crates/opdock-abi/include"]
    build(["cc", "-O2", *includes, HERE / f"c/{source}.c", "-o", out, *flags])
    return out


def cargo(*arguments: str) -> Path:
    """Build part of the main workspace, and return the folder that has it."""
    build(["cargo", "build", "--release", "--locked", *arguments])
    return TARGET / "release"


@cache
def rust_programs(profile: str = "release", which: str = "--features=official") -> Path:
    """Build benches/rust on the main workspace's versions, and return the folder that has it."""
    shutil.copy(REPO / "Cargo.lock", HERE / "rust")
    manifest = ["--manifest-path", str(HERE / "rust/Cargo.toml")]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["cargo", "build", f"--profile={profile}", which, *manifest]
    build(command, PATH=path, CARGO_TARGET_DIR=OUT)
    return OUT / profile


def released_program(name: str) -> Path:
    """Build one of the Rust programs as the release had it, from this repository's history."""
    folder = OUT / RELEASE
    if not folder.exists():
        build(["git", "archive", "--prefix", f"{RELEASE}/", "-o", OUT / "release.tar", RELEASE])
        build(["tar", "-xf", OUT / "release.tar", "-C", OUT])
        shutil.copy(folder / "Cargo.lock", folder / "benches/rust")
    manifest = ["--manifest-path", str(folder / "benches/rust/Cargo.toml")]
    build(
        ["cargo", "build", "--release", "--bin", name, *manifest], CARGO_TARGET_DIR=folder / "out"
    )
    return folder / "out/release" / name


@dataclass
class Program:
    """A command that prints "name figure" on each line."""

    command: Command
    env: Mapping[str, str | Path] = field(default_factory=dict)

    def output(self) -> subprocess.CompletedProcess[str]:
        env = {**os.environ, **self.env}
        done = subprocess.run(self.command, env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{self.command[0]} failed with status {done.returncode}:\n{done.stderr}")
        return done

    def figures(self) -> Figures:
        lines = map(str.split, self.output().stdout.splitlines())
        return {name: float(figure) for name, figure in lines}


def python_with_torch() -> str:
    env = subprocess.check_output([REPO / "scripts/prepare-python-env"], text=True).strip()
    return f"{env}/bin/python"


def on_wheel(script: str, *arguments: Path) -> Program:
    """A script of benches/python, on a wheel that is built from this checkout."""
    interpreter, wheels, site = python_with_torch(), OUT / "wheel", OUT / "site"
    for stale in wheels, site:
        shutil.rmtree(stale, ignore_errors=True)
    maturin = [interpreter, "-m", "maturin", "build", "--release", "--locked"]
    build([*maturin, "-i", interpreter, "--out", wheels], CARGO_TARGET_DIR=TARGET / "python")
    [wheel] = wheels.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    return Program([interpreter, HERE / "python" / script, *arguments], {"PYTHONPATH": site})


def in_turn(*programs: Program) -> list[Figures]:
    """Each program's median figures. They take turns, so that a busy moment slows all alike."""
    runs: list[dict[str, list[float]]] = [defaultdict(list) for _ in programs]
    for _ in range(ROUNDS):
        for program, figures in zip(programs, runs, strict=True):
            for name, figure in program.figures().items():
                figures[name].append(figure)
    return [{name: statistics.median(each) for name, each in run.items()} for run in runs]


def number(figure: float) -> str:
    return f"{figure:,.{1 if figure < 100 else 0}f}"


def ratio(figure: float) -> str:
    return f"{figure:,.{2 if figure < 10 else 0}f}x"


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table whose columns, after the first, hold figures."""
    for row in [heads, ["---", *["---:"] * (len(heads) - 1)], *rows]:
        print(f"| {' | '.join(row)} |")
    print(flush=True)
