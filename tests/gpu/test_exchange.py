"""Arrays go to and from PyTorch, JAX and CuPy, while their streams or ours are busy."""

import contextlib

import numpy
import pytest
import torch
from conftest import lacks
from numpy.testing import assert_allclose

import opdock

X = numpy.tile(numpy.array([3, -3], "float32"), (2048, 2048))
WEIGHT = numpy.full(4096, 2, "float32")
EXPECTED = X[:, :2] * 2 / 3


@pytest.fixture(scope="module")
def ours(device):
    return opdock.backend(device)


@pytest.fixture(scope="module")
def rms_norm(nn, ours):
    op = nn.op("rms_norm")
    # Compiling takes long enough to hide a wrong stream.
    op(ours.upload(X), ours.upload(WEIGHT))
    return op


@pytest.fixture
def late_result(ours, rms_norm, device):
    """Gives a tensor of ours whose values come only after much work on our stream."""

    def queue():
        x, weight, y = ours.upload(X), ours.upload(WEIGHT), ours.zeros(X.shape)
        for _ in range(500 if device == "cuda" else 1):
            rms_norm(x, weight)
        return rms_norm(x, weight, y=y)

    return queue


def test_a_direct_call_is_on_pytorchs_stream(device, busy, rms_norm):
    values, weight = torch.from_numpy(X).to(device), torch.from_numpy(WEIGHT).to(device)
    x = torch.zeros_like(values)
    with busy():
        y = rms_norm(x.copy_(values).T.contiguous().T, weight)
        assert_allclose(y[:, :2].tolist(), EXPECTED, rtol=1e-5)
    y.resize_(2 * y.numel())


def test_our_tensors_mix_with_pytorchs(device, busy, ours, rms_norm, late_result):
    values, weight = torch.from_numpy(X).to(device), ours.upload(WEIGHT)
    x, y = torch.zeros_like(values), ours.zeros(X.shape)
    with busy():
        rms_norm(x.copy_(values), weight, y=y)
    assert_allclose(numpy.asarray(ours.download(y))[:, :2], EXPECTED, rtol=1e-5)
    with torch.get_device_module(device).stream(torch.get_device_module(device).Stream()):
        assert_allclose(torch.from_dlpack(late_result())[:, :2].cpu(), EXPECTED, rtol=1e-5)


def test_jax(device, rms_norm, late_result):
    import jax

    place = jax.devices(device)[0]
    assert_allclose(jax.numpy.from_dlpack(late_result())[:, :2], EXPECTED, rtol=1e-5)
    # Each step turns the signs over, so an early read sees other values.
    slowly = jax.jit(
        lambda x: jax.lax.fori_loop(0, 400 if device == "cuda" else 2, lambda _, x: -x, x)
    )
    y = rms_norm(slowly(jax.device_put(X, place)), jax.device_put(WEIGHT, place))
    assert isinstance(y, jax.Array)
    assert_allclose(y[:, :2], EXPECTED, rtol=1e-5)


def test_cupy_or_numpy(device, rms_norm, late_result):
    arrays, stream, to_host = numpy, contextlib.nullcontext(), numpy.asarray
    if device == "cuda":
        try:
            import cupy as arrays
        except ImportError:
            lacks(device, "CuPy is not installed")
        stream, to_host = arrays.cuda.Stream(non_blocking=True), arrays.asnumpy
    with stream:
        assert_allclose(to_host(arrays.from_dlpack(late_result())[:, :2]), EXPECTED, rtol=1e-5)
        x, y = arrays.asarray(X).copy(), arrays.zeros(X.shape, "float32")
        for _ in range(400 if device == "cuda" else 2):
            x *= -1
        rms_norm(x, arrays.asarray(WEIGHT), y=y)
        assert_allclose(to_host(y[:, :2]), EXPECTED, rtol=1e-5)


def test_a_copy_is_asked_for_by_dlpack(ours):
    assert (
        numpy.from_dlpack(ours.upload(WEIGHT), device="cpu", copy=True).tolist() == WEIGHT.tolist()
    )
