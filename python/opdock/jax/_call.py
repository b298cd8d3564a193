"""One call of an op as a custom call. `adapters/xla` describes its form."""

import functools
import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy

from opdock import _native
from opdock._adapters import items
from opdock._native import Op, Param

Values = dict[str, Any]

_TARGET = "opdock"


@functools.cache
def register_handlers() -> None:
    capsules = _native.xla_capsules()
    state: Any = {key: capsules[key] for key in ("type_id", "type_info")}
    for platform in "cpu", "CUDA":
        jax.ffi.register_ffi_type("opdock.site", state, platform)
        stages = dict.fromkeys(["instantiate", "execute"], capsules[platform])
        jax.ffi.register_ffi_target(_TARGET, stages, platform)


def split(op: Op, arguments: Values) -> tuple[Values, Values]:
    """The tensors as JAX's arrays, and the rest as plain values."""
    tensors: Values = {}
    plain = dict(arguments)
    for param in op.inputs:
        convert = _array if param.type == "tensor" else _plain
        value = plain.pop(param.name)
        if param.is_list and not isinstance(value, list | tuple | None):
            raise TypeError(f"{op.name}: `{param.name}` must be a list, not {type(value).__name__}")
        if value is not None:
            converted = [convert(op, param, item) for item in items(param, value)]
            value = converted if param.is_list else converted[0]
        (tensors if param.type == "tensor" else plain)[param.name] = value
    return tensors, plain


def _array(op: Op, param: Param, value: Any) -> jax.Array:
    if not isinstance(value, jax.Array | numpy.ndarray | numpy.generic):
        raise TypeError(f"{op.name}: `{param.name}` must be an array, not {type(value).__name__}")
    return jnp.asarray(value)


def _plain(op: Op, param: Param, value: Any) -> Any:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{op.name}: `{param.name}` is traced, but a parameter must be static: "
            "name it in `static_argnames`, or make it a tensor of the op"
        )
    if param.type == "dtype":
        return str(value) if isinstance(value, str | _native.DType) else jnp.dtype(value).name
    if param.type == "device":
        return str(value)
    return value.item() if getattr(value, "shape", None) == () else value


def varying_axes(value: Any) -> frozenset[Any]:
    """The axes of a `shard_map` along which any of these arrays differs between devices."""
    types = map(jax.typeof, jax.tree.leaves(value))
    return frozenset().union(*(it.manual_axis_type.varying for it in types))


def vary(value: Any, axes: frozenset[Any]) -> Any:
    def cast(array: jax.Array) -> Any:
        missing = tuple(sorted(axes - varying_axes(array), key=str))
        return jax.lax.pcast(array, missing, to="varying") if missing else array

    return jax.tree.map(cast, value)


def result_names(op: Op) -> list[str]:
    written = [param.name for param in op.inputs + op.outputs if param.is_written]
    return written + [name for name, _ in op.bounds]


def _describe(op: Op, tensors: Values, plain: Values) -> list[Any]:
    """Checks the call, and gives each output's shape and dtype."""
    metas = jax.tree.map(lambda it: (it.shape, it.dtype.name, "cpu"), tensors)
    needs_x64 = not jax.config.read("jax_enable_x64")
    try:
        described = op.infer(**metas, **plain)
    except TypeError as error:
        if needs_x64 and "64" in str(error).partition("\n")[0]:
            raise TypeError(f"{error}\nJAX has 64-bit types only with `jax_enable_x64`") from None
        raise
    outputs: list[Any] = []
    for param, output in zip(op.outputs, described, strict=True):
        name = output and str(output[1])
        dtype = name and getattr(jnp, name, None)
        if name and dtype is None:
            raise TypeError(f"{op.name}: `{param.name}` is {name}, which JAX does not have")
        if dtype and jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise TypeError(f"{op.name}: `{param.name}` is {name}, which needs `jax_enable_x64`")
        outputs.append(output and jax.ShapeDtypeStruct(output[0], dtype))
    return outputs


def _attribute(op: Op, plain: Values, buffers: Values) -> str:
    def signed(seed: int) -> int:
        return seed - 2**64 * (seed >= 2**63)

    params = {
        param.name: jax.tree.map(
            signed if param.type == "seed" else lambda it: it, plain[param.name]
        )
        for param in op.inputs
        if param.type != "tensor"
    }
    counts = {name: len(jax.tree.leaves(it)) for name, it in buffers.items() if it is not None}
    call = {"op": op.name, "schema": op.schema, "pure": op.is_pure}
    return json.dumps({"format": 1, **call, "params": params, "tensors": counts})


def call(op: Op, tensors: Values, plain: Values) -> Values:
    """The results, by the names that `result_names` gives."""
    outputs = dict(zip((it.name for it in op.outputs), _describe(op, tensors, plain), strict=True))
    operands = [(p, it) for p in op.inputs if p.name in tensors for it in items(p, tensors[p.name])]
    written = [at for at, (param, _) in enumerate(operands) if param.is_written]
    shapes = [jax.ShapeDtypeStruct(operands[at][1].shape, operands[at][1].dtype) for at in written]
    shapes += [output for output in outputs.values() if output is not None]
    # An op with nothing to give still needs a result, to carry its error.
    if op.bounds or not shapes:
        shapes.append(jax.ShapeDtypeStruct((len(op.bounds),), jax.dtypes.canonicalize_dtype(int)))

    results = jax.ffi.ffi_call(
        _TARGET,
        shapes,
        has_side_effect=not op.is_pure,
        # A schema's `...` does not say that its axes are independent, so each item is a call.
        vmap_method="sequential",
        input_output_aliases={operand: result for result, operand in enumerate(written)},
    )(*(array for _, array in operands), call=_attribute(op, plain, tensors | outputs))
    if not op.is_pure and not isinstance(results[0], jax.core.Tracer):
        jax.block_until_ready(results)

    rest = iter(vary(results, varying_axes(tensors)))
    like = {p.name: tensors[p.name] for p in op.inputs if p.is_written} | outputs
    named = {name: jax.tree.map(lambda _: next(rest), it) for name, it in like.items()}
    sizes = next(rest) if op.bounds else ()
    return named | {name: sizes[at] for at, (name, _) in enumerate(op.bounds)}
