"""Times torchvision's `nms` on 8 boxes, through `torch.ops` or through opdock's stand-in.

Usage: extension.py LIBRARY torch|opdock first|calls. `scripts/bench extensions` runs it.
"""

import ctypes
import os
import sys
import timeit
from typing import Any

import numpy


def main() -> None:
    library, host, mode = sys.argv[1:]
    corners = numpy.array([[at, 0, at + 4, 4] for at in range(8)], "float32")
    args: list[Any] = [corners, numpy.arange(8, dtype="float32")]
    if host == "torch":
        import torch

        # A PyTorch for the CPU lacks CUDA's functions, so these must be bound lazily.
        assert ctypes.CDLL(None).dlopen(library.encode(), os.RTLD_LAZY)
        nms, args = torch.ops.torchvision.nms.default, [torch.from_numpy(it) for it in args]
    else:
        import opdock

        nms = opdock.install(library).op("nms")
    assert nms(*args, 0.5).tolist() == [7, 5, 3, 1]
    if mode == "first":
        # Shutting down is no part of the first result.
        os._exit(0)
    print("op", min(timeit.repeat(lambda: nms(*args, 0.5), number=5000, repeat=20)) * 2e5)


if __name__ == "__main__":
    main()
