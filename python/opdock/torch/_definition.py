"""Declares operators to PyTorch's dispatcher."""

import keyword
from dataclasses import dataclass
from functools import partial

import torch
from torch._library.effects import EffectType

from opdock import _native
from opdock._adapters import requested_outputs, short_name
from opdock._native import Op
from opdock.torch import _autocast, _autograd, _fake, _transforms
from opdock.torch._operator import OPERATORS, Operator, tag_compile_cache

# What keeps each operator defined.
_libraries: dict[str, torch.library.Library] = {}


def _usable(name: str) -> str:
    """Neither PyTorch's schemas nor the Python that it generates can have a keyword."""
    return name + "_" * (keyword.iskeyword(name) or name in ("Ellipsis", "NoneType"))


@dataclass(frozen=True)
class Definition:
    op: Op
    namespace: str
    name: str
    schema: str

    @classmethod
    def of(cls, op: Op, namespace: str) -> "Definition":
        """Raises `TypeError`, with the reason, if PyTorch cannot express the op."""
        name = _usable(short_name(op))
        found = getattr(getattr(torch.ops, namespace), name, torch.ops.aten.add)
        if name.startswith("__") or not isinstance(found, type(torch.ops.aten.add)):
            raise TypeError(f"`{name}` means something else in `torch.ops.{namespace}`")
        names = [_usable(param.name) for param in op.inputs + requested_outputs(op)]
        if len(set(names)) < len(names):
            raise TypeError("a keyword among its names would, with `_` added, be another of them")
        schema = name + _native.torch_schema(op, names)
        try:
            torch.parse_schema(schema)
        except RuntimeError:
            raise TypeError(f"PyTorch cannot read the schema {schema}") from None
        return cls(op, namespace, name, schema)

    @property
    def full_name(self) -> str:
        return f"{self.namespace}::{self.name}"

    @property
    def tags(self) -> list[torch.Tag]:
        tags = [torch.Tag.pt2_compliant_tag]
        if self.op.bounds:
            tags += [torch.Tag.dynamic_output_shape, torch.Tag.cudagraph_unsafe]
        if not self.op.is_pure:
            tags += [torch.Tag.nondeterministic_seeded]
        return tags


def define(definitions: list[Definition]) -> None:
    """Defines each operator that is new or has changed."""
    has_changed = False
    for definition in definitions:
        earlier = OPERATORS.get(definition.full_name)
        if earlier is None or not earlier.can_run(definition.op):
            has_changed |= earlier is not None
            _define(definition)
    tag_compile_cache()
    if has_changed:
        torch.compiler.reset()


def _define(definition: Definition) -> None:
    op, name, full_name = definition.op, definition.name, definition.full_name
    if full_name in _libraries:
        _libraries.pop(full_name)._destroy()
    library = _libraries[full_name] = torch.library.Library(definition.namespace, "FRAGMENT")
    library.define(definition.schema, tags=definition.tags)
    packet = getattr(getattr(torch.ops, definition.namespace), name)
    if earlier := OPERATORS.get(full_name):
        # The dispatcher and programs keep a name's first overload object, so update that one.
        earlier.overload.__dict__ = packet.default.__dict__
        packet.default = earlier.overload
    operator = OPERATORS[full_name] = Operator(op, packet.default)
    _native.torch_implement(definition.namespace, name, op, operator.current)

    torch.library.register_fake(full_name, partial(_fake.outputs, operator), lib=library)
    guard = _autograd.guard(operator, torch._C._after_autograd_keyset)
    library.impl(name, guard, "Autograd", with_keyset=True)
    library.impl(name, partial(_transforms.call, operator), "FuncTorchDynamicLayerFrontMode")
    for device in "CPU", "CUDA":
        library.impl(name, partial(_autocast.call, operator, device.lower()), f"Autocast{device}")
    below = torch._C._after_ADInplaceOrView_keyset
    if operator.written:
        counter = partial(_autograd.count_writes, operator, below)
        library.impl(name, counter, "ADInplaceOrView", with_keyset=True)
        return
    if all(it.type != "tensor" or it.is_optional or it.is_list for it in operator.inputs):
        # A call with no tensor skips the Autograd key, so the guard goes on this one too.
        library.impl(name, _autograd.guard(operator, below), "ADInplaceOrView", with_keyset=True)
    if not op.is_pure:
        library._register_effectful_op(full_name, EffectType.ORDERED)
