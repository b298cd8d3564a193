"""What the adapters for PyTorch, JAX and ONNX Runtime share."""

import warnings
from typing import Any

from opdock._native import Op, Param, Plugin, get_op


def ops_of(plugin: Plugin) -> list[Op]:
    """The plugin's ops whose outputs can be described before they run. Warns of the others."""
    if not isinstance(plugin, Plugin):
        kind = type(plugin).__name__
        raise TypeError(f"expected a Plugin, as `opdock.install` returns, but got {kind}")
    if not plugin.ops:
        raise ValueError(f"the plugin `{plugin.name}` declares no ops")
    known = [op for op in plugin.ops if not op.why_outputs_are_unknown]
    if not known:
        first = plugin.ops[0]
        raise ValueError(
            f"no op can be registered: in {first.name}, {first.why_outputs_are_unknown}"
        )
    for op in plugin.ops:
        if op not in known:
            warn_left_out(op, op.why_outputs_are_unknown, depth=2)
    return known


def warn_left_out(op: Op, reason: object, *, depth: int = 1) -> None:
    """Warns that an op is not registered, at the line that called `register`."""
    warnings.warn(f"{op.name} is left out: {reason}", stacklevel=2 + depth)


def short_name(op: Op) -> str:
    return op.name.removeprefix(f"{op.plugin}.")


def requested_outputs(op: Op) -> list[Param]:
    """The outputs that the op gives only if its caller asks."""
    return [param for param in op.outputs if param.is_optional and param.condition is None]


def items(param: Param, value: Any) -> list[Any]:
    """The values of an argument that may be a list, or `None`."""
    if value is None:
        return []
    return list(value) if param.is_list else [value]


def backward_of(op: Op) -> Op:
    """The op that gives the gradients of a call that `op` has run."""
    if written := [param.name for param in op.inputs if param.is_written]:
        raise RuntimeError(f"{op.name} has no gradient, as it writes `{written[0]}`")
    if get_op(op.name) is not op:
        raise RuntimeError(f"{op.name} has been reloaded since the forward pass")
    if op.backward is None:
        raise RuntimeError(f"{op.name} has no gradient, as it declares no `backward` op")
    return op.backward


def missing_gradient(op: Op, name: str) -> RuntimeError:
    """The error for a gradient that is missing, which a framework would take for zero."""
    return RuntimeError(f"{op.name}: its backward op gives no `grad_{name}`")


def check_gradients_taken(op: Op, outputs: list[str]) -> None:
    """Fails if the backward op would drop the gradient that has reached one of these outputs."""
    taken = [param.name for param in backward_of(op).inputs]
    for name in outputs:
        if f"grad_{name}" not in taken:
            raise RuntimeError(
                f"{op.name} has no gradient through `{name}`, as its backward op takes no "
                f"`grad_{name}`: detach that output"
            )
