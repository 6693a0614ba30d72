# ruff: noqa: F401, F811 (fixtures are imported by name)
import queue
import threading

import pytest
import tensorflow as tf

from evaluation.scoring import background, scores
from evaluation.scoring.background import BackgroundScorer
from plumbing import storage
from tests.evaluation.scoring_support import (
    add_checkpoint,
    best,
    make_run,
    said,
    sampler,
)
from training.devices import Devices
from training.run import open_run

pytestmark = pytest.mark.usefixtures("sampler", "said")


class Gate:
    """Stops the scoring thread at one step, until the test opens it."""

    def __init__(self, step):
        self.step, self.reached, self.opened = step, threading.Event(), threading.Event()

    def __call__(self, step):
        if step == self.step:
            self.thread = threading.current_thread()
            self.reached.set()
            assert self.opened.wait(30)


def scored_steps(run):
    return [row["snapshot"] for row in scores.read_scores(run.path)][2:]


@pytest.mark.portable
def test_a_scorer_that_falls_behind_takes_the_newest(tmp_path, sampler, said):
    run, heard = make_run(tmp_path, metrics="swd", distributions=True, distribution_groups=2), {}
    sampler.on_generate = gate = Gate(20)
    scorer = BackgroundScorer(run, heard.__setitem__)
    with tf.Graph().as_default():
        scorer.submit(20)
        assert gate.reached.wait(30)
        scorer.submit(90)
        scorer.submit(140)
    gate.opened.set()
    scorer.finish()
    assert scored_steps(run) == list(heard) == [20, 140]
    assert heard[140]["swd"] == scores.read_scores(run.path)[-1]["swd"]
    assert "Step 90 gets no score" in said.text
    words = [line.split()[0] for line in said.messages]
    table = words[words.index("---") + 1 :][:4]
    assert table == ["Reals", "Reals2", "140", "20"]
    assert storage.exists(run.file("distributions.png"))


def test_free_devices_take_the_last_score_and_do_not_wait_for_the_host(
    tmp_path, sampler, monkeypatch
):
    monkeypatch.setattr(background, "_SECONDS_TO_STOP", 0)
    run, chip, placements, real = make_run(tmp_path), Devices(), [], background.Scorer
    monkeypatch.setattr(
        background, "Scorer", lambda run, on, **how: placements.append(on) or real(run, on, **how)
    )
    sampler.on_generate = gate = Gate(20)
    scorer = BackgroundScorer(run, lambda step, values: None)
    scorer.submit(20)
    assert gate.reached.wait(30)
    scorer.finish(on=chip)
    gate.opened.set()
    gate.thread.join(30)
    assert (placements, scored_steps(run)) == ([None, chip], [140])


def test_a_failure_is_reported_and_the_last_checkpoint_is_still_scored(tmp_path, sampler, said):
    run, gate = make_run(tmp_path), Gate(20)
    gate.opened.set()
    sampler.on_load, sampler.on_generate = gate, lambda step: 1 // (step - 20)
    scorer = BackgroundScorer(run, lambda step, values: None)
    scorer.submit(20)
    assert gate.reached.wait(30)
    scorer.finish()
    assert "Scoring step 20 failed: ZeroDivisionError" in said.text
    assert "Training goes on" in said.text
    assert scored_steps(run) == [140]


def test_a_cancelled_scorer_writes_nothing_and_can_start_again(tmp_path, sampler, monkeypatch):
    monkeypatch.setattr(background, "_SECONDS_TO_STOP", 0)
    run, heard = make_run(tmp_path, eval_images=40), {}
    sampler.on_generate = gate = Gate(90)
    scorer = BackgroundScorer(run, heard.__setitem__)
    scorer.submit(90)
    assert gate.reached.wait(30)
    scorer.cancel()
    gate.opened.set()
    gate.thread.join(30)
    assert len(sampler.calls) == 1 and not heard and not scores.read_scores(run.path)
    scorer.finish()
    assert scored_steps(run) == [140]


def test_after_a_change_of_settings_the_best_is_judged_anew(tmp_path):
    run = make_run(tmp_path, steps=[20])
    BackgroundScorer(run, lambda step, values: None).finish()
    add_checkpoint(run, 90)
    BackgroundScorer(open_run(run.path, {"eval_images": 20}), lambda step, values: None).finish()
    assert (scored_steps(run), best(run)) == ([20, 90], 90)


@pytest.mark.parametrize(("shares_cpu", "scored"), [(True, [20, 140]), (False, [20, 90, 140])])
def test_on_trainings_own_cores_a_score_is_followed_by_a_rest(
    tmp_path, monkeypatch, shares_cpu, scored
):
    monkeypatch.setattr(background, "_CHEAP_SECONDS", 0)
    monkeypatch.setattr(background, "_REST_PER_SECOND", 1e9)
    run, heard = make_run(tmp_path), queue.Queue()
    scorer = BackgroundScorer(run, lambda step, values: heard.put(step), shares_cpu)
    for step in 20, 90:
        scorer.submit(step)
        assert step not in scored or heard.get(timeout=30) == step
    assert scorer.seconds_per_score > 0
    scorer.finish()
    assert scored_steps(run) == scored


def test_a_stop_waits_only_so_long_for_a_score(tmp_path, sampler, said, monkeypatch):
    monkeypatch.setattr(background, "_SECONDS_TO_STOP", 0)
    run, sampler.on_generate = make_run(tmp_path), (gate := Gate(140))
    BackgroundScorer(run, lambda step, values: None).finish(0.01)
    gate.opened.set()
    assert "--mode=eval gives it" in said.text and not scores.read_scores(run.path)


def test_without_metrics_nothing_runs(tmp_path, sampler):
    scorer = BackgroundScorer(make_run(tmp_path, metrics="none"), lambda step, values: None)
    scorer.submit(20)
    scorer.finish()
    assert not sampler.loaded
