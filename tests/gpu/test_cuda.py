"""The CUDA backend on a real GPU. Run these with scripts/test-gpu."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import tvm_ffi

BUILD = Path(os.environ["OPDOCK_BUILD"])


def test_a_library_from_tvm(tmp_path):
    x = np.random.default_rng(0).standard_normal(1000, dtype=np.float32)
    np.save(tmp_path / "x.npy", x)
    library = Path(os.environ["OPDOCK_TEST_ENV"]) / "libs/cuda.so"
    call = [library, "add_one", "@x.npy", "out:float32:1000:y.npy"]
    subprocess.run([BUILD / "opdock", "call", "--backend", "cuda", *call], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x + 1)


@pytest.fixture(scope="module")
def rms_norm():
    """The example's kernel, in a process that PyTorch and the reference's runtime own."""
    backend = tvm_ffi.load_module(str(BUILD / "libopdock_cuda_backend.so"))
    backend.opdock_backend_cuda("0")
    return tvm_ffi.load_module(str(BUILD / "libnn.so")).rms_norm_device


@pytest.mark.parametrize("shape", [(1, 1), (5, 127), (3, 7, 4099)])
def test_rms_norm_agrees_with_pytorch_on_a_side_stream(rms_norm, shape):
    torch.manual_seed(0)
    values, weight = torch.randn(shape, device="cuda"), torch.randn(shape[-1], device="cuda")
    x, y = torch.zeros_like(values), torch.zeros_like(values)
    rms_norm(x, weight, 1e-6, y)  # Compiling takes long enough to hide a wrong stream.
    torch.cuda.synchronize()

    with torch.cuda.stream(torch.cuda.Stream()):
        # On any other stream, the kernel would run during this wait, and read zeros.
        torch.cuda._sleep(500_000_000)
        x.copy_(values)
        rms_norm(x, weight, 1e-6, y)
        result = y.clone()
    torch.cuda.synchronize()
    torch.testing.assert_close(
        result, torch.nn.functional.rms_norm(values, shape[-1:], weight, 1e-6)
    )
