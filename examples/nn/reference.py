"""What the ops should compute, for `opdock check --reference`."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def inverse_rms(x: Array, eps: float) -> Any:
    return 1 / np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps)


def rms_norm(x: Array, weight: Array, eps: float) -> Any:
    return x * inverse_rms(x, eps) * weight


def rms_norm_backward(grad_y: Array, x: Array, weight: Array, eps: float) -> tuple[Any, Any]:
    scale = inverse_rms(x, eps)
    pull = (grad_y * weight * x).mean(axis=-1, keepdims=True) * scale**2
    batch = tuple(range(x.ndim - 1))
    return scale * (grad_y * weight - x * pull), (grad_y * x * scale).sum(axis=batch)


def softmax(x: Array) -> Any:
    powers = np.exp(x - x.max(axis=-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis=-1, keepdims=True)


def matmul(a: Array, b: Array, scale: float) -> Any:
    return scale * (a @ b)


def clamp(x: Array, low: float, high: float) -> Any:
    return np.clip(x, low, high)
