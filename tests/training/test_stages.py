"""A run in stages: it grows, and resumes exactly across the boundary."""

import dataclasses
import shutil
import threading

import numpy as np
import pytest

import biggan_tpu
from configs.recipes import RECIPES
from launch import checks, running
from plumbing.errors import Interrupted
from tests.model.backbones import tiny_backbones  # noqa: F401
from tests.training.runs import ENGINES, assert_same_bits, latest
from training import checkpoints, retention
from training.run import open_run

pytestmark = pytest.mark.usefixtures("tiny_backbones")
NOISE = np.random.default_rng(0).integers(0, 256, (6, 128, 128, 3), np.uint8), None
TINY = {"recipe": "pyramid", "backbone": "resnet18", "ch": 2, "mode": "train", "standing_passes": 1}
TINY |= {"backbone_resolution": 32, "optimizer": "adam"}  # Muon's graph takes far longer to build.
PIXELS = {"discriminator": "biggan", "backbone": None, "backbone_resolution": None}


@pytest.fixture(autouse=True)
def _two_stages(monkeypatch):
    stages = [
        (0.6, {"train_resolution": 64, "batch_size": 8}),
        (0.4, {"train_resolution": 0, "batch_size": 4}),
    ]
    recipe = dataclasses.replace(RECIPES["pyramid"], stages=lambda *_: stages)
    monkeypatch.setitem(RECIPES, "pyramid", recipe)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_run_resumes_with_the_same_bits_across_a_boundary(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(running.CheckpointWatcher, "inspect", lambda *_: None)
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    every = {"save_checkpoints_steps": 1, "keep_checkpoint_max": 0}
    flags = TINY | every | (PIXELS if engine != "estimator" else {})  # A backbone is slow to trace.
    biggan_tpu.train(NOISE, model_dir=whole, engine=engine, train_steps=5, **flags)
    _, boundary = open_run(str(whole)).stage_starts
    assert 1 < boundary < 5
    assert latest(whole)["images_seen"] == 8 * boundary + 4 * (5 - boundary)
    assert checkpoints.load(str(whole), boundary).keys() < latest(whole).keys()

    retention.discard_after(str(shutil.copytree(whole, resumed)), boundary - 1)
    biggan_tpu.train(model_dir=resumed, engine=engine, mode="train")
    assert_same_bits(latest(resumed), latest(whole))
    assert biggan_tpu.load(whole, checkpoint=1).sample(1).images.shape == (1, 128, 128, 3)


@pytest.mark.jax
def test_jax_compiles_the_next_stage_once_and_beside_the_training(tmp_path, monkeypatch):
    from training.jax_engine import JaxEngine

    began, compiled = threading.Event(), []

    def compile_step(engine, stint, exported):
        assert exported == ("elsewhere" if compiled else "here")
        compiled.append(min(stint.run.config.trained_size))
        assert len(compiled) == 1 or began.wait(30)
        return compiled[-1]

    def drive(engine, stint, step, loop):
        began.set()
        assert step == min(stint.run.config.trained_size)
        for count in loop:
            loop.finish(np.zeros((count, len(stint.step.statistics))), lambda: dict(stint.start))

    monkeypatch.setattr("training.jax_engine.in_another_process", lambda *_: "elsewhere")
    monkeypatch.setattr("training.step_export.StepOrder.exported", lambda _: "here")
    monkeypatch.setattr(JaxEngine, "_compile", compile_step)
    monkeypatch.setattr(JaxEngine, "_drive", drive)
    monkeypatch.setattr(running.CheckpointWatcher, "inspect", lambda *_: None)
    biggan_tpu.train(NOISE, model_dir=tmp_path, engine="jax", train_steps=5, **TINY)
    assert compiled == [64, 128]


def test_without_a_network_every_stage_goes_without_the_backbone(tmp_path, monkeypatch, caplog):
    def fail(*_, **__):
        raise Interrupted("Cannot download it.")

    monkeypatch.setattr(checks, "read_backbone", fail)
    monkeypatch.setattr(running, "train", lambda *_: None)
    flags = {**TINY, "backbone": None, "backbone_resolution": None, "engine": "strategy"}
    biggan_tpu.train(NOISE, model_dir=tmp_path / "run", train_steps=50, **flags)
    run = open_run(str(tmp_path / "run"))
    assert [run.at(step).config.discriminator for step in run.stage_starts] == ["biggan"] * 2
    assert "goes without it" in caplog.text
