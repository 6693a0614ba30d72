"""Drives the step with TPUEstimator, on a TPU or on the CPU alike. Needs TensorFlow 2.15."""

import contextlib
import os
import signal
import tempfile
from collections.abc import Iterator
from typing import Any
from unittest import mock

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.training import monitored_session
from tensorflow_estimator.python.estimator.tpu import error_handling

from configs.errors import UserError
from configs.hardware import Hardware
from model.replicas import Replicas
from records import storage
from training.engine import Engine, Monitor, Stint
from training.host import return_free_memory
from training.state import Arrays, zeros_variable

v1 = tf.compat.v1
# On gs://, each flush uploads the whole file of scalars. A checkpoint flushes it too.
_FLUSH_MILLISECONDS, _REMOTE_FLUSH_MILLISECONDS = 20_000, 600_000


class TpuReplicas(Replicas):
    def __init__(self, count: int):
        self.count = count

    def index(self) -> tf.Tensor:
        return tf.cast(xla.replica_id(), tf.int32)

    def sum(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        groups = [list(range(self.count))]
        return [v1.tpu.cross_replica_sum(tensor, groups) for tensor in tensors]


def count_cores(resolver: Any) -> int:
    with tf.Graph().as_default():  # Eagerly, it would list this machine's devices.
        cores = resolver.get_tpu_system_metadata().num_cores
    if not cores:
        raise UserError(
            f"There are no TPU cores at {resolver.master() or 'this machine'}. Check --tpu, and "
            "that the TPU's runtime is a TensorFlow one (docs/tpu.md)."
        )
    return cores


class EstimatorEngine(Engine):
    def __init__(self, hardware: Hardware, resolver: Any = None):
        self.hardware, self._resolver = hardware, resolver

    def train(self, stint: Stint, monitor: Monitor) -> None:
        config, tpu = stint.run.config, v1.estimator.tpu
        model = _Model(stint, self.hardware)
        # Both engines share our checkpoints, so the Estimator keeps none and gets an empty folder.
        with tempfile.TemporaryDirectory() as scratch, _without_own_recovery():
            run_config = tpu.RunConfig(
                cluster=self._resolver,
                model_dir=scratch,
                save_checkpoints_secs=None,
                save_summary_steps=None,
                log_step_count_steps=None,
                session_config=_session_config(self.hardware),
                tpu_config=tpu.TPUConfig(
                    iterations_per_loop=config.iterations_per_loop,
                    per_host_input_for_training=tpu.InputPipelineConfig.PER_HOST_V2,
                ),
            )
            estimator = tpu.TPUEstimator(
                model.model_fn,
                config=run_config,
                use_tpu=self.hardware.kind == "tpu",
                train_batch_size=config.reals_per_step,
                eval_on_tpu=False,
                export_to_tpu=False,
            )
            estimator.train(model.input_fn, [_Hook(model, monitor)], max_steps=config.train_steps)


@contextlib.contextmanager
def _without_own_recovery() -> Iterator[None]:
    """Lets a lost worker or bucket end `train`, so that the run exits and starts again.

    Left alone, TPUEstimator would wait for ever on its infeed, or go on from a state of its own.
    """
    with (
        mock.patch.object(error_handling, "_IGNORED_ERRORS", ()),
        mock.patch.object(monitored_session, "_PREEMPTION_ERRORS", ()),
        mock.patch.dict(os.environ, TF_TPU_GRACEFUL_SHUTDOWN_MODE=""),
    ):
        yield


def _session_config(hardware: Hardware) -> Any:
    config = v1.ConfigProto(allow_soft_placement=True)
    if hardware.kind == "cpu":
        config.device_count["GPU"] = 0
    return config


class _Model:
    """The functions that TPUEstimator calls, and the variables that they make."""

    def __init__(self, stint: Stint, hardware: Hardware):
        self.stint, self._on_tpu = stint, hardware.kind == "tpu"
        self._replicas = TpuReplicas(hardware.replicas) if self._on_tpu else Replicas()
        self._keep_ctrl_c = _KeepCtrlC()

    def input_fn(self, params: dict[str, Any]) -> tf.data.Dataset:
        host, hosts = 0, 1
        if self._on_tpu:
            _, host, hosts, _ = params["context"].current_input_fn_deployment()
        return self.stint.batches(params["batch_size"], host, hosts)

    def model_fn(self, features: tf.Tensor, labels: tf.Tensor, mode: str, params: Any) -> Any:
        step = self.stint.step
        self.global_step = v1.train.get_or_create_global_step()
        self.variables = step.layout.create_variables()
        self.statistics = zeros_variable("statistics", (len(step.statistics),))
        done = tf.identity(self.global_step)
        statistics = step.apply(self.variables, done, features, labels, self._replicas)
        with tf.control_dependencies([statistics]):
            train_op = tf.group(
                self.statistics.assign(statistics), self.global_step.assign(done + 1)
            )
        return v1.estimator.tpu.TPUEstimatorSpec(
            mode,
            # The Estimator raises at a non-finite loss, which is the monitor's to handle.
            loss=tf.zeros([]),
            train_op=train_op,
            host_call=(self._host_call, [tf.reshape(done + 1, [1]), statistics[None]]),
            training_hooks=[self._keep_ctrl_c],
            scaffold_fn=self._scaffold,
        )

    def _scaffold(self) -> Any:
        # `_restore` fills ours. Their zeros would stay in memory, as constants of the graph.
        ours = {variable.ref() for variable in self.variables.values()}
        others = [variable for variable in v1.global_variables() if variable.ref() not in ours]
        return v1.train.Scaffold(init_op=v1.variables_initializer(others), init_fn=self._restore)

    def _host_call(self, steps: tf.Tensor, statistics: tf.Tensor) -> list[tf.Tensor]:
        """Shapes: steps [replicas], statistics [replicas, S]. Every replica sends the same."""
        path = self.stint.run.path
        interval = _REMOTE_FLUSH_MILLISECONDS if storage.is_remote(path) else _FLUSH_MILLISECONDS
        writer = tf.summary.create_file_writer(path, max_queue=10_000, flush_millis=interval)
        self.flush_summaries = writer.flush()

        def write() -> tf.Tensor:
            with writer.as_default(step=steps[0]), tf.summary.record_if(True):
                written = [
                    tf.summary.scalar(name, statistics[0, column])
                    for column, name in enumerate(self.stint.step.statistics)
                ]
            return tf.reduce_all(written)

        return [tf.cond(self.stint.is_summarized(steps[0]), write, lambda: tf.constant(False))]

    def _restore(self, scaffold: Any, session: Any) -> None:
        packed = self.stint.step.layout.pack(self.stint.start)
        self.stint.release_start()
        self.global_step.load(self.stint.first_step, session)
        for keys in _parcels(self.variables):
            writes = [self.variables[key].initializer for key in keys]
            feed = {write.inputs[1]: packed[key] for key, write in zip(keys, writes, strict=True)}
            session.run(writes, feed)

    def read_state(self, session: Any) -> Arrays:
        session.run(self.flush_summaries)
        packed = {}
        for keys in _parcels(self.variables):
            packed.update(session.run({key: self.variables[key] for key in keys}))
        return self.stint.step.layout.unpack(packed)


def _parcels(variables: dict[str, tf.Variable], most_values: int = 1 << 27) -> list[list[str]]:
    """Splits the variables up, because a message to a remote worker ends at 2 GB."""
    parcels: list[list[str]] = [[]]
    size = 0
    for key, variable in variables.items():
        if size > most_values:
            parcels.append([])
            size = 0
        parcels[-1].append(key)
        size += variable.shape.num_elements()
    return parcels


class _KeepCtrlC(tf.compat.v1.train.SessionRunHook):
    """Before each loop on a TPU, TPUEstimator makes Ctrl-C kill at once. This comes after it."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGINT)

    def before_run(self, run_context: Any) -> None:
        signal.signal(signal.SIGINT, self._handler)


class _Hook(tf.compat.v1.train.SessionRunHook):
    def __init__(self, model: _Model, monitor: Monitor):
        self._model, self._monitor = model, monitor

    def after_create_session(self, session: Any, coord: Any) -> None:
        return_free_memory()

    def after_run(self, run_context: Any, run_values: Any) -> None:
        model, session = self._model, run_context.session
        step, statistics = session.run([model.global_step, model.statistics])
        if not self._monitor.after_loop(int(step), statistics, lambda: model.read_state(session)):
            run_context.request_stop()
