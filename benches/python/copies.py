"""PyTorch's side of benches/rust/src/bin/copies.rs, which takes the same arguments."""

import math
import sys
import timeit
from collections.abc import Callable

import torch


def time(name: str, size: int, copy: Callable[[], object]) -> None:
    repeats = math.ceil(2**21 / size)
    print(name, min(timeit.repeat(copy, number=repeats, repeat=7)) * 1e9 / repeats)


def measure(name: str, dtype: str, *lists: str) -> None:
    shape, strides = ([int(number) for number in each.split(",")] for each in lists)
    last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    tensor = torch.ones(last + 1, dtype=getattr(torch, dtype)).as_strided(shape, strides)
    time(f"{name}_out", tensor.nbytes, tensor.contiguous)
    packed = tensor.contiguous()
    time(f"{name}_in", tensor.nbytes, lambda: tensor.copy_(packed))


if __name__ == "__main__":
    torch.set_num_threads(1)
    for case in sys.argv[1:]:
        measure(*case.split())
