"""PyTorch's extensions give the same on the stand-in, beside PyTorch, and in PyTorch alone."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from conftest import ROOT

HERE = Path(__file__).parent
# These add their terms in another order than PyTorch does.
SUMS = re.compile(r"deform_conv2d|aten::(sum|matmul|mm|bmm)'")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, torchvision_path):
    """Runs a suite in each of the three ways."""
    folder = tmp_path_factory.mktemp("outcomes")
    libraries = [Path(os.environ["OPDOCK_TEST_ENV"]) / "nvidia/cu13/lib/libcudart.so.13"]
    for name in "libtorch_cuda.so", "libc10_cuda.so":
        command = ["cc", "-shared", "-xc", os.devnull, f"-Wl,-soname,{name}", "-o", folder / name]
        subprocess.run(command, check=True)
        libraries.append(folder / name)

    def run(mode, suite, library):
        env = os.environ | {"EXTENSION_LIBRARIES": ":".join(map(str, libraries))}
        env |= {"OPDOCK_TORCH": "opdock"} if mode == "stand-in" else {}
        command = [sys.executable, HERE / "extension_calls.py", mode, suite, library, folder / mode]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr[-3000:]
        return pickle.loads((folder / mode).read_bytes())

    return lambda *args: [run(mode, *args) for mode in ("torch", "beside", "stand-in")]


def difference(label, expected, actual):
    if isinstance(expected, Exception) or isinstance(actual, Exception):
        return type(expected) is not type(actual)
    if isinstance(expected, list):
        pairs = zip(expected, actual, strict=True)
        return any(difference(label, *pair) for pair in pairs)
    if not isinstance(expected, tuple):
        return expected != actual
    (expected, steps), (actual, our_steps) = expected, actual
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return True
    # PyTorch happens to lay the result of `nonzero` out by columns.
    if steps != our_steps and "nonzero" not in label:
        return True
    if SUMS.search(label) and "float" in expected.dtype.name:
        tolerance = {2: 2e-2, 4: 1e-5, 8: 1e-12}[expected.itemsize]
        expected, actual = expected.astype(float), actual.astype(float)
        scale = tolerance * numpy.abs(expected[numpy.isfinite(expected)]).max(initial=1)
        return not numpy.allclose(actual, expected, rtol=0, atol=scale, equal_nan=True)
    return not numpy.array_equal(expected, actual, equal_nan=expected.dtype.kind == "f")


def compare(alone, *others):
    """Gives the labels of the calls that succeeded, and the messages of those that failed."""
    differences = [
        f"{label}: {expected!r} != {actual!r}"[:600]
        for other in others
        for (label, expected), (_, actual) in zip(alone, other, strict=True)
        if difference(label, expected, actual)
    ]
    assert not differences, f"{len(differences)} differ:\n" + "\n".join(differences[:30])
    failed = [
        [str(log[at][1]) for log in (alone, *others)]
        for at, (_, it) in enumerate(alone)
        if isinstance(it, Exception)
    ]
    return [label for label, it in alone if not isinstance(it, Exception)], failed


def test_every_operator_of_torchvision(outcomes, torchvision_path, python):
    succeeded, failed = compare(*outcomes("torchvision", torchvision_path))
    script = "import opdock, sys; print(*dir(opdock.load(sys.argv[1])))"
    assert {it.split("(")[0] for it in succeeded} == set(python(script, torchvision_path).split())
    own = [messages for messages in failed if "API call failed" not in messages[0]]
    assert len(own) > 100
    for theirs, *ours in own:
        assert all(theirs.strip() in it for it in ours), (theirs, ours)


def test_every_aten_operator(outcomes, probe_path):
    called = set()
    for suite in "views_and_copies", "computations":
        succeeded, failed = compare(*outcomes(suite, probe_path))
        assert len(failed) > 100
        called |= {
            ".".join(re.findall(r"'(?:aten::)?(\w*)'", it)[:2]).strip(".") for it in succeeded
        }
    table = (ROOT / "crates/opdock-extensions/src/stand_in/aten/mod.rs").read_text()
    assert set(re.findall(r'^    "([\w.]+)" =>', table, re.MULTILINE)) == called


def test_the_c_functions(outcomes, probe_path):
    assert len(compare(*outcomes("functions", probe_path))[0]) > 100


def test_the_probe_imports_each_function_of_the_stand_in(probe_path, old_probe_path):
    sources = (ROOT / "crates/opdock-extensions/src").glob("**/*.rs")
    text = "".join(
        it.read_text() for it in sources if "stand_in" in it.parts or it.stem == "registration"
    )
    defined = set(re.findall(r"(?<![\"`\w])(?:aoti_)?torch_\w+", text))
    symbols = subprocess.check_output(["nm", "-Du", probe_path, old_probe_path], text=True)
    assert len(defined) > 140
    assert defined - set(symbols.split()) == set()


def test_the_old_boxes_and_errors(outcomes, old_probe_path):
    _, failed = compare(*outcomes("boxes", old_probe_path))
    expected = ["refuses 6 elements", "a check has failed", "an invalid argument", "unknown type"]
    expected += [
        "aten::select.int: the axis 7 is out of range, as there are 2",
        "a part has failed",
    ]
    assert all(text in messages[-1] for text, messages in zip(expected, failed, strict=True)), (
        failed
    )
