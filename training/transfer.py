"""`--init_from`: starts a run from the weights of another, wherever they fit."""

import collections
import difflib
import re
from collections.abc import Iterator, Sequence

import numpy as np

from configs.config import Config
from configs.data_description import DataDescription
from model.gan import Gan, build_gan
from model.weights import Layer, Weight
from plumbing.console import log
from plumbing.errors import UserError
from training.layout import EMA, U
from training.pretrained.dialect import unit
from training.pretrained.label_tables import label_starts
from training.pretrained.opening import open_pretrained
from training.pretrained.source import Source
from training.run import RunFolder
from training.state import MOMENTS, Arrays

_BLOCK = re.compile(r"\w+/block(\d+)")
_POWER_ITERATIONS = 50


def check_source(source: Source, config: Config, data: DataDescription) -> None:
    """Refuses whatever `transfer` would, from shapes and names alone."""
    _pairs(source, config, build_gan(config, data))
    label_starts(source, config, data)


def transfer(run: RunFolder, gan: Gan, fresh: Arrays, source: Source | None = None) -> Arrays:
    """`fresh`, with what the source has to offer. The optimisers start anew."""
    config = run.config
    source = source or open_pretrained(config.init_from)
    pairs, labels = _pairs(source, config, gan), label_starts(source, config, run.data)
    stored, arrays, taken = source.read(), dict(fresh), set()
    for own, other in pairs:
        if (moments := _layer_of(own) + MOMENTS) in arrays:
            arrays[moments] = stored.get(_layer_of(other) + MOMENTS, arrays[moments])
        value = stored[other.name]
        if own.role == "embedding":
            table = labels.fill(fresh[own.name], value, is_of_g=own.name + EMA in arrays)
            if table is None:
                continue
            value = table
        arrays[own.name] = value
        if own.spectral:
            u = stored.get(other.name + U)
            arrays[own.name + U] = _settled(fresh[own.name + U], value) if u is None else u
        if own.name + EMA in arrays:
            arrays[own.name + EMA] = value
        taken.add(own.name)
    if config.backbone == source.config.backbone:
        followed = gan.discriminator.followed.keys() & stored.keys()
        arrays |= {key: stored[key] for key in followed if stored[key].shape == fresh[key].shape}
    _report(gan, taken, source.name)
    log.info(f"  Labels: {labels.summary()}")
    if config.d_warmup_steps >= config.train_steps:
        log.warning(
            f"This run ends before the generator learns, at --d_warmup_steps="
            f"{config.d_warmup_steps}. Lower that, or raise --train_steps."
        )
    return arrays


def _settled(u: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """So that the first step divides the weight by its true norm, as the source's samples did."""
    matrix = weight.reshape(-1, len(u))
    for _ in range(_POWER_ITERATIONS):
        u = unit(unit(matrix @ u) @ matrix)
    return u


def _pairs(source: Source, config: Config, gan: Gan) -> list[tuple[Weight, Weight]]:
    """Each of our weights that the source has, with the source's."""
    theirs = build_gan(source.config, source.data)
    pairs = list(_pair_weights(gan.generator, theirs.generator, from_the_end=False))
    if source.has_discriminator:
        pairs += _pair_weights(gan.discriminator, theirs.discriminator, from_the_end=True)
    networks = (
        f"--architecture={source.config.architecture} --ch={source.config.ch} "
        f"--resolution={source.config.resolution.to_json()}"
    )
    if not any(own.role == "kernel" for own, _ in pairs):
        raise UserError(
            f"--init_from={config.init_from} shares no weights with this model. It has "
            f"{networks}: use its architecture and width."
        )
    paired = {own.name for own, _ in pairs}
    new = [w for w in gan.generator.weights if not w.trained and w.name not in paired]
    if config.freeze_g and new:
        raise UserError(
            f"--freeze_g would leave {_layer_of(new[0])} untrained, since the source has no such "
            f"layer. Leave that out, or keep to the source's {networks} and RGB or grey."
        )
    return pairs


def _pair_weights(own: Layer, other: Layer, from_the_end: bool) -> Iterator[tuple[Weight, Weight]]:
    """Lines the blocks up by their shapes, from the small end, and the other layers by name."""
    sides = [_blocks(network.weights, from_the_end) for network in (own, other)]
    shapes = [
        [
            tuple(weight.shape for weight in block if weight.name.endswith("kernel"))
            for block in side
        ]
        for side in sides
    ]
    matcher = difflib.SequenceMatcher(None, shapes[0], shapes[1])
    candidates: list[tuple[Weight, Weight]] = []
    for start, other_start, count in matcher.get_matching_blocks():
        for offset in range(count):
            candidates += zip(sides[0][start + offset], sides[1][other_start + offset], strict=True)
    by_name = {weight.name: weight for weight in other.weights}
    candidates += [
        (weight, by_name[weight.name])
        for weight in own.weights
        if weight.name in by_name and not _BLOCK.match(weight.name)
    ]
    # A layer is taken whole or not at all: a bias is of no use without its kernel.
    unfit = {_layer_of(a) for a, b in candidates if _kind(a) != _kind(b)}
    return ((a, b) for a, b in candidates if _layer_of(a) not in unfit)


def _kind(weight: Weight) -> tuple:
    """A table of labels is taken row by row, so their number may differ."""
    return weight.role, weight.shape[weight.role == "embedding" :]


def _layer_of(weight: Weight) -> str:
    if "/attention/" in weight.name:
        return weight.name.partition("/attention/")[0] + "/attention"
    return weight.name.rpartition("/")[0] if weight.name.count("/") > 1 else weight.name


def _blocks(weights: Sequence[Weight], from_the_end: bool) -> list[list[Weight]]:
    blocks = collections.defaultdict(list)
    for weight in weights:
        if match := _BLOCK.match(weight.name):
            blocks[int(match[1])].append(weight)
    return [blocks[number] for number in sorted(blocks, reverse=from_the_end)]


def _report(gan: Gan, taken: set[str], source: str) -> None:
    weights = [*gan.generator.weights, *gan.discriminator.weights]
    parts = collections.defaultdict(list)
    for weight in weights:
        parts["/".join(weight.name.split("/")[:2])].append(weight)
    whole, new = [], []
    for part, members in parts.items():
        missing = dict.fromkeys(_layer_of(w) for w in members if w.name not in taken)
        if not missing:
            whole.append(part)
        else:
            new += list(missing) if any(w.name in taken for w in members) else [part]
    share = sum(w.size for w in weights if w.name in taken) / sum(w.size for w in weights)
    log.info(f"Took {share:.1%} of the weights from {source}.")
    log.info(f"  Taken whole: {', '.join(whole) or 'nothing'}")
    log.info(f"  New: {', '.join(new) or 'nothing'}")
