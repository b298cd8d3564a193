"""A million calls leave memory and reference counts where they were."""

import gc
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import opdock

CALLS = 1_000_000
# Leaking the smallest block on each call would take 16 MB.
SLACK = 4 << 20


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def assert_flat(call, *watched):
    def measure(calls):
        for _ in range(calls):
            call()
        gc.collect()
        return resident_bytes(), [sys.getrefcount(item) for item in watched]

    memory, counts = measure(10_000)
    later_memory, later_counts = measure(CALLS)
    assert later_counts == counts
    assert later_memory - memory < SLACK


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, memoryview])
def test_calls_with_tensors(probes, wrap):
    array = np.zeros(4, "float32")
    x, blank = wrap(array), opdock.ops.probes.blank

    def call():
        probes.nothing(x, [x, "a string that needs memory"])
        blank(x, to="int8")

    assert_flat(call, x, array, array.dtype, type(x), blank)


@pytest.mark.parametrize("source", ["kernel", "conversion", "callback"])
def test_calls_with_errors(probes, showcase, source):
    x, unpassable, failures = np.zeros(4, "float32"), set(), 0

    def fail(_):
        raise TypeError(x.size)

    function, *args = {
        "kernel": (probes.fail, "TypeError", x),
        "conversion": (probes.nothing, x, unpassable),
        "callback": (showcase.twice, fail, 1),
    }[source]

    def call():
        nonlocal failures
        try:
            function(*args)
        except TypeError:
            failures += 1

    assert_flat(call, x, unpassable, fail, function, TypeError)
    assert failures > CALLS
