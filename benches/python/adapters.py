"""Times an op that adds two tensors of 8 elements, beside each framework's own way.

Usage: adapters.py LIBRARY, which is benches/c/add.c. `scripts/bench adapters` runs it.
The two sides of a row take turns on one core, and a figure is the best of its turns.
"""

import os
import sys
import timeit
from collections.abc import Callable
from typing import Any

import jax
import jax_tvm_ffi
import numpy
import onnxruntime
import torch
import tvm_ffi
from onnx import TensorProto, helper

import opdock
import opdock.jax
import opdock.onnx
import opdock.torch

ROUNDS = 200
# A chain's cost for each op is the difference between these two lengths.
SHORT, LONG = 20, 420

Run = Callable[[], object]


def best(runs: list[Run], number: int) -> list[float]:
    """Nanoseconds for each run."""
    turns = [[timeit.timeit(run, number=number) for run in runs] for _ in range(ROUNDS)]
    return [min(times) / number * 1e9 for times in zip(*turns, strict=True)]


def per_link(ours: Callable[[int], Run], theirs: Callable[[int], Run]) -> list[float]:
    times = best([chain(length) for chain in (ours, theirs) for length in (SHORT, LONG)], 10)
    return [(times[at + 1] - times[at]) / (LONG - SHORT) for at in (0, 2)]


def in_torch(plugin: opdock.Plugin, mode: Any, requires_grad: bool = False) -> list[float]:
    ours, theirs = opdock.torch.register(plugin).add.default, torch.ops.aten.add.Tensor
    with mode():
        a, b = torch.ones(8, requires_grad=requires_grad), torch.ones(8)
        assert torch.equal(ours(a, b), theirs(a, b))
        return best([lambda: ours(a, b), lambda: theirs(a, b)], 500)


def in_jax(plugin: opdock.Plugin) -> list[float]:
    jax_tvm_ffi.register_ffi_target("peer", tvm_ffi.load_module(str(plugin.path)).add)
    x = jax.numpy.ones(8)

    def chain(add: Callable[[Any, Any], Any], length: int) -> Run:
        @jax.jit
        def run(a: Any, b: Any) -> Any:
            for _ in range(length):
                a = add(a, b)
            return a

        assert run(x, x)[0] == length + 1
        return lambda: run(x, x).block_until_ready()

    ours = opdock.jax.register(plugin).add
    theirs = jax.ffi.ffi_call("peer", jax.ShapeDtypeStruct((8,), "float32"))
    return per_link(lambda length: chain(ours, length), lambda length: chain(theirs, length))


def in_onnx_runtime(plugin: opdock.Plugin) -> list[float]:
    options, inputs = onnxruntime.SessionOptions(), {"v0": numpy.ones(8, "float32")}
    options.intra_op_num_threads = 1
    opdock.onnx.register(options, plugin)

    def chain(op: str, domain: str, length: int) -> Run:
        nodes = [
            helper.make_node(op, [f"v{at}", "v0"], [f"v{at + 1}"], domain=domain)
            for at in range(length)
        ]
        ends = [
            helper.make_tensor_value_info(f"v{at}", TensorProto.FLOAT, [8]) for at in (0, length)
        ]
        versions = [helper.make_opsetid("", 21), helper.make_opsetid(plugin.name, 1)]
        graph = helper.make_graph(nodes, "chain", ends[:1], ends[1:])
        model = helper.make_model(graph, opset_imports=versions, ir_version=10)
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        assert session.run(None, inputs)[0][0] == length + 1
        return lambda: session.run(None, inputs)

    return per_link(lambda it: chain("add", plugin.name, it), lambda it: chain("Add", "", it))


def row(where: str, peer: str, times: list[float], most: Callable[[float], float] | None) -> None:
    ours, theirs = times
    target = most and f"{most(theirs):,.0f}, {'met' if ours <= most(theirs) else 'missed'}"
    print(f"| {where} | {ours:,.0f} | {peer} | {theirs:,.0f} | {target or ''} |", flush=True)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    plugin, aten = opdock.install(sys.argv[1]), "`aten.add.Tensor`"
    print("| Nanoseconds | opdock | Peer | Its time | Target |\n| --- | ---: | --- | ---: | --- |")
    row("PyTorch, in inference mode", aten, in_torch(plugin, torch.inference_mode), lambda it: it)
    row("PyTorch, with autograd on", aten, in_torch(plugin, torch.enable_grad), lambda it: 2 * it)
    row("PyTorch, recording a gradient", aten, in_torch(plugin, torch.enable_grad, True), None)
    row("JAX, in a compiled chain", "jax-tvm-ffi", in_jax(plugin), lambda it: it)
    row("ONNX Runtime, in a chain", "`Add`", in_onnx_runtime(plugin), lambda it: it + 300)


if __name__ == "__main__":
    main()
