"""Native ML kernels and operators, on NumPy and PyTorch tensors.

>>> kernels = opdock.load("kernels.so")
>>> kernels.add_one(x, y)
>>> opdock.install("libnn.so")
>>> y = opdock.ops.nn.rms_norm(x, weight)
"""

import importlib
from typing import TYPE_CHECKING

from opdock import _runtime  # noqa: F401

# isort: split
from opdock._building import build, build_source, include_dir
from opdock._checking import CheckError, Fault, Report, check
from opdock._native import (
    Backend,
    Device,
    DType,
    Event,
    Function,
    Graph,
    HeldBuild,
    Module,
    Object,
    Op,
    Param,
    Plan,
    Plugin,
    Stream,
    Tensor,
    Transfer,
    Type,
    __version__,
    backend,
    backends,
    get_function,
    get_op,
    install,
    list_functions,
    list_ops,
    load,
    ops,
    plugin,
    plugins,
    runtime,
    share,
    system_lib,
    unregister,
)
from opdock._registry import register, reload, uninstall

# isort: split
from opdock import _pickling, _pytorch, metrics  # noqa: F401

__all__ = [
    "Backend",
    "CheckError",
    "DType",
    "Device",
    "Event",
    "Fault",
    "Function",
    "Graph",
    "HeldBuild",
    "Module",
    "Object",
    "Op",
    "Param",
    "Plan",
    "Plugin",
    "Report",
    "Stream",
    "Tensor",
    "Transfer",
    "Type",
    "__version__",
    "backend",
    "backends",
    "build",
    "build_source",
    "check",
    "get_function",
    "get_op",
    "include_dir",
    "install",
    "list_functions",
    "list_ops",
    "load",
    "metrics",
    "ops",
    "plugin",
    "plugins",
    "register",
    "reload",
    "runtime",
    "share",
    "system_lib",
    "uninstall",
    "unregister",
]

if TYPE_CHECKING:
    from opdock import torch as torch
else:

    def __getattr__(name: str) -> object:
        # PyTorch is slow to import, and may not be installed.
        if name == "torch":
            return importlib.import_module("opdock.torch")
        raise AttributeError(f"module 'opdock' has no attribute '{name}'")
