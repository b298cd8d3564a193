"""The benchmark of PyTorch's extensions."""

import os
from pathlib import Path

from tools import (
    OUT,
    REFERENCE,
    Program,
    build,
    cc,
    in_turn,
    number,
    on_wheel,
    ratio,
    rust_programs,
    table,
)


def beside_pytorch() -> dict[str, Path | str]:
    """The libraries that torchvision needs, and that a PyTorch for the CPU does not bring."""
    folder = OUT / "no-cuda"
    folder.mkdir(exist_ok=True)
    for name in "libtorch_cuda.so", "libc10_cuda.so":
        build(["cc", "-shared", "-xc", os.devnull, "-o", folder / name])
    return {"LD_LIBRARY_PATH": f"{folder}:{REFERENCE.parent}/nvidia/cu13/lib"}


def extensions() -> None:
    """torchvision's `nms` with no PyTorch, against `torch.ops`"""
    library, peak = REFERENCE.parent / "torchvision/_C_stable.so", cc("peak")
    python = on_wheel("extension.py", library)
    hosts = [
        Program([*python.command, "torch"], beside_pytorch()),
        Program([*python.command, "opdock"], {**python.env, "OPDOCK_TORCH": "opdock"}),
        Program([rust_programs("release", "--features=torch") / "extension", library]),
    ]
    first = in_turn(*(Program([peak, *it.command, "first"], it.env) for it in hosts))
    calls = in_turn(*(Program([*it.command, "calls"], it.env) for it in hosts))
    rows = {
        "A new process's first result, ms": [it["time"] / 1e6 for it in first],
        "Its peak memory, MB": [it["memory"] / 1e6 for it in first],
        "A call of the op, µs": [it["op"] / 1e3 for it in calls],
    }
    table(
        ["", "`torch.ops`", "opdock in Python", "opdock in Rust", "Rust's gain"],
        ([label, *map(number, row), ratio(row[0] / row[2])] for label, row in rows.items()),
    )
