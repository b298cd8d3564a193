"""Ops, plugins and backends."""

import inspect
import pydoc
import shutil

import numpy as np
import pytest
import torch

import opdock

X = np.random.default_rng(0).normal(size=(3, 8)).astype("float32")
WEIGHT = np.linspace(1, 2, 8, dtype="float32")


def rms_norm(x, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * WEIGHT


class Standard:
    """An array of a library that follows the array API standard."""

    def __init__(self, inner):
        self.inner = np.from_dlpack(inner)
        self.__dlpack_device__ = self.inner.__dlpack_device__

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)

    def __array_namespace__(self):
        return Standard

    @staticmethod
    def from_dlpack(tensor):
        return Standard(tensor)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, opdock.Tensor, Standard])
def test_an_op_returns_the_kind_of_array_that_it_was_given(nn, wrap):
    y = opdock.ops.nn.rms_norm(wrap(X), wrap(WEIGHT))
    assert type(y) is type(wrap(X))
    np.testing.assert_allclose(np.from_dlpack(y), rms_norm(X), rtol=1e-5)


def test_names_strides_and_given_outputs(nn):
    op, y = opdock.ops.nn.rms_norm, np.zeros((8, 3), "float32").T
    assert op(X[::-1], eps=1, weight=WEIGHT, y=y) is y
    np.testing.assert_allclose(y, rms_norm(X[::-1], 1), rtol=1e-5)
    y = np.zeros_like(X)
    assert op(X, WEIGHT, 2.0, y) is y
    np.testing.assert_allclose(y, rms_norm(X, 2), rtol=1e-5)
    assert op(X, WEIGHT, 2.0, None).flags.writeable


def test_no_outputs_and_several(probes):
    x = torch.zeros(2)
    assert opdock.ops.probes.bump(x, 2) is None
    assert x.tolist() == [2, 2]
    same, twice = opdock.ops.probes.blank(x, to=torch.bfloat16)
    assert (same.dtype, twice.dtype, twice.shape) == (torch.float32, torch.bfloat16, (4,))


def test_a_wrong_call_is_explained(nn):
    with pytest.raises(ValueError, match=r"`weight` has shape \[4\], but `x` makes D = 8"):
        opdock.ops.nn.rms_norm(X, WEIGHT[:4])
    with pytest.raises(ValueError, match="overlaps"):
        opdock.ops.nn.rms_norm(X, WEIGHT, 1.0, X)
    with pytest.raises(TypeError, match="`eps`"):
        opdock.ops.nn.rms_norm(X, WEIGHT, esp=1)
    with pytest.raises(AttributeError, match="rms_norm"):
        opdock.ops.nn.rms_nrom  # noqa: B018
    with pytest.raises(AttributeError, match="no plugin `mm`.*nn"):
        opdock.ops.mm  # noqa: B018


def test_introspection_tells_the_truth(nn, probes):
    op = opdock.ops.nn.rms_norm
    assert op is nn.op("rms_norm") is opdock.get_op("nn.rms_norm")
    assert {"nn", "probes"} <= set(dir(opdock.ops))
    assert dir(opdock.ops.probes) == ["blank", "bump", "same"]
    signature = "(x: Tensor, weight: Tensor, eps: float = 1e-06, y: Tensor | None = None) -> Tensor"
    assert str(inspect.signature(op)) == signature
    assert op.schema in repr(op)
    assert op.schema in pydoc.render_doc(op)
    assert op.backward.name == "nn.rms_norm_backward"
    assert [param.dtypes for param in op.inputs] == [["float32", "float64"]] * 2 + [[]]


def test_inference(probes):
    op, cuda = opdock.ops.probes.blank, opdock.Device("cuda:0")
    assert op.infer(((3,), "int8", "cuda:0"))[1] == ((6,), opdock.DType("int32"), cuda)
    assert op.infer_symbolic({"x": ["n"]}) == [["n"], ["2 * n"]]


def test_reloading_and_uninstalling(tmp_path):
    def build(number):
        source = f"""#include <opdock.h>
            OPDOCK_MANIFEST("format = 1\\nname = 'live'\\nversion = '1.0.{number}'\\n"
                "[[op]]\\nschema = 'op(x: T) -> ()'\\nkernels = {{ cpu = 'f' }}");
            OPDOCK_EXPORT(f) {{ *result = opdock_int({number}); return 0; }}"""
        return shutil.copy(opdock.build_source(source), tmp_path / "live.so")

    plugin = opdock.install(build(1), reloadable=True)
    function, namespace = plugin.function("f"), opdock.ops.live
    assert (function(), namespace.op.version) == (1, "1.0.1")
    build(2)
    opdock.reload("live")
    assert (function(), namespace.op.version) == (2, "1.0.2")
    assert plugin in opdock.plugins()
    opdock.uninstall("live")
    assert not hasattr(opdock.ops, "live")
    assert not hasattr(namespace, "op")
    with pytest.raises(LookupError, match="uninstalled"):
        function()


@pytest.mark.parametrize("config", ["cpu:threads=1", "opencl:0"])
def test_an_op_runs_on_a_backend(nn, config):
    backend = opdock.backend(config)
    op = opdock.ops.nn.rms_norm.on(backend)
    assert backend.supports(op)
    y = op(backend.upload(X), backend.upload(WEIGHT))
    assert y.device == backend.device
    np.testing.assert_allclose(np.asarray(backend.download(y)), rms_norm(X), rtol=1e-5)
    assert backend.stats()["nn.rms_norm"][0] == 1
    assert np.asarray(backend.download(backend.zeros([2], "int8"))).tolist() == [0, 0]


def test_an_op_keeps_its_setting_on_a_backend(nn):
    op = opdock.ops.nn.rms_norm.on(opdock.backend("cpu"))
    op.release_gil = False
    assert op.on(opdock.backend("cpu")).release_gil is False


def test_both_device_backends_are_inside():
    assert {"cpu", "cuda", "opencl"} <= set(opdock.backends())
    with pytest.raises(LookupError, match="opencl"):
        opdock.backend("opencll")
