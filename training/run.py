"""A run folder, and the config.json that describes it."""

import dataclasses
import functools
import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from configs.config import Config
from configs.data_description import DataDescription
from configs.data_options import DataOptions
from configs.modes import TRAINING_MODES
from configs.resolve import resumed_config
from configs.stages import Plan, Stage, guessed_seconds
from plumbing import json_file, storage
from plumbing.errors import UserError
from records.dataset import Dataset
from training import checkpoints, label_samples, retention
from training.label_rows import LabelRows
from training.migration import FORMAT_VERSION, migrated, same_data
from training.run_data import RunData

if TYPE_CHECKING:
    from input import InputOptions

CONFIG_FILE = "config.json"
PUBLISHED_KEY = "published_version"  # In the config.json of an export, which is no run.
_LABEL_SAMPLE = 4096


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: str
    config: Config
    data: DataDescription
    preset: str = "auto"
    follows: tuple[str, ...] = ()  # The settings that `auto` chooses again for a longer run.
    stages: Plan = ()  # `config` is that of the last, and has the step at which that ends.

    @property
    def plan(self) -> Plan:
        """The stages, of which there is at least one."""
        *early, last = self.stages or [Stage(0, seconds=guessed_seconds(self.config, 1.0))]
        return (*early, dataclasses.replace(last, until=self.config.train_steps))

    @property
    def stage_starts(self) -> list[int]:
        return sorted({0, *(stage.until for stage in self.plan[:-1])})

    def at(self, step: int) -> "RunFolder":
        """The stage that goes on from `step`, as a run of its own that ends with it."""
        stage = next((stage for stage in self.plan[:-1] if step < stage.until), None)
        return dataclasses.replace(self, config=stage.of(self.config), stages=()) if stage else self

    def leading_to(self, step: int) -> "RunFolder":
        """The stage that made this checkpoint, and so has its D."""
        return self.at(max(step - 1, 0))

    def with_plan(self, plan: Plan) -> "RunFolder":
        config = dataclasses.replace(self.config, train_steps=plan[-1].until, train_kimg=0.0)
        return dataclasses.replace(self, config=config, stages=plan)

    def file(self, *names: str) -> str:
        return storage.join(self.path, *names)

    @property
    def label_size(self) -> int:
        return self.data.label_size(self.config.labels)

    @property
    def input_options(self) -> "InputOptions":
        from input import InputOptions  # Late, so that a run opens without TensorFlow.

        config = self.config
        return InputOptions(
            config.resolution,
            config.labels,
            config.mirror,
            config.crop,
            config.seed,
            config.decoding,
        )

    @property
    def training_input(self) -> "InputOptions":
        return dataclasses.replace(self.input_options, size=self.config.trained_size)

    @property
    def label_names(self) -> tuple[str, ...]:
        """One for each column of the labels, or none."""
        return self.data.label_names(self.config.labels)

    def labels_at(self, step: int | None) -> LabelRows:
        """Distributed as the labels that this checkpoint, or else the newest, was trained on."""
        return LabelRows(label_samples.read(self.path, step), self.label_size)

    @functools.cached_property
    def label_rows(self) -> LabelRows:
        """`labels_at` the checkpoint that --checkpoint names, so that sampling needs no data."""
        spec = self.config.checkpoint
        if spec == "all" or (self.config.mode in TRAINING_MODES and not spec):
            return self.labels_at(None)
        return self.labels_at(checkpoints.find_step(self.path, spec))

    @functools.cached_property
    def label_sample(self) -> np.ndarray:
        """All of `label_rows`, as float32 [N, K]."""
        return self.label_rows[:]

    @property
    def own_data(self) -> RunData:
        """Ask the run as it is stored, since a flag may name other data."""
        config = self.config
        reading = DataOptions.of(config)
        return RunData(self.path, config.data_dir, self.data, config.resolution, reading)

    def open_dataset(self) -> Dataset:
        """The data that --data_dir names, which need not be what the run trains on."""
        config = self.config
        if self.data.is_imported and not config.data_dir:
            raise UserError(
                f"{self.path} holds imported weights, and no data. Give --data_dir the images to "
                "compare with."
            )
        stored = open_run(self.path) if is_run(self.path) else self
        own = dataclasses.replace(self.own_data, data_dir=stored.config.data_dir)
        dataset = own.to_score_against(config.data_dir)
        self.check_fits(dataset.description)
        return dataset

    def check_fits(self, other: DataDescription) -> None:
        """Refuses data that this run's networks cannot take."""
        if (other.channels, other.label_size(self.config.labels)) != (
            self.data.channels,
            self.label_size,
        ):
            raise UserError(
                f"--data_dir={self.config.data_dir} ({other.summary()}) does not fit the model "
                f"in {self.path}, which was made for {self.data.summary()}. Give the original "
                f"data, or a new --model_dir with --init_from={self.path}."
            )
        # An imported run was given its names, and has not learnt them from any data.
        theirs = () if self.data.is_imported else other.label_names(self.config.labels)
        for number, (own, given) in enumerate(zip(self.label_names, theirs, strict=False)):
            if own.casefold() != given.casefold():
                raise UserError(
                    f"Label {number} is {given!r} in --data_dir={self.config.data_dir}, and the "
                    f"model in {self.path} has learnt it as {own!r}. Give the original data, or a "
                    f"new --model_dir with --init_from={self.path}, which keeps what each name "
                    "has learnt."
                )

    def with_data(self, data: DataDescription) -> "RunFolder":
        """This run, going on with data that fits. Data without names leaves the labels theirs."""
        self.check_fits(data)
        if self.label_names and not data.label_names(self.config.labels):
            field = "class_names" if self.config.labels == "classes" else "vector_names"
            names: dict[str, Any] = {field: self.label_names}
            data = dataclasses.replace(data, **names)
        return dataclasses.replace(self, data=data)

    def is_finished(self) -> bool:
        """Reads the folder afresh, since training may have been extended."""
        steps = checkpoints.list_steps(self.path)
        last = 0 if self.data.is_imported else open_run(self.path).config.train_steps
        return bool(steps) and steps[-1] >= last

    def save(self, dataset: Dataset) -> None:
        from input import sample_classes, sample_labels

        sample = sample_classes if self.config.labels == "classes" else sample_labels
        self.save_with_labels(sample(dataset, self.input_options, _LABEL_SAMPLE))
        dataset.save_index(self.path)

    def save_with_labels(self, labels: np.ndarray) -> None:
        """`labels` are distributed as the data's: class ids [N], or float32 [N, K]."""
        if self.config.labels == "classes":
            labels = LabelRows(labels, self.label_size).classes()
        if not is_run(self.path):
            retention.check_is_free(self.path)
        elif not same_data(open_run(self.path).data.fingerprint, self.data.fingerprint):
            retention.discard_pictures_of_data(self.path)
        self.save_config()  # First, because a folder with a run's files and none is refused.
        label_samples.write(self.path, labels, max(checkpoints.list_steps(self.path), default=None))

    def save_config(self) -> None:
        stored = {
            "format_version": FORMAT_VERSION,
            "preset": self.preset,
            "follows": self.follows,
            "stages": [dataclasses.asdict(stage) for stage in self.plan],
            "config": self.config.to_json(),
            "data": self.data.to_json(),
        }
        storage.write_bytes(self.file(CONFIG_FILE), f"{json.dumps(stored, indent=2)}\n".encode())


def is_run(path: str) -> bool:
    return storage.exists(storage.join(path, CONFIG_FILE))


def open_run(path: str, overrides: Mapping[str, Any] | None = None) -> RunFolder:
    """The run in `path`, with these flags applied. Writes nothing."""
    path = storage.absolute(path)
    config_file = storage.join(path, CONFIG_FILE)
    if not is_run(path):
        raise UserError(
            f"{path} is not a run folder: it has no {CONFIG_FILE}. Give the --model_dir of a "
            "training command."
        )
    stored = json_file.parse_object(
        storage.read_bytes(config_file, 0, json_file.LARGEST_BYTES + 1), config_file
    )
    if PUBLISHED_KEY in stored:
        raise UserError(
            f"{path} is an export, and not a run folder. Open it with biggan_tpu.load, or make a "
            f"run folder of it: --mode=import --init_from={path} --model_dir=NEW."
        )
    try:
        stored = migrated(stored, path)
        settings, data = dict(stored["config"]), DataDescription.from_json(stored["data"])
        stages = tuple(Stage(**stage) for stage in stored.get("stages", ()))
    except (KeyError, TypeError, ValueError, AttributeError):
        raise UserError(
            f"{config_file} does not describe a biggan-tpu run. Restore it, or give another "
            "--model_dir."
        ) from None
    config = resumed_config({**(overrides or {}), "model_dir": path}, settings, path)
    follows = tuple(stored.get("follows", ()))
    return RunFolder(path, config, data, stored.get("preset", "auto"), follows, stages)


def open_source(init_from: str) -> tuple[RunFolder, str]:
    """The run and the checkpoint that `RUN` or `RUN@CHECKPOINT` names."""
    match = re.fullmatch(r"(.+?)/?@(\d+|latest|best)", init_from)
    if match and not is_run(storage.absolute(init_from)):
        return open_run(match[1]), match[2]
    return open_run(init_from), "latest"
