"""How an exported step is split over devices. The engine and the planner both compile it here."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.export
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

BATCH = "batch"
_FEWEST_TO_SHARD = 1 << 18  # Values. A smaller weight costs more in messages than it saves.


def mesh_of(devices: Sequence[Any]) -> Mesh:
    """Each process's devices lie together, and so do the rows of its share of a batch."""
    return Mesh(np.array(sorted(devices, key=lambda device: device.process_index)), (BATCH,))


def whole(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_image(mesh: Mesh) -> NamedSharding:
    """For [d_steps, accumulation, B, ...]."""
    return NamedSharding(mesh, PartitionSpec(None, None, BATCH))


def in_parts(mesh: Mesh, shape: Sequence[int]) -> NamedSharding:
    """A large weight by its outputs, or else its inputs, if the devices can take equal parts."""
    if math.prod(shape) >= _FEWEST_TO_SHARD:
        for axis in reversed(range(len(shape))):
            if shape[axis] % mesh.size == 0:
                return NamedSharding(mesh, PartitionSpec(*[None] * axis, BATCH))
    return whole(mesh)


def compile_step(
    step: jax.export.Exported, mesh: Mesh, sharded: Collection[int] = ()
) -> jax.stages.Compiled:
    """The compiler adds the sums across devices. The new state takes the old one's memory.

    `sharded` are the places in the state of the entries that may be kept `in_parts`.
    """
    flat = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in step.in_avals]
    shapes, _ = jax.tree.unflatten(step.in_tree, flat)
    state = [
        in_parts(mesh, value.shape) if place in sharded else whole(mesh)
        for place, value in enumerate(shapes[0])
    ]
    placed = jax.jit(
        step.call,
        in_shardings=(state, whole(mesh), by_image(mesh), by_image(mesh)),
        out_shardings=(state, whole(mesh), whole(mesh)),
        donate_argnums=(0, 1),
    )
    return placed.lower(*shapes).compile()
