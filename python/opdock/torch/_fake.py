"""An operator's outputs without data, for traces and for the `meta` device."""

import operator as arithmetic
from collections.abc import Sequence
from typing import Any

import torch

from opdock import _native
from opdock._adapters import items
from opdock._native import Op, Param
from opdock.torch._operator import Arguments, Operator, as_dtype, name_of, tag_compile_cache

Description = tuple[Sequence[Any], torch.dtype, torch.device]

_CPU = torch.device("cpu")
_OPERATORS = {
    "+": arithmetic.add,
    "-": arithmetic.sub,
    "*": arithmetic.mul,
    "/": arithmetic.floordiv,
    "%": arithmetic.mod,
    "min": torch.sym_min,
    "max": torch.sym_max,
}


def outputs(operator: Operator, *values: Any) -> Any:
    described = describe(operator, operator.bind(values))
    made = [it and torch.empty(it[0], dtype=it[1], device=it[2]) for it in described]
    return operator.pack(made)


def describe(operator: Operator, arguments: Arguments) -> list[Description | None]:
    op = operator.current()
    device = _device(op, arguments)
    is_traced = device.type != "meta"
    if is_traced and operator.written and not op.is_pure:
        raise RuntimeError(
            f"{op.name} cannot be traced: it is not pure and writes an input, and PyTorch would "
            "drop or merge such calls. Call it outside the compiled function"
        )
    sizes = [size for _, tensor in _of_type(op, arguments, "tensor") for size in tensor.shape]
    sizes += [size for kind in ("int", "seed") for _, size in _of_type(op, arguments, kind)]
    is_symbolic = any(isinstance(size, torch.SymInt) for size in sizes)
    described = _from_symbols(op, arguments, device) if is_symbolic and not op.has_infer else None
    if described is None:
        described = _from_numbers(operator, arguments, device)
    if op.bounds:
        context = torch.library.get_ctx()
        shapes = _shapes(op, arguments, {name: context.new_dynamic_size() for name, _ in op.bounds})
        described = [it and (shape, *it[1:]) for it, shape in zip(described, shapes, strict=True)]
    if is_traced:
        # The tag is a setting of one thread, which may not be the one that registered the op.
        tag_compile_cache()
    return described


def _of_type(op: Op, arguments: Arguments, kind: str) -> list[tuple[Param, Any]]:
    params = [param for param in op.inputs if param.type == kind]
    return [(param, item) for param in params for item in items(param, arguments[param.name])]


def _device(op: Op, arguments: Arguments) -> torch.device:
    """The device that the call runs on."""
    tensors = _of_type(op, arguments, "tensor")
    placed = [(param.name, tensor.device) for param, tensor in tensors if not param.on_cpu]
    for name, device in placed:
        if device != placed[0][1]:
            raise ValueError(
                f"{op.name}: `{name}` is on {device}, but `{placed[0][0]}` is on {placed[0][1]}"
            )
    devices = [device for _, device in placed]
    devices += [tensor.device for _, tensor in tensors if tensor.device.type == "meta"]
    devices += [device for param, device in _of_type(op, arguments, "device") if not param.is_list]
    return devices[0] if devices else _CPU


def _plain(value: Any) -> Any:
    """A value as `Op.infer` takes it. Reading a symbolic size makes PyTorch specialise on it."""
    if isinstance(value, torch.Tensor):
        return _plain(value.shape), _plain(value.dtype), _plain(value.device)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, torch.dtype):
        return name_of(value)
    if isinstance(value, torch.device):
        return "cpu" if value.type == "meta" else str(value)
    return int(value) if isinstance(value, torch.SymInt) else value


def _from_numbers(
    operator: Operator, arguments: Arguments, device: torch.device
) -> list[Description | None]:
    """Checks the call as a real one is checked."""
    op, call = operator.op, {name: _plain(value) for name, value in arguments.items()}
    answer = op.infer(**call)
    if op.has_infer and device.type != "meta":
        operator.inferred[repr(call)] = call, repr(answer)

    def place(where: object) -> torch.device:
        inferred = torch.device(str(where))
        if device.type == "meta":
            return device
        return _CPU if inferred.type == "cpu" else inferred if op.has_infer else device

    return [it and (it[0], as_dtype(it[1]), place(it[2])) for it in answer]


def _from_symbols(
    op: Op, arguments: Arguments, device: torch.device
) -> list[Description | None] | None:
    """Describes the outputs from symbolic sizes, or gives `None` if that needs numbers. It adds no
    guards, so sizes that must agree are checked when the op runs."""
    facts = [arguments[param.name] for param in op.inputs]
    given = _native.given_outputs(
        op, [... if isinstance(it, torch.Tensor | list) else it for it in facts]
    )
    if given is None:
        return None
    dtypes = _dtypes(op, arguments)

    def output(param: Param, shape: list[Any]) -> Description:
        dtype = dtypes[param.dtype_variable] if param.dtype_variable else as_dtype(param.dtypes[0])
        return shape, dtype, _CPU if param.on_cpu and device.type != "meta" else device

    try:
        return [
            output(param, shape) if is_given and arguments.get(param.name, True) else None
            for param, shape, is_given in zip(
                op.outputs, _shapes(op, arguments), given, strict=True
            )
        ]
    except (KeyError, ValueError):
        return None


def _dtypes(op: Op, arguments: Arguments) -> dict[str, torch.dtype]:
    """The value of each dtype variable."""
    known = [(param, tensor.dtype) for param, tensor in _of_type(op, arguments, "tensor")]
    known += _of_type(op, arguments, "dtype")
    return {param.dtype_variable: dtype for param, dtype in known if param.dtype_variable}


def _shapes(op: Op, arguments: Arguments, decided: dict[str, Any] | None = None) -> list[list[Any]]:
    symbols: dict[str, Any] = {}

    def spell(size: Any) -> str:
        if isinstance(size, int):
            return str(size)
        symbols[name := f"s{len(symbols)}"] = size
        return name

    inputs = {name: [name_of(dtype)] for name, dtype in _dtypes(op, arguments).items()}
    inputs |= {name: [spell(size)] for name, size in (decided or {}).items()}
    for param, tensor in _of_type(op, arguments, "tensor"):
        inputs[param.name] = [spell(size) for size in tensor.shape]
    for param, size in _of_type(op, arguments, "int"):
        if not param.is_list:
            inputs[param.name] = [spell(size)]
    return _native.compute_shapes(op, inputs, symbols, _OPERATORS)
