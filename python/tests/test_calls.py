"""Values, callbacks, the registry, and what Python's own tools say of a library."""

import ctypes
import enum
import inspect
import pydoc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import opdock


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        0,
        2**30 - 1,
        2**30,
        -1,
        2**63,
        -(2**200),
        1.5,
        "",
        "é" * 50,
        b"\0\xff",
        (1, ("a", None)),
        {"k": (1,)},
    ]
    + [opdock.DType("bfloat16"), opdock.Device("cuda:1"), len],
)
def test_a_value_comes_back_as_it_went(showcase, value):
    result = showcase.echo(value)
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([1, [2]], (1, (2,))),
        (enum.IntEnum("Level", "LOW").LOW, 1),
        (np.int16(3), 3),
        (np.float32(0.5), 0.5),
        (np.True_, True),
        (np.float16, opdock.DType("float16")),
        (np.dtype("uint8"), opdock.DType("uint8")),
        (torch.bfloat16, opdock.DType("bfloat16")),
        (torch.device("cuda", 2), opdock.Device("cuda:2")),
    ],
)
def test_other_libraries_values_are_converted(showcase, value, expected):
    result = showcase.echo(value)
    assert (result, type(result)) == (expected, type(expected))


def test_pointers_and_modules_pass(showcase):
    assert showcase.echo(ctypes.c_void_p(64)).value == 64
    assert showcase.echo(showcase) == showcase


def test_bad_arguments_are_named(showcase):
    with pytest.raises(TypeError, match="argument 1: a `set` cannot be passed"):
        showcase.greet("you", set())
    with pytest.raises(TypeError, match="only by position, but got `name=`"):
        showcase.greet(name="you")
    loop = []
    loop.append(loop)
    with pytest.raises(RecursionError, match="contains itself"):
        showcase.echo(loop)


def test_both_calling_conventions_and_many_arguments():
    count = opdock.Function(lambda *args: len(args))
    assert count(*range(40)) == count.__call__(*range(40)) == 40


def test_the_gil_is_released_unless_that_is_turned_off(probes):
    assert not probes.holds_gil()
    probes.holds_gil.release_gil = False
    assert probes.holds_gil()
    probes.holds_gil.release_gil = True


@pytest.mark.parametrize("release_gil", [True, False])
def test_callbacks_nest_on_many_threads(showcase, release_gil):
    twice = showcase["twice"]
    twice.release_gil = release_gil
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: twice(lambda m: twice(lambda k: k + 1, m), n), range(200))
    assert list(results) == [n + 4 for n in range(200)]


def test_a_library_finds_a_registered_callback(showcase):
    @opdock.register("test.answer")
    def answer():
        return 42

    assert showcase.call_global("test.answer") == answer() == 42
    assert "test.answer" in opdock.list_functions()
    with pytest.raises((ValueError, RuntimeError), match="test.answer"):
        opdock.register("test.answer")(lambda: 0)
    opdock.register("test.answer", replace=True)(lambda: 43)
    assert opdock.get_function("test.answer")() == 43
    assert opdock.unregister("test.answer")
    with pytest.raises(LookupError, match="test.answer"):
        opdock.get_function("test.answer")


def test_introspection_tells_the_truth(showcase, showcase_path):
    assert {"add_one", "greet", "match", "load"} <= set(dir(showcase))
    assert all(name in showcase for name in dir(showcase))
    assert str(showcase_path) in repr(showcase)
    assert list(inspect.signature(showcase.greet).parameters) == ["name", "title"]
    assert list(inspect.signature(showcase.copy).parameters) == ["from_", "to"]
    assert "y: mut " in repr(showcase.add_one)
    for text in map(pydoc.plain, map(pydoc.render_doc, [showcase.add_one, showcase])):
        assert "add_one(x: " in text
        assert "Adds one to each element." in text
    assert showcase.greet.origin == showcase
    assert opdock.get_function("showcase.scale").origin == "registry"
    with pytest.raises(AttributeError, match="`greet`"):
        showcase.gret  # noqa: B018
    with pytest.raises(KeyError, match="`greet`"):
        showcase["gret"]


def test_loading_checks_the_file(tmp_path, clamp_path):
    with pytest.raises(FileNotFoundError, match="absent.so"):
        opdock.load(tmp_path / "absent.so")
    with pytest.raises(Exception, match="0" * 64):
        opdock.load(clamp_path, sha256="0" * 64)


def test_building_from_a_string():
    source = "#include <opdock.h>\nOPDOCK_EXPORT(f) { *result = opdock_int(N); return 0; }"
    library = opdock.build_source(source, flags=["-DN=7"])
    assert opdock.load(library).f() == 7
    assert opdock.build_source(source, flags=["-DN=7"]) == library
    with pytest.raises(RuntimeError, match="undeclared"):
        opdock.build_source(source)
    assert "OPDOCK_EXPORT" in (opdock.include_dir() / "opdock.h").read_text()


def test_the_system_lib_has_what_registered_itself():
    source = "#include <opdock.h>\nOPDOCK_EXPORT(f) { *result = opdock_int(5); return 0; }"
    opdock.load(opdock.build_source(source, flags=['-DOPDOCK_SYSTEM_LIB="linked_"']))
    assert opdock.system_lib("linked_").f() == 5


def test_the_command_can_start_itself_again(clamp_path):
    command = [sys.executable, "-m", "opdock"]
    check = subprocess.run([*command, "check", clamp_path], capture_output=True, text=True)
    assert check.returncode == 0, check.stderr
    assert "clamp" in check.stdout
    assert subprocess.run([*command, "inspect", "absent.so"], capture_output=True).returncode == 1


def test_a_relative_cache_home_is_ignored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPDOCK_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert opdock.include_dir().is_relative_to(tmp_path / "home/.cache/opdock")
