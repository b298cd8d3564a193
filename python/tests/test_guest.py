"""One process with `tvm_ffi`."""

import os
import shutil
from pathlib import Path

import pytest


@pytest.mark.parametrize("imports", ["opdock, tvm_ffi", "tvm_ffi, opdock"])
def test_either_order_shares_one_runtime(python, monkeypatch, imports, showcase_path, nn_path):
    monkeypatch.delenv("OPDOCK_RUNTIME", raising=False)
    script = f"""
        import sys
        import {imports}
        import numpy as np

        opdock.register("ours")(lambda n: n + 1)
        tvm_ffi.register_global_func("theirs", lambda n: n * 2)
        assert tvm_ffi.get_global_func("ours")(1) == 2
        assert opdock.get_function("theirs")(4) == 8

        showcase = opdock.load(sys.argv[1])
        assert showcase.twice(tvm_ffi.get_global_func("theirs"), 3) == 12
        assert showcase.echo(tvm_ffi.Array([1, 2])) == (1, 2)
        assert "greet" in dir(showcase)

        opdock.install(sys.argv[2], name="nn")
        x = tvm_ffi.from_dlpack(np.zeros((1, 2), "float32"))
        y = opdock.ops.nn.softmax(x)
        assert type(y) is type(x) and np.from_dlpack(y).tolist() == [[0.5, 0.5]]

        error = IndexError()
        def fail(n):
            raise error
        opdock.register("ours", replace=True)(fail)
        tvm_ffi.register_global_func("theirs", fail, override=True)
        for function in [tvm_ffi.get_global_func("ours"), opdock.get_function("theirs")]:
            try:
                function(0)
            except IndexError as caught:
                print(type(caught).__name__)
        print(opdock.runtime())
    """
    printed = python(script, showcase_path, nn_path).split()
    assert printed == ["IndexError", "IndexError", "tvm_ffi"]


@pytest.mark.parametrize("runtime", ["opdock", "tvm_ffi"])
def test_the_runtime_can_be_chosen_and_nothing_heavy_is_imported(python, monkeypatch, runtime):
    monkeypatch.setenv("OPDOCK_RUNTIME", runtime)
    script = """
        import sys, opdock
        print(opdock.runtime(), {"tvm_ffi", "torch", "numpy"} & set(sys.modules))
    """
    assert python(script) == f"{runtime} set()"


@pytest.mark.parametrize(
    ("runtime", "first", "cause"),
    [("opdock", "tvm_ffi", "already imported"), ("mine", "sys", "must be `opdock` or `tvm_ffi`")],
)
def test_an_impossible_choice_is_refused(python, monkeypatch, runtime, first, cause):
    monkeypatch.setenv("OPDOCK_RUNTIME", runtime)
    script = f"""
        import {first}
        try:
            import opdock
        except ImportError as error:
            print(error)
    """
    assert cause in python(script)


def test_a_backend_brings_its_kind_of_module(python, monkeypatch):
    monkeypatch.setenv("OPDOCK_RUNTIME", "tvm_ffi")
    script = """
        import sys, numpy, opdock, tvm_ffi
        device = opdock.backend("opencl")
        library = opdock.load(sys.argv[1])
        x = device.upload(numpy.arange(1024, dtype="float32"))
        y = device.upload(numpy.zeros(1024, "float32"))
        library.add_one(x, y)
        print(numpy.asarray(device.download(y))[:3].tolist())
        opdock.register("library")(lambda: library)
        theirs = tvm_ffi.get_global_func("library")()
        print(theirs.imports[0].kind, "__kernel" in theirs.imports[0].inspect_source())
    """
    library = Path(os.environ["OPDOCK_TEST_ENV"], "libs/opencl.so")
    assert python(script, library).splitlines() == ["[1.0, 2.0, 3.0]", "opencl True"]


@pytest.mark.parametrize("load", ["opdock.load", "ctypes.CDLL"])
def test_what_the_backends_provide_gives_way_to_tvm(python, monkeypatch, load):
    monkeypatch.setenv("OPDOCK_RUNTIME", "tvm_ffi")
    script = f"""
        import ctypes, sys, opdock
        ours = opdock.get_function("__tvm_set_device")
        ours(1, 0)
        {load}(sys.argv[1])
        import tvm_ffi
        print(tvm_ffi.get_global_func("__tvm_set_device", allow_missing=True) is not None)
    """
    reference = Path(os.environ["OPDOCK_TEST_ENV"], "reference").resolve()
    assert python(script, reference.with_name("tvm") / "lib/libtvm_runtime.so") == "True"


def test_an_error_after_a_plugins_file_is_emptied(python, monkeypatch, tmp_path, probes_path):
    monkeypatch.setenv("OPDOCK_RUNTIME", "tvm_ffi")
    script = """
        import sys, opdock
        opdock.install(sys.argv[1])
        open(sys.argv[1], "w").close()
        try:
            opdock.get_function("ffi.json.Parse")(1)
        except TypeError:
            print("survived")
    """
    assert python(script, shutil.copy(probes_path, tmp_path / "probes.so")) == "survived"


@pytest.mark.parametrize("loader", ["opdock.load", "tvm_ffi.load_module"])
def test_a_parallel_loop_has_the_guests_pool(python, monkeypatch, loader):
    monkeypatch.delenv("OPDOCK_RUNTIME", raising=False)
    monkeypatch.setenv("OPDOCK_NUM_THREADS", "3")
    script = f"""
        import sys, tvm_ffi, opdock
        print({loader}(str(opdock.build(sys.argv[1]))).meet(False), opdock.runtime())
    """
    source = Path(__file__).parents[2] / "tests/fixtures/parallel/loops.c"
    assert python(script, source) == "3 tvm_ffi"
