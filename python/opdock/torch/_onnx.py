"""An operator as a node of its plugin's domain, while `torch.onnx.export` traces it."""

import struct
from collections.abc import Sequence
from typing import Any

import torch

from opdock import _native
from opdock._adapters import items, short_name
from opdock._native import Param
from opdock.torch import _fake
from opdock.torch._operator import Operator, name_of


def node(operator: Operator, values: Sequence[Any]) -> Any:
    op, arguments = operator.current(), operator.bind(values)

    def refuse(reason: str) -> RuntimeError:
        return RuntimeError(f"{op.name} cannot be exported to ONNX: {reason}")

    if reason := _native.onnx_refusal(op) or (op.bounds and "the data decides its sizes"):
        raise refuse(str(reason))
    inputs: list[Any] = []
    attributes = {}
    for param in operator.inputs:
        value = arguments[param.name]
        if param.type == "tensor":
            inputs += value if param.is_list else [value]
        elif items(param, value):
            attributes[param.name] = _attribute(param, value)
        elif value != (None if param.default is None else items(param, param.default)):
            raise refuse(f"`{param.name}` is {value}, which no attribute can be")
    while inputs and inputs[-1] is None:
        inputs.pop()

    written = [arguments[operator.inputs[at].name] for at in operator.written]
    described: list[Any] = [None if it is None else (it.shape, it.dtype) for it in written]
    described += _fake.describe(operator, arguments)
    given = [it for it in described if it]
    if None in described[: len(given)] or not given:
        raise refuse("an output that this call leaves out is not among the last")
    results = torch.onnx.ops.symbolic_multi_out(
        f"{op.plugin}::{short_name(op)}",
        inputs,
        attributes,
        dtypes=[it[1] for it in given],
        shapes=[list(it[0]) for it in given],
        version=1,
    )
    for tensor, result in zip(written, results, strict=False):
        if tensor is not None:
            tensor.copy_(result)
    return operator.pack([*results, *[None] * len(described)][len(written) : len(described)])


def _attribute(param: Param, value: Any) -> Any:
    values = items(param, value)
    if param.type == "float":
        # ONNX's floats have 32 bits, so any other is written as text.
        fits = all(
            abs(it) < 1e38 and struct.unpack("f", struct.pack("f", it))[0] == it for it in values
        )
        values = [float(it) if fits else repr(float(it)) for it in values]
    elif param.type in ("int", "seed", "bool"):
        values = [int(it) for it in values]
    else:
        values = [name_of(it) if param.type == "dtype" else str(it) for it in values]
    return values if param.is_list else values[0]
