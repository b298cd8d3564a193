"""Makes a suite of calls to an extension, and pickles what each gave.

usage: extension_calls.py stand-in|beside|torch SUITE LIBRARY OUT
"""

import ctypes
import os
import pickle
import sys
from pathlib import Path

import extension_suites
import ml_dtypes
import numpy


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(it) for it in value]
    if type(value).__name__ == "Tensor" and hasattr(value, "stride"):
        if str(value.dtype) == "torch.bfloat16":
            return value.view(sys.modules["torch"].int16).numpy().view(ml_dtypes.bfloat16)
        return value.numpy()
    if value is None or isinstance(value, int | float | str | numpy.ndarray):
        return value
    return numpy.asarray(value) if hasattr(value, "shape") else str(value)


def through_opdock(path):
    import opdock

    module = opdock.load(path)
    return lambda name, *args: module[name](*args)


def through_pytorch(path):
    import torch

    # A PyTorch for the CPU lacks CUDA's functions, and the names of the libraries that have them.
    for library in os.environ["EXTENSION_LIBRARIES"].split(":"):
        ctypes.CDLL(library)
    libc = ctypes.CDLL(None)
    libc.dlopen.restype, libc.dlerror.restype = ctypes.c_void_p, ctypes.c_char_p
    assert libc.dlopen(path.encode(), os.RTLD_LAZY), libc.dlerror()

    def theirs(value):
        if isinstance(value, list):
            return [theirs(it) for it in value]
        if not isinstance(value, numpy.ndarray):
            return value
        if value.dtype == ml_dtypes.bfloat16:
            return torch.from_numpy(value.view("int16")).view(torch.bfloat16)
        return torch.from_numpy(value)

    def call(name, *args):
        namespace, name = name.split("::")
        name, _, overload = name.partition(".")
        operator = getattr(getattr(torch.ops, namespace), name)
        return getattr(operator, overload or "default")(*map(theirs, args))

    return call


def main(mode, suite, path, out):
    function = through_pytorch(path) if mode == "torch" else through_opdock(path)
    log = []

    def call(name, *args, instead=None):
        """`instead` is a call that gives the same, for a PyTorch that is too old for this one."""
        label = f"{name}{tuple(summary(it) for it in args)}"
        try:
            name, *args = instead if instead and mode != "stand-in" else (name, *args)
            result = plain(function(name, *args))
        except Exception as error:
            result = error
        log.append((label, frozen(result)))
        return result

    getattr(extension_suites, suite)(call)
    is_real = "libc10.so" in Path("/proc/self/maps").read_text().replace("memfd:libc10", "")
    assert is_real == (mode != "stand-in")
    Path(out).write_bytes(pickle.dumps(log))


def summary(value):
    if isinstance(value, numpy.ndarray):
        return f"{value.dtype}{list(value.shape)}{list(value.strides)}"
    return [summary(it) for it in value] if isinstance(value, list) else value


def frozen(value):
    """An array comes with the strides that matter."""
    if isinstance(value, numpy.ndarray):
        steps = [it for it, size in zip(value.strides, value.shape, strict=True) if size > 1]
        return value.copy(), steps if value.size else []
    if isinstance(value, Exception):
        return RuntimeError(str(value))
    return [frozen(it) for it in value] if isinstance(value, list) else value


if __name__ == "__main__":
    main(*sys.argv[1:])
