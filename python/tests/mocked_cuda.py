"""Other libraries' arrays on the mock of CUDA's driver. `test_cuda.py` runs these with it."""

import ctypes
import types
from pathlib import Path

import numpy
import pytest
import torch

import opdock

DRIVER = ctypes.CDLL("libcuda.so.1")
BACKEND = opdock.backend("cuda")


def driver(name, *args):
    """Calls the driver as another library would."""
    assert DRIVER.cuCtxPushCurrent_v2(ctypes.c_void_p(100)) == 0
    status = getattr(DRIVER, name)(
        *(ctypes.c_size_t(it) if isinstance(it, int) else it for it in args)
    )
    assert (status, DRIVER.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))) == (0, 0)


def new(name, *args):
    driver(name, ctypes.byref(made := ctypes.c_size_t()), *args)
    return made.value


def read(address, stream):
    host = numpy.zeros(4, "uint8")
    driver("cuMemcpyDtoHAsync_v2", host.ctypes.data, address, 4, stream)
    driver("cuStreamSynchronize", stream)
    return host.tolist()


def fours(value):
    return BACKEND.upload(numpy.full(4, value, "uint8"))


@pytest.fixture
def stream():
    return new("cuStreamCreate", 1)


@pytest.fixture(scope="module")
def library():
    return opdock.load(opdock.build(Path(__file__).with_name("queued.c")))


@pytest.fixture
def lending(library, stream):
    """Gives arrays of a library that has DLPack's exchange API, and works on `stream`."""
    capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
        ("PyCapsule_New", ctypes.pythonapi)
    )

    class Array:
        __dlpack_c_exchange_api__ = capsule(library.table(), library.capsule_name(), None)

    def array(value):
        address = new("cuMemAlloc_v2", 4)
        driver("cuMemsetD8Async", address, value, 4, stream)
        library.describe(address, stream)
        return Array(), address

    return array


class Producer:
    """An array that has only `__dlpack__`, whose values are still queued on its stream."""

    def __init__(self, stream, value):
        self.memory, self.stream = fours(0), stream
        driver("cuMemsetD8Async", self.memory.data_ptr(), value, 4, stream)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, max_version=None):
        if stream is not None:
            driver("cuEventRecord", event := new("cuEventCreate", 0), self.stream)
            driver("cuStreamWaitEvent", stream, event, 0)
        return self.memory.__dlpack__(stream=-1, max_version=max_version)


def test_a_consumers_stream_waits_for_our_work(library, stream):
    library.copy(fours(7), y := fours(0))
    y.__dlpack__(stream=stream)
    assert read(y.data_ptr(), stream) == [7] * 4


def test_exported_memory_outlives_the_consumers_work(stream):
    x, y = fours(7), fours(0)
    capsule = x.__dlpack__(stream=-1)
    driver("cuMemcpyDtoDAsync_v2", y.data_ptr(), x.data_ptr(), 4, stream)
    del x, capsule
    others = [fours(9) for _ in range(30)]
    assert read(y.data_ptr(), stream) == [7] * 4 and others


def test_a_producer_is_told_our_stream(library, stream):
    library.copy(Producer(stream, 7), y := fours(0))
    assert numpy.asarray(BACKEND.download(y)).tolist() == [7] * 4


@pytest.mark.parametrize("wrap", [lambda it: it, opdock.Tensor], ids=["bare", "wrapped"])
def test_a_producer_finds_what_was_written(library, stream, wrap):
    library.copy(fours(7), wrap(y := Producer(stream, 0)))
    assert read(y.memory.data_ptr(), stream) == [7] * 4


def test_a_lent_stream_is_in_order_with_our_tensors(library, lending):
    (between, _), x, y = lending(0), fours(0), fours(0)
    library.copy(fours(7), x)
    library.copy(x, between)
    library.copy(between, y)
    assert numpy.asarray(BACKEND.download(y)).tolist() == [7] * 4
    assert numpy.asarray(BACKEND.download(opdock.Tensor(lending(5)[0]))).tolist() == [5] * 4


def test_synchronize_waits_for_a_lent_stream(library, lending):
    array, address = lending(7)
    library.copy(array, array)
    BACKEND.synchronize()
    assert read(address, new("cuStreamCreate", 1)) == [7] * 4


def test_a_call_on_a_librarys_own_arrays_leaves_our_stream_alone(library, lending):
    (array, _), before = lending(7), DRIVER.mock_count(b"cuEventRecord")
    library.copy(array, array)
    assert DRIVER.mock_count(b"cuEventRecord") == before


def test_a_capture_does_not_lose_work_to_a_lent_stream(library, lending):
    array, _ = lending(7)
    with pytest.raises(RuntimeError, match="would run on their own library's"):
        BACKEND.capture(lambda: library.copy(array, array))


def test_dlpack_gives_copies(library):
    x = fours(7)
    assert numpy.from_dlpack(x, device="cpu").tolist() == [7] * 4
    with pytest.raises(BufferError, match="as a copy on the CPU"):
        numpy.from_dlpack(x, device="cpu", copy=False)
    with pytest.raises(ValueError, match="1 for the legacy one"):
        x.__dlpack__(stream=0)

    # A tensor that is marked as a copy comes in as read-only.
    methods = {"__dlpack__": lambda _, **options: x.__dlpack__(copy=True, **options)}
    copy = opdock.Tensor(type("Copying", (), methods)())
    assert copy.read_only and copy.data_ptr() != x.data_ptr()
    assert numpy.asarray(BACKEND.download(copy)).tolist() == [7] * 4


def test_pytorchs_device_is_its_current_one(monkeypatch):
    cuda = types.SimpleNamespace(is_available=lambda: True, current_device=lambda: 2)
    monkeypatch.setattr(torch, "cuda", cuda)
    assert [str(opdock.Device(torch.device(it))) for it in ("cuda", "cuda:1")] == [
        "cuda:2",
        "cuda:1",
    ]


def test_streams_are_left_in_order():
    first, second = BACKEND.stream(), BACKEND.stream()
    with first, second, pytest.raises(RuntimeError, match="reverse of the order"):
        first.__exit__(None, None, None)
    with pytest.raises(ZeroDivisionError):
        BACKEND.capture(lambda: 1 / 0)
