"""Counts of calls, errors, time, installs, upgrades and workers' restarts in this process."""

from typing import NamedTuple

from opdock import _native

_is_enabled = False


class Sample(NamedTuple):
    """One number, under the name and the labels that it has in Prometheus."""

    name: str
    labels: dict[str, str]
    value: float


def enable() -> None:
    """Starts counting, for the rest of the process."""
    global _is_enabled
    _native.record_metrics()
    _is_enabled = True


def samples() -> list[Sample]:
    """Every number so far. Raises `RuntimeError` if `enable` has not been called."""
    if not _is_enabled:
        raise RuntimeError("nothing has been counted: call `opdock.metrics.enable()` first")
    return [
        Sample(name, dict(labels), value) for name, labels, value in sorted(_native.read_metrics())
    ]


def total(name: str, **labels: str) -> float:
    """The sum of the samples with this name and these labels. Raises what `samples` does."""
    wanted = labels.items()
    return sum(it.value for it in samples() if it.name == name and wanted <= it.labels.items())
