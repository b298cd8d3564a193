"""What the ops should compute, for `opdock check --reference`. `sample` is random, and has none."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def embed(table: Array, ids: Array) -> Any:
    return table[ids]


def add_rms_norm(x: Array, residual: Array, weight: Array, eps: float) -> None:
    residual += x
    x[:] = residual / np.sqrt((residual**2).mean(axis=-1, keepdims=True) + eps) * weight


def linear(x: Array, weight: Array) -> Any:
    return x @ weight.T


def rotate(q: Array, k: Array, positions: Array, theta: float) -> None:
    half = q.shape[-1] // 2
    angles = positions[:, None, None].astype(q.dtype) / theta ** (
        np.arange(half, dtype=q.dtype) / half
    )
    for heads in q, k:
        a, b = heads[..., :half], heads[..., half:]
        turned = a * np.cos(angles) - b * np.sin(angles), b * np.cos(angles) + a * np.sin(angles)
        heads[:] = np.concatenate(turned, axis=-1)


def write_cache(k: Array, v: Array, slots: Array, keys: Array, values: Array) -> None:
    for token, slot in enumerate(slots):
        place = divmod(slot, keys.shape[1])
        keys[place], values[place] = k[token], v[token]


def attend(
    q: Array, keys: Array, values: Array, pages: Array, starts: Array, positions: Array
) -> Any:
    y, (_, heads, width), (_, page, groups, _) = np.zeros_like(q), q.shape, keys.shape
    group = np.arange(heads) // max(heads // groups, 1)
    for own, start, end in zip(pages, starts, starts[1:], strict=False):
        for token in range(start, end):
            past = np.arange(positions[token] + 1)
            k, v = (cache[own[past // page], past % page][:, group] for cache in (keys, values))
            scores = np.einsum("he,the->th", q[token], k) / width**0.5
            weights = np.exp(scores - scores.max(axis=0))
            y[token] = np.einsum("th,the->he", weights / weights.sum(axis=0), v)
    return y


def silu_mul(gate: Array, up: Array) -> None:
    up *= gate / (1 + np.exp(-gate))
