"""Puts a plan into words."""

import shlex
from collections.abc import Mapping

from configs.accelerators import Accelerator
from configs.config import FIELDS, Config
from configs.data_options import DataOptions
from launch.fit import gib
from launch.plan.compiler import Compiled
from launch.plan.measuring import Supply
from launch.plan.work import KINDS
from plumbing.console import format_duration


def describe_plan(
    config: Config, first: int, accelerator: Accelerator, compiled: Compiled, supply: Supply | None
) -> str:
    """For the steps from `first` on. `supply` is this machine's, if there was data to measure."""
    work = compiled.work
    assert work is not None
    seconds = work.cycles / accelerator.hertz
    source = "the compiler's" if compiled.padding is None else "a roofline's"
    flops = compiled.flops * config.accumulation
    steps = (config.steps_for(config.train_kimg * 1000) or config.train_steps) - first
    needed_rate = config.reals_per_step / seconds / accelerator.hosts if seconds else 0
    passes = f" x {config.accumulation} passes" if config.accumulation > 1 else ""
    measured = "not measured, for lack of data (--data_dir)"
    if supply:
        measured = f"{supply.rate:,.0f} measured on this host"
    rows = {
        "Batch": f"{config.batch_size} = {_count(accelerator.replicas, 'replica')}{passes} x "
        f"{_count(config.pass_batch(accelerator.replicas), 'image')}, on "
        f"{_count(accelerator.hosts, 'host')}",
        "Memory": f"{gib(compiled.needed)} needed of {gib(compiled.available)} available on a "
        f"replica ({compiled.needed / compiled.available:.0%})",
        "FLOPs": f"{flops / 1e9:,.1f} billion a step on a replica"
        + (", in a step with R1" if config.r1_gamma else ""),
        "Cycles": f"{work.cycles / 1e6:,.2f} million a step, by {source} estimate",
        "Time": f"{seconds * 1000:,.1f} ms a step and {format_duration(seconds * steps)} for "
        f"{steps:,} steps, by {source} estimate",
        "Peak": f"{flops / accelerator.peak_flops_per_replica / (seconds or 1):.0%} of the matrix "
        "units', in that time",
        "Sums": f"{work.sums:,.0f} across replicas a step, of {work.summed_bytes / 2**20:,.1f} "
        "MiB in all",
        "Collectives": ", ".join(
            f"{count} {kind}" for kind, count in sorted(compiled.collectives.items())
        ),
        "Input": f"{needed_rate:,.0f} images a second needed on a host; {measured}",
    }
    verdict = f"The step fits on {accelerator.name}."
    if compiled.padding is not None:
        rows["FLOPs"] += f"; padding is {compiled.padding:.0%} of what the matrix units take"
        should = "should" if compiled.needed <= compiled.available else "may not"
        verdict = (
            f"By arithmetic, the step {should} fit on {accelerator.name}. This is an estimate "
            "without the TPU compiler: `make setup-plan` or `pip install 'jax[tpu]'` brings that."
        )
    if accelerator.replicas == 1 or compiled.padding is not None:
        del rows["Sums"]
    if not compiled.collectives:
        del rows["Collectives"]
    if not seconds:  # The estimates are a detail of libtpu's output, which may change.
        rows["Cycles"] = rows["Time"] = "not estimated by this compiler"
        rows["Input"] = measured
        del rows["Peak"]
    width = max(map(len, rows)) + 1
    lines = [
        verdict,
        *(f"  {name:<{width}} {text}" for name, text in rows.items()),
        *(_by_layer(compiled.parts) if config.by_layer and seconds else []),
        "No TPU ran this. The estimates leave out cross-replica sums, infeed and checkpoints.",
    ]
    if supply and supply.rate < needed_rate:
        lines.append(
            "This host's input would keep the TPU waiting. A TPU's own host may have many more "
            "cores: plan again there. The jax engine keeps a small set on the chips, and reads it "
            "only once."
        )
        if not supply.is_ready_made:
            lines.append(
                f"This writes records that are quicker to read:\n  {_create_command(config)}"
            )
    return "\n".join(lines)


def _by_layer(parts: Mapping[tuple[str, str], float]) -> list[str]:
    """The dearest layer first."""
    layers = dict.fromkeys(layer for layer, _ in parts)
    rows = {layer: [parts.get((layer, kind), 0) for kind in KINDS] for layer in layers}
    rows = dict(sorted(rows.items(), key=lambda row: -sum(row[1])))
    rows["all"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    lines = [f"  {'Million cycles':<34}" + "".join(f"{name:>13}" for name in (*KINDS, "share"))]
    for layer, cycles in rows.items():
        cells = "".join(f"{part / 1e6:>13,.2f}" for part in cycles)
        lines.append(f"  {layer:<34}{cells}{sum(cycles) / sum(rows['all']):>13.1%}")
    return lines


def _create_command(config: Config) -> str:
    """Its records are then trained on as --data_dir=DEST."""
    reading = [
        f"--{name}={value}"
        for name, value in vars(DataOptions.of(config)).items()
        if value != FIELDS[name].default
    ]
    size = f"--resolution={config.resolution.to_json()}"
    words = ["dataset_tool.py", "create", config.data_dir, "DEST", size, "--shuffle", *reading]
    return shlex.join(["python", *words])


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
