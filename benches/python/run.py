"""Times calls of empty kernels through opdock, tvm_ffi, nanobind, ctypes and custom_op.

Usage: run.py BUILD_FOLDER, which has empty.so. `scripts/bench python` runs it.
Each library has a process of its own, so that none changes another's runtime. They take turns on
one core, and a figure is the best of its turns.
"""

import ctypes
import importlib
import multiprocessing
import os
import subprocess
import sys
import sysconfig
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import nanobind
import numpy
import torch

HERE = Path(__file__).resolve().parent
ROUNDS = 40
SECONDS_PER_TURN = 0.01
CALLS_PER_LOOP = 10

INTS, NUMPY, TORCH, CHECKED = ROWS = (
    "two ints",
    "three NumPy arrays",
    "three PyTorch tensors",
    "a checked op on three PyTorch tensors",
)
# The row, ours, theirs, and how many times as fast as theirs ours must be.
TARGETS = [
    (INTS, "opdock", "tvm_ffi", 2.0),
    (INTS, "opdock, GIL held", "nanobind", 1 / 1.5),
    (NUMPY, "opdock", "tvm_ffi", 2.5),
    (NUMPY, "opdock", "nanobind", 1.0),
    (TORCH, "opdock", "tvm_ffi", 1.3),
    (CHECKED, "opdock", "custom_op", 5.0),
]

Calls = dict[str, Callable[..., Any]]


def through_opdock(folder: Path, runtime: str = "opdock", release_gil: bool = True) -> Calls:
    os.environ["OPDOCK_RUNTIME"] = runtime
    import opdock

    assert opdock.runtime() == runtime
    plugin = opdock.install(folder / "empty.so")
    nothing, checked = plugin.module.nothing, plugin.op("checked")
    nothing.release_gil = checked.release_gil = release_gil
    return {INTS: nothing, NUMPY: nothing, TORCH: nothing, CHECKED: checked}


def through_tvm_ffi(folder: Path) -> Calls:
    import tvm_ffi

    nothing = tvm_ffi.load_module(str(folder / "empty.so")).nothing
    return {INTS: nothing, NUMPY: nothing, TORCH: nothing}


def through_nanobind(folder: Path) -> Calls:
    sys.path.append(str(folder))
    module = importlib.import_module("empty_nanobind")
    return {INTS: module.two_ints, NUMPY: module.three_arrays, TORCH: module.three_arrays}


def through_ctypes(folder: Path) -> Calls:
    library = ctypes.CDLL(str(folder / "empty.so"))
    ints, pointers = library.two_ints, library.three_pointers
    ints.argtypes, ints.restype = [ctypes.c_int64] * 2, None
    pointers.argtypes, pointers.restype = [ctypes.c_void_p] * 3, None
    return {
        INTS: ints,
        NUMPY: lambda a, b, c: pointers(a.ctypes.data, b.ctypes.data, c.ctypes.data),
        TORCH: lambda a, b, c: pointers(a.data_ptr(), b.data_ptr(), c.data_ptr()),
    }


def through_custom_op(folder: Path) -> Calls:
    def checked(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> None:
        pass

    # Declaring that it writes `c`, as our op does, would make it slower still.
    return {CHECKED: torch.library.custom_op("empty::checked", checked, mutates_args=())}


CONTENDERS: dict[str, Callable[[Path], Calls]] = {
    "opdock": through_opdock,
    "opdock, GIL held": lambda folder: through_opdock(folder, release_gil=False),
    "opdock as a guest": lambda folder: through_opdock(folder, runtime="tvm_ffi"),
    "tvm_ffi": through_tvm_ffi,
    "nanobind": through_nanobind,
    "ctypes": through_ctypes,
    "custom_op": through_custom_op,
}


@cache
def timers(contender: str, folder: Path) -> dict[str, tuple[timeit.Timer, int]]:
    """For each row, a timer and the number of its loops that fill a turn."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    tensors = [torch.zeros(4) for _ in "abc"]
    arrays = [numpy.zeros(4, numpy.float32) for _ in "abc"]
    arguments: dict[str, list[Any]] = {INTS: [1, 2], NUMPY: arrays, TORCH: tensors}
    found = {}
    for row, function in CONTENDERS[contender](folder).items():
        given = arguments.get(row, tensors)
        names = ", ".join("abc"[: len(given)])
        loop, setup = f"f({names});" * CALLS_PER_LOOP, f"f, {names} = given"
        timer = timeit.Timer(loop, setup, globals={"given": [function, *given]})
        found[row] = timer, max(1, int(SECONDS_PER_TURN * 20 / min(timer.repeat(3, 20))))
    return found


def turn(contender: str, folder: Path) -> dict[str, float]:
    """Nanoseconds per call, for each row."""
    return {
        row: timer.timeit(loops) / loops / CALLS_PER_LOOP * 1e9
        for row, (timer, loops) in timers(contender, folder).items()
    }


def build(folder: Path) -> None:
    shared = ["-O3", "-DNDEBUG", "-shared", "-fPIC"]
    source = HERE / "empty_nanobind.cc"
    module = folder / f"empty_nanobind{sysconfig.get_config_var('EXT_SUFFIX')}"
    if not module.exists() or module.stat().st_mtime < source.stat().st_mtime:
        root = Path(nanobind.include_dir()).parent
        includes = [root / "include", root / "ext/robin_map/include", sysconfig.get_path("include")]
        flags = [
            "-std=c++17",
            "-fvisibility=hidden",
            "-fno-strict-aliasing",
            "-fno-stack-protector",
        ]
        flags += [f"-I{include}" for include in includes]
        sources = [source, root / "src/nb_combined.cpp"]
        subprocess.run(["c++", *shared, *flags, *sources, "-o", module], check=True)


def measure(folder: Path) -> dict[tuple[str, str], float]:
    best: dict[tuple[str, str], float] = {}
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in CONTENDERS}
        for _ in range(ROUNDS):
            for name, pool in pools.items():
                for row, time in pool.submit(turn, name, folder).result().items():
                    best[row, name] = min(time, best.get((row, name), time))
    return best


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).resolve()
    build(folder)
    best = measure(folder)

    print(f"| Nanoseconds | {' | '.join(ROWS)} |\n| --- |{' ---: |' * len(ROWS)}")
    for name in CONTENDERS:
        cells = [f"{best[row, name]:,.0f}" if (row, name) in best else "" for row in ROWS]
        print(f"| {name} | {' | '.join(cells)} |")
    print("\n| Call | Compared | Times as fast | Target |\n| --- | --- | ---: | --- |")
    for row, ours, theirs, target in TARGETS:
        ratio = best[row, theirs] / best[row, ours]
        verdict = "met" if ratio >= target else "missed"
        print(f"| {row} | {ours} against {theirs} | {ratio:.2f} | {target:.2f}, {verdict} |")


if __name__ == "__main__":
    main()
