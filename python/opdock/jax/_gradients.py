"""Gradients by an op's backward op. Any that it does not give is an error, and never zero."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from opdock._adapters import backward_of, check_gradients_taken, missing_gradient, requested_outputs
from opdock._native import Op
from opdock.jax._call import Values, call, result_names, split, vary, varying_axes


def differentiable_call(op: Op, arguments: Values) -> Values:
    """The results by name, in order."""
    tensors, plain = split(op, arguments)

    @jax.custom_vjp
    def run(tensors: Values) -> Values:
        return call(op, tensors, plain)

    def forward(primals: Values) -> tuple[Values, Any]:
        tensors = jax.tree.map(lambda it: it.value, primals)
        results = run(tensors)
        taken = [param.name for param in op.backward.inputs] if op.backward else []
        kept = {name: it for name, it in (tensors | results).items() if name in taken}
        # The names are a dict's keys, because JAX keeps those static.
        needed = {
            name: None
            for name, primal in primals.items()
            if any(it.perturbed and _is_inexact(it.value) for it in jax.tree.leaves(primal))
        }
        return results, (kept, needed)

    def backward(saved: tuple[Values, Values], cotangents: Values) -> tuple[Values]:
        kept, needed = saved
        reached = [
            name
            for name, cotangent in cotangents.items()
            if any(map(_is_reached, jax.tree.leaves(cotangent)))
        ]
        found = {}
        if reached and needed:
            check_gradients_taken(op, reached)
            found = _gradients(op, plain | kept, cotangents, list(needed))
        return ({name: found.get(name) for name in names},)

    names = list(tensors)
    run.defvjp(forward, backward, symbolic_zeros=True)
    # Done out here, this makes JAX sum the gradient of an input that all devices share.
    results = run(vary(tensors, varying_axes(tensors)))
    return {name: results[name] for name in result_names(op)}


def _is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _is_reached(cotangent: Any) -> bool:
    return _is_inexact(cotangent) and not isinstance(cotangent, SymbolicZero)


def _gradients(op: Op, known: Values, cotangents: Values, needed: list[str]) -> Values:
    if op.bounds:
        raise RuntimeError(
            f"{op.name} has no gradient in JAX: the data decides its sizes, and its backward op "
            "would take the padding for data"
        )
    backward = backward_of(op)
    axes = varying_axes(list(filter(_is_reached, jax.tree.leaves(cotangents))))
    taken = [param.name for param in backward.inputs]
    grads = {f"grad_{name}": it for name, it in cotangents.items() if f"grad_{name}" in taken}
    known = known | jax.tree.map(_as_array, grads)
    arguments = {name: known[name] for name in taken}
    wanted = [f"grad_{name}" for name in needed]
    arguments |= {param.name: param.name in wanted for param in requested_outputs(backward)}
    found = differentiable_call(backward, arguments)
    variadic = [param.name for param in op.inputs if param.is_list]
    for name in needed:
        if name in variadic or found.get(f"grad_{name}") is None:
            raise missing_gradient(op, name)
    return {name: vary(_conjugate(found[f"grad_{name}"]), axes) for name in needed}


def _as_array(cotangent: Any) -> Any:
    if isinstance(cotangent, SymbolicZero):
        return jnp.zeros(cotangent.shape, cotangent.dtype)
    return _conjugate(cotangent)


def _conjugate(array: Any) -> Any:
    """A backward op's complex gradients are PyTorch's, which are the conjugates of JAX's."""
    return jnp.conj(array) if jnp.iscomplexobj(array) else array
