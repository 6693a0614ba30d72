"""The parts of the tf.data pipeline. Nothing else in `records` imports TensorFlow."""
