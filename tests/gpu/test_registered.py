"""A plugin that is built on the spot, as ops of PyTorch and JAX."""

import pytest
import torch
from torch.testing import assert_close

import opdock.torch


@pytest.fixture(scope="module")
def model(nn, square, device):
    """It has a strided input, and kernels from both `nvcc` and NVRTC."""
    rms_norm, squared = opdock.torch.register(nn).rms_norm, opdock.torch.register(square).square
    weight = torch.linspace(1, 2, 64, device=device)

    def plain(x):
        return torch.nn.functional.rms_norm(x.T.square(), [64], weight, 1e-6)

    return lambda x: rms_norm(squared(x.T), weight), plain


def test_gradients_in_pytorch_on_a_busy_stream(square, device, busy):
    squared, values = opdock.torch.register(square).square, torch.randn(300, 7, device=device)
    squared(values.T)
    with busy():
        x = values.clone().requires_grad_()
        y = squared(x.T)
        y.sum().backward()
        assert_close((y, x.grad), (values.T.square(), 2 * values))


def test_gradients_in_jax(square, device):
    import jax

    import opdock.jax

    squared = opdock.jax.register(square).square
    x = jax.device_put(jax.numpy.arange(1000.0) / 8, jax.devices(device)[0])
    assert jax.jit(jax.grad(lambda x: squared(x + 1).sum()))(x).tolist() == (2 * x + 2).tolist()


def test_pytorchs_graph_captures_ops(model, device):
    (ours, plain), x = model, torch.randn(64, 5, device=device)
    y = ours(x)
    replay = lambda: y.copy_(ours(x))  # noqa: E731
    if device == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = ours(x)
        replay = graph.replay
    for _ in range(2):
        x.normal_()
        replay()
        assert_close(y, plain(x))


def test_compiled_to_reduce_overhead(model, device):
    ours, plain = model
    compiled = torch.compile(ours, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        x = torch.randn(64, 5, device=device)
        assert_close(compiled(x), plain(x))
