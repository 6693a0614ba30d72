"""Spectral norm, and the singular values that announce a collapse."""

import numpy as np
import tensorflow as tf

_EPSILON = 1e-12


def spectral_normalize(stack: tf.Tensor, u: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Divides each weight by its largest singular value, after one power iteration.

    Shapes: stack [N, ..., out], u [N, out] -> the stack, and the next u.
    """
    count, outputs = u.shape
    matrices = tf.reshape(stack, [count, -1, outputs])
    v = _unit(tf.matmul(u[:, None, :], tf.stop_gradient(matrices), transpose_b=True))
    stretched = tf.stop_gradient(v) @ matrices  # [N, 1, out]
    next_u = tf.stop_gradient(_unit(stretched))
    sigma = tf.maximum(tf.reduce_sum(stretched * next_u, [1, 2]), _EPSILON)
    scale = tf.reshape(1 / sigma, [count] + [1] * (len(stack.shape) - 1))
    return stack * scale, next_u[:, 0, :]


def _unit(rows: tf.Tensor) -> tf.Tensor:
    return tf.math.l2_normalize(rows, -1, _EPSILON)


def top_singular_values(weight: np.ndarray, count: int = 3) -> np.ndarray:
    """Of the [rest, out] view, largest first; fewer than `count` if it has fewer."""
    matrix = weight.reshape(-1, weight.shape[-1])
    if matrix.shape[0] < matrix.shape[1]:
        matrix = matrix.T
    # Exact where power iteration is slowest: these spectra start out flat.
    squares = np.linalg.eigvalsh((matrix.T @ matrix).astype(np.float64))
    return np.sqrt(np.maximum(squares[::-1][:count], 0))


def settled_values(values: dict[str, np.ndarray], spectral: set[str]) -> dict[str, np.ndarray]:
    """Weights for inference: those named in `spectral` are divided by their true norm."""
    return {
        name: value / np.float32(max(top_singular_values(value, 1)[0], _EPSILON))
        if name in spectral
        else value
        for name, value in values.items()
    }
