"""Finds or stores, on a worker, the files that a pickle names."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from pickle import UnpicklingError

from . import _native

# A path, its SHA-256, and its contents if they travel. Plain, because it is part of the format.
File = tuple[str, str, bytes | None]


def _mismatch(path: Path, digest: str) -> str | None:
    found = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                found.update(block)
    except OSError as error:
        return f"cannot read {path}: {error.strerror}"
    if found.hexdigest() == digest:
        return None
    return f"{path} has SHA-256 {found.hexdigest()}, but the pickle needs {digest}"


def _store(path: Path, original: str, digest: str, data: bytes) -> None:
    if hashlib.sha256(data).hexdigest() != digest:
        raise UnpicklingError(f"the pickle's copy of {original} does not have its SHA-256")
    if _mismatch(path, digest):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            part = Path(scratch, "part")
            part.write_bytes(data)
            part.replace(path)


def relocate(files: Sequence[File], supports: Sequence[File]) -> dict[Path, Path] | None:
    """Where each of `files` is to be read from, or `None` if all are in their own places.

    The copies keep their layout, so that a library finds the support libraries beside it.
    """
    everything = [*files, *supports]
    problems = {name: _mismatch(Path(name), digest) for name, digest, _ in everything}
    if not any(problems.values()):
        return None
    for name, _, data in files:
        if data is None and problems[name]:
            raise UnpicklingError(
                f"{problems[name]}. {Path(name).name} did not travel, "
                "as it is larger than OPDOCK_PICKLE_LIMIT"
            )

    paths = {name: Path(os.path.normpath(name)) for name in problems}
    base = os.path.commonpath([path.parent for path in paths.values()])
    key = repr([(str(paths[name].relative_to(base)), digest) for name, digest, _ in everything])
    try:
        received = _native.cache_folder("received-v1")
    except OSError as error:
        raise UnpicklingError(str(error)) from None
    folder = received / hashlib.sha256(key.encode()).hexdigest()[:32]
    folder.mkdir(exist_ok=True)
    # Pruning the cache goes by the folder's modification time.
    os.utime(folder)

    places: dict[Path, Path] = {}
    contents: dict[Path, str] = {}
    for name, digest, data in everything:
        place = Path(name)
        if data is not None:
            place = folder / paths[name].relative_to(base)
            # Through a symbolic link, `a/../k.so` may be another file than `k.so`.
            if contents.setdefault(place, digest) != digest:
                place = folder / digest / place.name
            _store(place, name, digest, data)
        places[Path(name)] = place
    return places
