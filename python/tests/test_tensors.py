"""Arrays of every kind reach native code, and come back, without a copy."""

import array
import ctypes
import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

import opdock

DTYPES = ["bool", "int8", "uint8", "int16", "int32", "int64", "uint64"]
DTYPES += ["float16", "float32", "float64", "complex64", "complex128"]


class Modern:
    """An array that has nothing but `__dlpack__`."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, Modern, memoryview])
def test_a_kernel_works_on_the_callers_memory(showcase, probes, wrap):
    x, y = np.arange(3, dtype="float32"), np.zeros(3, "float32")
    assert probes.address(wrap(x)) == x.ctypes.data
    showcase.add_one(wrap(x), wrap(y))
    assert y.tolist() == [1, 2, 3]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, memoryview])
def test_dtypes_keep_their_names(dtype, wrap):
    tensor = opdock.Tensor(wrap(np.ones(2, dtype)))
    assert str(tensor.dtype) == np.asarray(tensor).dtype == np.from_dlpack(tensor).dtype == dtype


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, Modern])
def test_layouts_are_kept(wrap):
    base = np.arange(24.0).reshape(2, 3, 4)
    deep = base.reshape(1, 2, 1, 3, 2, 2).T
    for view in [base.T, base[:, ::-1, 1::2], base[:0], base[0, 0, 0, ...], deep]:
        np.testing.assert_array_equal(np.asarray(opdock.Tensor(wrap(view))), view, strict=True)
    assert opdock.Tensor(torch.zeros(2, 3).T).strides == (1, 3)


def test_the_standard_librarys_buffers(showcase):
    y = (ctypes.c_float * 2)()
    showcase.add_one(array.array("f", [1, 2]), y)
    assert list(y) == [2, 3]
    assert opdock.Tensor(b"ab").read_only
    growing = bytearray(4)
    tensor = opdock.Tensor(growing)
    with pytest.raises(BufferError):
        growing.extend(bytes(1000))
    del tensor
    growing.extend(bytes(1000))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: np.zeros(2, ">f4"), ">f4"),
        (lambda: np.zeros(2, object), "object"),
        (lambda: np.zeros(2, np.longdouble), "float128"),
        (lambda: np.zeros(2, "f4,u1")["f0"], "not multiples"),
        (lambda: memoryview(np.zeros(2, ">f4")), ">f"),
        (lambda: torch.ones(1).expand(2**62), "too large"),
    ],
)
def test_what_no_tensor_can_describe_is_refused(probes, make, cause):
    with pytest.raises((TypeError, ValueError, BufferError, RuntimeError), match=cause):
        probes.address(make())


@pytest.mark.parametrize("wrap", [np.asarray, Modern, memoryview, opdock.Tensor])
def test_a_read_only_array_is_read_but_not_written(showcase, probes, wrap):
    frozen = np.zeros(2, "float32")
    frozen.flags.writeable = False
    showcase.add_one(wrap(frozen), np.zeros(2, "float32"))
    with pytest.raises(ValueError, match="read-only"):
        showcase.add_one(np.zeros(2, "float32"), wrap(frozen))
    with pytest.raises(ValueError, match="read-only"):
        opdock.ops.probes.bump(wrap(frozen))
    assert not frozen.any()
    showcase.add_one(np.zeros(2, "float32"), np.zeros(2, "float32"))
    assert not np.asarray(opdock.Tensor(wrap(frozen))).flags.writeable


@pytest.mark.parametrize("make", [np.arange, torch.arange])
def test_a_kernel_may_keep_a_tensor(probes, make):
    x = make(1000)
    alive = weakref.ref(x)
    probes.swap(x)
    del x
    gc.collect()
    probes.nothing(*[make(2)] * 100)
    kept = probes.swap(None)
    assert np.asarray(kept).sum() == 499500
    assert alive() is not None
    del kept
    assert alive() is None


def test_an_argument_comes_back_as_itself(showcase):
    for x in [np.ones(2), torch.ones(2), bytearray(2)]:
        assert showcase.echo(x) is x


def test_a_result_goes_to_any_library_without_a_copy(showcase):
    tensor = showcase.range(3)
    assert repr(tensor) == "<opdock.Tensor int32[3] on cpu:0>"
    assert torch.from_dlpack(tensor).data_ptr() == tensor.data_ptr()
    assert np.asarray(tensor).ctypes.data == tensor.data_ptr()
    assert np.array(tensor).ctypes.data != tensor.data_ptr()


def test_pytorch_lends_its_allocator(probes):
    with torch.profiler.profile(profile_memory=True) as profile:
        result = probes.allocate_like(torch.from_numpy(np.zeros(1234, "uint8")))
    assert isinstance(result, torch.Tensor)
    assert 1234 in [event.cpu_memory_usage for event in profile.events()]


def test_a_callback_may_write_and_keep_a_borrowed_tensor(probes):
    kept = []

    def double(tensor):
        kept.append(np.asarray(tensor))
        kept[0] *= 2

    assert probes.lend(double) == 6
    assert kept[0].tolist() == [2, 4]


def test_the_exchange_apis_stream_is_current_during_the_call(probes):
    library = opdock.build(Path(__file__).with_name("exchange.c"))
    capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
        ("PyCapsule_New", ctypes.pythonapi)
    )
    mock = opdock.load(library)

    class DeviceArray:
        __dlpack_c_exchange_api__ = capsule(mock.table(), mock.capsule_name(), None)

    assert probes.stream(DeviceArray()) == 1003
    assert probes.stream(opdock.Tensor(DeviceArray())) == 0


def test_numpy_gets_no_copy_that_it_forbade():
    tensor = opdock.Tensor(x := np.zeros(2, "float32"))
    assert np.shares_memory(np.asarray(tensor, "float32", copy=False), x)
    with pytest.raises(ValueError, match="cannot be float64 without a copy"):
        np.asarray(tensor, "float64", copy=False)
