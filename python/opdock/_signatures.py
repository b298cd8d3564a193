"""What `inspect.signature` shows for functions and ops."""

import contextlib
import inspect
import keyword
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from opdock._native import Op, Param

_TYPES = {"tensor": "Tensor", "dtype": "DType", "device": "Device", "seed": "int"}


class _Text(str):
    """An annotation that is shown without quotes."""

    def __repr__(self) -> str:
        return str(self)


def identifier(name: str | None, position: int) -> str:
    if name and keyword.iskeyword(name):
        return f"{name}_"
    return name if name and name.isidentifier() else f"arg{position}"


def of_function(params: list[tuple[str | None, str]], returns: str) -> Signature:
    """From the names and types in a function's metadata."""
    parameters = [
        Parameter(identifier(name, at), Parameter.POSITIONAL_ONLY, annotation=_Text(annotation))
        for at, (name, annotation) in enumerate(params)
    ]
    return Signature(parameters, return_annotation=_Text(returns))


def of_callable(callback: Callable[..., Any] | None) -> Signature:
    """For a function without metadata, which may have been made from a Python callable."""
    if callback is not None:
        with contextlib.suppress(ValueError):
            own = inspect.signature(callback)
            params = [p for p in own.parameters.values() if p.kind <= p.VAR_POSITIONAL]
            by_position = [
                p if p.kind == p.VAR_POSITIONAL else p.replace(kind=p.POSITIONAL_ONLY)
                for p in params
            ]
            return own.replace(parameters=by_position)
    return Signature([Parameter("args", Parameter.VAR_POSITIONAL)])


def _annotation(param: Param, *, optional: bool = False) -> _Text:
    name = _TYPES.get(param.type, param.type)
    name = f"list[{name}]" if param.is_list else name
    return _Text(f"{name} | None" if optional or param.is_optional else name)


def of_op(op: Op) -> Signature:
    """The inputs, and then the outputs, which the op allocates unless they are given."""
    rows = [
        (param.name, _annotation(param), param.default if param.has_default else Parameter.empty)
        for param in op.inputs
    ]
    rows += [(param.name, _annotation(param, optional=True), None) for param in op.outputs]
    parameters = [
        Parameter(identifier(name, at), Parameter.POSITIONAL_OR_KEYWORD, default=d, annotation=a)
        for at, (name, a, d) in enumerate(rows)
    ]
    outputs = [_annotation(param) for param in op.outputs] or [_Text("None")]
    returns = outputs[0] if len(outputs) == 1 else _Text(f"tuple[{', '.join(outputs)}]")
    # A schema may have a required input after one with a default, which `def` does not allow.
    return Signature(parameters, return_annotation=returns, __validate_parameters__=False)
