"""Ops as custom ops of ONNX Runtime, and PyTorch models that are exported to them."""

import math
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import onnxruntime
import pytest
import torch
from conftest import cargo_library
from numpy.testing import assert_allclose
from onnx import TensorProto, helper

import opdock
import opdock.onnx

pytestmark = pytest.mark.filterwarnings("ignore:adapted.* is left out")
onnxruntime.set_default_logger_severity(4)


def start(plugin, model):
    options = onnxruntime.SessionOptions()
    opdock.onnx.register(options, plugin)
    return onnxruntime.InferenceSession(model, options)


def session(plugin, op, inputs, outputs=("y",), shapes=None, **attributes):
    """One node. `inputs` has a name and an array for each of its inputs, or `""` and `None`."""
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(it.dtype), (shapes or {}).get(name, it.shape)
        )
        for name, it in inputs.items()
        if name
    ]
    node = helper.make_node(op, list(inputs), outputs, domain=plugin.name, **attributes)
    results = [
        helper.make_tensor_value_info(name, TensorProto.DOUBLE, shapes[name])
        if name in (shapes or {})
        else helper.make_empty_tensor_value_info(name)
        for name in outputs
    ]
    versions = [helper.make_opsetid("", 21), helper.make_opsetid(plugin.name, 1)]
    graph = helper.make_graph([node], "test", declared, results)
    model = helper.make_model(graph, opset_imports=versions, ir_version=10)
    return start(plugin, model.SerializeToString())


def run(plugin, op, inputs, outputs=("y",), **attributes):
    results = session(plugin, op, inputs, outputs, **attributes)
    return [it.tolist() for it in results.run(None, {k: v for k, v in inputs.items() if k})]


def inferred(session):
    return [(it.type, it.shape) for it in session.get_outputs()]


X = numpy.array([1.0, -1.0, 3.0])


def test_types_and_shapes_are_inferred(nn, adapted):
    inputs = {"a": numpy.ones((2, 3), "f4"), "b": numpy.ones((3, 4), "f4")}
    product = session(nn, "matmul", inputs, shapes={"a": ["batch", 3]})
    assert inferred(product) == [("tensor(float)", ["batch", 4])]
    assert inferred(session(adapted, "zeros", {}, n=3, to="int8")) == [("tensor(int8)", [6])]
    assert inferred(session(adapted, "zeros", {}, n=1)) == [("tensor(float)", [2])]
    assert run(adapted, "zeros", {}, n=1, to=TensorProto.BOOL) == [[False, False]]
    [(_, [first]), (_, [second])] = inferred(session(adapted, "positives", {"x": X}, ["at", "y"]))
    assert first == second and isinstance(first, str)


def test_an_unknown_rank_is_not_taken_for_a_scalar(adapted):
    graph = helper.make_graph(
        [
            helper.make_node("same", ["x"], ["y"], domain="adapted"),
            helper.make_node("Shape", ["y"], ["s"]),
        ],
        "test",
        [helper.make_tensor_value_info("x", TensorProto.DOUBLE, None)],
        [helper.make_empty_tensor_value_info("s")],
    )
    versions = [helper.make_opsetid("", 21), helper.make_opsetid("adapted", 1)]
    model = helper.make_model(graph, opset_imports=versions, ir_version=10)
    assert start(adapted, model.SerializeToString()).run(None, {"x": X})[0].tolist() == [3]


def test_attributes_arrive_exactly(adapted):
    assert run(adapted, "echo", {}) == [[3, 0.1, math.inf, 1, -1, 3, 3, 0, 0]]
    given = {"k": -4, "scale": "0.3", "limit": 2, "flag": 0, "lambda": 0.5, "mode": "é"}
    given |= {"axes": [7], "words": ["ab", "c"], "seed": -9}
    assert run(adapted, "echo", {}, **given) == [[-4, 0.3, 2, 0, 0.5, 2, 7, 3, -9]]


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"k": 1.5}, "`k`: expected int"),
        ({"k": [1]}, "`k`: expected int"),
        ({"axes": [0.5]}, "`axes`: item 0: expected int"),
        ({"axes": ["a"]}, "`axes`: item 0: expected int"),
        ({"flag": 2}, "`flag`: a bool is 0 or 1"),
        ({"scale": "much"}, "is not a number"),
        ({"scale": helper.make_tensor("t", TensorProto.FLOAT, [], [1])}, "it is a tensor"),
    ],
)
def test_an_attribute_of_another_type_is_not_taken_for_absent(adapted, attributes, message):
    with pytest.raises(Exception, match=message):
        session(adapted, "echo", {}, **attributes)


def test_optional_and_variadic_inputs(adapted):
    assert run(adapted, "sum_of", {"x": X, "": None}) == [X.tolist()]
    assert run(adapted, "sum_of", {"x": X, "": None, "a": X, "b": X}) == [(3 * X).tolist()]
    assert run(adapted, "sum_of", {"x": X, "bias": X}) == [(2 * X).tolist()]


def test_a_node_names_the_optional_outputs_that_it_wants(adapted):
    assert_allclose(run(adapted, "waves", {"x": X}, ["sin", "cos"]), [numpy.sin(X), numpy.cos(X)])
    assert len(run(adapted, "waves", {"x": X}, ["sin", "cos"], want_sign=1)) == 2
    assert run(adapted, "waves", {"x": X}, ["sin", "cos", "sign"], want_sign=1)[2] == [1, 0, 1]
    with pytest.raises(Exception, match="gives `sign` only if want_sign"):
        run(adapted, "waves", {"x": X}, ["sin", "cos", "sign"])
    inputs = dict.fromkeys("abcd", X)
    assert run(adapted, "waves_backward", inputs, ["cos"]) == [(X * X).tolist()]
    assert run(adapted, "waves_backward", inputs, ["cos", "grad"])[1] == [0, 0, 0]


def test_a_written_input_is_an_output(adapted):
    total = numpy.ones(3)
    assert run(adapted, "add_to", {"total": total, "x": X}) == [[2, 0, 4]]
    assert total.tolist() == [1, 1, 1]


def test_sizes_that_the_data_decides(adapted):
    assert run(adapted, "positives", {"x": X}, ["at", "value"]) == [[0, 2], [1, 3]]
    assert run(adapted, "positives", {"x": -abs(X)}, ["at", "value"]) == [[], []]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "float16"])
def test_a_dtype_variable_takes_any_type(adapted, dtype):
    x = numpy.array([[1, 0]], dtype)
    [y] = session(adapted, "same", {"x": x}).run(None, {"x": x})
    assert (y.dtype, y.tolist()) == (x.dtype, x.tolist())


def test_errors_name_their_cause(nn, adapted):
    with pytest.raises(Exception, match="IndexError: adapted.checked: item 1 is negative"):
        run(adapted, "checked", {"x": X})
    with pytest.raises(Exception, match=r"`weight` has shape \[2\]"):
        run(nn, "rms_norm", {"x": X, "weight": X[:2]})
    with pytest.raises(Exception, match="its kernel kept `x`"):
        run(adapted, "keep", {"x": X})
    with pytest.raises(TypeError, match="expected an `onnxruntime.SessionOptions`, but got Plugin"):
        opdock.onnx.register(nn, nn)


def test_what_onnx_cannot_express_is_refused_with_the_reason(adapted):
    reasons = {
        "guard": "it gives and writes nothing",
        "add_to_each": "`totals` is both variadic and written",
        "opaque": "`w` is an object",
    }
    with pytest.warns(UserWarning) as warnings:
        opdock.onnx.register(onnxruntime.SessionOptions(), adapted)
    expected = {f"adapted.{name} is left out: {reason}" for name, reason in reasons.items()}
    assert {str(it.message) for it in warnings} == expected
    for name, reason in reasons.items():
        with pytest.raises(Exception, match=reason):
            session(adapted, name, {"x": X}, ["y"], shapes={"y": [3]})


def test_an_impure_op_is_neither_folded_nor_merged(adapted):
    nodes = [helper.make_node("draw", ["x"], [name], domain="adapted") for name in "ab"]
    constant = helper.make_tensor("x", TensorProto.DOUBLE, [1], [0])
    outputs = [helper.make_empty_tensor_value_info(name) for name in "cd"]
    nodes += [helper.make_node("Neg", [a], [b]) for a, b in ("ac", "bd")]
    versions = [helper.make_opsetid("", 21), helper.make_opsetid("adapted", 1)]
    graph = helper.make_graph(nodes, "test", [], outputs, [constant])
    model = helper.make_model(graph, opset_imports=versions, ir_version=10)
    draws = start(adapted, model.SerializeToString())
    assert len({it.item() for _ in range(2) for it in draws.run(None, {})}) == 4


def test_threads_share_a_session(adapted):
    inputs = [numpy.full(4096, float(it)) for it in range(4)]
    shared = session(adapted, "running_sum", {"x": inputs[0]})
    with ThreadPoolExecutor(4) as pool:
        ends = pool.map(lambda x: {shared.run(None, {"x": x})[0][-1] for _ in range(100)}, inputs)
        assert list(ends) == [{4096 * it} for it in range(4)]


def test_sessions_follow_reloads(rebuilt):
    schema, inputs = "add(x: float32[1]) -> (y: float32[1])", {"x": numpy.zeros(1, "f4")}
    held = session(rebuilt("served", [schema], "F(1)[0] = 1"), "add", inputs)
    assert held.run(None, inputs) == [1]
    rebuilt("served", [schema], "F(1)[0] = 7")
    assert held.run(None, inputs) == [7]
    plugin = rebuilt("served", [schema.replace("y: float32[1]", "y: float32[2]")], "F(1)[1] = 3")
    with pytest.raises(Exception, match="has changed since it was registered"):
        held.run(None, inputs)
    assert run(plugin, "add", inputs) == [[0, 3]]


def test_a_program_without_python_loads_the_adapter(nn_path, adapted_path, tmp_path):
    nodes = [
        helper.make_node("softmax", ["x"], ["shares"], domain="nn"),
        helper.make_node("running_sum", ["shares"], ["y"], domain="adapted"),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["n"]) for name in "xy")
    versions = [helper.make_opsetid(*it) for it in [("", 21), ("nn", 1), ("adapted", 1)]]
    graph = helper.make_graph(nodes, "test", [x], [y])
    model = helper.make_model(graph, opset_imports=versions, ir_version=10)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    adapter = cargo_library("adapters/onnxruntime")
    [runtime] = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")

    def run(plugins):
        program = adapter.parent / "examples/session"
        command = [program, runtime, adapter, plugins, tmp_path / "model.onnx", *"7777"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert run(f"{nn_path}:{adapted_path}").stdout == "[0.25, 0.5, 0.75, 1.0]\n"
    assert "first set the session's config entry `opdock.plugins`" in run("").stderr
    assert "missing.so" in run(f"{nn_path}:{tmp_path}/missing.so").stderr


class Model(torch.nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3).double()
        self.weight = torch.nn.Parameter(torch.randn(3).double())
        self.run = forward
        self.eval()

    def forward(self, x):
        return self.run(self, x)


def export(model, x):
    shapes = ({0: torch.export.Dim("batch")},)
    program = torch.onnx.export(model, (x,), dynamic_shapes=shapes, verbose=False)
    return program.model_proto.SerializeToString()


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_a_pytorch_model_is_exported(nn, adapted, ops, hard):
    def forward(self, x):
        y = ops.rms_norm(self.linear(x), self.weight, eps=0.1)
        total = y.sum(1)
        hard.add_to(total, hard.sum_of(x[:, 0], None, [x[:, 1], hard.waves(x[:, 2])[1]]))
        return ops.softmax(y), total, hard.echo(mode="abc", words=["d"])

    model, options = Model(forward), onnxruntime.SessionOptions()
    opdock.onnx.register(options, nn)
    opdock.onnx.register(options, adapted)
    exported = onnxruntime.InferenceSession(export(model, torch.randn(2, 3).double()), options)
    x = torch.randn(5, 3).double()
    for theirs, ours in zip(exported.run(None, {"x": x.numpy()}), model(x), strict=True):
        assert_allclose(theirs, ours.detach(), rtol=1e-12)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_an_effect_is_not_lost_in_an_export(hard):
    model = Model(lambda self, x: (hard.guard(x[:, 0]), x + 1)[1])
    with pytest.raises(Exception, match="cannot be exported to ONNX: it gives and writes nothing"):
        export(model, torch.ones(2, 3).double())
