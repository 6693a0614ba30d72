"""Drives the step with JAX: any TPU or pod, GPUs or CPUs, with a process for each host."""

import concurrent.futures
import contextlib
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import tensorflow as tf
from jax.experimental import multihost_utils

from configs.config import Config
from plumbing.cancellation import cancel_on
from plumbing.console import same_log
from plumbing.parallel import in_another_process
from training import jax_batches, jax_mesh, jax_program, jax_runtime
from training.devices import Placement
from training.engine import Engine, HostLoop, ReadState, Stint
from training.jax_devices import JaxDevices
from training.state import Arrays
from training.step_export import WITHOUT_CHIPS, StepOrder
from training.workers import jax_cluster

_STEPS_AHEAD = 16  # Queued on the devices, each with its batch, so that they never wait for Python.
_SWITCH_SECONDS = 0.0002


def _placed(value: np.ndarray, sharding: jax.sharding.Sharding) -> jax.Array:
    # A copy for each device, as the step may take it over.
    return jax.make_array_from_callback(value.shape, sharding, lambda part: np.array(value[part]))


@contextlib.contextmanager
def _taking_turns_quickly() -> Iterator[None]:
    """Beside a thread that runs Python, each call into JAX would wait 5 ms to get the GIL back."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


def _shares(stint: Stint) -> tf.data.Dataset:
    hosts = jax.process_count()
    return stint.batches(stint.run.config.reals_per_step // hosts, jax.process_index(), hosts)


class JaxEngine(Engine):
    def __init__(self, devices: Sequence[Any], is_chief: bool = True):
        self.hardware, self.is_chief = jax_runtime.hardware_of(devices), is_chief
        self._mesh = jax_mesh.mesh_of(devices)
        self._ahead: tuple[StepOrder, Future[jax.stages.Compiled]] | None = None
        self._cancelled = threading.Event()

    @classmethod
    def start(cls, config: Config) -> "JaxEngine":
        devices, cluster = jax_runtime.open_devices(config), jax_cluster(config)
        # On a pod, JAX numbers the hosts in its own way. People look at worker 0.
        index = jax.process_index() if cluster is None or cluster.index is None else cluster.index
        engine = cls(devices, index == 0 and os.environ.get("MEGASCALE_SLICE_ID", "0") == "0")
        engine.agree([0])  # The first collective waits for seconds only, and the next for long.
        return engine

    def drive(self, stint: Stint, loop: HostLoop) -> None:
        """The next stage's step is exported and compiled while this one trains."""
        with jax_runtime.explained(), _taking_turns_quickly():
            order = self._order(stint)
            step = self._prepared(order) or self._compile(stint, order.exported())
            if stint.following:
                self._prepare(stint.following)
            self._drive(stint, step, loop)

    def close(self) -> None:
        if self._ahead:
            self._cancelled.set()
            concurrent.futures.wait([self._ahead[1]])
            self._ahead = None
            self._cancelled.clear()

    def idle_devices(self) -> Placement:
        is_free = self.hardware.kind != "cpu" and jax.process_count() == 1
        return JaxDevices(list(self._mesh.devices)) if is_free else None

    def _order(self, stint: Stint) -> StepOrder:
        run, shape = stint.run, tuple(_shares(stint).element_spec[0].shape[1:])
        return StepOrder(run.config, run.data, self.hardware, stint.step.rollbacks, shape)

    def _prepare(self, stint: Stint) -> None:
        order = self._order(stint)

        def export_and_compile() -> jax.stages.Compiled:
            cancel_on(self._cancelled)
            return self._compile(stint, in_another_process(order.exported, WITHOUT_CHIPS))

        thread = ThreadPoolExecutor(1, initializer=same_log())
        self._ahead = order, thread.submit(export_and_compile)
        thread.shutdown(wait=False)

    def _prepared(self, order: StepOrder) -> jax.stages.Compiled | None:
        """None after a rollback, or if the other process failed, as for want of memory."""
        job = self._ahead[1] if self._ahead and self._ahead[0] == order else None
        step = job.result() if job and not job.exception() else None
        self.close()
        return step

    def _compile(self, stint: Stint, exported: bytes) -> jax.stages.Compiled:
        step = jax.export.deserialize(bytearray(exported))
        with jax_runtime.remembering_programs():
            return jax_mesh.compile_step(step, self._mesh, jax_program.sharded_places(stint.step))

    def _drive(self, stint: Stint, step: jax.stages.Compiled, loop: HostLoop) -> None:
        layout, whole = stint.step.layout, jax_mesh.whole(self._mesh)
        state = list(map(_placed, stint.take_state().values(), step.output_shardings[0]))
        number = _placed(np.array(loop.done, np.int32), whole)
        # Only the chief reads the state, and it cannot fetch other hosts' parts by itself.
        is_scattered = stint.run.config.shard_state and jax.process_count() > 1
        gather = jax.jit(lambda values: values, out_shardings=whole)
        self.agree([0])  # One host may have found the program in its cache, and another not.

        def reader(values: list[jax.Array]) -> ReadState:
            def read_state() -> Arrays:
                copies = [x.addressable_data(0) if x.is_fully_replicated else x for x in values]
                for copy in copies:
                    copy.copy_to_host_async()
                # Copied, since on a CPU the next step would write over these very bytes.
                return layout.unpack(dict(zip(layout.shapes, map(np.array, copies), strict=True)))

            return read_state

        spare = jax_batches.spare_bytes(self._mesh, step)
        batches = jax_batches.on_devices(stint, _shares(stint), self._mesh, spare)
        for count in loop:
            history: list[jax.Array] = []
            try:
                while len(history) < count:
                    state, number, statistics = step(state, number, *next(batches))
                    history.append(statistics.addressable_data(0))
                    history[-1].copy_to_host_async()
                    if len(history) > _STEPS_AHEAD:
                        history[-1 - _STEPS_AHEAD].block_until_ready()
            except tf.errors.OpError as error:
                if not is_scattered:
                    loop.rescue(error, loop.done + len(history), reader(state))
                raise
            rows = np.stack(jax.device_get(history))
            loop.finish(rows, reader(gather(state) if is_scattered else state))

    def agree(self, values: Sequence[int]) -> list[int]:
        if jax.process_count() == 1:
            return list(values)
        with jax_runtime.explained():
            return multihost_utils.process_allgather(np.array(values, np.int32)).max(0).tolist()
