"""A run folder, and the config.json that describes it."""

import dataclasses
import functools
import io
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from configs import json_file
from configs.config import Config
from configs.data_description import DataDescription
from configs.errors import UserError
from configs.resolve import resumed_config
from records import storage
from records.dataset import Dataset
from records.prepare import prepare_dataset
from training import checkpoints

if TYPE_CHECKING:
    from input import InputOptions

FORMAT_VERSION = 1
CONFIG_FILE, LABELS_FILE = "config.json", "labels.npy"
_LABEL_SAMPLE = 4096


@dataclasses.dataclass(frozen=True)
class Run:
    path: str
    config: Config
    data: DataDescription
    preset: str = "auto"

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
            config.resolution, config.labels, config.mirror, config.crop, config.seed
        )

    @functools.cached_property
    def label_sample(self) -> np.ndarray:
        """float32 [N, K], distributed as the data's labels, so that sampling needs no data."""
        try:
            stored = np.load(io.BytesIO(storage.read_bytes(self.file(LABELS_FILE))))
        except (FileNotFoundError, ValueError, EOFError):
            raise UserError(
                f"{self.file(LABELS_FILE)} is missing or damaged. Copy the whole run folder, or "
                "resume training, which writes it again."
            ) from None
        if stored.ndim == 1:
            return (stored[:, None] == np.arange(self.label_size)).astype(np.float32)
        return stored

    def open_dataset(self) -> Dataset:
        dataset = prepare_dataset(self.config.data_dir, self.path, self.config.resolution)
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

    def is_finished(self) -> bool:
        """Reads the folder afresh, since training may have been extended."""
        steps = checkpoints.list_steps(self.path)
        return bool(steps) and steps[-1] >= open_run(self.path).config.train_steps

    def save(self, dataset: Dataset) -> None:
        from input import sample_labels

        labels = sample_labels(dataset, self.input_options, _LABEL_SAMPLE)
        with storage.open_write(self.file(LABELS_FILE)) as file:
            np.save(file, labels.argmax(1) if self.config.labels == "classes" else labels)
        dataset.save_index(self.path)
        stored = {
            "format_version": FORMAT_VERSION,
            "preset": self.preset,
            "config": self.config.to_json(),
            "data": self.data.to_json(),
        }
        storage.write_bytes(self.file(CONFIG_FILE), f"{json.dumps(stored, indent=2)}\n".encode())


def is_run(path: str) -> bool:
    return storage.exists(storage.join(path, CONFIG_FILE))


def open_run(path: str, overrides: Mapping[str, Any] | None = None) -> Run:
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
    version = stored.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade biggan-tpu."
        )
    try:
        settings, data = dict(stored["config"]), DataDescription.from_json(stored["data"])
    except (KeyError, TypeError, ValueError, AttributeError):
        raise UserError(
            f"{config_file} does not describe a biggan-tpu run. Restore it, or give another "
            "--model_dir."
        ) from None
    config = resumed_config({**(overrides or {}), "model_dir": path}, settings, path)
    return Run(path, config, data, stored.get("preset", "auto"))
