"""Compiles the jax engine's program for a slice that is not there. A process of its own, since
libtpu reads what machine it is on only once.

Usage: python -m launch.plan.compile_slice FOLDER. Reads step.exported and request.json there, and
writes result.json and, if the step fits, optimized.txt.
"""

import json
import pathlib
import sys
from collections.abc import Sequence
from typing import Any

import jax
import jax.export
import numpy as np
from jax.experimental import topologies

from training import jax_mesh

# 128 GiB. In refusing it, the compiler says how much of the memory a program may use.
_TOO_LARGE = (32, 32768, 32768)


def compile_into(folder: pathlib.Path, devices: Sequence[Any], sharded: Sequence[int] = ()) -> None:
    result: dict[str, Any] = {}
    try:
        one = jax.sharding.SingleDeviceSharding(devices[0])
        too_large = jax.ShapeDtypeStruct(_TOO_LARGE, np.float32, sharding=one)
        jax.jit(jax.lax.neg).lower(too_large).compile()
    except jax.errors.JaxRuntimeError as error:
        result["limit_message"] = str(error)
    step = jax.export.deserialize(bytearray((folder / "step.exported").read_bytes()))
    try:
        compiled = jax_mesh.compile_step(step, jax_mesh.mesh_of(devices), sharded)
    except jax.errors.JaxRuntimeError as error:
        result["error"] = str(error)
    else:
        memory, costs = compiled.memory_analysis(), compiled.cost_analysis()
        assert memory and costs
        result["arguments"] = memory.argument_size_in_bytes
        result["results"] = memory.output_size_in_bytes - memory.alias_size_in_bytes
        result["temporaries"] = memory.temp_size_in_bytes
        result["code"] = memory.generated_code_size_in_bytes
        result["flops"] = costs["flops"]
        (folder / "optimized.txt").write_text(compiled.as_text() or "")
    (folder / "result.json").write_text(json.dumps(result))


def _spare_old_jax() -> None:
    """Once it has compiled, jax 0.7 crashes in asking the absent chips for their layout."""
    if jax.__version_info__ < (0, 10):
        from jax._src.interpreters import pxla

        vars(pxla)["is_default_layout"] = lambda *_: True


def main(folder: pathlib.Path) -> None:
    request = json.loads((folder / "request.json").read_text())
    _spare_old_jax()
    devices = topologies.get_topology_desc(platform="tpu", **request["topology"]).devices
    compile_into(folder, devices[: request["devices"]], request["sharded"])


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
