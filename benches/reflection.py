"""Time reflection through the `tvm_ffi` package, on whichever libtvm_ffi.so that loads."""

import timeit
from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import te
from tvm_ffi import _ffi_api as api
from tvm_ffi.dataclasses import py_class


@py_class("bench.Pair")
class Pair(tvm_ffi.Object):
    first: Any
    second: Any


def tree(depth: int) -> Any:
    if depth == 0:
        return 1
    return Pair(tree(depth - 1), tvm_ffi.Array([tree(depth - 1), depth, "some name"]))


def matmuls() -> Any:
    """A TVM program that multiplies by a matrix four times."""
    x, w = (te.placeholder((128, 128), "float32", name=name) for name in "xw")

    def times_w(left: Any) -> Any:
        k = te.reduce_axis((0, 128), "k")
        return te.compute((128, 128), lambda i, j: te.sum(left[i, k] * w[k, j], axis=k))

    return te.create_prim_func([x, w, times_w(times_w(times_w(times_w(x))))])


def main() -> None:
    a, b, program, twin = tree(10), tree(10), matmuls(), matmuls()
    graph = api.ToJSONGraphString(a, None)
    rows: dict[str, Callable[[], object]] = {
        "structural_equal": lambda: api.StructuralEqual(program, twin, False, False),
        "structural_hash": lambda: api.StructuralHash(program, False, False),
        "walk": lambda: api.StructuralWalk(a, [], [], 0),
        "equal": lambda: api.RecursiveEq(a, b),
        "repr": lambda: api.ReprPrint(a),
        "copy": lambda: api.DeepCopy(a),
        "write": lambda: api.ToJSONGraphString(a, None),
        "read": lambda: api.FromJSONGraphString(graph),
        "compile": lambda: tvm.compile(program, "llvm"),
    }
    for name, work in rows.items():
        print(name, 1e6 * min(timeit.repeat(work, number=1, repeat=3 if name == "compile" else 50)))


if __name__ == "__main__":
    main()
