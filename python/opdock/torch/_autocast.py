"""Casts an operator's tensors under autocast, where they arrive in mixed precisions."""

from collections.abc import Sequence
from operator import methodcaller
from typing import Any

import torch

from opdock._adapters import items
from opdock.torch._operator import Operator, map_tensors, name_of

_CAST = (torch.float32, torch.bfloat16, torch.float16)


def call(operator: Operator, device: str, *values: Any) -> Any:
    with torch.autocast(device, enabled=False):
        return operator.overload(*cast(operator, device, values))


def cast(operator: Operator, device: str, values: Sequence[Any]) -> list[Any]:
    """Casts the tensors that the op would refuse: to float32 if it takes that, and otherwise to
    autocast's dtype. One that the op writes is never cast, and decides for those tied to it."""
    groups: dict[str, list[int]] = {}
    for at, param in enumerate(operator.inputs[: len(values)]):
        if param.type == "tensor":
            groups.setdefault(param.dtype_variable or f"#{at}", []).append(at)

    result = list(values)
    for group in groups.values():
        members = [(at, it) for at in group for it in items(operator.inputs[at], values[at])]
        allowed = operator.inputs[group[0]].dtypes
        usable = [it for it in _CAST if not allowed or name_of(it) in allowed]
        found = {tensor.dtype for _, tensor in members}
        is_tied = operator.inputs[group[0]].dtype_variable is not None
        is_fine = found <= set(usable) and (len(found) == 1 or not is_tied)
        if is_fine or not all(it.dtype in _CAST and it.device.type == device for _, it in members):
            continue
        wanted = [tensor.dtype for at, tensor in members if at in operator.written]
        wanted = wanted[:1] or [torch.float32, torch.get_autocast_dtype(device)]
        for dtype in [it for it in wanted if it in usable][:1]:
            for at in set(group) - set(operator.written):
                result[at] = map_tensors(methodcaller("to", dtype), values[at])
    return result
