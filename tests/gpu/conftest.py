"""Each test runs on every device that can run it, so that a GPU is not the first to try its code.

`scripts/test-gpu` bundles these. The libraries that they load are in `OPDOCK_GPU_FILES`.
"""

import contextlib
import os
import shutil
from pathlib import Path

import pytest

import opdock

HERE = Path(__file__).parent
FILES = Path(os.environ["OPDOCK_GPU_FILES"])
# JAX would take most of the GPU's memory.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def lacks(device, what):
    """Beside a GPU, a CUDA test that cannot run has failed."""
    is_needed = device == "cuda" and os.path.exists("/dev/nvidiactl")
    (pytest.fail if is_needed else pytest.skip)(f"{device}: {what}")


@pytest.fixture(scope="session", params=["cpu", "opencl", "cuda"])
def backend(request):
    try:
        return opdock.backend(request.param)
    except RuntimeError as reason:
        lacks(request.param, reason)


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    """One that the frameworks have."""
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        lacks("cuda", "PyTorch has no GPU")
    return request.param


@pytest.fixture(scope="session")
def nn():
    return opdock.install(FILES / "libnn.so", name="nn")


@pytest.fixture(scope="session")
def square():
    """A plugin that is built on the spot."""
    has_nvcc = shutil.which("nvcc") or os.environ.get("CUDA_HOME")
    source = (HERE / "square.cu").read_text()
    return opdock.install(opdock.build_source(source, "cuda" if has_nvcc else "c++"))


@pytest.fixture
def busy(device):
    """Enters a stream of PyTorch's with 50 ms of work, so that any other runs first."""
    import torch

    @contextlib.contextmanager
    def enter():
        torch.get_device_module(device).synchronize()
        with torch.get_device_module(device).stream(torch.get_device_module(device).Stream()):
            if device == "cuda":
                torch.cuda._sleep(100_000_000)
            yield

    return enter
