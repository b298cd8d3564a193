"""Building libraries from files or from a string."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from opdock import _native, _runtime

_Path = str | os.PathLike[str]
_ENDINGS = {"c": "c", "c++": "cc", "cuda": "cu", "rust": "rs"}


def build(
    *inputs: _Path,
    flags: Sequence[str] = (),
    link_flags: Sequence[str] = (),
    includes: Sequence[_Path] = (),
) -> Path:
    """Builds a library, unless it is up to date, and returns its path for `load` or `install`.

    The inputs are C, C++ and CUDA files and folders, or one Rust file or Cargo package. Raises
    `RuntimeError`, with all that the compiler said, if the build fails.
    """
    return _native.build(inputs, flags, link_flags, includes, _headers())


def build_source(
    source: str,
    language: Literal["c", "c++", "cuda", "rust"] = "c",
    *,
    flags: Sequence[str] = (),
    link_flags: Sequence[str] = (),
    includes: Sequence[_Path] = (),
) -> Path:
    """Like `build`, for source code in a string. Raises `ValueError` for an unknown language."""
    if language not in _ENDINGS:
        raise ValueError(f"unknown language `{language}`; choose from {', '.join(_ENDINGS)}")
    inline = {"text": source, "extension": _ENDINGS[language]}
    return _native.build(inline, flags, link_flags, includes, _headers())


def include_dir() -> Path:
    """A folder with `opdock.h`. Raises `RuntimeError` if the cache cannot be written."""
    return _native.include_dir()


def _headers() -> Path | None:
    """This Python's TVM FFI, unless the user has chosen another."""
    folder = None if os.environ.get("OPDOCK_TVM_FFI") else _runtime.tvm_ffi_folder()
    return folder if folder and (folder / "include").is_dir() else None
