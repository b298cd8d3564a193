"""The example ops against NumPy, called as a C host would: through global functions."""

import ctypes as c
import itertools

import numpy as np
import pytest


class Any(c.Structure):
    _fields_ = (("type", c.c_int64), ("payload", c.c_int64))


class DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("dtype", c.c_uint8 * 4),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


def encode(value, keep):
    if isinstance(value, float):
        return Any(3, int(np.float64(value).view("int64")))
    if isinstance(value, str):
        keep.append(c.create_string_buffer(value.encode()))
        return Any(8, c.addressof(keep[-1]))
    dims = c.c_int64 * value.ndim
    shape, strides = dims(*value.shape), dims(*(s // value.itemsize for s in value.strides))
    dtype = (2, 8 * value.itemsize, 1, 0)
    keep.append(DLTensor(value.ctypes.data, (1, 0), value.ndim, dtype, shape, strides, 0))
    return Any(7, c.addressof(keep[-1]))


@pytest.fixture(scope="module")
def call(cargo_build):
    runtime = c.CDLL(cargo_build("-p", "opdock-capi"))

    def call(name, *values):
        function, keep = c.c_void_p(), [c.create_string_buffer(name.encode())]
        runtime.TVMFFIFunctionGetGlobal(
            c.byref(Any(c.addressof(keep[0]), len(name))), c.byref(function)
        )
        args = (Any * len(values))(*(encode(value, keep) for value in values))
        if runtime.TVMFFIFunctionCall(function, args, len(values), c.byref(Any())) != 0:
            error = c.c_void_p()
            runtime.TVMFFIErrorMoveFromRaised(c.byref(error))
            pytest.fail(c.c_char_p.from_address(error.value + 40).value.decode())

    call("opdock.InstallPlugin", str(cargo_build("-p", "nn-plugin")))
    return call


def strided(rng, shape, dtype):
    """Random numbers, with the axes in any order, and each forwards or backwards with gaps."""
    steps = rng.choice([1, 1, 2, -1, -3], len(shape))
    order = rng.permutation(len(shape))
    whole = [shape[axis] * abs(steps[axis]) for axis in order]
    base = rng.normal(size=whole).astype(dtype).transpose(np.argsort(order))
    return base[tuple(slice(None, None, step) for step in steps)]


@pytest.mark.parametrize(
    ("seed", "dtype"), list(itertools.product(range(40), ["float32", "float64"]))
)
def test_the_example_ops_match_numpy(call, seed, dtype):
    rng = np.random.default_rng(seed)
    d, m, k, n = rng.integers(1, 70), *rng.integers(0, 20, 3)
    shape = (*rng.integers(0, 5, rng.integers(0, 4)), d)
    x, y, grad_y, grad_x = (strided(rng, shape, dtype) for _ in range(4))
    weight, grad_weight = (strided(rng, (d,), dtype) for _ in range(2))
    eps, tolerance = 1e-3, 2e-4 if dtype == "float32" else 1e-11

    def check(got, expected):
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)

    rms = np.sqrt((x.astype("float64") ** 2).mean(-1, keepdims=True) + eps)
    call("opdock.op.nn.rms_norm", x, weight, eps, y)
    check(y, x / rms * weight)

    call("opdock.op.nn.rms_norm_backward", grad_y, x, weight, eps, grad_x, grad_weight)
    jacobian = np.eye(d) / rms[..., None] - x[..., :, None] * x[..., None, :] / (
        d * rms[..., None] ** 3
    )
    check(grad_x, np.einsum("...i,...ij->...j", grad_y * weight, jacobian))
    check(grad_weight, (grad_y * x / rms).reshape(-1, d).sum(0))

    call("opdock.op.nn.softmax", x, y)
    check(y, np.exp(x) / np.exp(x).sum(-1, keepdims=True))

    a, b, product = (strided(rng, shape, dtype) for shape in [(m, k), (k, n), (m, n)])
    call("opdock.op.nn.matmul", a, b, -1.5, product)
    check(product, -1.5 * a @ b)
