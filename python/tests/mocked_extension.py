"""An extension on the stand-in for PyTorch and the mock of CUDA, run by `test_cuda.py`."""

import os
import sys

os.environ["OPDOCK_TORCH"] = "opdock"

import numpy
from extension_suites import Some, array, aten

import opdock

cuda, plugin = opdock.backend("cuda"), opdock.install(sys.argv[1])
probe, x = plugin.module, array(3, 4)


def on_both(name, *args, **options):
    name, *args = aten(name, *args, **options)
    expected = probe[name](*args[:3], [it.copy() for it in args[3]], *args[4:])
    results = probe[name](*args[:3], [cuda.upload(it) for it in args[3]], *args[4:])
    for ours, theirs in zip(results, expected, strict=True):
        assert str(ours.device) == "cuda:0"
        numpy.testing.assert_array_equal(numpy.asarray(cuda.download(ours)), theirs)


with cuda.stream() as stream:
    on_both("sort.stable", x, Some(True), 1, True, results="TT")
    on_both("index_select", x, 0, numpy.array([2, 0]))
    on_both("masked_select", x, x > 0)
    on_both("matmul", x, x.T.copy())
    on_both("transpose.int", x, 0, 1)
    on_both("copy_", x, x[0].astype("int8"), False)
    on_both("zero_", x)
    on_both("new_ones", x, [2], None, None, None, None)
    row = plugin.op("first_row").on(cuda)(cuda.upload(x))
    numpy.testing.assert_array_equal(numpy.asarray(cuda.download(row)), x[0])

    # The context, the device, and whether the stream is the expected one, under each guard.
    *looks, own, is_pinned = probe["probe::places"](row)
    first, second = [100, 0, 1], [101, 1, 1]
    assert looks == first + second + first + second + first * 3, looks
    assert own and is_pinned
    assert probe["probe::places"](row)[-2] == own, "the extension's change of stream has lasted"
print("ok")
