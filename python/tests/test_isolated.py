"""Plugins in worker processes. The Rust tests have each death, and the life of the workers."""

import multiprocessing
import pickle
import shutil
from pathlib import Path

import jax
import numpy
import pytest
import torch
from conftest import ROOT
from numpy.testing import assert_allclose, assert_array_equal
from test_onnx import session

import opdock
import opdock.jax
import opdock.torch

X = numpy.float32([1, 2])


@pytest.fixture(scope="module")
def deadly_path():
    return opdock.build(ROOT / "tests/fixtures/ops/deadly.c")


@pytest.fixture(scope="module")
def deadly(deadly_path):
    plugin = opdock.install(deadly_path, isolated=True, timeout=2.0)
    yield plugin
    plugin.uninstall()


@pytest.mark.parametrize(("how", "error"), [("segv", RuntimeError), ("hang", TimeoutError)])
def test_a_death_is_an_exception(deadly, how, error):
    total = X.copy()
    with pytest.raises(error, match=r"deadly\.die .* in `die_kernel`\n  x: float32\[2\]"):
        opdock.ops.deadly.die(X, total, how)
    assert_array_equal(total, X)
    assert_array_equal(opdock.ops.deadly.die(X, total, ""), 2 * X)
    assert_array_equal(total, 2 * X)


def test_ctrl_c_ends_a_call_and_a_wait_for_a_worker(python, deadly_path):
    script = """
        import os, signal, sys, threading, time, numpy, opdock
        plugin = opdock.install(sys.argv[1], isolated=True, workers=1, timeout=float("inf"))
        nap = plugin.op("nap")
        signal.signal(signal.SIGALRM, signal.default_int_handler)

        def interrupted():
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            try:
                nap(1_000_000)
            except KeyboardInterrupt:
                return True

        worker = f"/proc/{numpy.asarray(nap())}"
        print(os.path.exists(worker), interrupted(), os.path.exists(worker))
        nap.release_gil = False  # With the GIL, the thread below would stop this one.
        threading.Thread(target=nap, args=(1_000_000,), daemon=True).start()
        time.sleep(0.2)
        print(interrupted())
    """
    assert python(script, deadly_path).split() == ["True", "True", "False", "True"]


def test_ctrl_c_is_not_lost_in_a_frameworks_error_and_a_handler_cannot_hang(python, deadly_path):
    script = """
        import signal, sys, warnings, torch, opdock, opdock.torch
        warnings.simplefilter("ignore")
        plugin = opdock.install(sys.argv[1], isolated=True, workers=1)
        nap = opdock.torch.register(plugin).nap
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            with torch.inference_mode():
                signal.setitimer(signal.ITIMER_REAL, 0.5)
                try:
                    nap(30_000)
                except Exception:
                    pass
                for _ in range(1000):
                    pass
        except KeyboardInterrupt:
            print("stopped")
        signal.signal(signal.SIGALRM, lambda *_: plugin.op("nap")())
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            plugin.op("nap")(30_000)
        except RuntimeError as error:
            print("signal handler" in str(error))
    """
    assert python(script, deadly_path).split() == ["stopped", "True"]


def nap(_):
    return numpy.asarray(opdock.ops.deadly.nap(100)).item()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_each_forked_process_has_its_own_worker(deadly):
    ours = nap(None)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert ours not in pool.map(nap, range(4), chunksize=1)
    assert nap(None) == ours


def test_a_pickle_would_lose_the_isolation_and_is_refused(deadly):
    with pytest.raises(pickle.PicklingError, match="is isolated"):
        pickle.dumps(deadly.op("add"))


def test_shared_arrays_and_their_views_reach_a_worker_that_cannot_write_them(deadly):
    shared = opdock.share({"a": X, "b": torch.arange(4.0)})
    view = numpy.asarray(shared["b"])[2:]
    assert_array_equal(deadly.op("add")(view), [3, 4])
    with pytest.raises(RuntimeError, match="SIGSEGV"):
        deadly.op("die")(view, X.copy(), "input")
    assert_array_equal(numpy.asarray(opdock.share(X[::-1])), [2, 1])
    assert opdock.share([]) == []


def test_a_device_tensor_is_refused_unless_its_backend_falls_back(deadly):
    backend = opdock.backend("opencl")
    with pytest.raises(NotImplementedError, match="an isolated op takes only CPU tensors"):
        deadly.op("add").on(backend)(backend.upload(X))
    backend = opdock.backend("opencl", cpu_fallback=True)
    y = deadly.op("add").on(backend)(backend.upload(X))
    assert_array_equal(numpy.asarray(backend.download(y)), X + 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": 1.0}, "only an isolated plugin"),
        ({"isolated": True, "timeout": -1}, "positive number of seconds"),
        ({"isolated": True, "timeout": float("nan")}, "positive number of seconds"),
    ],
)
def test_wrong_options_are_refused(deadly_path, options, message):
    with pytest.raises(ValueError, match=message):
        opdock.install(deadly_path, name="refused", **options)


def test_the_package_may_be_in_a_folder_with_any_name(python, deadly_path, tmp_path):
    shutil.copytree(Path(opdock.__file__).parent, tmp_path / "a b:$c/opdock")
    script = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import numpy, opdock
        print(opdock.__file__.startswith(sys.argv[1]))
        print(numpy.asarray(opdock.install(sys.argv[2], isolated=True).op("teardowns")()))
    """
    assert python(script, tmp_path / "a b:$c", deadly_path).split() == ["True", "0"]


def test_each_framework_runs_an_isolated_op_with_its_gradient(nn, nn_path):
    plugin = opdock.install(nn_path, name="apart", isolated=True)
    x, weight = numpy.float32([[1, 2, 3], [4, 5, 7]]), numpy.float32([1, -1, 2])
    y = nn.op("rms_norm")(x, weight)
    slope, _ = nn.op("rms_norm_backward")(numpy.ones_like(x), x, weight)

    leaf = torch.tensor(x, requires_grad=True)
    result = opdock.torch.register(plugin).rms_norm(leaf, torch.tensor(weight))
    result.sum().backward()
    assert_array_equal(result.detach(), y)
    assert_array_equal(leaf.grad, slope)
    rms_norm = opdock.jax.register(plugin).rms_norm
    assert_allclose(jax.jit(jax.grad(lambda x: rms_norm(x, weight).sum()))(x), slope)
    inputs = {"x": x, "weight": weight}
    assert_array_equal(session(plugin, "rms_norm", inputs).run(None, inputs)[0], y)
    plugin.uninstall()


def test_each_framework_outlives_a_crash(rebuilt, tmp_path):
    body = "if (F(0)[0] < 0) __builtin_trap(); F(1)[0] = F(0)[0]"
    rebuilt("frail", ["same(x: float32[1]) -> (y: float32[1])"], body).uninstall()
    plugin = opdock.install(tmp_path / "frail.toml", isolated=True)
    in_torch, in_jax = opdock.torch.register(plugin).same, jax.jit(opdock.jax.register(plugin).same)
    model = session(plugin, "same", {"x": X[:1]})
    for call in lambda x: in_torch(torch.tensor(x)), in_jax, lambda x: model.run(None, {"x": x})[0]:
        with pytest.raises(Exception, match="frail.same crashed in its worker with SIG"):
            numpy.asarray(call(-X[:1]))
        assert_array_equal(call(X[:1]), [1])
    plugin.uninstall()
