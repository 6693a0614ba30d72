"""Adam, the generator's moving average, and gradient accumulation, as pure functions."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from training.layout import ADAM, State

BETA2 = 0.999


def adam(state: State, gradients: State, power_key: str, rate: float, epsilon: float) -> State:
    """The entries of `state` that one update changes. With beta1 at 0, no momentum is stored."""
    power = state[power_key] * BETA2
    correction = tf.sqrt(1 - power)
    step_size, floor = rate * correction, epsilon * correction
    changes = {power_key: power}
    for key, gradient in gradients.items():
        square = changes[key + ADAM] = blend(state[key + ADAM], tf.square(gradient), 1 - BETA2)
        changes[key] = state[key] - step_size * gradient / (tf.sqrt(square) + floor)
    return changes


def blend(average: tf.Tensor, value: tf.Tensor, share: tf.Tensor | float) -> tf.Tensor:
    return average + share * (value - average)


def global_norm(gradients: State) -> tf.Tensor:
    return tf.sqrt(2 * tf.reduce_sum([tf.nn.l2_loss(value) for value in gradients.values()]))


def accumulate(one_pass: Callable[[Any], Any], passes: int, as_loop: bool) -> Any:
    """The sum of `one_pass(i)`, a nest of tensors, holding one pass's activations at a time."""
    if passes == 1:
        return one_pass(0)

    def add_pass(index: Any, total: Any) -> tuple[Any, Any]:
        return index + 1, tf.nest.map_structure(tf.add, total, one_pass(index))

    if not as_loop:
        total = one_pass(0)
        for index in range(1, passes):
            with tf.control_dependencies(tf.nest.flatten(total)):
                _, total = add_pass(tf.constant(index), total)
        return total
    # Traced only for its shapes, so that the graph holds the pass once.
    shapes = tf.function(lambda: one_pass(0), autograph=False).get_concrete_function()
    zeros = tf.nest.map_structure(lambda like: tf.zeros(like.shape), shapes.structured_outputs)
    _, total = tf.while_loop(
        lambda index, _: index < passes, add_pass, [0, zeros], parallel_iterations=1
    )
    return total
