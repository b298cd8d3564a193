"""Calls for the checker, as no schema can say that a region names an image that exists."""

from collections.abc import Iterator
from typing import Any

import numpy

Calls = Iterator[dict[str, Any]]


def roi_align() -> Calls:
    random = numpy.random.default_rng(0)
    for dtype, count in ("float32", 3), ("float64", 2), ("float16", 1), ("float32", 0):
        start = random.uniform(0, 3, (count, 2))
        rois = numpy.hstack([random.integers(0, 2, (count, 1)), start, start + 3.3])
        yield {
            "input": random.permutation(252).reshape(2, 3, 6, 7).astype(dtype) / 64,
            "rois": rois.astype(dtype),
            "spatial_scale": 0.9,
            "pooled_height": 2,
            "pooled_width": 3,
        }


def roi_align_backward() -> Calls:
    for call in roi_align():
        grad = numpy.ones((len(call["rois"]), 3, 2, 3), call["input"].dtype)
        yield call | {"grad_output": grad, "sampling_ratio": 2, "aligned": True}


def roi_pool() -> Calls:
    return roi_align()


def roi_pool_backward() -> Calls:
    for call in roi_align():
        shape = len(call["rois"]), 3, 2, 3
        grad = numpy.ones(shape, call["input"].dtype)
        yield call | {"grad_output": grad, "argmax": numpy.full(shape, 41, "int32")}
