"""Others' extensions on the stand-in for PyTorch: torchvision's, and vLLM's if it is installed."""

import importlib.util
from pathlib import Path

import numpy
import pytest
from conftest import FILES, lacks

import opdock
from opdock import _pytorch

# The tests' set-up has imported opdock already.
_pytorch.choose(may_use_real=False)
RANDOM = numpy.random.default_rng(0)


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def run(request):
    """Calls a function on a stream of the backend, and gives its first result in main memory."""
    try:
        backend = opdock.backend(request.param)
    except RuntimeError as reason:
        lacks(request.param, reason)

    def run(function, *args):
        with backend.stream():
            args = [backend.upload(it) if isinstance(it, numpy.ndarray) else it for it in args]
            result = function(*args)
            result = (
                args[0] if result is None else result[0] if isinstance(result, tuple) else result
            )
            return numpy.asarray(backend.download(result))

    run.device = request.param
    return run


def test_torchvision_gives_what_it_gives_on_the_cpu(run):
    vision = opdock.load(FILES / "torchvision/_C_stable.so")
    start = RANDOM.uniform(0, 20, (300, 2))
    boxes = numpy.hstack([start, start + RANDOM.uniform(1, 9, (300, 2))]).astype("float32")
    rois = numpy.hstack([RANDOM.integers(0, 2, (300, 1)).astype("float32"), boxes])

    def normal(*shape):
        return RANDOM.normal(size=shape).astype("float32")

    image, pooled = normal(2, 4, 30, 30), normal(300, 4, 3, 3)
    filters = normal(6, 4, 3, 3), normal(2, 18, 28, 28), normal(2, 9, 28, 28), normal(6)
    for name, *args in [
        ("nms", boxes, normal(300), 0.4),
        ("roi_align", image, rois, 1.0, 3, 3, 2, True),
        ("_roi_align_backward", pooled, rois, 1.0, 3, 3, *image.shape, 2, True),
        ("roi_pool", image, rois, 1.0, 3, 3),
        ("deform_conv2d", image, *filters, 1, 1, 0, 0, 1, 1, 1, 1, True),
    ]:
        function = vision[f"torchvision::{name}"]
        expected = function(*args)
        expected = expected[0] if isinstance(expected, tuple) else expected
        numpy.testing.assert_allclose(run(function, *args), expected, atol=1e-3, err_msg=name)


def test_the_rms_norm_of_vllm(run):
    spec = importlib.util.find_spec("vllm")
    if run.device != "cuda" or not spec:
        pytest.skip("it needs a GPU, and the package vllm")
    rms_norm = opdock.load(Path(spec.origin).with_name("_C_stable_libtorch.abi3.so"))[
        "_C::rms_norm"
    ]
    x, weight = (RANDOM.normal(size=it).astype("float32") for it in [(5, 512), 512])
    expected = x / numpy.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight
    actual = run(rms_norm, numpy.zeros_like(x), x, weight, 1e-6)
    numpy.testing.assert_allclose(actual, expected, atol=1e-4)
