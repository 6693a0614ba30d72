"""`--init_from`: starts a run from the weights of another, wherever they fit."""

import collections
import difflib
import re
from collections.abc import Iterator, Sequence

from configs.console import log
from configs.errors import UserError
from model.gan import Gan, build_gan
from model.weights import Layer, Weight
from training import checkpoints
from training.layout import ADAM, EMA, U
from training.run import Run, open_run
from training.state import Arrays

_BLOCK = re.compile(r"\w+/block(\d+)")


def transfer(run: Run, gan: Gan, fresh: Arrays) -> Arrays:
    """`fresh`, with what the source's latest checkpoint has to offer. The optimisers start anew."""
    source = open_run(run.config.init_from)
    theirs = build_gan(source.config, source.data)
    pairs = [
        *_pair_weights(gan.generator, theirs.generator, from_the_end=False),
        *_pair_weights(gan.discriminator, theirs.discriminator, from_the_end=True),
    ]
    if not _same_labels(run, source):
        pairs = [(own, other) for own, other in pairs if own.role != "embedding"]
    if not any(own.role == "kernel" for own, _ in pairs):
        raise UserError(
            f"--init_from={source.path} shares no weights with this model. It has "
            f"--architecture={source.config.architecture} --ch={source.config.ch} "
            f"--resolution={source.config.resolution.to_json()}: use its architecture and width."
        )
    step = checkpoints.find_step(source.path, "latest")
    with checkpoints.hold(source.path, step):
        stored = checkpoints.load(source.path, step, lambda name: not name.endswith((ADAM, EMA)))
    arrays = dict(fresh)
    for own, other in pairs:
        arrays[own.name] = stored[other.name]
        if own.spectral:
            arrays[own.name + U] = stored[other.name + U]
        if own.name + EMA in arrays:
            arrays[own.name + EMA] = stored[other.name]
    _report(gan, {own.name for own, _ in pairs}, f"step {step} of {source.path}")
    return arrays


def _same_labels(run: Run, source: Run) -> bool:
    if (run.config.labels, run.label_size) != (source.config.labels, source.label_size):
        return False
    if run.config.labels == "none" or run.data.fingerprint == source.data.fingerprint:
        return True
    names = [(one.data.class_names, one.data.vector_names) for one in (run, source)]
    return any(names[0]) and names[0] == names[1]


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
    unfit = {_layer_of(a) for a, b in candidates if (a.shape, a.role) != (b.shape, b.role)}
    return ((a, b) for a, b in candidates if _layer_of(a) not in unfit)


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
