"""A run's checkpoints: finding, writing, reading, sparing and deleting them.

A checkpoint exists once its `.index` file does, which is written after its data. The
`checkpoint` pointer comes last, for other TensorFlow tools, and holds only relative names.
"""

import contextlib
import os
import re
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from configs.environment import load_tensorflow
from configs.errors import Failure, Interrupted, UserError
from records import storage

_DATA, _INDEX = ".data-00000-of-00001", ".index"
_FILE = re.compile(r"model\.ckpt-(\d+)\.(index|data-00000-of-00001)")
_MARKS = ("best", "healthy")
_HOLD = re.compile(r"\.hold-(\d+)-\w+")
_HOLD_RENEW_SECONDS, _HOLD_EXPIRY_SECONDS = 60, 300


class Unreadable(UserError):
    """A checkpoint that is damaged, or gone."""


def _name(step: int) -> str:
    return f"model.ckpt-{step}"


def _steps_in(entries: list[storage.Entry]) -> list[int]:
    files = (_FILE.fullmatch(entry.name) for entry in entries)
    return sorted(int(match[1]) for match in files if match and match[2] == "index")


def list_steps(run_dir: str) -> list[int]:
    """Oldest first."""
    return _steps_in(storage.list_dir(run_dir))


def find_step(run_dir: str, spec: str) -> int:
    """The step that `--checkpoint` means: a number, `best`, or `latest` (the default)."""
    steps = list_steps(run_dir)
    if not steps:
        raise UserError(f"{run_dir} has no checkpoint yet. Train first, or wait for the first one.")
    if spec in ("", "latest"):
        return steps[-1]
    if spec == "best":
        best = marked(run_dir, "best")
        if best is None or best not in steps:
            raise UserError(
                f"No checkpoint of {run_dir} has been scored, so none is best. "
                "Run --mode=eval --checkpoint=all first."
            )
        return best
    if not spec.isdecimal() or int(spec) not in steps:
        raise UserError(
            f"--checkpoint={spec} is not one checkpoint of {run_dir}. Use latest, best or one of "
            f"{', '.join(map(str, steps))}."
        )
    return int(spec)


def save(run_dir: str, step: int, arrays: Mapping[str, np.ndarray]) -> None:
    tf = load_tensorflow()
    names = sorted(arrays)
    with storage.staged_dir(run_dir) as staging, tf.device("CPU:0"):
        try:
            tf.raw_ops.SaveV2(
                prefix=os.path.join(staging, _name(step)),
                tensor_names=names,
                shape_and_slices=[""] * len(names),
                tensors=[tf.constant(arrays[name]) for name in names],
            )
        except tf.errors.OpError as error:
            raise Interrupted(
                f"The checkpoint of step {step} could not be written to {run_dir}; the earlier "
                f"ones are whole. Free some disk space and start again. ({error.message})"
            ) from None
    _write_pointer(run_dir)


def load(
    run_dir: str, step: int, wanted: Callable[[str], bool] = lambda name: True
) -> dict[str, np.ndarray]:
    """The entries whose names are `wanted`, each checked against its checksum."""
    tf = load_tensorflow()
    files = [_name(step) + suffix for suffix in (_INDEX, _DATA)]
    try:
        with (
            storage.local_copies([storage.join(run_dir, name) for name in files]) as folder,
            tempfile.TemporaryDirectory() as plain,
        ):
            # TensorFlow reads a path as a pattern, which brackets in a folder's name would break.
            for name in files:
                # A file that we may not read is not damaged, and this says so.
                storage.read_bytes(os.path.join(folder, name), 0, 1)
                os.symlink(os.path.abspath(os.path.join(folder, name)), os.path.join(plain, name))
            reader = tf.train.load_checkpoint(os.path.join(plain, _name(step)))
            names = filter(wanted, reader.get_variable_to_shape_map())
            return {name: np.asarray(reader.get_tensor(name)) for name in names}
    except (tf.errors.OpError, FileNotFoundError, RuntimeError, IndexError, ValueError):
        raise Unreadable(
            f"The checkpoint of step {step} in {run_dir} is damaged or gone. Copy its two files "
            "again, or choose another with --checkpoint."
        ) from None


def mark(run_dir: str, name: str, step: int | None) -> None:
    """Names a checkpoint `best` or `healthy`, which rotation spares. None takes the name away."""
    path = storage.join(run_dir, f"checkpoint.{name}")
    if step is None:
        storage.remove(path)
    else:
        storage.write_bytes(path, f"{step}\n".encode())


def marked(run_dir: str, name: str) -> int | None:
    try:
        return int(storage.read_bytes(storage.join(run_dir, f"checkpoint.{name}")))
    except (FileNotFoundError, ValueError):
        return None


@contextlib.contextmanager
def hold(run_dir: str, step: int) -> Iterator[None]:
    """Keeps rotation, in any process, from deleting a checkpoint. A dead holder's hold expires."""
    path = storage.join(run_dir, f".hold-{step}-{uuid.uuid4().hex}")
    released = threading.Event()

    def touch() -> None:
        with contextlib.suppress(Failure):  # A read-only folder can still be read.
            storage.write_bytes(path, b"held\n")

    def renew() -> None:
        while not released.wait(_HOLD_RENEW_SECONDS):
            touch()

    touch()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with contextlib.suppress(Failure):
            storage.remove(path)


def rotate(run_dir: str, keep: int) -> None:
    """Deletes all but the newest `keep` (0: all stay), the marked and the held checkpoints."""
    entries = storage.list_dir(run_dir)
    spared = set()
    for entry in entries:
        if match := _HOLD.fullmatch(entry.name):
            if time.time() - entry.modified < _HOLD_EXPIRY_SECONDS:
                spared.add(int(match[1]))
            else:
                storage.remove(storage.join(run_dir, entry.name))
    # After the holds, because a scorer marks its checkpoint before it lets go.
    spared.update(step for name in _MARKS if (step := marked(run_dir, name)) is not None)
    old = set(_steps_in(entries)[:-keep]) - spared if keep else set()
    if old:
        _delete(run_dir, old)


def discard_after(run_dir: str, step: int) -> None:
    """Deletes later checkpoints, and any data that a killed writer left without its index."""
    entries = storage.list_dir(run_dir)
    present = {int(match[1]) for entry in entries if (match := _FILE.fullmatch(entry.name))}
    _delete(run_dir, present - {whole for whole in _steps_in(entries) if whole <= step})
    if (marked(run_dir, "healthy") or 0) > step:
        mark(run_dir, "healthy", None)


def _delete(run_dir: str, steps: set[int]) -> None:
    _write_pointer(run_dir, without=steps)
    for step in sorted(steps, reverse=True):
        for suffix in (_INDEX, _DATA):
            storage.remove(storage.join(run_dir, _name(step) + suffix))


def _write_pointer(run_dir: str, without: set[int] | frozenset[int] = frozenset()) -> None:
    path = storage.join(run_dir, "checkpoint")
    names = [_name(step) for step in list_steps(run_dir) if step not in without]
    if not names:
        storage.remove(path)
        return
    lines = [f'model_checkpoint_path: "{names[-1]}"\n']
    lines += [f'all_model_checkpoint_paths: "{name}"\n' for name in names]
    storage.write_bytes(path, "".join(lines).encode())
