"""Muon (Jordan et al., 2024), without momentum: a kernel moves equally far in every direction.

A GAN's gradients have a few large singular values, and Adam's steps all but ignore the rest.
"""

import tensorflow as tf

from training.layout import Stack, State

# A step's singular values over the learning rate, so that each network's one rate suits Adam too.
G_FACTOR, D_FACTOR = 50, 15
# a s + b s³ + c s⁵, five times over, takes every singular value from 0.002 to 1 to about 1.
_A, _B, _C, _ITERATIONS = 3.4445, -4.775, 2.0315, 5
_FEWEST_OUTPUTS, _TUNED_CH = 8, 8


def adam_share(ch: int) -> float:
    """Of D's rate. Unlike Muon's, Adam's step grows with the width, and would upset the balance."""
    return min(_TUNED_CH / ch, 1)


def steps(stacks: list[Stack], gradients: State, size: float, on_gram: bool) -> State:
    """What to take from each kernel. Tables of labels, biases and narrow layers get nothing."""
    return {
        stack.key: size * orthogonalized(gradients[stack.key], on_gram)
        for stack in stacks
        if stack.like.trained
        and stack.like.role == "kernel"
        and stack.like.shape[-1] >= _FEWEST_OUTPUTS
    }


def orthogonalized(gradients: tf.Tensor, on_gram: bool) -> tf.Tensor:
    """Each of a stack [N, ..., out], as a matrix [rest, out], with singular values near 1.

    `on_gram` iterates on the small XᵀX alone. That needs float32's digits in every product.
    """
    count, outputs = gradients.shape[0], gradients.shape[-1]
    x = tf.math.l2_normalize(tf.reshape(gradients, [count, -1, outputs]), [1, 2], 1e-24)
    is_tall = x.shape[1] >= outputs
    a, b, c = _A * tf.eye(min(x.shape[1:])), tf.constant(_B), tf.constant(_C)

    def gram_of(x: tf.Tensor) -> tf.Tensor:
        return tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)

    def factor_for(gram: tf.Tensor) -> tf.Tensor:
        return a + b * gram + c * (gram @ gram)

    def times(x: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
        return x @ factor if is_tall else factor @ x

    if on_gram:
        gram = gram_of(x)
        factor = product = factor_for(gram)
        for _ in range(_ITERATIONS - 1):
            gram = factor @ gram @ factor
            factor = factor_for(gram)
            product = product @ factor
        x = times(x, product)
    else:
        for _ in range(_ITERATIONS):
            x = times(x, factor_for(gram_of(x)))
    return tf.reshape(x, gradients.shape)
