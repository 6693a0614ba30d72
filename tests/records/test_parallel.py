"""Worker processes, started from a script that knows nothing of them."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from plumbing import parallel
from plumbing.cancellation import Cancelled, cancel_on
from plumbing.errors import Failure, UserError
from records.sources.base import Item
from tests.support import ROOT

UNGUARDED = """
import os, threading
from plumbing import parallel
print("the script runs", flush=True)
parallel.SECONDS_ALONE, parallel.usable_cores = 0, lambda: 2

def work():
    results = list(parallel.ordered_map(lambda n: (n * n, os.getpid()), range(900)))
    print([square for square, _ in results] == [n * n for n in range(900)])
    print(results[-1][1] != os.getpid())

thread = threading.Thread(target=work)
thread.start()
thread.join()
"""


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr(parallel, "SECONDS_ALONE", 0)
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)


@pytest.mark.portable
def test_an_unguarded_script_runs_once_even_from_a_thread(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("the script runs\nTrue\nTrue\n", "")


def test_a_workers_refusal_reaches_the_caller(at_once):
    items = [None, Item("b.png", b"junk")]
    with pytest.raises(UserError, match="b.png: undecodable"):
        list(parallel.ordered_map(lambda item: item and item.pixels_or_refuse(), items))


def test_a_workers_death_is_reported(at_once):
    with pytest.raises(Failure, match="has ended"):
        list(parallel.ordered_map(lambda code: code and os._exit(code), [0, 9]))


def test_only_a_few_tasks_are_taken_ahead(at_once):
    items = iter(range(10**6))
    results = parallel.ordered_map(abs, items)
    assert [next(results) for _ in range(10)] == list(range(10))
    results.close()
    assert next(items) < 2000


def test_work_in_another_process_has_its_environment_and_ends_when_cancelled(tmp_path):
    began, cancelled = tmp_path / "began", threading.Event()

    def work():
        (tmp_path / "partial").write_text(f"{os.environ['GREETING']} {os.getpid()}")
        (tmp_path / "partial").rename(began)
        time.sleep(600)

    with ThreadPoolExecutor(1, initializer=cancel_on, initargs=(cancelled,)) as thread:
        job = thread.submit(parallel.in_another_process, work, {"GREETING": "hello"})
        while not (began.exists() or job.done()):
            time.sleep(0.05)
        cancelled.set()
        assert isinstance(job.exception(30), Cancelled)
    greeting, process = began.read_text().split()
    assert greeting == "hello" and not psutil.pid_exists(int(process))
