"""Fetches chosen records of a level, touching only the chunks that hold them."""

import concurrent.futures
import io
import itertools
from collections.abc import Iterator

import numpy as np

from records import storage, tfrecord
from records.index import FileIndex

_REMOTE_READERS = 16
_RECORDS_WORTH_A_REQUEST_EACH = 4


def spread(total: int, count: int, seed: int) -> np.ndarray:
    """Up to `count` of range(total): one from each equal stretch, in random order."""
    count = min(count, total)
    random = np.random.RandomState(seed % 2**32)
    bounds = np.arange(count + 1, dtype=np.int64) * total // max(count, 1)
    return random.permutation(random.randint(bounds[:-1], bounds[1:]))


def _from_chunk(path: str, file: FileIndex, chunk: int, places: list[int]) -> list[bytes]:
    """places: ascending, counted from the chunk's first record."""
    first, offset = sum(file.counts[:chunk]), file.offsets[chunk]

    def records_in(place: int, start: int, length: int) -> Iterator[tfrecord.Record]:
        data = io.BytesIO(storage.read_bytes(path, start, length))
        return tfrecord.walk(data, path, first + place, start)

    records: Iterator[tfrecord.Record]
    few = len(places) <= _RECORDS_WORTH_A_REQUEST_EACH or not storage.is_remote(path)
    if file.stride and few:
        singles = (records_in(place, offset + place * file.stride, file.stride) for place in places)
        records = itertools.chain.from_iterable(singles)
    elif file.compression:
        records = tfrecord.read_all(path, file.compression)
    else:
        records = records_in(0, offset, [*file.offsets, file.size][chunk + 1] - offset)
    wanted = {first + place for place in places}
    chosen = itertools.islice((r for r in records if r.number in wanted), len(places))
    payloads = [record.payload for record in tfrecord.verified(chosen, path)]
    if len(payloads) < len(places):
        raise tfrecord.Damage(path, first, offset, "the file is shorter than when it was indexed")
    return payloads


def fetch(folder: str, files: list[FileIndex], numbers: np.ndarray) -> list[bytes]:
    """The payloads of the records at these distinct places in stored order."""
    chunks = [(file, chunk) for file in files for chunk in range(len(file.counts))]
    starts = np.cumsum([0] + [file.counts[chunk] for file, chunk in chunks])
    ascending = np.sort(numbers)
    owners = np.searchsorted(starts, ascending, side="right") - 1

    def read(owner: int) -> list[bytes]:
        file, chunk = chunks[owner]
        places = ascending[owners == owner] - starts[owner]
        return _from_chunk(storage.join(folder, file.name), file, chunk, places.tolist())

    readers = _REMOTE_READERS if storage.is_remote(folder) else 1
    with concurrent.futures.ThreadPoolExecutor(readers) as pool:
        payloads = list(itertools.chain.from_iterable(pool.map(read, np.unique(owners))))
    return [payloads[place] for place in np.searchsorted(ascending, numbers)]
