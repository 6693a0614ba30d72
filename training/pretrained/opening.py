"""Opens what --init_from names: a release, an export, one of our runs, or released files."""

import difflib
import os
from collections.abc import Callable

from model.gan import build_gan
from plumbing import storage
from plumbing.errors import UserError
from training import checkpoints
from training.layout import ADAM, EMA
from training.pretrained.files import open_released_files
from training.pretrained.published import open_published
from training.pretrained.releases import RELEASES, downloaded
from training.pretrained.source import Source
from training.run import RunFolder, open_source
from training.state import Arrays, check_belongs


def open_pretrained(init_from: str) -> Source:
    """`init_from` is in its `releases.stored_form`."""
    if init_from in RELEASES:
        with downloaded(init_from) as path:
            return open_released_files(path)
    if source := open_published(init_from):
        return source
    if _is_a_run(init_from):
        return _open_checkpoint(*open_source(init_from))
    if storage.exists(init_from):
        return open_released_files(init_from)
    close = difflib.get_close_matches(os.path.basename(init_from).lower(), RELEASES, 3)
    raise UserError(
        f"There is nothing at --init_from={init_from}. Give a run folder, an export, released "
        f"weights, hf://OWNER/NAME, or the name of a release: {', '.join(close or RELEASES)}."
    )


def _is_a_run(path: str) -> bool:
    """Other programs' folders have a config.json too, so ours are known by their other files."""
    folder = path if storage.exists(path) else path.rpartition("@")[0]
    if not folder or not storage.is_dir(folder):
        return False
    names = [entry.name for entry in storage.list_dir(folder)]
    return any(name.startswith("model.ckpt-") or name == "labels.npy" for name in names)


def _open_checkpoint(run: RunFolder, checkpoint: str) -> Source:
    try:
        step = checkpoints.find_step(run.path, checkpoint)
    except UserError:
        raise UserError(f"{run.path} has no checkpoint {checkpoint!r}. {_advice(run)}") from None

    def load(wanted: Callable[[str], bool]) -> Arrays:
        try:
            with checkpoints.hold(run.path, step):
                return checkpoints.load(run.path, step, wanted)
        except checkpoints.Unreadable:
            raise UserError(
                f"The checkpoint of step {step} in {run.path} is damaged. {_advice(run, but=step)}"
            ) from None

    def is_wanted(name: str) -> bool:
        # G is the average, which every sample and score is of. Training keeps the moments and the
        # `u` of the raw G, which fit the average only in an import, where the two are one.
        if name.startswith("generator/") and not run.data.is_imported:
            return name.endswith(EMA)
        return not name.endswith(ADAM)

    def read() -> Arrays:
        check_belongs(arrays := load(is_wanted), build_gan(config, run.data), run.path)
        return {name.removesuffix(EMA): value for name, value in arrays.items()}

    config = run.leading_to(step).config
    return Source(
        f"step {step} of {run.path}",
        config,
        run.data,
        bool(load(lambda name: name.startswith("discriminator/") and name.endswith("/bias"))),
        read,
    )


def _advice(run: RunFolder, but: int | None = None) -> str:
    """Advises `RUN@STEP`, since training takes no --checkpoint."""
    others = [step for step in checkpoints.list_steps(run.path) if step != but]
    if not others:
        return "Give --init_from another run."
    listed = ", ".join(map(str, others))
    return f"Choose one of its steps ({listed}), as in --init_from={run.path}@{others[-1]}."
