"""Lets modules, functions, plugins and ops be pickled, with the files that they came from."""

import copyreg
import hashlib
import os
import tempfile
import threading
from pathlib import Path
from pickle import PicklingError, UnpicklingError
from typing import Any

from . import _native
from ._native import Function, Module, Op, Plugin

_FORMAT = 1
_DEFAULT_LIMIT = 64 << 20

# A path, its SHA-256, and its contents if they travel. Plain, because it is part of the format.
_File = tuple[str, str, bytes | None]

_read_before: dict[Path, tuple[object, _File]] = {}
_modules: dict[str, Module] = {}
# A worker's threads may receive the same plugin at once.
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


def _limit() -> int:
    text = os.environ.get("OPDOCK_PICKLE_LIMIT") or str(_DEFAULT_LIMIT)
    if not text.isdecimal():
        raise ValueError(f"OPDOCK_PICKLE_LIMIT must be a number of bytes, not {text!r}")
    return int(text)


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _is_mapped(path: Path, *, deleted: bool = False) -> bool:
    """Whether this process runs the file, or an earlier one of its name."""
    name = os.fsencode(path.resolve()) + b" (deleted)" * deleted
    return b" %s\n" % name in Path("/proc/self/maps").read_bytes()


def _pin(path: Path, digest: str) -> str | None:
    """The hash for the loader, which checks a private copy and runs that.

    A library that is running already gets none, as a second copy would clash with it.
    """
    return None if _is_mapped(path) else digest


def _describe(path: Path) -> _File:
    """A loaded file. It is read once, so what has been pickled before may be deleted."""
    stamp, known = _read_before.get(path, (None, None))
    if not path.exists():
        if known is None:
            raise PicklingError(f"{path} has been deleted since it was loaded")
        return known
    status, limit = path.stat(), _limit()
    now = (status.st_ino, status.st_size, status.st_ctime_ns, limit)
    if known is None or stamp != now:
        if _is_mapped(path, deleted=True) and not _is_mapped(path):
            raise PicklingError(f"{path} has been replaced since it was loaded")
        data = path.read_bytes() if status.st_size <= limit else None
        digest = _sha256(path) if data is None else hashlib.sha256(data).hexdigest()
        known = (str(path), digest, data)
        _read_before[path] = now, known
    return known


def _private_folder() -> Path:
    """Where received files go. They get loaded, so nobody else may have a way in."""
    try:
        return _native.cache_folder(f"received-v{_FORMAT}")
    except OSError as error:
        raise UnpicklingError(str(error)) from None


def _mismatch(path: Path, digest: str) -> str | None:
    try:
        found = _sha256(path)
    except OSError as error:
        return f"cannot read {path}: {error.strerror}"
    return None if found == digest else f"{path} has SHA-256 {found}, but the pickle needs {digest}"


def _locate(files: list[_File]) -> list[Path]:
    """The original files if they are here and unchanged, and otherwise private copies."""
    paths = [Path(os.path.normpath(name)) for name, _, _ in files]
    problems = (_mismatch(Path(name), digest) for name, digest, _ in files)
    problem = next(filter(None, problems), None)
    if problem is None:
        return [Path(name) for name, _, _ in files]

    # A manifest names its libraries by relative paths, so the copies keep their layout.
    base = os.path.commonpath([path.parent for path in paths])
    names = [path.relative_to(base) for path in paths]
    key = repr([(str(name), file[1]) for name, file in zip(names, files, strict=True)])
    folder = _private_folder() / hashlib.sha256(key.encode()).hexdigest()[:32]
    for name, (original, digest, data) in zip(names, files, strict=True):
        if data is None:
            raise UnpicklingError(
                f"{problem}. {name} did not travel, as it is larger than OPDOCK_PICKLE_LIMIT"
            )
        if hashlib.sha256(data).hexdigest() != digest:
            raise UnpicklingError(f"the pickle's copy of {original} does not have its SHA-256")
        copy = folder / name
        if _mismatch(copy, digest):
            copy.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=copy.parent, delete=False) as part:
                part.write(data)
            os.replace(part.name, copy)
    return [folder / name for name in names]


def _restore_module(file: _File) -> Module:
    digest = file[1]
    if digest not in _modules:
        (path,) = _locate([file])
        _modules[digest] = _native.load(path, sha256=_pin(path, digest))
    return _modules[digest]


def _restore_plugin(name: str, files: list[_File], entry: int, library: int) -> Plugin:
    try:
        plugin = _native.plugin(name)
    except LookupError:
        paths = _locate(files)
        pin = _pin(paths[library], files[library][1])
        return _native.install(paths[entry], name=name, sha256=pin)
    try:
        installed = [_describe(path)[1] for path in plugin.files]
    except PicklingError as error:
        raise UnpicklingError(f"cannot check the installed plugin `{name}`: {error}") from None
    if installed != [digest for _, digest, _ in files]:
        raise UnpicklingError(
            f"another build of the plugin `{name}` is installed here, from {plugin.path}: "
            "its SHA-256 differs from the pickle's. Uninstall it first"
        )
    return plugin


def _restore_function(origin: Module | Plugin | str, name: str, release_gil: bool) -> Function:
    if isinstance(origin, Plugin):
        function = origin.function(name)
    else:
        function = origin[name] if isinstance(origin, Module) else _native.get_function(name)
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
    if version != _FORMAT:
        raise UnpicklingError(
            f"this pickle has format {version}, but opdock {_native.__version__} reads {_FORMAT}"
        )
    with _lock:
        return _RESTORERS[kind](*fields)


def _reduce_module(module: Module) -> Any:
    if module.__file__ is None:
        raise PicklingError(f"cannot pickle {module!r}: it was not loaded from a file")
    file = _describe(module.__file__)
    # If it comes back, or goes to a forked worker, it must not be loaded a second time.
    _modules[file[1]] = module
    return restore, (_FORMAT, "module", file)


def _reduce_plugin(plugin: Plugin) -> Any:
    paths, library = plugin.files, plugin.module.__file__
    if library is None:
        raise PicklingError(f"cannot pickle {plugin!r}: it was not loaded from a file")
    files = [_describe(path) for path in paths]
    entry = paths.index(plugin.path)
    return restore, (_FORMAT, "plugin", plugin.name, files, entry, paths.index(library))


def _reduce_function(function: Function) -> Any:
    if function.origin is None:
        raise PicklingError(f"cannot pickle {function!r}: no module or registry has it by name")
    return restore, (_FORMAT, "function", function.origin, function.__name__, function.release_gil)


def _reduce_op(op: Op) -> Any:
    if op.backend is not None:
        raise PicklingError(f"cannot pickle {op.name} on a backend: call `on` in the worker")
    try:
        plugin = _native.plugin(op.plugin)
    except LookupError:
        raise PicklingError(f"cannot pickle {op.name}: its plugin is not installed") from None
    return restore, (_FORMAT, "op", plugin, op.name.removeprefix(f"{op.plugin}."), op.release_gil)


os.register_at_fork(after_in_child=_renew_lock)
copyreg.pickle(Module, _reduce_module)
copyreg.pickle(Plugin, _reduce_plugin)
copyreg.pickle(Function, _reduce_function)
copyreg.pickle(Op, _reduce_op)
