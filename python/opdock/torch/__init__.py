"""Makes a plugin's ops into native operators of PyTorch."""

import keyword
import re
import threading
from typing import Any

import torch

from opdock import _native
from opdock._adapters import ops_of, warn_left_out
from opdock._native import Plugin

# This comes first, as the modules below need a PyTorch that is new enough.
_native.torch_connect(torch._C.__file__)

from opdock.torch._definition import Definition, define  # noqa: E402
from opdock.torch._operator import OPERATORS  # noqa: E402

__all__ = ["register"]

_REGISTERING = threading.Lock()


def register(plugin: Plugin, *, namespace: str | None = None) -> Any:
    """Defines `torch.ops.<namespace>.<op>` for each op, and returns `torch.ops.<namespace>`.

    The namespace is the plugin's name by default, with `_` for each character that an identifier
    cannot have. The operators follow reloads. Register the plugin again if a schema has changed.
    Raises `TypeError` if `plugin` is no `Plugin`, and `ValueError` if no op's outputs can be
    described in advance, or if the namespace or an operator's name is invalid or taken.
    """
    ops = ops_of(plugin)
    if namespace is None:
        namespace = re.sub(r"\W", "_", plugin.name, flags=re.ASCII)
        namespace += "_" * keyword.iskeyword(namespace)
    _check_namespace(namespace)

    with _REGISTERING:
        definitions: dict[str, Definition] = {}
        for op in ops:
            try:
                definition = Definition.of(op, namespace)
            except TypeError as reason:
                warn_left_out(op, reason)
                continue
            _check_free(definition, definitions)
            definitions[definition.full_name] = definition
        _native.torch_check_room(len(definitions.keys() - OPERATORS.keys()))
        define(list(definitions.values()))
    return getattr(torch.ops, namespace)


def _check_namespace(namespace: str) -> None:
    cure = "pass another `namespace`"
    if not (namespace.isascii() and namespace.isidentifier()) or keyword.iskeyword(namespace):
        raise ValueError(f"{namespace!r} is not an identifier: {cure}")
    is_reserved = namespace in ("_", "aten", "prim", "prims") or namespace.startswith("__")
    if is_reserved or type(getattr(torch.ops, namespace)) is not type(torch.ops.aten):
        raise ValueError(f"`torch.ops.{namespace}` is PyTorch's own: {cure}")
    try:
        torch.parse_schema(f"{namespace}::f() -> ()")
    except RuntimeError:
        raise ValueError(f"PyTorch's schemas cannot have the name {namespace!r}: {cure}") from None


def _check_free(definition: Definition, others: dict[str, Definition]) -> None:
    op, name = definition.op, f"torch.ops.{definition.namespace}.{definition.name}"
    if other := others.get(definition.full_name):
        raise ValueError(f"both {other.op.name} and {op.name} would be `{name}`")
    earlier = OPERATORS.get(definition.full_name)
    if earlier is None:
        if hasattr(getattr(torch.ops, definition.namespace), definition.name):
            raise ValueError(f"another library has defined `{name}`: pass another `namespace`")
    elif earlier.op.name != op.name and earlier.op.name in _native.list_ops():
        raise ValueError(f"`{name}` is {earlier.op.name} already: pass another `namespace`")
