"""Drives the step with tf.distribute: any TPU or pod, GPUs, several workers, or one CPU."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from configs.hardware import Hardware
from model.replicas import Replicas
from training.engine import Engine, Monitor, Stint
from training.state import Arrays


class StrategyReplicas(Replicas):
    """For use inside `strategy.run`."""

    def __init__(self, strategy: tf.distribute.Strategy):
        self.count = strategy.num_replicas_in_sync
        # Mirrored replicas are Python threads, which cannot meet inside a graph's loop.
        self.can_sum_in_loops = self.count == 1 or isinstance(strategy, tf.distribute.TPUStrategy)

    def index(self) -> tf.Tensor:
        return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32)

    def sum(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        if self.count == 1:
            return tensors
        return tf.distribute.get_replica_context().all_reduce("SUM", tensors)


class StrategyEngine(Engine):
    def __init__(self, hardware: Hardware, strategy: tf.distribute.Strategy, is_chief: bool = True):
        self.hardware, self.strategy, self.is_chief = hardware, strategy, is_chief

    def train(self, stint: Stint, monitor: Monitor) -> None:
        config, layout = stint.run.config, stint.step.layout
        with self.strategy.scope():
            variables = layout.create_variables()
        for key, value in layout.pack(stint.start).items():
            variables[key].assign(value)
        stint.release_start()

        def read_state() -> Arrays:
            return layout.unpack({key: variable.numpy() for key, variable in variables.items()})

        batches = self._batches(stint)
        loop = self._loop(stint, variables)
        done, going = stint.first_step, True
        while going and done < config.train_steps:
            to_checkpoint = config.save_checkpoints_steps - done % config.save_checkpoints_steps
            count = min(config.iterations_per_loop, to_checkpoint, config.train_steps - done)
            history = loop(batches, tf.constant(done), tf.constant(count)).numpy()
            for step, statistics in enumerate(history, done + 1):
                if stint.is_summarized(step):
                    monitor.summarize(step, statistics)
            done += count
            going = monitor.after_loop(done, history[-1], read_state)

    def _batches(self, stint: Stint) -> Iterator[Any]:
        def for_host(context: tf.distribute.InputContext) -> tf.data.Dataset:
            size = context.get_per_replica_batch_size(stint.run.config.reals_per_step)
            return stint.batches(size, context.input_pipeline_id, context.num_input_pipelines)

        # Batches never run out; allowing for it would make their size dynamic.
        self.strategy.extended.experimental_enable_get_next_as_optional = False
        return iter(self.strategy.distribute_datasets_from_function(for_host))

    def _loop(self, stint: Stint, variables: dict[str, tf.Variable]) -> Any:
        """A function that runs `count` steps on one trip, and returns [count, S] statistics."""
        replicas = StrategyReplicas(self.strategy)

        @tf.autograph.experimental.do_not_convert
        def on_replica(done: tf.Tensor, images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
            return stint.step.apply(variables, done, images, labels, replicas)

        @tf.function(autograph=False)
        def loop(batches: Iterator[Any], first: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
            def one_step(index: tf.Tensor, history: tf.TensorArray) -> tuple[tf.Tensor, Any]:
                results = self.strategy.run(on_replica, (first + index, *next(batches)))
                statistics = self.strategy.experimental_local_results(results)[0]
                return index + 1, history.write(index, statistics)

            empty = tf.TensorArray(tf.float32, count, element_shape=[len(stint.step.statistics)])
            _, history = tf.while_loop(
                lambda index, _: index < count, one_step, [0, empty], parallel_iterations=1
            )
            return history.stack()

        return loop

    def agree(self, values: Sequence[int]) -> list[int]:
        if not isinstance(self.strategy, tf.distribute.MultiWorkerMirroredStrategy):
            return list(values)
        own = self.strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant([values], tf.int64)
        )
        return self.strategy.gather(own, 0).numpy().max(0).tolist()
