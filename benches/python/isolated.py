"""Times an isolated op that adds two tensors of 8 elements, beside a process behind a pipe.

Usage: isolated.py ADD DEADLY, which are benches/c/add.c and tests/fixtures/ops/deadly.c.
`scripts/bench isolated` runs it. The sides take turns, and a figure is the median of its turns.
"""

import contextlib
import multiprocessing
import statistics
import sys
import timeit
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy

import opdock


def serve(pipe: Connection) -> None:
    """The least that a process can do: it sends back the bytes that it gets."""
    while message := pipe.recv_bytes():
        pipe.send_bytes(message)


def serve_arrays(pipe: Connection) -> None:
    while arrays := pipe.recv():
        pipe.send(arrays[0] + arrays[1])


def started(target: Callable[[Connection], None]) -> Connection:
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=target, args=(theirs,), daemon=True).start()
    return ours


def main() -> None:
    for_bytes, for_arrays = started(serve), started(serve_arrays)
    add = opdock.install(sys.argv[1], isolated=True).op("add")
    deadly = opdock.install(sys.argv[2], isolated=True)
    a, b, c = (numpy.ones(8, "float32") for _ in range(3))
    message = a.tobytes() + b.tobytes()

    def send_bytes() -> object:
        for_bytes.send_bytes(message)
        return for_bytes.recv_bytes()

    def send_arrays() -> Any:
        for_arrays.send((a, b))
        return for_arrays.recv()

    def restart() -> object:
        with contextlib.suppress(RuntimeError):
            deadly.op("die")(a, c, "kill")
        return deadly.op("add")(a)

    assert numpy.array_equal(add(a, b), send_arrays())
    runs: dict[str, tuple[Callable[[], object], int]] = {
        "given": (lambda: add(a, b, c), 2000),
        "allocated": (lambda: add(a, b), 2000),
        "bytes": (send_bytes, 200),
        "arrays": (send_arrays, 200),
        "restart": (restart, 2),
    }
    turns = [[timeit.timeit(run, number=n) / n for run, n in runs.values()] for _ in range(21)]
    for name, times in zip(runs, zip(*turns, strict=True), strict=True):
        print(name, statistics.median(times) * 1e9)


if __name__ == "__main__":
    main()
