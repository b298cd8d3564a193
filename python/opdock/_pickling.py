"""Lets modules, functions, plugins and ops be pickled, with the builds that they run.

Format 2 adds one field to a module, a plugin and a function: the support libraries, or the library
that has registered a global function. A pickle that needs no such field is written in format 1.
"""

import contextlib
import copyreg
import hashlib
import os
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from pickle import PicklingError, UnpicklingError
from typing import Any

from . import _native
from ._native import Function, HeldBuild, Library, Module, Op, Plugin
from ._received import File, relocate

_FORMATS = (1, 2)
_DEFAULT_LIMIT = 64 << 20

# The SHA-256 of the library that needs it, the name that it is needed by, and its file.
_Support = tuple[str, str, File]

_modules: dict[str, tuple[Module, Library]] = {}
# A worker's threads may receive the same plugin at once.
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


def _digests(manifest: tuple[Path, bytes] | None, libraries: Sequence[Library]) -> list[str]:
    of_manifest = [hashlib.sha256(manifest[1]).hexdigest()] if manifest else []
    return of_manifest + [library.file.sha256() for library in libraries]


def _check_supports(libraries: Sequence[Library], supports: Sequence[_Support]) -> None:
    by_digest = {library.file.sha256(): library for library in libraries}
    for user, name, (_, digest, _) in supports:
        if user in by_digest and (found := by_digest[user].sha256_of_dependency(name)) != digest:
            raise UnpicklingError(
                f"{by_digest[user].file.path} runs here on another build of {name}, whose SHA-256 "
                f"is {found}, but the pickle needs {digest}"
            )


def _restore_module(file: File, supports: Sequence[_Support] = ()) -> Module:
    path, digest = Path(file[0]), file[1]
    if digest not in _modules:
        places = relocate([file], [support[2] for support in supports])
        module, library = _native.load_received(places[path] if places else path)
        if library.file.sha256() != digest:
            raise UnpicklingError(f"{path} was replaced while the pickle was being loaded")
        _modules[digest] = module, library
    module, library = _modules[digest]
    _check_supports([library], supports)
    return module


def _check_plugin(name: str, files: Sequence[File], supports: Sequence[_Support]) -> Plugin:
    plugin, (manifest, libraries) = _native.plugin(name), _native.build_of_plugin(name)
    # A processor loads only the libraries that it can run, so some may be left out here.
    ours, sent = _digests(manifest, libraries), iter([digest for _, digest, _ in files])
    if ours[0] != files[0][1] or not all(digest in sent for digest in dict.fromkeys(ours)):
        raise UnpicklingError(
            f"another build of the plugin `{name}` is installed here, from {plugin.path}: "
            "its SHA-256 differs from the pickle's. Uninstall it first"
        )
    _check_supports(libraries, supports)
    return plugin


def _restore_plugin(
    name: str,
    files: list[File],
    entry: int,
    _library: int,
    supports: Sequence[_Support] = (),
    *,
    replace: bool = False,
) -> Plugin:
    with contextlib.suppress(LookupError, *[UnpicklingError] * replace):
        return _check_plugin(name, files, supports)
    places = relocate(files, [support[2] for support in supports])
    _native.install_received(files[entry][0], name, places, replace)
    try:
        return _check_plugin(name, files, supports)
    except UnpicklingError:
        _native.plugin(name).uninstall()
        raise


def _restore_function(
    origin: Module | Plugin | str, name: str, release_gil: bool, provider: str | None = None
) -> Function:
    if isinstance(origin, Plugin):
        function = origin.function(name)
    else:
        function = origin[name] if isinstance(origin, Module) else _native.get_function(name)
    library = _native.library_of_global(function) if provider else None
    if library and library.file.sha256() != provider:
        raise UnpicklingError(
            f"`{name}` is registered here by another build, from {library.file.path}: "
            "its SHA-256 differs from the pickle's"
        )
    function.release_gil = release_gil
    return function


def _restore_op(plugin: Plugin, name: str, release_gil: bool) -> Op:
    op = plugin.op(name)
    op.release_gil = release_gil
    return op


_RESTORERS: dict[str, Any] = {
    "module": _restore_module,
    "plugin": _restore_plugin,
    "function": _restore_function,
    "op": _restore_op,
}


def restore(version: int, kind: str, *fields: Any) -> Any:
    """What every pickle calls. Its name and its first parameter are the same in all formats."""
    if version not in _FORMATS:
        raise UnpicklingError(
            f"this pickle has format {version}, "
            f"but opdock {_native.__version__} reads up to {_FORMATS[-1]}"
        )
    with _lock:
        return _RESTORERS[kind](*fields)


def _reduced(kind: str, *fields: object, added: object = None) -> Any:
    return restore, ((2, kind, *fields, added) if added else (1, kind, *fields))


@contextlib.contextmanager
def _pickling(what: object) -> Iterator[None]:
    try:
        yield
    except (LookupError, OSError) as error:
        raise PicklingError(f"cannot pickle {what}: {error}") from None


def _limit() -> int:
    text = os.environ.get("OPDOCK_PICKLE_LIMIT") or str(_DEFAULT_LIMIT)
    if not text.isdecimal():
        raise ValueError(f"OPDOCK_PICKLE_LIMIT must be a number of bytes, not {text[:40]!r}")
    return int(text)


def _describe(file: _native.File, limit: int) -> File:
    return str(file.path), file.sha256(), file.contents() if file.size <= limit else None


def _supports(libraries: Sequence[Library], limit: int) -> list[_Support]:
    return [
        (library.file.sha256(), name, _describe(file, limit))
        for library in libraries
        for name, file in library.parts
    ]


def _reduce_module(module: Module) -> Any:
    if module.__file__ is None:
        raise PicklingError(f"cannot pickle {module!r}: it was not loaded from a file")
    library = _native.library_of_module(module)
    if library is None:
        raise PicklingError(f"cannot pickle {module!r}: it has been loaded again since")
    with _pickling(repr(module)):
        file = _describe(library.file, _limit())
        # If it comes back, or goes to a forked worker, it must not be loaded a second time.
        _modules[file[1]] = module, library
        return _reduced("module", file, added=_supports([library], _limit()))


class _Build:
    """One build of a plugin, which unpickles as the plugin."""

    def __init__(
        self, name: str, manifest: tuple[Path, bytes] | None, libraries: list[Library], limit: int
    ):
        files = [_describe(library.file, limit) for library in libraries]
        if manifest:
            path, text = manifest
            digest = hashlib.sha256(text).hexdigest()
            files.insert(0, (str(path), digest, text if len(text) <= limit else None))
        library = len(files) - len(libraries)
        self.reduced = _reduced(
            "plugin", name, files, 0, library, added=_supports(libraries, limit)
        )

    def __reduce__(self) -> Any:
        return self.reduced


# A pickler keeps each `_Build` alive while it works, so one pickle's ops share their files.
_builds: weakref.WeakValueDictionary[object, _Build] = weakref.WeakValueDictionary()


def _build(name: str, op: Op | None = None) -> _Build:
    manifest, libraries = _native.build_of_plugin(name, op)
    key = name, _limit(), *_digests(manifest, libraries)
    return _builds.get(key) or _builds.setdefault(key, _Build(name, manifest, libraries, _limit()))


def _reduce_plugin(plugin: Plugin) -> Any:
    with _pickling(repr(plugin)):
        if _native.plugin(plugin.name) != plugin:
            raise LookupError("another plugin has its name by now")
        return _build(plugin.name).reduced


def whole_build(plugin: Plugin) -> tuple[HeldBuild, Any]:
    """A plugin's current build, and all of its files for `install_in_place`."""
    held = plugin.hold()
    with _pickling(repr(plugin)):
        manifest, libraries = _native.build_of_plugin(plugin.name, next(iter(held.ops), None))
        _, (_, _, *fields) = _Build(plugin.name, manifest, libraries, sys.maxsize).reduced
    return held, fields


def install_in_place(fields: Any) -> HeldBuild:
    """Installs a build, in the place of any other of its name."""
    with _lock:
        return _restore_plugin(*fields, replace=True).hold()


def _reduce_function(function: Function) -> Any:
    if function.origin is None:
        raise PicklingError(f"cannot pickle {function!r}: no module or registry has it by name")
    with _pickling(repr(function)):
        is_global = isinstance(function.origin, str)
        library = _native.library_of_global(function) if is_global else None
        provider = library.file.sha256() if library else None
    fields = function.origin, function.__name__, function.release_gil
    return _reduced("function", *fields, added=provider)


def _reduce_op(op: Op) -> Any:
    if op.backend is not None:
        raise PicklingError(f"cannot pickle {op.name} on a backend: call `on` in the worker")
    if not op.may_copy:
        raise PicklingError(f"cannot pickle {op.name} without copies: forbid them in the worker")
    with _pickling(op.name):
        build = _build(op.plugin, op)
    return _reduced("op", build, op.name.removeprefix(f"{op.plugin}."), op.release_gil)


os.register_at_fork(after_in_child=_renew_lock)
copyreg.pickle(Module, _reduce_module)
copyreg.pickle(Plugin, _reduce_plugin)
copyreg.pickle(Function, _reduce_function)
copyreg.pickle(Op, _reduce_op)
