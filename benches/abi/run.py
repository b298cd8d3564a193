#!/usr/bin/env python3
"""Run one C program against two builds of libtvm_ffi.so in turn and compare their speed.

Usage: run.py OUR_LIBDIR REFERENCE_LIBDIR INCLUDEDIR
A ratio above 1 means that ours is faster. The last line sums up the like-for-like rows.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROUNDS = 5
# Shown, but left out of the summary: a bare pointer call involves no runtime, the reference
# captures a backtrace with every error, and it loads a file without checking it first.
NOT_LIKE_FOR_LIKE = {"floor_pointer_call", "error_round_trip", "first_load"}


def build(out: Path, libdir: str, include: str) -> list[str]:
    """Compile the host and the kernels; return the command that runs the host."""
    common = ["-O2", f"-I{include}", f"-L{libdir}", "-ltvm_ffi"]
    kernels, copy, host = out / "kernels.so", out / "copy.so", out / "host"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", HERE / "kernels.c", "-o", kernels, *common], check=True
    )
    subprocess.run(["gcc", "-pthread", HERE / "host.c", "-o", host, *common], check=True)
    shutil.copy(kernels, copy)
    return [str(host), str(kernels), str(copy)]


def measure(command: list[str], libdir: str, into: dict[str, list[float]]) -> None:
    env = {**os.environ, "LD_LIBRARY_PATH": libdir}
    output = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout
    for line in output.splitlines():
        name, nanoseconds = line.split()
        into[name].append(float(nanoseconds))


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    ours_dir, reference_dir, include = sys.argv[1:]
    ours: dict[str, list[float]] = defaultdict(list)
    reference: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as out:
        command = build(Path(out), reference_dir, include)
        for _ in range(ROUNDS):
            measure(command, ours_dir, ours)
            measure(command, reference_dir, reference)

    print(f"{'operation':22}{'ours ns':>12}{'reference ns':>14}{'ratio':>8}")
    ratios = []
    for name in reference:
        a, b = statistics.median(ours[name]), statistics.median(reference[name])
        print(f"{name:22}{a:12.1f}{b:14.1f}{b / a:8.2f}")
        if name not in NOT_LIKE_FOR_LIKE:
            ratios.append(b / a)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
