"""Reads a safetensors file: a length, a JSON header, then the raw tensors."""

import json
import math

import numpy as np
import tensorflow as tf

from configs.errors import UserError
from records import storage

_DTYPES = {"F32": np.dtype("<f4"), "F16": np.dtype("<f2"), "BF16": tf.bfloat16.as_numpy_dtype}
_LARGEST_HEADER = 1 << 24


class SafetensorsFile:
    def __init__(self, path: str):
        self._path = path
        length = int.from_bytes(storage.read_bytes(path, 0, 8), "little")
        self._data_start = 8 + length
        try:
            self._entries = self._read_header(length)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path} is not a whole safetensors file of float weights ({error}). Delete it and "
                "download it again; in a Git clone, run `git lfs pull`."
            ) from None
        self.shapes = {name: tuple(entry["shape"]) for name, entry in self._entries.items()}

    def read(self, name: str) -> np.ndarray:
        """One tensor, as float32."""
        entry = self._entries[name]
        start, end = entry["data_offsets"]
        stored = storage.read_bytes(self._path, self._data_start + start, end - start)
        values = np.frombuffer(stored, _DTYPES[entry["dtype"]])
        return values.reshape(entry["shape"]).astype(np.float32)

    def _read_header(self, length: int) -> dict[str, dict]:
        if length > _LARGEST_HEADER:
            raise ValueError("it has no header")
        entries = json.loads(storage.read_bytes(self._path, 8, length))
        entries.pop("__metadata__", None)
        available = storage.size(self._path) - self._data_start
        for name, entry in entries.items():
            if entry["dtype"] not in _DTYPES:
                raise ValueError(f"{name} is {entry['dtype']}")
            start, end = entry["data_offsets"]
            needed = math.prod(entry["shape"]) * np.dtype(_DTYPES[entry["dtype"]]).itemsize
            if end - start != needed or not 0 <= start <= end <= available:
                raise ValueError(f"{name} is cut short")
        return entries
