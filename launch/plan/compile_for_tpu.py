"""Runs in the compiler's environment, so it imports nothing of this project.

Usage: compile_for_tpu.py FOLDER. Reads step.hlo and request.json there, and writes
result.json and, if the step fits, optimized.txt.
"""

import json
import pathlib
import re
import sys
from typing import Any

from jax._src.interpreters import mlir
from jax._src.lib import _jax, xla_client
from jax.errors import JaxRuntimeError
from jax.experimental import topologies

_MARKER = r"stablehlo\.custom_call @replica_sum\((%[\w#]+)\)[^\n]*? : \((tensor<(?:\d+x)*(\w+)>)"
_ALL_REDUCE = r""""stablehlo.all_reduce"(\1) <{replica_groups = dense<> : tensor<0x0xi64>}> ({
  ^bb0(%left: tensor<\3>, %right: tensor<\3>):
    %both = stablehlo.add %left, %right : tensor<\3>
    stablehlo.return %both : tensor<\3>
}) : (\2"""

# 128 GiB. In refusing it, the compiler says how much of the memory a program may use.
_TOO_LARGE = """func.func @main(%x: tensor<32x32768x32768xf32>) -> tensor<32x32768x32768xf32> {
  %y = stablehlo.negate %x : tensor<32x32768x32768xf32>
  return %y : tensor<32x32768x32768xf32>
}"""


def to_stablehlo(hlo: bytes) -> str:
    source = _jax.mlir.xla_computation_to_mlir_module(xla_client.XlaComputation(hlo))
    # The compiler rejects a copy, and a conversion to the same type is one.
    return re.sub(_MARKER, _ALL_REDUCE, source.replace("mhlo.copy", "stablehlo.convert"))


def build(source: str, devices: list[Any], variables: int = 0) -> Any:
    """The first `variables` results overwrite the first arguments, as variables' values do."""
    options = xla_client.CompileOptions()
    options.num_replicas = len(devices)
    with mlir.make_ir_context():
        module = mlir.ir.Module.parse(source)
        main = mlir.ir.SymbolTable(module.operation)["main"]
        main.arg_attrs = [
            mlir.ir.DictAttr.get({"tf.aliasing_output": mlir.i32_attr(n)} if n < variables else {})
            for n in range(len(main.arguments))
        ]
        return devices[0].client.compile(module, xla_client.DeviceList(tuple(devices)), options)


def main(folder: pathlib.Path) -> None:
    request = json.loads((folder / "request.json").read_text())
    devices = topologies.get_topology_desc(platform="tpu", **request["topology"]).devices
    result: dict[str, Any] = {}
    try:
        build(_TOO_LARGE, devices[:1])
    except JaxRuntimeError as error:
        result["limit_message"] = str(error)
    source = to_stablehlo((folder / "step.hlo").read_bytes())
    try:
        executable = build(source, devices[: request["replicas"]], request["variables"])
    except JaxRuntimeError as error:
        result["error"] = str(error)
    else:
        memory = executable.get_compiled_memory_stats()
        result["arguments"] = memory.argument_size_in_bytes
        result["results"] = memory.output_size_in_bytes - memory.alias_size_in_bytes
        result["temporaries"] = memory.temp_size_in_bytes
        result["code"] = memory.generated_code_size_in_bytes
        result["peak"] = memory.peak_memory_in_bytes
        result["flops"] = executable.cost_analysis()["flops"]
        (folder / "optimized.txt").write_text(executable.hlo_modules()[0].to_string())
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
