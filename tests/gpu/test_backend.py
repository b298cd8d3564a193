"""A backend, with no framework."""

import subprocess
import sys

import numpy
import pytest
from conftest import FILES
from numpy.testing import assert_allclose, assert_array_equal

import opdock


def draw(*shape):
    return numpy.random.default_rng(0).standard_normal(shape, dtype="float32")


def normalised(x, weight):
    return x / numpy.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


def test_it_conforms(backend):
    command = [sys.executable, "-m", "opdock", "backends", "--test", backend.name]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_kernel_from_tvm(backend):
    x, y = draw(1000), backend.zeros([1000])
    opdock.load(FILES / f"{backend.name}.so").add_one(backend.upload(x), y)
    assert_array_equal(backend.download(y), x + 1)


@pytest.mark.parametrize("shape", [(1, 1), (0, 8), (5, 128), (2, 2, 4099)])
def test_the_examples_kernel(backend, nn, shape):
    x, weight = draw(*shape), draw(shape[-1])
    y = nn.op("rms_norm").on(backend)(backend.upload(x), backend.upload(weight))
    assert_allclose(backend.download(y), normalised(x, weight), rtol=1e-4)


def test_streams_events_and_transfers(backend, nn):
    rms_norm, first, second = nn.op("rms_norm").on(backend), backend.stream(), backend.stream()
    x, weight = draw(8, 64), draw(64)
    there = backend.upload(weight)
    with first:
        y = rms_norm(backend.upload(x), there)
    z, done = second.spawn(lambda: rms_norm(y, there))
    done.wait()
    transfer = backend.start_download(z)
    assert_allclose(transfer.finish(), normalised(normalised(x, weight), weight), rtol=1e-4)
    assert done.is_done() and transfer.is_done()


def test_a_graph_replays_and_the_pool_is_steady(backend, nn):
    rms_norm, x, weight = nn.op("rms_norm").on(backend), backend.zeros([8, 64]), draw(64)
    there = backend.upload(weight)

    def twice():
        return rms_norm(rms_norm(x, there), there)

    twice()
    before = backend.memory().get("driver_allocations")
    try:
        y, graph = backend.capture(twice)
        replay = graph.replay
    except NotImplementedError:
        assert backend.name != "cuda"
        y = twice()
        replay = lambda: backend.copy(twice(), y)  # noqa: E731
    for values in draw(2, 8, 64):
        backend.copy(values, x)
        replay()
        assert_allclose(
            backend.download(y), normalised(normalised(values, weight), weight), rtol=1e-4
        )
    assert backend.memory().get("driver_allocations") == before
