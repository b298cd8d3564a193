"""`opdock.check`, for a plugin's tests."""

import functools
import os
import runpy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from opdock import _native
from opdock._building import _Path, build

_Functions = _Path | ModuleType | Mapping[str, Any]


@dataclass(frozen=True)
class Fault:
    """Something that an op does wrong. `command` repeats it, on the saved `case`."""

    kind: str
    detail: str
    case: Path | None
    command: str | None


@dataclass(frozen=True)
class Report:
    """The outcome of checking one op. The notes say what was left out."""

    op: str
    calls: int
    notes: list[str]
    text: str = field(repr=False)
    fault: Fault | None

    def __str__(self) -> str:
        return self.text


class CheckError(AssertionError):
    """Some op has a fault. `reports` has those of the others too."""

    def __init__(self, reports: list[Report]):
        super().__init__(reports)
        self.reports = reports

    def __str__(self) -> str:
        return "\n".join(str(report) for report in self.reports if report.fault)


def _answering(functions: _Functions) -> tuple[Callable[[bytes], bytes], str | None]:
    if isinstance(functions, str | os.PathLike):
        functions = runpy.run_path(os.fspath(functions))
    elif isinstance(functions, ModuleType):
        functions = vars(functions)
    elif not isinstance(functions, Mapping):
        raise TypeError(
            f"expected a file, a module or a dict by op, got {type(functions).__name__}"
        )
    script: dict[str, Any] = {}
    exec(_native.check_script(), script)
    return functools.partial(script["answer"], functions), functions.get("__file__")


def check(
    plugin: _Path | _native.Plugin,
    ops: str | Iterable[str] | None = None,
    *,
    reference: _Functions | None = None,
    cases: _Functions | None = None,
    timeout: float | None = None,
    backend: str | None = None,
    save_in: _Path | None = None,
) -> list[Report]:
    """Looks for faults in a plugin's ops, as `opdock check` does, and raises `CheckError` for any.

    `reference` and `cases` are a Python file, a module, or a dict by the ops' names. Raises
    `LookupError` for an unknown op, `ValueError` if there is no op to check, and `TypeError` or
    `ValueError` if a case or the reference does not fit its op.
    """
    __tracebackhide__ = True
    source = plugin.path if isinstance(plugin, _native.Plugin) else Path(plugin)
    names = None if ops is None else [ops] if isinstance(ops, str) else list(ops)
    if names == []:
        raise ValueError("`ops` is empty, so nothing would be checked")
    is_saved = isinstance(cases, str | os.PathLike) and Path(cases).suffix.lower() != ".py"
    choices = {
        "source": source,
        "reference": None if reference is None else _answering(reference),
        "cases": cases if cases is None or is_saved else _answering(cases),
        "timeout": timeout,
        "backend": backend,
        "save_in": save_in,
    }
    library = build(source) if _native.is_source(source) else source
    found = _native.check(library, names, choices)
    reports = [Report(*report[:4], report[4] and Fault(*report[4])) for report in found]
    if any(report.fault for report in reports):
        raise CheckError(reports)
    return reports
