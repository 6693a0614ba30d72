"""Maps a function over a stream on every core, in order and in bounded memory."""

import collections
import concurrent.futures
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from configs.errors import Failure
from configs.hardware import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

SECONDS_ALONE = 2.0  # A job that ends sooner is not worth starting processes for.
_SECONDS_PER_TASK = 0.1
_MAX_TASK_ITEMS = 256


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _apply(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    return [function(item) for item in items]


def _in_processes(
    function: Callable[[Item], Result], items: Iterator[Item], task_items: int
) -> Iterator[Result]:
    # Not fork: TensorFlow's threads and the storage client's connections do not survive it.
    context = multiprocessing.get_context("spawn")
    pool = concurrent.futures.ProcessPoolExecutor(usable_cores(), context, _start_worker)
    pending: collections.deque = collections.deque()
    try:
        while task := [item for _, item in zip(range(task_items), items, strict=False)]:
            pending.append(pool.submit(_apply, function, task))
            if len(pending) > 2 * usable_cores():
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    except concurrent.futures.BrokenExecutor:
        raise Failure("A worker process was killed, perhaps for lack of memory.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def ordered_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`function` must be importable by name, or a partial of one that is."""
    items = iter(items)
    spent, done = 0.0, 0
    for item in items:
        began = time.monotonic()
        result = function(item)
        spent, done = spent + time.monotonic() - began, done + 1
        yield result
        if spent > SECONDS_ALONE and usable_cores() > 1:
            task_items = min(int(_SECONDS_PER_TASK * done / spent) + 1, _MAX_TASK_ITEMS)
            yield from _in_processes(function, items, task_items)
