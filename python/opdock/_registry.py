"""Changing the global functions and the plugins by name."""

from collections.abc import Callable
from typing import Any, TypeVar

from opdock import _native

_F = TypeVar("_F", bound=Callable[..., Any])


def register(name: str, *, replace: bool = False) -> Callable[[_F], _F]:
    """A decorator that makes a callable a global function, which any library can find.

    Raises `RuntimeError` if the name is taken, unless `replace` is true, and `TypeError` if the
    name is no string or the function is not callable.
    """
    if not isinstance(name, str):
        raise TypeError('give the function a name, as in @opdock.register("app.callback")')

    def decorate(function: _F) -> _F:
        _native.set_function(name, function, function.__doc__ or "", replace)
        return function

    return decorate


def uninstall(name: str) -> None:
    """Removes a plugin with all that it registered. Raises `LookupError` if there is none."""
    _native.plugin(name).uninstall()


def reload(name: str) -> None:
    """Swaps in the plugin's build that is now on disk. After an error the old one still serves.

    Raises `LookupError` if there is no such plugin, and otherwise what `install` does.
    """
    _native.plugin(name).reload()
