"""Deep and cyclic graphs. test_reflection.py runs these tests on our library."""

import threading

import pytest
import tvm_ffi
from tvm_ffi import _ffi_api as api
from values import Pair

BY_CONTENT = {
    "equal": lambda a, b: api.RecursiveEq(a, b),
    "hash": lambda a, b: api.RecursiveHash(a) == api.RecursiveHash(b),
    "repr": lambda a, b: api.ReprPrint(a) == api.ReprPrint(b),
    "copy": lambda a, b: api.RecursiveEq(api.DeepCopy(a), b),
}
ACYCLIC = {
    "order": lambda a, b: api.RecursiveLe(a, b),
    "structural_equal": lambda a, b: tvm_ffi.structural_equal(a, b),
    "structural_hash": lambda a, b: tvm_ffi.structural_hash(a) == tvm_ffi.structural_hash(b),
    "walk": lambda a, b: tvm_ffi.structural_walk(a, (str, print)) is None,
    "map": lambda a, b: api.RecursiveEq(tvm_ffi.structural_map(a, (int, lambda n: n + 0)), b),
    "graph": lambda a, b: api.RecursiveEq(api.FromJSONGraph(api.ToJSONGraph(a, None)), b),
}
ALL = BY_CONTENT | ACYCLIC


def chain(length):
    value = 0
    for level in range(length):
        value = Pair(value) if level % 2 else tvm_ffi.Array([value])
    return value


def ring():
    first = Pair(1)
    first.b = tvm_ffi.Array([tvm_ffi.List([Pair(first, first)])])
    return first


@pytest.fixture(scope="module")
def deep():
    return chain(20_000), chain(20_000)


@pytest.fixture(scope="module")
def too_deep():
    return chain(100_010), chain(100_010)


@pytest.mark.parametrize("operation", ALL)
def test_a_deep_graph_gives_a_result_on_a_small_stack(deep, operation):
    results = []
    threading.stack_size(256 << 10)
    thread = threading.Thread(target=lambda: results.append(ALL[operation](*deep)))
    thread.start()
    thread.join()
    assert results == [True]


def test_a_chain_of_objects_is_copied_at_any_depth(too_deep):
    original = too_deep[0]
    copy = api.DeepCopy(original)
    for _ in range(100_010 // 2):
        assert not copy.same_as(original)
        original, copy = original.a[0], copy.a[0]
    assert copy == 0


@pytest.mark.parametrize("operation", sorted(ALL.keys() - {"copy"}))
def test_a_graph_past_the_limit_is_an_error(too_deep, operation):
    with pytest.raises(Exception, match="nested deeper than 100000 levels"):
        ALL[operation](*too_deep)


@pytest.mark.parametrize("operation", BY_CONTENT)
def test_a_cycle_gives_a_result(operation):
    assert BY_CONTENT[operation](ring(), ring())


@pytest.mark.parametrize("operation", ACYCLIC)
def test_a_cycle_is_an_error(operation):
    with pytest.raises(ValueError, match="contains itself|cyclic reference"):
        ACYCLIC[operation](ring(), ring())


def test_a_callback_that_grows_the_graph_for_ever_is_stopped():
    with pytest.raises(Exception, match="nested deeper than"):
        tvm_ffi.structural_map(0, (int, lambda number: tvm_ffi.Array([number])), order="pre")
