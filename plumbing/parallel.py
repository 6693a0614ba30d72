"""Maps a function over a stream on every core, in order and in bounded memory."""

import collections
import concurrent.futures
import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from multiprocessing import resource_tracker
from typing import Any, TypeVar

import loky

from plumbing.cancellation import stop_if_cancelled
from plumbing.errors import Failure
from plumbing.machine import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

SECONDS_ALONE = 0.5  # A job that ends sooner is not worth starting processes for.
_SECONDS_PER_TASK = 0.1
_MAX_TASK_ITEMS = 256
# Each worker has one core's share, and NumPy would start a thread for every core in each.
_WORKER_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# glibc would hand each image's memory back to the system, and fault it in again for the next.
_WORKER_ENVIRONMENT |= {"MALLOC_MMAP_THRESHOLD_": "33554432", "MALLOC_TRIM_THRESHOLD_": "67108864"}


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _launch(pool: loky.ProcessPoolExecutor) -> None:
    """In a thread, where Ctrl-C cannot break in. Workers inherit its deafness as they start."""

    def submit_first_task() -> None:
        resource_tracker.ensure_running()  # The pool would start it, and that clears the mask.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        pool.submit(os.getpid)

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        thread.submit(submit_first_task).result()


def _pool(workers: int, environment: dict[str, str]) -> loky.ProcessPoolExecutor:
    # Threads and connections do not survive a fork, and `spawn` runs the caller's script again.
    return loky.ProcessPoolExecutor(
        workers, initializer=_start_worker, initargs=(os.getpid(),), env=environment
    )


def in_another_process(work: Callable[[], Result], environment: dict[str, str]) -> Result:
    """Waits for it, unless this thread is cancelled."""
    pool = _pool(1, environment)
    try:
        _launch(pool)
        job = pool.submit(work)
        while not concurrent.futures.wait([job], _SECONDS_PER_TASK).done:
            stop_if_cancelled()
        return job.result()
    finally:
        pool.shutdown(kill_workers=True)


def _apply(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    return [function(item) for item in items]


def _in_processes(
    function: Callable[[Item], Result], items: Iterator[Item], task_items: int
) -> Iterator[Result]:
    cores = usable_cores()
    pool = _pool(cores, _WORKER_ENVIRONMENT)
    pending: collections.deque = collections.deque()
    try:
        _launch(pool)
        while task := list(itertools.islice(items, task_items)):
            pending.append(pool.submit(_apply, function, task))
            while pending and (len(pending) > 2 * cores or pending[0].done()):
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    except concurrent.futures.BrokenExecutor as error:
        raise Failure(f"A process that was reading images has ended: {error}") from None
    finally:
        for future in pending:
            future.cancel()
        pool.shutdown()


def ordered_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`function`, the items and the results are sent between processes."""
    items = iter(items)
    began, spent = time.monotonic(), 0.0
    for done, item in enumerate(items, start=1):
        started = time.monotonic()
        result = function(item)
        spent += time.monotonic() - started
        yield result
        if spent > SECONDS_ALONE and usable_cores() > 1:
            # By the whole time, so that items which are long to fetch, being large, come few.
            pace = (time.monotonic() - began) / done
            task_items = min(int(_SECONDS_PER_TASK / pace) + 1, _MAX_TASK_ITEMS)
            yield from _in_processes(function, items, task_items)
