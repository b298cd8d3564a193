"""One built file gives the same answers and gradients in PyTorch, JAX, ONNX Runtime and candle."""

import subprocess

import jax
import numpy
import onnxruntime
import pytest
import torch
from conftest import ROOT
from numpy.testing import assert_array_equal
from onnx import helper
from pages import blocks

import opdock
import opdock.jax
import opdock.onnx
import opdock.torch

pytestmark = pytest.mark.filterwarnings("ignore:llm.* is left out")


class Draws:
    """Seeded inputs for each op. In the first case, every size that may be zero is."""

    def __init__(self, seed):
        self.random, self.seed = numpy.random.default_rng(seed), seed
        self.dtype = "f8" if seed % 2 else "f4"

    def size(self, least=0):
        return int(self.random.integers(least, 12)) if self.seed else least

    def sizes(self):
        return [self.size() for _ in range(self.random.integers(0, 3) if self.seed else 2)]

    def floats(self, *shape, dtype=None):
        return self.random.standard_normal(shape).astype(dtype or self.dtype)

    def singles(self, *shape):
        return self.floats(*shape, dtype="f4")

    def rms_norm(self):
        width = self.size(least=int(self.seed < 2))
        return {"x": self.floats(*self.sizes(), width), "weight": self.floats(width)}

    def rms_norm_backward(self):
        inputs = self.rms_norm()
        return {"grad_y": self.floats(*inputs["x"].shape), **inputs}

    def softmax(self):
        return {"x": self.floats(*self.sizes(), self.size())}

    def matmul(self):
        inner = self.size()
        return {"a": self.floats(self.size(), inner), "b": self.floats(inner, self.size())}

    def embed(self):
        table = self.singles(self.size(1), self.size(1))
        return {"table": table, "ids": self.random.integers(len(table), size=self.size())}

    def linear(self):
        inner = self.size(1)
        return {"x": self.singles(self.size(1), inner), "weight": self.singles(self.size(), inner)}

    def attend(self):
        count, groups, width, cache = self.size(), self.size(1), self.size(1), (3, 4)
        return {
            "q": self.singles(count, 2 * groups, width),
            "keys": self.singles(*cache, groups, width),
            "values": self.singles(*cache, groups, width),
            "pages": self.random.integers(3, size=(2, 2)),
            "starts": numpy.array([0, count // 2, count]),
            "positions": self.random.integers(8, size=count),
        }

    def sample(self):
        return {"logits": self.singles(self.size(), self.size(1))}


def cases(name):
    return [getattr(Draws(seed), name)() for seed in range(6)]


def as_list(results):
    return [numpy.asarray(it) for it in (results if isinstance(results, tuple) else [results])]


def in_onnx_runtime(plugin, op, inputs):
    outputs = [f"out_{param.name}" for param in op.outputs]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(it.dtype), it.shape)
        for name, it in inputs.items()
    ]
    node = helper.make_node(op.name.partition(".")[2], list(inputs), outputs, domain=plugin.name)
    graph = helper.make_graph(
        [node], "test", declared, list(map(helper.make_empty_tensor_value_info, outputs))
    )
    versions = [helper.make_opsetid("", 21), helper.make_opsetid(plugin.name, 1)]
    model = helper.make_model(graph, opset_imports=versions, ir_version=10)
    options = onnxruntime.SessionOptions()
    opdock.onnx.register(options, plugin)
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


@pytest.fixture(scope="module")
def candle():
    command = ["cargo", "build", "--quiet", "--locked", "--examples", "--target-dir=target"]
    subprocess.run(command, cwd=ROOT / "adapters/candle", check=True)
    return ROOT / "adapters/candle/target/debug/examples/run"


def test_the_manuals_example_for_candle(candle, nn_path, tmp_path):
    (code,) = blocks("docs/frameworks.md", "rust")
    assert (ROOT / "adapters/candle/examples/manual.rs").read_text().endswith(code)
    (tmp_path / "libnn.so").symlink_to(nn_path)
    subprocess.run([candle.with_name("manual")], cwd=tmp_path, check=True)


@pytest.fixture
def in_candle(candle, tmp_path):
    def run(plugin, name, all_inputs):
        files = [(tmp_path / f"{at}.npz", tmp_path / f"{at}.out") for at in range(len(all_inputs))]
        for (file, _), inputs in zip(files, all_inputs, strict=True):
            numpy.savez(file, **inputs)
        subprocess.run([candle, plugin.path, name, *sum(files, ())], check=True)
        return [dict(numpy.load(results)) for _, results in files]

    return run


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


OPS = [("nn", name) for name in ("rms_norm", "rms_norm_backward", "softmax", "matmul")]
OPS += [("llm", name) for name in ("embed", "linear", "attend", "sample")]


@pytest.mark.parametrize(("plugin", "name"), OPS)
def test_answers_agree(request, in_candle, plugin, name):
    plugin = request.getfixturevalue(plugin)
    op, all_inputs = opdock.get_op(f"{plugin.name}.{name}"), cases(name)
    in_torch = getattr(opdock.torch.register(plugin), name)
    in_jax = jax.jit(getattr(opdock.jax.register(plugin), name))
    sizes = set()
    for inputs, saved in zip(all_inputs, in_candle(plugin, name, all_inputs), strict=True):
        expected = as_list(op(**inputs))
        sizes.add(min(expected[0].size, 1))
        for results in (
            as_list(in_torch(*map(torch.from_numpy, inputs.values()))),
            as_list(in_jax(**inputs)),
            in_onnx_runtime(plugin, op, inputs),
            [saved[param.name] for param in op.outputs],
        ):
            for ours, direct in zip(results, expected, strict=True):
                assert_array_equal(ours, direct, strict=True)
    assert sizes == {0, 1}


def test_gradients_agree(nn, ops, in_candle):
    all_inputs = cases("rms_norm_backward")
    for inputs, saved in zip(all_inputs, in_candle(nn, "rms_norm", all_inputs), strict=True):
        grad_y, *primals = inputs.values()
        leaves = [torch.from_numpy(it).requires_grad_() for it in primals]
        in_torch = torch.autograd.grad(ops.rms_norm(*leaves), leaves, torch.from_numpy(grad_y))
        in_jax = jax.vjp(opdock.jax.register(nn).rms_norm, *primals)[1](grad_y)
        plain = torch.nn.functional.rms_norm(leaves[0], leaves[1].shape, leaves[1], 1e-6)
        expected = torch.autograd.grad(plain, leaves, torch.from_numpy(grad_y))
        torch.testing.assert_close(in_torch, expected, atol=1e-4, rtol=1e-4)
        for others in in_jax, (saved["grad_x"], saved["grad_weight"]):
            for theirs, ours in zip(as_list(others), as_list(in_torch), strict=True):
                assert_array_equal(theirs, ours, strict=True)


@pytest.mark.parametrize(("plugin", "name"), OPS)
def test_pytorch_finds_no_fault(request, plugin, name):
    operator = getattr(opdock.torch.register(request.getfixturevalue(plugin)), name)
    for inputs in cases(name)[:2]:
        tensors = [
            torch.from_numpy(it).requires_grad_(name == "rms_norm") for it in inputs.values()
        ]
        assert set(torch.library.opcheck(operator, tensors).values()) == {"SUCCESS"}
