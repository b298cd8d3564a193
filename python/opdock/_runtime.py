"""Chooses the process's one runtime. It runs before the compiled part is imported."""

import ctypes
import importlib.util
import os
import sys
from pathlib import Path


def tvm_ffi_folder() -> Path | None:
    """Where the package `tvm_ffi` is installed. This does not import it."""
    spec = importlib.util.find_spec("tvm_ffi")
    return Path(spec.origin).parent if spec and spec.origin else None


def choose() -> None:
    """Loads `tvm_ffi`'s library if there is one, so that a later import shares the one runtime."""
    wanted = os.environ.get("OPDOCK_RUNTIME", "")
    if wanted not in ("", "opdock", "tvm_ffi"):
        raise ImportError(f"OPDOCK_RUNTIME is `{wanted}`, but must be `opdock` or `tvm_ffi`")
    if wanted == "opdock":
        if sys.modules.get("tvm_ffi"):
            raise ImportError("OPDOCK_RUNTIME is `opdock`, but tvm_ffi is already imported")
        return
    folder = tvm_ffi_folder()
    library = folder / "lib" / "libtvm_ffi.so" if folder else None
    if library and library.is_file():
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    elif wanted:
        raise ImportError("OPDOCK_RUNTIME is `tvm_ffi`, but that package is not installed")


choose()
