"""Chooses what PyTorch's extensions run on. Nothing is loaded until an extension is."""

import importlib.machinery
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from opdock import _native


class _Guard:
    """Says why PyTorch cannot be imported once the stand-in has the names of its libraries."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        # A program that only asks whether PyTorch is installed gets the true answer.
        spec = _installed() if name == "torch" and _native.stands_in_for_pytorch() else None
        if spec:
            spec.loader = _Refusal("torch", spec.origin or "")
        return spec


class _Refusal(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        raise ImportError(
            "PyTorch cannot be imported, as an extension already runs on opdock's stand-in for it: "
            "import torch before loading the extension"
        )


def _installed() -> importlib.machinery.ModuleSpec | None:
    return importlib.machinery.PathFinder.find_spec("torch")


def choose(*, may_use_real: bool) -> None:
    """Has extensions use an installed PyTorch, as the stand-in would block a later import of it."""
    spec = _installed() if may_use_real else None
    folder = Path(spec.origin).with_name("lib") if spec and spec.origin else None
    _native.set_python(folder, [it for it in sys.path if isinstance(it, str) and os.path.isabs(it)])


_wanted = os.environ.get("OPDOCK_TORCH", "")
if _wanted not in ("", "opdock"):
    raise ImportError(f"OPDOCK_TORCH is `{_wanted}`, but can only be `opdock`")
choose(may_use_real=not _wanted)
if _wanted or not _installed():
    sys.meta_path.insert(0, _Guard())
