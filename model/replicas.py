"""The copies of the step that run side by side, as the model sees them."""

from typing import Any

import tensorflow as tf


class Replicas:
    """One replica. Each engine subclasses this with its own way to sum."""

    count = 1
    can_sum_in_loops = True

    def index(self) -> tf.Tensor:
        return tf.constant(0)

    def sum(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        """Sums each tensor over the replicas. Gradients flow through it."""
        return tensors

    def gathered(self, weight: tf.Tensor) -> tf.Tensor:
        """All of a weight, of which each device may keep only a part."""
        return weight

    def sum_nest(self, nest: Any) -> Any:
        return tf.nest.pack_sequence_as(nest, self.sum(tf.nest.flatten(nest)))
