"""Changing the global functions and the plugins by name."""

from collections.abc import Callable
from typing import Any, TypeVar

from opdock import _native

_F = TypeVar("_F", bound=Callable[..., Any])


def register(name: str, *, replace: bool = False) -> Callable[[_F], _F]:
    """A decorator that makes a callable a global function, which any library can find.

    A name that is taken is refused, unless `replace` is true.
    """
    if not isinstance(name, str):
        raise TypeError('give the function a name, as in @opdock.register("app.callback")')

    def decorate(function: _F) -> _F:
        _native.set_function(name, function, function.__doc__ or "", replace)
        return function

    return decorate


def uninstall(name: str) -> None:
    """Removes the plugin of this name, with all that it registered."""
    _native.plugin(name).uninstall()


def reload(name: str) -> None:
    """Swaps in the plugin's build that is now on disk. After an error the old one still serves."""
    _native.plugin(name).reload()
