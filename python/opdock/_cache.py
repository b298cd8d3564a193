"""Where opdock keeps files between runs."""

import os
from pathlib import Path


def folder() -> Path:
    """`OPDOCK_CACHE_DIR`, or else `opdock` in `XDG_CACHE_HOME` or `~/.cache`."""
    if chosen := os.environ.get("OPDOCK_CACHE_DIR"):
        return Path(chosen).absolute()
    shared = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (shared if shared.is_absolute() else Path.home() / ".cache") / "opdock"
