"""Times a launch, an allocation and RMSNorm beside their peers, on a GPU or else the CPU."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import torch

import opdock
import opdock.torch

FILES = Path(os.environ["OPDOCK_GPU_FILES"])
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def best(runs: list[Callable[[], object]], count: int, turns: int) -> list[float]:
    """Nanoseconds for each, with the wait for the device."""

    def timed(run: Callable[[], object]) -> float:
        start = time.perf_counter()
        for _ in range(count):
            run()
        torch.get_device_module(DEVICE).synchronize()
        return (time.perf_counter() - start) / count * 1e9

    return [
        min(it) for it in zip(*([timed(run) for run in runs] for _ in range(turns)), strict=True)
    ]


def row(what: str, peer: str, times: list[float], allowance: float = 0) -> None:
    ours, theirs = times
    verdict = "met" if ours <= theirs + allowance else "missed"
    print(
        f"| {what} | {ours:,.0f} | {peer} | {theirs:,.0f} | {theirs + allowance:,.0f}, {verdict} |"
    )


def main() -> None:
    print(f"| Nanoseconds on {DEVICE} | opdock | Peer | Its time | Target |")
    print("| --- | ---: | --- | ---: | --- |")
    try:
        x = opdock.backend("cuda").zeros([1])
    except RuntimeError as reason:
        print(f"| A launch | not timed: {reason} | | | |")
    else:
        row(
            "A launch",
            "`cuLaunchKernel`",
            opdock.load(FILES / "liblaunches.so").time_launches(x),
            300,
        )

    backend, place = opdock.backend(DEVICE), torch.device(DEVICE)
    allocations = [lambda: backend.empty((1024,)), lambda: torch.empty((1024,), device=place)]
    row("An allocation, from Python", "`torch.empty`", best(allocations, 1000, 20))

    ours = opdock.torch.register(opdock.install(FILES / "libnn.so", name="nn")).rms_norm
    x, weight = torch.randn(4096, 4096, device=place), torch.randn(4096, device=place)
    norms = [lambda: ours(x, weight), lambda: torch.nn.functional.rms_norm(x, [4096], weight, 1e-6)]
    row("RMSNorm of 4096 x 4096", "PyTorch's", best(norms, 100 if DEVICE == "cuda" else 1, 3))


if __name__ == "__main__":
    main()
