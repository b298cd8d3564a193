"""Operators under `torch.func`, whose transforms know how to nest a `torch.autograd.Function`."""

from collections.abc import Sequence
from typing import Any

import torch

from opdock.torch import _autocast, _autograd
from opdock.torch._autograd import Call
from opdock.torch._operator import Operator


def call(operator: Operator, *values: Any) -> Any:
    # The casts must be outside the function, for the backward op to get the same dtypes.
    for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
        values = tuple(_autocast.cast(operator, device, values))
    # An empty draw, which uses no randomness, makes `vmap` apply its `randomness` setting.
    draws = [torch.rand(0)] if operator.is_random else []
    return _autograd.record(_Transformed, operator, values, *draws)


class _Transformed(torch.autograd.Function):
    @staticmethod
    def forward(call: Call, *tensors: torch.Tensor) -> Any:
        return call.operator(call.values(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Any]) -> None:
        _autograd.save(ctx, inputs[0], inputs[1:], output)

    backward = staticmethod(_autograd.gradients)
    jvp = staticmethod(_autograd.tangents)

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], call: Call, *tensors: torch.Tensor) -> Any:
        """One call for each item: a schema's `...` does not say that its axes are independent."""
        batch = list(zip(tensors, axes[1:], strict=True))
        _check_mappable(call, batch, info.randomness)
        outputs = _for_each(call, batch, info.batch_size) if info.batch_size else _none(call, batch)
        return outputs, tuple(None if output is None else 0 for output in outputs)


_Batch = list[tuple[torch.Tensor, int | None]]


def _check_mappable(call: Call, batch: _Batch, randomness: str) -> None:
    name = call.op.name
    if call.op.bounds:
        raise RuntimeError(f"{name} cannot run under `vmap`: the data decides its sizes")
    if call.operator.is_random and randomness != "different":
        raise RuntimeError(f'{name} is not pure, so `vmap` needs `randomness="different"`')
    for param, (_, axis) in zip(call.owners(), batch, strict=False):
        if param.is_written and axis is None:
            raise RuntimeError(f"{name} writes `{param.name}`, so `vmap` must batch that too")


def _for_each(call: Call, batch: _Batch, count: int) -> tuple[Any, ...]:
    def item(at: int) -> list[torch.Tensor]:
        return [tensor if axis is None else tensor.select(axis, at) for tensor, axis in batch]

    each = zip(*(call.operator(call.values(item(at))) for at in range(count)), strict=True)
    return tuple(None if outputs[0] is None else torch.stack(outputs) for outputs in each)


def _none(call: Call, batch: _Batch) -> tuple[Any, ...]:
    """The outputs for an empty batch."""

    def item(tensor: torch.Tensor, axis: int | None) -> torch.Tensor:
        shape = [size for at, size in enumerate(tensor.shape) if at != axis]
        return torch.empty(shape, dtype=tensor.dtype, device="meta")

    outputs = call.operator(call.values([item(*pair) for pair in batch]))
    # Any gradient through them is zero, but the graph must still reach the inputs.
    zero: Any = sum(tensor.flatten()[:0].sum() for tensor, _ in batch)
    return tuple(
        None if it is None else zero.to(it.dtype).expand(0, *it.shape).clone() for it in outputs
    )
