"""Building libraries from files or from a string."""

import hashlib
import os
import tempfile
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

    The inputs are C, C++ and CUDA files and folders, or one Rust file or Cargo package. A failure
    is a `RuntimeError` with all that the compiler said.
    """
    headers = None if os.environ.get("OPDOCK_TVM_FFI") else _runtime.tvm_ffi_folder()
    if headers and not (headers / "include").is_dir():
        headers = None
    return _native.build(inputs, flags, link_flags, includes, headers)


def build_source(
    source: str,
    language: Literal["c", "c++", "cuda", "rust"] = "c",
    *,
    flags: Sequence[str] = (),
    link_flags: Sequence[str] = (),
    includes: Sequence[_Path] = (),
) -> Path:
    """Like `build`, for source code in a string."""
    if language not in _ENDINGS:
        raise ValueError(f"unknown language `{language}`; choose from {', '.join(_ENDINGS)}")
    file = _cached(f"inline.{_ENDINGS[language]}", source)
    return build(file, flags=flags, link_flags=link_flags, includes=includes)


def include_dir() -> Path:
    """A folder with `opdock.h`, for another build system."""
    return _cached("opdock.h", _native.HEADER).parent


def _cached(name: str, text: str) -> Path:
    """A file with this text, at a path that depends on nothing else, so that builds are reused."""
    contents = text.encode()
    file = _native.cache_folder("sources-v1") / hashlib.sha256(contents).hexdigest()[:32] / name
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        # Another process may be building the same text, so the file appears whole.
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(contents)
        os.replace(draft.name, file)
    return file
