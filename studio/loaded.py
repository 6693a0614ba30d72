"""One checkpoint in memory, alike from a run, an import or an export."""

import dataclasses
import functools
import os
from collections.abc import Callable

from configs.config import OPTIONS, Config
from configs.option import Scope
from configs.projection_options import ProjectionOptions
from configs.request import Request
from configs.sampling_options import SamplingOptions
from evaluation.sampler import Sampler
from plumbing.errors import UserError
from training import checkpoints
from training.engines import inference_strategy
from training.label_rows import LabelRows
from training.layout import ADAM, EMA
from training.pretrained.published import GENERATOR_FILE, Published
from training.run import CONFIG_FILE, RunFolder
from training.state import D_ADAM_POWER, GLOBAL_STEP, MOMENTS, SIGMA, Arrays

# One call's flags must not linger in the next.
_UNSET = {
    field.name: field.default
    for group in (SamplingOptions, ProjectionOptions)
    for field in dataclasses.fields(group)
    if OPTIONS[field.name].scope is Scope.CALL
}


@dataclasses.dataclass(frozen=True)
class _RunInMemory(RunFolder):
    """Goes on working when its folder has changed or gone."""

    labels: LabelRows | None = None

    def labels_at(self, step: int | None) -> LabelRows:
        assert self.labels
        return self.labels

    @functools.cached_property
    def label_rows(self) -> LabelRows:
        return self.labels_at(None)


@dataclasses.dataclass(frozen=True)
class Loaded:
    run: RunFolder
    step: int
    sampler: Sampler  # For its sizes and its latents. To draw, take it from `ready`.
    ready: Callable[[], Sampler]  # Measures the standing statistics once, after the cheap checks.
    discriminator: Callable[[], Arrays]
    home: str  # Where outputs go by default.
    inputs: tuple[str, ...] = ()  # Files that no output may replace.

    @classmethod
    def of_run(cls, run: RunFolder, step: int) -> "Loaded":
        def is_of_d(name: str) -> bool:
            return name.startswith("discriminator/") and not name.endswith((ADAM, D_ADAM_POWER))

        of_g = (EMA, MOMENTS, SIGMA, GLOBAL_STEP)
        # D too, since training may have deleted this checkpoint by the time of an export.
        arrays = checkpoints.load(run.path, step, lambda n: n.endswith(of_g) or is_of_d(n))
        of_d = {name: arrays.pop(name) for name in list(arrays) if is_of_d(name)}
        stage = run.leading_to(step)
        return cls(*_prepared(stage, run.labels_at(step), step, arrays), lambda: of_d, run.path)

    @classmethod
    def of_export(cls, path: str, request: Request) -> "Loaded":
        export = Published(path)
        if request.config.checkpoint not in ("", "latest", str(export.step)):
            raise UserError(f"{path} holds step {export.step} alone. Leave out --checkpoint.")
        source = export.source(with_discriminator=False)
        assert source.labels is not None
        run = RunFolder(export.folder, _with(source.config, request), source.data)
        labels = LabelRows(source.labels, run.label_size)
        inputs = run.file(CONFIG_FILE), run.file(GENERATOR_FILE), run.file("samples.png")
        prepared = _prepared(run, labels, export.step, source.checkpoint())
        return cls(*prepared, export.discriminator, os.getcwd(), inputs)

    def under(self, request: Request) -> "Loaded":
        """The same weights, with these flags."""
        run = dataclasses.replace(self.run, config=_with(self.run.config, request))
        return dataclasses.replace(self, run=run)

    def settled(self) -> Arrays:
        """The generator as it samples: divided by its spectral norms, with standing statistics."""
        sampler = self.ready()
        arrays = {name: variable.numpy() for name, variable in sampler.weights.items()}
        return arrays | {path + MOMENTS: value.numpy() for path, value in sampler.moments.items()}


def _prepared(
    run: RunFolder, labels: LabelRows, step: int, arrays: Arrays
) -> tuple[RunFolder, int, Sampler, Callable[[], Sampler]]:
    run = _RunInMemory(run.path, run.config, run.data, labels=labels)
    sampler = Sampler(run, inference_strategy(run.config))

    @functools.cache
    def ready() -> Sampler:
        sampler.use(arrays)
        arrays.clear()
        return sampler

    return run, step, sampler, ready


def _with(config: Config, request: Request) -> Config:
    return dataclasses.replace(config, **{**_UNSET, **request.read})
