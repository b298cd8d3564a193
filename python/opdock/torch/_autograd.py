"""Gradients. PyTorch takes any that an operator does not give for zero, so each has a guard."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from opdock import _native
from opdock._adapters import backward_of, check_gradients_taken, missing_gradient
from opdock.torch import _onnx
from opdock.torch._operator import Operator, map_tensors, tensors_in


def guard(operator: Operator, below: Any) -> Callable[..., Any]:
    """The operator's kernel for the Autograd key. Most calls only pass through, so it is lean."""
    redispatch = operator.overload.redispatch
    is_grad_enabled, any_requires_grad = torch.is_grad_enabled, torch._C._any_requires_grad
    is_exporting, is_random = torch.compiler.is_exporting, operator.is_random

    def kernel(keys: Any, *values: Any) -> Any:
        if is_exporting() and torch.onnx.is_in_onnx_export():
            return _onnx.node(operator, values)
        if is_random:
            _check_not_recomputed(operator)
        if (is_grad_enabled() and any_requires_grad(*values)) or (
            forward_ad._current_level >= 0 and _any_has_tangent(values)
        ):
            return record(Recorded, operator, values)
        try:
            return redispatch(keys & below, *values)
        except (RuntimeError, ValueError) as error:
            if original := _native.torch_exception(str(error)):
                raise original from original.__cause__
            raise

    return kernel


def count_writes(operator: Operator, below: Any, keys: Any, *values: Any) -> Any:
    """Lets autograd notice that a tensor which it has saved is changed."""
    written = [values[at] for at in operator.written if at < len(values)]
    torch.autograd.graph.increment_version(tensors_in(written))
    return operator.overload.redispatch(keys & below, *values)


def _any_has_tangent(values: Sequence[Any]) -> bool:
    return any(forward_ad.unpack_dual(it).tangent is not None for it in tensors_in(values))


def _check_not_recomputed(operator: Operator) -> None:
    if torch.is_grad_enabled() and torch._C._current_graph_task_id() != -1:
        raise RuntimeError(
            f"{operator.op.name} is not pure, so a backward pass cannot compute it again: "
            "keep it out of `checkpoint`"
        )


def _is_differentiable(tensor: torch.Tensor | None) -> bool:
    return tensor is not None and (tensor.is_floating_point() or tensor.is_complex())


def _no_forward_mode(name: str) -> RuntimeError:
    return RuntimeError(
        f"{name} has no forward-mode derivative: "
        "call it directly, in a `torch.autograd.Function` that has a `jvp`"
    )


class Call:
    """A call without its tensors, since a `Function` sees only those that are its own arguments."""

    def __init__(self, operator: Operator, values: Sequence[Any]) -> None:
        self.operator, self.op = operator, operator.current()
        self.template = map_tensors(lambda _: ..., values)

    def values(self, tensors: Sequence[Any]) -> list[Any]:
        rest = iter(tensors)

        def fill(value: Any) -> Any:
            if isinstance(value, list):
                return [fill(item) for item in value]
            return next(rest) if value is ... else value

        return [fill(value) for value in self.template]

    def owners(self) -> list[Any]:
        """The input that each tensor belongs to."""
        pairs = zip(self.operator.inputs, self.template, strict=False)
        return [p for p, v in pairs for it in (v if isinstance(v, list) else [v]) if it is ...]


def record(function: Any, operator: Operator, values: Sequence[Any], *more: torch.Tensor) -> Any:
    """Calls the operator through `function`, which is `Recorded` or its like."""
    call, tensors = Call(operator, values), tensors_in(values)
    for param, tensor in zip(call.owners(), tensors, strict=True) if operator.written else ():
        if param.is_written and _is_differentiable(tensor):
            others = [it for it in tensors if it is not tensor]
            _Overwritten.apply(tensor, (call.op.name, param.name), *others)
    return operator.pack(function.apply(call, *tensors, *more))


class _Overwritten(torch.autograd.Function):
    """Makes it an error to differentiate through a tensor that an op is about to write."""

    @staticmethod
    def forward(tensor: torch.Tensor, names: tuple[str, str], *others: torch.Tensor) -> Any:
        return tensor

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: torch.Tensor) -> None:
        ctx.names = inputs[1]
        ctx.mark_dirty(inputs[0])

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise RuntimeError("{} has no gradient, as it writes `{}`".format(*ctx.names))

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise _no_forward_mode(ctx.names[0])

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], tensor: torch.Tensor, *rest: Any) -> Any:
        # The op is called again for each item of the batch.
        return tensor, axes[0]


def save(ctx: Any, call: Call, tensors: Sequence[torch.Tensor], outputs: Sequence[Any]) -> None:
    """Keeps only the tensors that the backward op takes."""
    operator, backward = call.operator, call.op.backward
    taken = {param.name for param in backward.inputs} if backward and not operator.written else ()
    params = call.owners() + operator.outputs
    kept = zip(params, [*tensors[: len(params) - len(outputs)], *outputs], strict=True)
    ctx.call, ctx.ranks = call, [tensor.dim() for tensor in tensors]
    ctx.described = [None if it is None else (it.shape, it.dtype, it.device) for it in outputs]
    # Zeros would hide which outputs the gradient has come through.
    ctx.set_materialize_grads(False)
    ctx.has_derivative = any(map(_is_differentiable, outputs))
    ctx.save_for_backward(*(tensor if param.name in taken else None for param, tensor in kept))


def gradients(ctx: Any, *grads: torch.Tensor | None) -> tuple[Any, ...]:
    """The backward pass. It calls the backward op's operator, so it can be differentiated too."""
    call, operator = ctx.call, ctx.call.operator
    backward = operator.sibling(backward_of(call.op))
    owners, saved = call.owners(), ctx.saved_tensors
    needed = [p if it else None for p, it in zip(owners, ctx.needs_input_grad[1:], strict=False)]

    known = operator.bind(call.values(saved))
    reached = {p.name: it for p, it in zip(operator.outputs, grads, strict=True) if it is not None}
    check_gradients_taken(call.op, list(reached))
    taken = [param.name for param in backward.inputs]
    outputs = zip(operator.outputs, saved[len(owners) :], ctx.described, strict=True)
    for param, output, like in outputs:
        grad = reached.get(param.name)
        if grad is None and like and f"grad_{param.name}" in taken:
            grad = torch.zeros(like[0], dtype=like[1], device=like[2])
        known |= {param.name: output, f"grad_{param.name}": grad}
    values = [known[param.name] for param in backward.inputs]
    for at in backward.written:
        values[at] = map_tensors(torch.clone, values[at])
    wanted = {f"grad_{param.name}" for param in needed if param}
    values += [flag.name in wanted for flag in backward.flags]
    found = {p.name: it for p, it in zip(backward.outputs, backward(values), strict=True)}

    for param, rank in zip(needed, ctx.ranks, strict=False):
        if param and (param.is_list or found.get(f"grad_{param.name}") is None):
            raise missing_gradient(call.op, param.name)
        # PyTorch would sum over the axes that are too many.
        if param and found[f"grad_{param.name}"].dim() != rank:
            raise RuntimeError(f"{backward.op.name}: `grad_{param.name}` must have {rank} axes")
    rest = [None] * (len(ctx.needs_input_grad) - 1 - len(needed))
    return None, *(param and found[f"grad_{param.name}"] for param in needed), *rest


def tangents(ctx: Any, *_: Any) -> tuple[None, ...]:
    if ctx.has_derivative:
        raise _no_forward_mode(ctx.call.op.name)
    return (None,) * len(ctx.call.operator.outputs)


class Recorded(torch.autograd.Function):
    """A call in the autograd graph. It has no `setup_context`, which is several times as slow."""

    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: torch.Tensor) -> Any:
        outputs = call.operator(call.values(tensors))
        save(ctx, call, tensors, outputs)
        return outputs

    backward = staticmethod(gradients)
    jvp = staticmethod(tangents)
