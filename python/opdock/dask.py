"""Sends a plugin to each worker of a Dask cluster once, so that tasks need not carry it."""

import hashlib
import pickle
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from distributed import Client, Worker, WorkerPlugin

from opdock import _pickling
from opdock._adapters import short_name
from opdock._native import HeldBuild, Plugin

# What has been delivered to this process, by key.
_builds: dict[str, HeldBuild] = {}


class _Delivery(WorkerPlugin):
    """The scheduler keeps the latest for each plugin, and gives it to later workers too."""

    idempotent = False

    def __init__(self, plugin: str, key: str, build: bytes) -> None:
        self.name, self.key, self.build = f"opdock-{plugin}", key, build

    def setup(self, worker: Worker) -> None:
        _builds[self.key] = _pickling.install_in_place(pickle.loads(self.build))


@dataclass(frozen=True)
class _Op:
    key: str
    name: str

    @property
    def __name__(self) -> str:
        """Dask names tasks after this."""
        return self.name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.key not in _builds:
            raise RuntimeError(f"this worker lacks the build of `{self.name}`: register it again")
        return _builds[self.key].op(self.name)(*args, **kwargs)


def register(client: Client, plugin: Plugin) -> SimpleNamespace:
    """Installs the plugin's current build on every worker, and returns a function for each op.

    A task that uses such a function carries only a name, and always runs that build. Raises
    `ValueError` if the plugin has no ops, and `PicklingError` if it is isolated.
    """
    held, fields = _pickling.whole_build(plugin)
    if not held.ops:
        raise ValueError(f"the plugin `{plugin.name}` declares no ops")
    build = pickle.dumps(fields)
    key = f"{plugin.name}-{hashlib.sha256(build).hexdigest()[:16]}"
    _builds[key] = held
    client.register_plugin(_Delivery(plugin.name, key, build))
    return SimpleNamespace(**{short_name(op): _Op(key, short_name(op)) for op in held.ops})
