"""Makes a plugin's ops into `torch.ops` operators that work with autograd and `torch.compile`."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ._native import Op, Param, Plugin

__all__ = ["register"]

_Arguments = dict[str, Any]

_TYPES = {
    "tensor": "Tensor",
    "int": "SymInt",
    "float": "float",
    "bool": "bool",
    "str": "str",
    "dtype": "ScalarType",
    "device": "Device",
    "seed": "int",
}
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS = {"min": torch.sym_min, "max": torch.sym_max}

# The op that each operator runs.
_running: dict[str, Op] = {}


def register(plugin: Plugin, *, namespace: str | None = None) -> Any:
    """Defines `torch.ops.<namespace>.<op>` for each op, and returns `torch.ops.<namespace>`.

    The namespace is the plugin's name by default, with `_` for each character that an identifier
    cannot have. The operators run the plugin's current build: register it again after a reload.
    """
    if not isinstance(plugin, Plugin):
        kind = type(plugin).__name__
        raise TypeError(f"expected a Plugin, as `opdock.install` returns, but got {kind}")
    if namespace is None:
        namespace = re.sub(r"\W", "_", plugin.name, flags=re.ASCII)
    if not (namespace.isascii() and namespace.isidentifier()):
        raise ValueError(f"{namespace!r} is not an identifier: pass another `namespace`")
    if not plugin.ops:
        raise ValueError(f"the plugin `{plugin.name}` declares no ops")
    for op in plugin.ops:
        if unfit := [param.name for param in op.inputs if param.type == "object"]:
            warnings.warn(f"{op.name} is left out: `{unfit[0]}` is an object", stacklevel=2)
        elif unfit := [param.name for param in op.outputs if param.is_optional]:
            warnings.warn(f"{op.name} is left out: `{unfit[0]}` is optional", stacklevel=2)
        else:
            _define(op, namespace)
    return getattr(torch.ops, namespace)


def _short_name(op: Op) -> str:
    return op.name.removeprefix(f"{op.plugin}.")


def _signature(op: Op) -> object:
    return op.schema, op.has_infer, op.backward and op.backward.schema


def _define(op: Op, namespace: str) -> None:
    name = f"{namespace}::{_short_name(op)}"
    earlier, _running[name] = _running.get(name), op
    # Defining an operator again frees it, though other code may hold it or be calling it.
    if earlier is None or _signature(earlier) != _signature(op):
        try:
            _define_anew(op, namespace, name)
        except BaseException:
            del _running[name]
            raise


def _define_anew(op: Op, namespace: str, name: str) -> None:
    inputs = op.inputs
    written = [param.name for param in inputs if param.is_written]
    defaults = {param.name: _default(param) for param in inputs}

    def bind(values: Sequence[Any]) -> _Arguments:
        # The dispatcher leaves out trailing values that equal their defaults.
        given = zip(inputs, values, strict=False)
        return defaults | {p.name: v for p, v in given if v is not None or p.is_optional}

    def kernel(*values: Any) -> Any:
        # `torch.func.jvp` hides its tangents from an operator, and takes the result's for zero.
        if torch.autograd.forward_ad._current_level >= 0:
            raise RuntimeError(
                f"{op.name} has no forward-mode derivative: "
                "call it directly, in a `torch.autograd.Function` that has a `jvp`"
            )
        result = _running[name](**bind(values))
        if isinstance(result, tuple):
            return tuple(map(_as_torch, result))
        return None if result is None else _as_torch(result)

    definition = torch.library.custom_op(name, kernel, mutates_args=written, schema=_schema(op))
    definition.register_fake(lambda *values: _fake(_running[name], bind(values)))
    # PyTorch takes no formula for an operator that writes its inputs.
    if op.backward is not None and not written:
        formula = _Formula(op, op.backward, namespace)
        definition.register_autograd(
            formula.backward,
            setup_context=lambda ctx, inputs, output: formula.save(ctx, bind(inputs), output),
        )


def _as_torch(tensor: Any) -> torch.Tensor:
    """An op that was given no tensor cannot know what kind to return."""
    return tensor if isinstance(tensor, torch.Tensor) else torch.from_dlpack(tensor)


def _dtype(name: object) -> torch.dtype:
    dtype = getattr(torch, str(name), None)
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"PyTorch has no dtype {name}")
    return dtype


def _default(param: Param) -> Any:
    """The default as PyTorch would pass it."""
    if not param.has_default or param.default is None:
        return None

    def convert(value: Any) -> Any:
        if param.type == "device":
            return torch.device(str(value))
        return _dtype(value) if param.type == "dtype" else value

    return [convert(item) for item in param.default] if param.is_list else convert(param.default)


def _literal(value: Any) -> str | None:
    """How PyTorch's schemas write a default, if they can."""
    if isinstance(value, list):
        is_plain = all(isinstance(item, int | float) and _literal(item) for item in value)
        return repr(value) if is_plain else None
    if isinstance(value, str):
        return f'"{value}"' if re.fullmatch(r"[\w .+-]*", value, re.ASCII) else None
    if value is None or (isinstance(value, int | float) and math.isfinite(value)):
        return repr(value)
    return None


def _schema(op: Op) -> str:
    declared: list[str] = []
    is_trailing = True  # Only the last parameters may have defaults.
    for at, param in reversed(list(enumerate(op.inputs))):
        kind = _TYPES[param.type] + f"(a{at}!)" * param.is_written + "[]" * param.is_list
        is_optional = param.is_optional
        default = _literal(_default(param)) if param.has_default else None
        if param.has_default and default is None and not is_optional:
            is_optional, default = True, "None"  # Stands for a default that cannot be written.
        is_trailing = is_trailing and default is not None
        declared.insert(0, f"{kind}{'?' * is_optional} {param.name}{f'={default}' * is_trailing}")
    outputs = ", ".join("Tensor" for _ in op.outputs)
    return f"({', '.join(declared)}) -> ({outputs})"


def _items(param: Param, value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if param.is_list else [value]


def _of_type(op: Op, arguments: _Arguments, kind: str) -> Iterator[tuple[Param, Any]]:
    for param in op.inputs:
        if param.type == kind:
            yield from ((param, item) for item in _items(param, arguments[param.name]))


def _fake(op: Op, arguments: _Arguments) -> Any:
    """Outputs without data."""
    if op.bounds or not op.is_pure:
        reason = "the data decides its sizes" if op.bounds else "a compiler might drop its calls"
        raise RuntimeError(f"{op.name} cannot be traced or run without data: {reason}")
    tensors = [tensor for _, tensor in _of_type(op, arguments, "tensor")]
    sizes = [size for tensor in tensors for size in tensor.shape]
    sizes += [size for _, size in _of_type(op, arguments, "int")]
    is_symbolic = any(isinstance(size, torch.SymInt) for size in sizes)
    describe = _from_symbols if is_symbolic and not op.has_infer else _from_numbers

    devices = [tensor.device for tensor in tensors]
    devices += [device for _, device in _of_type(op, arguments, "device")]
    device = devices[0] if devices else "cpu"
    outputs = tuple(
        torch.empty(shape, dtype=dtype, device=device) for shape, dtype in describe(op, arguments)
    )
    return outputs[0] if len(outputs) == 1 else outputs or None


def _from_numbers(op: Op, arguments: _Arguments) -> list[tuple[Sequence[Any], torch.dtype]]:
    """Checks the call as a real one is checked. Reading a symbol makes PyTorch specialise on it."""

    def plain(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return plain(value.shape), plain(value.dtype), plain(value.device)
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, torch.dtype):
            return str(value).removeprefix("torch.")
        if isinstance(value, torch.device):
            return "cpu" if value.type == "meta" else str(value)
        return int(value) if isinstance(value, torch.SymInt) else value

    outputs = op.infer(**{name: plain(value) for name, value in arguments.items()})
    return [(shape, _dtype(dtype)) for shape, dtype, _ in filter(None, outputs)]


def _from_symbols(op: Op, arguments: _Arguments) -> list[tuple[Sequence[Any], torch.dtype]]:
    """Adds no guards. Sizes that must agree are checked when the op runs."""
    symbols: dict[str, Any] = {}

    def spell(size: Any) -> str:
        if isinstance(size, int) and size >= 0:
            return str(size)
        symbols[name := f"s{len(symbols)}"] = size
        return name

    def evaluate(node: ast.expr) -> Any:
        if isinstance(node, ast.BinOp):
            return _ARITHMETIC[type(node.op)](evaluate(node.left), evaluate(node.right))
        if isinstance(node, ast.UnaryOp):
            return -evaluate(node.operand)
        if isinstance(node, ast.Call):
            return _FUNCTIONS[ast.unparse(node.func)](*map(evaluate, node.args))
        return symbols[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)

    shapes: dict[str, list[str]] = {}
    dtypes: dict[str | None, torch.dtype] = {}
    for param, tensor in _of_type(op, arguments, "tensor"):
        shapes[param.name] = [spell(size) for size in tensor.shape]
        dtypes[param.dtype_variable] = tensor.dtype
    for param, size in _of_type(op, arguments, "int"):
        if not param.is_list:
            shapes[param.name] = [spell(size)]
    dtypes |= {param.name: dtype for param, dtype in _of_type(op, arguments, "dtype")}
    for variable in {param.dtype_variable for param in op.inputs} & dtypes.keys():
        if variable is not None:
            shapes[variable] = [str(dtypes[variable]).removeprefix("torch.")]

    return [
        (
            [evaluate(ast.parse(size, mode="eval").body) for size in shape],
            dtypes[param.dtype_variable] if param.dtype_variable else _dtype(param.dtypes[0]),
        )
        for param, shape in zip(op.outputs, op.infer_symbolic(shapes), strict=True)
    ]


class _Formula:
    """An op's gradients. They go through the backward op's operator, so they can be traced."""

    def __init__(self, op: Op, backward: Op, namespace: str) -> None:
        self.name, self.inputs, self.outputs = op.name, op.inputs, op.outputs
        self.namespace, self.operator = namespace, _short_name(backward)
        self.forward = f"{namespace}::{_short_name(op)}"
        self.takes = [param.name for param in backward.inputs]
        self.gives = [param.name for param in backward.outputs]
        self.kept = [param for param in self.inputs + self.outputs if param.name in self.takes]

    def save(self, ctx: Any, arguments: _Arguments, output: Any) -> None:
        outputs = output if isinstance(output, tuple) else (output,)
        values = arguments | {p.name: y for p, y in zip(self.outputs, outputs, strict=True)}
        tensors = {p.name: _items(p, values[p.name]) for p in self.kept if p.type == "tensor"}
        ctx.op = _running[self.forward]
        ctx.scalars = {p.name: values[p.name] for p in self.kept if p.type != "tensor"}
        ctx.counts = {name: len(items) for name, items in tensors.items()}
        ctx.save_for_backward(*(tensor for items in tensors.values() for tensor in items))

    def backward(self, ctx: Any, *grads: torch.Tensor) -> tuple[Any, ...]:
        if ctx.op is not _running[self.forward]:
            raise RuntimeError(f"{self.name}: another build was registered since the forward pass")
        values = ctx.scalars | {
            f"grad_{param.name}": grad for param, grad in zip(self.outputs, grads, strict=True)
        }
        saved = iter(ctx.saved_tensors)
        for param in self.kept:
            if param.type == "tensor":
                items = [next(saved) for _ in range(ctx.counts[param.name])]
                values[param.name] = items if param.is_list else next(iter(items), None)

        backward = getattr(getattr(torch.ops, self.namespace), self.operator)
        result = backward(*(values[name] for name in self.takes))
        results = result if isinstance(result, tuple) else (result,)
        found = dict(zip(self.gives, results, strict=False))

        def gradient(param: Param, is_needed: Any) -> Any:
            if isinstance(is_needed, list):
                return [gradient(param, item) for item in is_needed]
            # PyTorch would read a missing gradient as zero.
            if is_needed and (param.is_list or f"grad_{param.name}" not in found):
                raise RuntimeError(f"{self.name}: its backward op gives no `grad_{param.name}`")
            return found[f"grad_{param.name}"] if is_needed else None

        return tuple(map(gradient, self.inputs, ctx.needs_input_grad))
