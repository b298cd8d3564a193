"""An op, and what PyTorch has been told of it."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opdock._adapters import items, requested_outputs
from opdock._native import Op, Param, get_op

Arguments = dict[str, Any]

OPERATORS: dict[str, "Operator"] = {}


def as_dtype(name: object) -> torch.dtype:
    dtype = getattr(torch, str(name).replace("fnx2", "fn_x2"), None)
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"PyTorch has no dtype {name}")
    return dtype


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.").replace("fn_x2", "fnx2")


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """An argument, or a list of them, with each tensor replaced."""
    if isinstance(value, list | tuple):
        return [map_tensors(function, item) for item in value]
    return function(value) if isinstance(value, torch.Tensor) else value


def tensors_in(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    map_tensors(found.append, value)
    return found


def _default(param: Param) -> Any:
    """A parameter's default, as PyTorch would pass it."""
    if param.type not in ("dtype", "device") or param.default is None:
        return param.default
    convert = as_dtype if param.type == "dtype" else torch.device
    converted = [convert(str(item)) for item in items(param, param.default)]
    return converted if param.is_list else converted[0]


def _identity(op: Op) -> str:
    """All that a trace takes from an op's declaration."""
    return repr((op.name, op.schema, op.is_pure, op.has_infer, op.backward and op.backward.schema))


class Operator:
    def __init__(self, op: Op, overload: Any) -> None:
        self.op, self.overload, self.identity = op, overload, _identity(op)
        self.inputs, self.outputs = op.inputs, op.outputs
        self.flags = requested_outputs(op)
        self.written = [at for at, param in enumerate(self.inputs) if param.is_written]
        # Whether two calls that are alike may give or write different things.
        self.is_random = not op.is_pure and bool(self.outputs or self.written)
        # Each call that the op's `infer` function has described for a trace, with the answer.
        self.inferred: dict[str, tuple[Arguments, str]] = {}

    def can_run(self, op: Op) -> bool:
        """Whether all that PyTorch has been told is true of another build too."""
        try:
            return _identity(op) == self.identity and all(
                repr(op.infer(**call)) == answer for call, answer in list(self.inferred.values())
            )
        except Exception:
            return False

    def current(self) -> Op:
        """The build that is installed now."""
        op = get_op(self.op.name)
        if op is not self.op and not self.can_run(op):
            raise RuntimeError(
                f"{op.name} has changed since it was registered with PyTorch: "
                "call `opdock.torch.register` again"
            )
        self.op = op
        return op

    def bind(self, values: Sequence[Any]) -> Arguments:
        """Every argument by name. The dispatcher leaves out the last ones that are defaults."""
        given = dict(zip((param.name for param in self.inputs + self.flags), values, strict=False))
        arguments = {}
        for param in self.inputs:
            value = given.get(param.name)
            is_given = value is not None or (param.is_optional and param.name in given)
            arguments[param.name] = value if is_given else _default(param)
        return arguments | {param.name: given.get(param.name, False) for param in self.flags}

    def pack(self, outputs: Sequence[Any]) -> Any:
        """The outputs as the operator returns them: `None`, one tensor, or a tuple."""
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def __call__(self, values: Sequence[Any]) -> tuple[Any, ...]:
        result = self.overload(*values)
        return (result,) if len(self.outputs) == 1 else tuple(result or ())

    def sibling(self, op: Op) -> "Operator":
        """The operator of another op of the same plugin."""
        for other in list(OPERATORS.values()):
            if other.op.name == op.name and other.overload.namespace == self.overload.namespace:
                return other
        raise RuntimeError(f"{self.op.name} needs {op.name}, which PyTorch has no operator for")


def tag_compile_cache() -> None:
    """Adds the ops' schemas to the key of PyTorch's disk caches, which otherwise has only names."""
    told = sorted(
        (name, operator.identity, sorted((k, v[1]) for k, v in operator.inferred.copy().items()))
        for name, operator in OPERATORS.copy().items()
    )
    config, mark = torch.compiler.config, "+opdock-"
    digest = hashlib.sha256(repr(told).encode()).hexdigest()[:16]
    config.cache_key_tag = config.cache_key_tag.partition(mark)[0] + mark + digest
