"""The report's answer to "is it copying?": the share of copies among samples, and among reals."""

import io
import json

import numpy as np
from PIL import Image, PngImagePlugin

from evaluation.copies.training_set import TrainingSet, shrunk
from evaluation.report.markup import embed, text
from evaluation.sampler import Sampler
from plumbing import storage
from training.devices import Placement
from training.run import RunFolder

FILE = "neighbours.png"

_FEWEST, _MOST, _SHOWN = 16, 128, 8
_SEED = 2**31 + 3  # Beyond any --seed.
_FACTS = "copies"


def search(run: RunFolder, step: int, on: Placement = None) -> bytes:
    """A PNG of the closest matches. The numbers travel inside it, so that the two cannot part."""
    data, sampler = TrainingSet(run), Sampler(run, on)
    sampler.load(step)
    count = int(np.clip(data.count, _FEWEST, _MOST))
    z, labels, size = sampler.latents(count, _SEED), sampler.labels(count), sampler.batch_size
    parts = (slice(start, start + size) for start in range(0, count, size))
    samples = np.concatenate([shrunk(sampler.generate(z[part], labels[part])) for part in parts])
    reals, split = data.held_out(count)
    is_real = np.arange(count + len(reals)) >= count
    matches = data.search(np.concatenate([samples, reals]), is_real & (split == "train"))
    copies = [match.is_copy for match in matches]
    facts = {"step": step, "searched": data.count, "split": split}
    facts |= {"samples": copies[:count], "reals": copies[count:]}
    closest = sorted(range(count), key=lambda index: matches[index].ratio)[:_SHOWN]
    sheet = data.sheet(samples[closest], [matches[index] for index in closest])
    notes, png = PngImagePlugin.PngInfo(), io.BytesIO()
    notes.add_text(_FACTS, json.dumps(facts))
    sheet.save(png, "PNG", pnginfo=notes)
    return png.getvalue()


def last_search(run: RunFolder) -> bytes | None:
    try:
        png = storage.read_bytes(run.file(FILE))
        return png if _FACTS in Image.open(io.BytesIO(png)).info else None
    except OSError:
        return None


def section(png: bytes | None) -> str:
    """`png` is None if there has been no search, and empty if it failed."""
    if png is None:
        return "<p>Not searched yet. <code>--mode=report</code> does that.</p>"
    if not png:
        return "<p>Left out, because the training images or the checkpoint cannot be read.</p>"
    facts = json.loads(Image.open(io.BytesIO(png)).info[_FACTS])
    samples, reals = (
        f"<b>{np.mean(copies):.1%}</b> of {len(copies)}"
        for copies in (facts["samples"], facts["reals"])
    )
    held_out = f"held-out real images ({text(facts['split'])})"
    if facts["split"] == "train":
        held_out = "real images, each held out from the search"
    return (
        f"<p>{samples} samples of step {facts['step']:,} are copies, beside {reals} {held_out}. "
        f"All {facts['searched']:,} training images were searched, also mirrored, shifted, cropped "
        "and recoloured. Below, the closest samples stand to the left of their nearest images. "
        "<code>--mode=copies</code> checks the samples that you mean to show.</p>"
        '<div class="card sheet many-columns"><div>'
        f'<img alt="Samples and their nearest training images" src="{embed(png)}"></div></div>'
    )
