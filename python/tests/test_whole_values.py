"""A value crosses whole, in both directions, or is refused."""

import gc
import weakref
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import opdock


@pytest.fixture(scope="module")
def results():
    return opdock.load(opdock.build(Path(__file__).with_name("results.c")))


class Old:
    """An array whose `__dlpack__` cannot say whether it may be written."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__()


class Copying(Old):
    def __dlpack__(self, **options):
        return self.inner.__dlpack__(copy=True, **options)


def frozen(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("wrap", [jnp.asarray, Old, Copying, frozen])
def test_what_may_be_immutable_is_read_and_never_written(probes, showcase, wrap):
    given, y = wrap(np.ones(2, "float32")), np.zeros(2, "float32")
    for function in [probes.add_one, showcase.add_one]:
        function(given, y)
        assert y.tolist() == [2, 2]
        with pytest.raises(ValueError, match="read-only"):
            function(y, given)
    with pytest.raises(ValueError, match="read-only"):
        opdock.ops.probes.bump(given)
    assert np.asarray(opdock.Tensor(given)).tolist() == [1, 1]


def test_an_old_array_may_say_in_another_way_that_it_is_writable(probes):
    old = Old(np.ones(2, "float32"))
    old.__array_interface__ = old.inner.__array_interface__
    opdock.ops.probes.bump(old)
    assert old.inner.tolist() == [2, 2]


def test_a_broadcast_array_is_not_written(probes):
    wide, _ = np.broadcast_arrays(np.zeros(1, "float32"), np.zeros(3))
    for x in [wide, torch.zeros(1).expand(3)]:
        with pytest.raises(ValueError, match="read-only|overlap"):
            opdock.ops.probes.bump(x)


def test_a_mask_is_not_dropped(nn):
    x = np.ma.array([0, 0], "float32", mask=False)
    assert nn.op("softmax")(x).tolist() == [0.5, 0.5]
    x[1] = np.ma.masked
    with pytest.raises(BufferError, match="filled"):
        nn.op("softmax")(x)


@pytest.mark.parametrize(
    "value",
    [
        np.datetime64(5, "ns"),
        np.timedelta64(5, "ns"),
        np.longdouble(1) / 3,
        np.zeros(1, "f4,u1")[0],
        np.dtype(np.longdouble),
        np.zeros(1, "M8[s]"),
    ],
    ids=repr,
)
def test_what_no_value_can_carry_is_refused(showcase, value):
    with pytest.raises(TypeError, match="argument 0"):
        showcase.echo(value)


def test_a_numpy_scalar_is_the_equal_number_or_a_declared_tensor(probes, showcase):
    assert showcase.echo([np.uint64(2**64 - 1), jnp.bfloat16.dtype.type(1.5)]) == (2**64 - 1, 1.5)
    for scalar in [np.float32(2), np.float64(2), np.True_, np.uint64(2**63), np.complex64(1j)]:
        for y in [opdock.ops.probes.same(scalar), opdock.ops.probes.same(x=scalar)]:
            np.testing.assert_array_equal(y, np.asarray(scalar), strict=True)
    with pytest.raises(ValueError, match="read-only"):
        opdock.ops.probes.bump(np.float32(1))


def test_keys_never_merge(showcase, results):
    with pytest.raises(ValueError, match="two keys"):
        showcase.echo({"a": 1, Path("a"): 2})
    assert results.map_of(1, "a", 2.0, "b") == {1: "a", 2.0: "b"}
    for twin in [1.0, True]:
        with pytest.raises(ValueError, match="equals an earlier one"):
            results.map_of(1, "a", twin, "b")


def test_a_string_crosses_whole_or_not_at_all(showcase):
    assert showcase.echo(["a\0b", "long enough\0to allocate"]) == (
        "a\0b",
        "long enough\0to allocate",
    )
    with pytest.raises(UnicodeError, match="argument 0.*surrogates"):
        showcase.echo("\ud800")


@pytest.mark.parametrize(
    ("layout", "held_by"),
    [
        ({}, "numpy torch jax"),
        ({"offset": 4}, "numpy torch jax"),
        ({"offset": 1}, "numpy jax"),
        ({"offset": 8, "stride": -1}, "numpy"),
        ({"dtype": "int64"}, "numpy torch"),
        ({"dtype": "float128"}, ""),
        ({"dtype": "float32x2"}, ""),
        ({"dtype": "uint4"}, ""),
        ({"device": "opencl:0"}, ""),
        ({"rank": 70}, "torch jax"),
    ],
    ids=str,
)
def test_a_result_is_an_array_only_if_that_is_exact(results, layout, held_by):
    layout = {"dtype": "float32", "device": "cpu", "offset": 0, "stride": 1, "rank": 1} | layout
    dtype, device, *numbers = layout.values()

    def describe(example):
        return results.describe(opdock.DType(dtype), opdock.Device(device), *numbers, example)

    for name, library in [("numpy", np), ("torch", torch), ("jax", jnp)]:
        result = describe(example := library.zeros(1))
        assert type(result) is (type(example) if name in held_by else opdock.Tensor), name
        if name in held_by and layout["rank"] == 1:
            assert result.tolist() == np.asarray(describe(None)).tolist()


def test_pytorch_is_not_handed_a_negative_stride():
    tensor = opdock.Tensor(x := np.arange(3)[::-1])
    assert np.shares_memory(np.from_dlpack(tensor), x)
    assert torch.from_dlpack(tensor, copy=True).tolist() == [2, 1, 0]
    with pytest.raises(BufferError, match="negative stride"):
        torch.from_dlpack(tensor)


def test_a_read_only_result_stays_so(showcase):
    x = frozen(np.ones(2, "float32"))
    assert not showcase.echo([x])[0].flags.writeable
    assert showcase.echo([torch.ones(1), x])[1].read_only
    assert type(showcase.echo([jnp.ones(2)])[0]) is type(jnp.ones(2))


@pytest.mark.parametrize("flags", [[], ['-DOPDOCK_SYSTEM_LIB="like_tvm_"']])
def test_any_array_suits_a_library_that_tvm_compiled(flags):
    source = Path(__file__).parents[2] / "tests/fixtures/aligned.c"
    module = opdock.load(opdock.build(source, flags=flags))
    add_one = (opdock.system_lib("like_tvm_") if flags else module).add_one
    for start in range(1, 4):
        x, y = np.arange(8, dtype="float32")[start:], torch.zeros(8)
        add_one(x, y[start:])
        assert y.tolist() == [0] * start + list(range(start + 1, 9))


def test_a_refusal_quotes_little(probes):
    long = "x" * 100_000
    for call in [
        lambda: probes.nothing(**{long: 1}),
        lambda: probes.nothing(np.zeros(1, [(long, "f4")])),
        lambda: probes.nothing(memoryview(np.zeros(1, [(long, "f4")]))),
        lambda: probes.nothing({long: 1, Path(long): 2}),
        lambda: probes.nothing(long + "\ud800"),
        lambda: probes[long],
        lambda: getattr(opdock.ops, long),
        lambda: getattr(opdock.ops.probes, long),
        lambda: opdock.DType(long),
    ]:
        with pytest.raises((TypeError, ValueError, LookupError, AttributeError)) as caught:
            call()
        assert len(repr(caught.value)) < 2000


@pytest.mark.parametrize("rewrap", [lambda f: f, opdock.Function])
def test_a_cycle_through_a_callback_is_collected(probes, rewrap):
    class Model:
        def __init__(self):
            self.hook = opdock.Function(self.step)
            self.again = rewrap(self.hook)

        def step(self):
            return len(vars(self))

    dropped, held = weakref.ref(Model()), Model()
    probes.swap(held.hook)
    del held
    gc.collect()
    assert dropped() is None
    assert probes.swap(None)() == 2


def test_no_memory_is_a_memory_error(python, showcase_path):
    script = """
        import resource, sys
        import opdock
        echo = opdock.load(sys.argv[1]).echo
        def fails(make, spare):
            value, unlimited = make(), resource.getrlimit(resource.RLIMIT_AS)
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (spare << 20), unlimited[1]))
            try:
                echo(value)
            except MemoryError:
                return True
            finally:
                resource.setrlimit(resource.RLIMIT_AS, unlimited)
        # With more to spare, the value goes in but does not come back.
        for make in [lambda: bytes(64 << 20), lambda: "x" * (64 << 20)]:
            print(fails(make, 32), fails(make, 96))
        print(fails(lambda: [0] * (4 << 20), 64), fails(lambda: 1 << (512 << 20), 96))
        print(fails(lambda: ["x" * 200] * (1 << 20), 64))
    """
    assert python(script, showcase_path).split() == ["True"] * 7
