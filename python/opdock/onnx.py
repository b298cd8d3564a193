"""Makes a plugin's ops into custom ops of ONNX Runtime."""

from typing import Any

from opdock import _native
from opdock._adapters import ops_of, warn_left_out
from opdock._native import Plugin

__all__ = ["register"]


def register(session_options: Any, plugin: Plugin) -> None:
    """Adds each op to an `onnxruntime.SessionOptions`. Its domain is the plugin's name, version 1.

    A node's inputs are the op's tensors, and its attributes are the parameters. Its outputs are the
    new values of the `mut` inputs, and then the op's own. Raises `TypeError` for an argument of
    another class, and `ValueError` if no op's outputs can be described in advance.
    """
    ops = ops_of(plugin)
    if not hasattr(session_options, "register_custom_ops_library"):
        kind = type(session_options).__name__
        raise TypeError(f"expected an `onnxruntime.SessionOptions`, but got {kind}")
    for op in ops:
        if reason := _native.onnx_refusal(op):
            warn_left_out(op, reason)
    _native.onnx_offering(
        ops, lambda: session_options.register_custom_ops_library(_native.__file__)
    )
