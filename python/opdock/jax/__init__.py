"""Makes a plugin's ops into functions of JAX, each of which is a custom call of XLA."""

import collections
import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

import jax

from opdock import _native
from opdock._adapters import ops_of, requested_outputs, short_name, warn_left_out
from opdock._native import Op, Plugin
from opdock._signatures import identifier

if jax.__version_info__ < (0, 10):
    raise ImportError(f"opdock needs JAX 0.10 or later, not {jax.__version__}")

from opdock.jax._call import register_handlers  # noqa: E402
from opdock.jax._gradients import differentiable_call  # noqa: E402

__all__ = ["register"]


class _Functions(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"there is no op `{name}` in JAX; there are: {', '.join(vars(self))}")


def register(plugin: Plugin) -> SimpleNamespace:
    """An object with a function for each op. They follow reloads.

    A function takes the op's tensors, and then its parameters by keyword. It returns the new values
    of the `mut` inputs, the outputs, and the sizes that the data decides: one alone, or several in
    a named tuple. Raises `TypeError` if `plugin` is no `Plugin`, and `ValueError` if it has no op
    whose outputs can be described in advance.
    """
    ops = ops_of(plugin)
    register_handlers()
    functions = {}
    for op in ops:
        if objects := [param.name for param in op.inputs if param.type == "object"]:
            warn_left_out(op, f"`{objects[0]}` is an object")
        else:
            functions[short_name(op)] = _function(op)
    return _Functions(**functions)


def _signature(op: Op) -> tuple[inspect.Signature, list[str]]:
    """The function's signature, and the op's own name for each of its parameters."""
    params = sorted(op.inputs, key=lambda param: param.type != "tensor")
    rows = [(p, p.default if p.has_default else Parameter.empty) for p in params]
    rows += [(param, False) for param in requested_outputs(op)]
    parameters = [
        Parameter(
            identifier(param.name, at),
            Parameter.POSITIONAL_OR_KEYWORD
            if param.type == "tensor" and at < len(params)
            else Parameter.KEYWORD_ONLY,
            default=default,
        )
        for at, (param, default) in enumerate(rows)
    ]
    # A required tensor may follow an optional one, which `def` does not allow.
    signature = inspect.Signature(parameters, __validate_parameters__=False)
    return signature, [param.name for param, _ in rows]


@functools.cache
def _result_class(names: tuple[str, ...]) -> Any:
    return collections.namedtuple("Results", names, rename=True)


def _function(registered: Op) -> Callable[..., Any]:
    name = registered.name

    def function(*args: Any, **kwargs: Any) -> Any:
        op = _native.get_op(name)
        signature, names = _signature(op)
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{name}{signature}: {error}") from None
        bound.apply_defaults()
        results = differentiable_call(op, dict(zip(names, bound.arguments.values(), strict=True)))
        values = list(results.values())
        if len(values) > 1:
            return _result_class(tuple(results))(*values)
        return values[0] if values else None

    function.__name__ = function.__qualname__ = short_name(registered)
    function.__doc__ = registered.__doc__
    function.__signature__ = _signature(registered)[0]  # type: ignore[attr-defined]
    return function
