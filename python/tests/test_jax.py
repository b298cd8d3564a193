"""Ops as custom calls of XLA."""

import ctypes
import json
import math
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy
import pytest
from jax.sharding import PartitionSpec
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

import opdock
import opdock.jax

FAILED = (jax.errors.JaxRuntimeError, ValueError)


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module")
def ops(nn):
    return opdock.jax.register(nn)


@pytest.fixture(scope="module")
def hard(adapted):
    with pytest.warns(UserWarning, match="adapted.opaque is left out: `w` is an object"):
        return opdock.jax.register(adapted)


def random(*shape, seed=0):
    return jnp.asarray(numpy.random.default_rng(seed).standard_normal(shape))


def rms_norm(x, weight):
    return x * weight / jnp.sqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)


def assert_close(ours, theirs):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-9, strict=True), ours, theirs)


def grad(function):
    return jax.grad(lambda x, weight: (function(x, weight) ** 3).sum(), argnums=(0, 1))


def sharded(function, **options):
    mesh = jax.sharding.Mesh(jax.devices(), ["rows"])
    rows, whole = PartitionSpec("rows"), PartitionSpec()
    return jax.shard_map(function, mesh=mesh, in_specs=(rows, whole), out_specs=rows, **options)


TRANSFORMS = {
    "eager": lambda f: f,
    "jit": jax.jit,
    "grad": grad,
    "jit of grad": lambda f: jax.jit(grad(f)),
    "jacrev": lambda f: jax.jacrev(f, argnums=(0, 1)),
    "checkpoint": lambda f: grad(jax.checkpoint(f)),
    "scan": lambda f: grad(lambda x, w: jax.lax.scan(lambda w, row: (f(row, w), w), w, x)[0]),
    "vmap of x": lambda f: jax.vmap(f, (0, None)),
    "vmap of weight": lambda f: lambda x, w: jax.vmap(f, (None, 1))(x, x.T * 2),
    "vmap of nothing": lambda f: lambda x, w: jax.vmap(f, (0, None))(x[:0], w),
    "vmap of grad": lambda f: jax.vmap(grad(f), (0, None)),
    "grad of vmap": lambda f: grad(TRANSFORMS["vmap of weight"](f)),
    "shard_map": lambda f: jax.jit(sharded(f)),
    "grad of shard_map": lambda f: jax.jit(grad(sharded(f))),
    "grad of unchecked shard_map": lambda f: jax.jit(grad(sharded(f, check_vma=False))),
    "sum over shards": lambda f: jax.jit(sharded(lambda x, w: jax.lax.psum(f(x, w), "rows"))),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_agree_with_jaxs_own_arithmetic(ops, name):
    x, weight, transform = random(4, 3), random(3, seed=1), TRANSFORMS[name]
    assert len(jax.devices()) == 2
    assert_close(transform(ops.rms_norm)(x, weight), transform(rms_norm)(x, weight))


def test_it_is_a_custom_call_and_no_callback(ops):
    text = jax.jit(ops.softmax).lower(random(3)).as_text()
    assert "custom_call @opdock" in text and "callback" not in text


def test_a_batch_is_not_folded_into_the_ellipsis(hard):
    assert_close(jax.vmap(hard.running_sum)(random(3, 4)), random(3, 4).cumsum(1))


def test_parameters_arrive_exactly(hard):
    assert hard.echo().tolist() == [3, 0.1, math.inf, 1, -1, 3, 3, 0, 0]
    given = hard.echo(
        k=numpy.int8(-4),
        scale=0.3,
        limit=-math.inf,
        flag=False,
        lambda_=5,
        mode="é😀",
        axes=(7,),
        words=["ab", "c"],
        seed=2**64 - 9,
    )
    assert given.tolist() == [-4, 0.3, -math.inf, 0, 5, 6, 7, 3, -9]
    assert math.isnan(hard.echo(scale=math.nan)[1])
    assert hard.zeros(n=2, to=jnp.bfloat16).dtype == hard.zeros(n=1, to="bfloat16").dtype


def test_a_wrong_call_is_refused_while_it_is_traced(ops, hard):
    x = random(2, 3)
    with pytest.raises(ValueError, match=r"`weight` has shape \[2\]"):
        jax.eval_shape(ops.rms_norm, x, x[:, 0])
    with pytest.raises(TypeError, match=r"rms_norm\(x, weight, \*, eps=1e-06\): too many"):
        ops.rms_norm(x, x[0], 1e-3)
    with pytest.raises(TypeError, match="`eps` is traced"):
        jax.jit(ops.rms_norm)(x, x[0], eps=1e-3)
    with pytest.raises(TypeError, match="`x` must be an array, not list"):
        ops.softmax([1.0])
    with pytest.raises(TypeError, match="`more` must be a list"):
        hard.sum_of(x[0], None, x)
    with jax.enable_x64(False):
        with pytest.raises(TypeError, match="`y` is float64, which needs `jax_enable_x64`"):
            hard.echo()
        with pytest.raises(TypeError, match="only with `jax_enable_x64`"):
            hard.signs(numpy.ones(2))


@pytest.mark.parametrize("name", ["bool", "uint16", "bfloat16", "complex64", "float8_e5m2", "int4"])
def test_each_dtype_is_kept_or_refused(hard, name):
    x = jnp.array([1, 0, 1]).astype(name)
    if name == "int4":
        with pytest.raises(FAILED, match="narrower than a byte"):
            hard.same(x).block_until_ready()
    else:
        assert_array_equal(hard.same(x), x, strict=True)


def test_a_written_input_comes_back_as_a_new_value(hard):
    total, x = jnp.ones(3), random(3)
    assert_close(hard.add_to(total, x), 1 + x)
    assert_close(jax.jit(lambda x: hard.add_to(x, x) + x)(x), 3 * x)
    assert_close(jax.vmap(hard.add_to, (None, 0))(total, random(2, 3)), 1 + random(2, 3))
    result = hard.add_to_each([total, total * 2], x)
    assert_close((result.totals, result.y), ([1 + x, 2 + x], x))
    assert total.tolist() == [1, 1, 1]

    total = jnp.ones(3)
    address = total.unsafe_buffer_pointer()
    assert jax.jit(hard.add_to, donate_argnums=0)(total, x).unsafe_buffer_pointer() == address


def test_optional_and_variadic_tensors(hard):
    x = random(3)
    assert_close(hard.sum_of(x, more=[]), x)
    assert_close(hard.sum_of(x, x, [x, x]), 4 * x)
    assert hard.waves(x).sign is None
    assert_array_equal(hard.waves(x, want_sign=True).sign, x > 0)


def test_an_output_that_the_data_sizes_is_padded(hard):
    at, value, size = jax.jit(hard.positives)(jnp.array([1.0, -1.0, 3.0]))
    assert (at.tolist(), value.tolist(), size) == ([0, 2, 0], [1, 3, 0], 2)
    assert jax.vmap(hard.positives)(jnp.array([[1.0, 1], [-1, 1]])).M.tolist() == [2, 1]
    assert hard.positives(jnp.zeros(0)).M == 0


def test_a_kernels_error_is_an_exception(hard):
    good, bad, checked = jnp.ones(2), -jnp.ones(2), jax.jit(hard.checked)
    with pytest.raises(FAILED, match="IndexError: adapted.checked: item 0 is negative"):
        checked(bad).block_until_ready()
    assert_close(checked(good), good)
    with pytest.raises(FAILED, match="its kernel kept `x`"):
        hard.keep(good).block_until_ready()
    with pytest.raises(FAILED, match="item 0 is negative"):
        hard.guard(bad)


def test_an_effect_is_neither_dropped_nor_merged(hard, python, adapted_path):
    x = jnp.ones(1)
    assert abs(jax.jit(lambda x: hard.draw(x) - hard.draw(x))(x)) == 1
    assert len(set(jax.lax.map(lambda _: hard.draw(x)[0], jnp.arange(3)).tolist())) == 3
    # JAX reports an effect's error again at exit.
    script = """
        import os, sys, warnings, jax, opdock.jax
        warnings.simplefilter("ignore")
        jax.config.update("jax_enable_x64", True)
        hard = opdock.jax.register(opdock.install(sys.argv[1]))
        try:
            print(jax.jit(lambda x: (hard.guard(x), x + 1)[1])(-jax.numpy.ones(1)))
        except Exception as error:
            print("item 0 is negative" in str(error), flush=True)
        os._exit(0)
    """
    assert python(script, adapted_path) == "True"


def test_gradients_of_several_inputs_and_outputs(hard):
    x, y = random(3), random(3, seed=1)
    check_grads(hard.product, (x, y), order=2, modes=["rev"])
    check_grads(lambda x: hard.waves(x, want_sign=True)[:2], (x,), order=1, modes=["rev"])
    check_grads(lambda x: hard.waves(x).cos, (x,), order=1, modes=["rev"])
    check_grads(lambda x, bias: hard.sum_of(x, bias, [y]), (x, y), order=1, modes=["rev"])
    check_grads(lambda x: hard.sum_of(x, more=[]), (x,), order=1, modes=["rev"])
    assert_close(jax.grad(lambda x: (x * hard.signs(x)).sum())(x), 1.0 * (x > 0))


def test_a_derivative_that_no_op_gives_is_an_error(ops, hard):
    x = random(3)
    for function, message in [
        (hard.running_sum, "declares no `backward` op"),
        (lambda it: hard.add_to(x, it), "has no gradient, as it writes `total`"),
        (lambda it: hard.sum_of(x, more=[it]), "gives no `grad_more`"),
        (jax.grad(lambda it: ops.rms_norm(it, x).sum()), "rms_norm_backward has no gradient"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            jax.grad(lambda it, function=function: function(it).sum())(x)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(lambda it: ops.rms_norm(it, x), (x,), (x,))


def test_threads_share_a_compiled_call(ops):
    function, inputs = jax.jit(ops.softmax), [random(64, 256, seed=it) for it in range(4)]

    def run(x):
        with jax.enable_x64(True):
            return [function(x) for _ in range(50)]

    with ThreadPoolExecutor(4) as pool:
        for x, results in zip(inputs, pool.map(run, inputs), strict=True):
            assert_close(results, [jax.nn.softmax(x)] * 50)


def test_functions_follow_reloads(rebuilt):
    schema, x = "add(x: float32[1]) -> (y: float32[1])", jnp.zeros(1, "float32")
    add = opdock.jax.register(rebuilt("jaxed", [schema], "F(1)[0] = 1")).add
    compiled = jax.jit(add)
    assert compiled(x) == 1
    rebuilt("jaxed", [schema], "F(1)[0] = 7")
    assert compiled(x) == add(x) == 7
    rebuilt("jaxed", [schema.replace("y: float32[1]", "y: float32[2]")], "F(1)[1] = 3")
    with pytest.raises(FAILED, match="has changed since it was traced"):
        compiled(x).block_until_ready()
    assert add(x).tolist() == [0, 3]


def test_a_call_of_format_1_still_runs(nn):
    opdock.jax.register(nn)
    schema = "softmax(x: T[..., D]) -> (y: T[..., D]) where T: float32 | float64"
    call = f'"op": "nn.softmax", "schema": "{schema}", "pure": true, "params": {{}}'
    call += ', "tensors": {"x": 1, "y": 1}'
    run, x = jax.ffi.ffi_call("opdock", jax.ShapeDtypeStruct((2,), "float32")), jnp.zeros(2, "f4")
    assert run(x, call=f'{{"format": 1, {call}}}').tolist() == [0.5, 0.5]
    with pytest.raises(FAILED, match="has format 2"):
        run(x, call=f'{{"format": 2, {call}}}').block_until_ready()
    with pytest.raises(FAILED, match="not those that its attribute lists"):
        run(x, x, call=f'{{"format": 1, {call}}}').block_until_ready()


def test_a_call_on_a_gpu_has_xlas_stream_and_allocator(adapted, tmp_path):
    source, library = Path(__file__).with_name("xla_gpu.c"), tmp_path / "xla_gpu.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-I", jax.ffi.include_dir(), source, "-o", library], check=True
    )
    xla = ctypes.CDLL(str(library))
    xla.run.restype = ctypes.c_char_p
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    handler = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(
        opdock._native.xla_capsules()["CUDA"], None
    )

    op, results = opdock.ops.adapted.where_am_i, (ctypes.c_uint64 * 3)()
    call = {"format": 1, "op": op.name, "schema": op.schema, "pure": True, "params": {}}
    call = json.dumps(call | {"tensors": {"x": 1, "y": 1}}).encode()
    assert xla.run(ctypes.c_void_p(handler), call, results) is None
    *blocks, given, live = (ctypes.c_uint64 * 10).in_dll(xla, "gpu")
    assert (list(results), given, live) == ([0x5700, *blocks[:2]], 2, 0)


def test_a_gradient_that_would_be_wrong_is_refused(hard):
    x = jnp.array([2.0, -1.0, 4.0])
    assert_close(jax.grad(lambda x: hard.sine(x).sin.sum())(x), jnp.cos(x))
    with pytest.raises(RuntimeError, match="no gradient through `cos`"):
        jax.grad(lambda x: hard.sine(x).cos.sum())(x)
    with pytest.raises(RuntimeError, match="would take the padding for data"):
        jax.grad(lambda x: hard.positives(x).value.sum())(x)


def test_slips_name_their_cure(ops):
    with pytest.raises(AttributeError, match="no op `rmsnorm` in JAX; there are: .*rms_norm"):
        _ = ops.rmsnorm
    with pytest.raises(TypeError, match="call an op through `opdock.jax.register`"):
        jax.jit(opdock.ops.nn.softmax)(jnp.ones(2))
