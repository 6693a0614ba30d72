"""Whole runs on the jax engine. test_engines.py has those that every engine must pass."""

import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from plumbing.claim import reported_step
from tests.networks import largest_difference
from tests.support import ROOT, TINY, run_main, run_script, tiny_run
from tests.training.runs import latest, start_trainer, wait_for
from training import checkpoints

pytestmark = pytest.mark.jax

GO_ON = ("--mode=train", "--train_steps=6", "--adam_epsilon=1e-3")
ENDLESS = ("--mode=train", "--train_steps=1000000", "--save_checkpoints_steps=1000000")
ESTIMATOR_PYTHON = ROOT / ".venv/bin/python"
# Each back end has its own random numbers. These are the same on all.
WITH_FIXED_NOISE = """
import sys
from configs.environment import load_tensorflow
load_tensorflow()
from main import main
from tests.training.test_jax_runs import fixed_normal
from training.noise import Noise
Noise.normal = fixed_normal
main(sys.argv[1:])
"""


def fixed_normal(self, purpose, shape):
    return tf.constant(np.random.RandomState(self.pass_number).standard_normal(shape), tf.float32)


def assert_same_updates(first, second):
    assert first.keys() == second.keys()
    for suffix in ("kernel", "bias", "/adam_v", "/u", "/ema", "/moments", "images_seen"):
        assert largest_difference(first, second, suffix) < 1e-3, suffix


def test_four_devices_go_on_from_the_estimator_as_one_does_and_sample_as_a_cpu_does(tmp_path):
    one, four = (tiny_run(tmp_path / name) for name in ("one", "four"))
    assert "Engine: estimator" in (one / "log.txt").read_text()
    home = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "JAX_NUM_CPU_DEVICES": "1"}
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("JAX_COMPILATION_CACHE_DIR")
        for steps in (5, 6):
            flags = (f"--model_dir={one}", "--engine=jax", *GO_ON, f"--train_steps={steps}")
            # In a notebook that imported TensorFlow first, its errors are on the screen.
            said = run_script("main.py", *flags, env=home | {"TF_CPP_MIN_LOG_LEVEL": "2"})
            assert "on 1 CPU device\n" in said and "remapper failed" not in said
    assert len(list(tmp_path.glob("cache/biggan-tpu/jax/jit_call*-cache"))) == 1  # Compiled once,
    assert len(list(tmp_path.glob("cache/biggan-tpu/steps/*"))) == 1  # and exported once.
    run_main(f"--model_dir={four}", "--engine=jax", *GO_ON)
    assert "on 4 CPU devices" in (four / "log.txt").read_text()
    assert_same_updates(latest(four), latest(one))

    def sample(engine):
        output = tmp_path / f"{engine}.npz"
        flags = ("--mode=sample", "--num_samples=300", "--standing_passes=5", f"--output={output}")
        run_main(f"--model_dir={four}", f"--engine={engine}", *flags)
        return np.load(output)["images"].astype(int)

    on_devices, on_cpu = sample("jax"), sample("strategy")
    assert on_cpu.std() > 1 and np.abs(on_devices - on_cpu).max() <= 1


def test_given_the_same_noise_the_steps_are_the_estimator_s_and_it_goes_on_from_them(
    tmp_path, monkeypatch
):
    if not ESTIMATOR_PYTHON.exists():
        pytest.skip("the Estimator's environment is not there: run `make setup`")

    def on_the_estimator(run, *flags):
        arguments = (f"--model_dir={run}", "--engine=estimator", *GO_ON, *flags)
        command = [ESTIMATOR_PYTHON, "-c", WITH_FIXED_NOISE, *arguments]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    whole, mixed = (tiny_run(tmp_path / name) for name in ("whole", "mixed"))
    on_the_estimator(whole, "--save_checkpoints_steps=1")
    monkeypatch.setattr("training.jax_program._GlobalNoise.normal", fixed_normal)
    run_main(f"--model_dir={mixed}", "--engine=jax", *GO_ON, "--train_steps=5")
    assert_same_updates(latest(mixed), checkpoints.load(str(whole), 5))
    on_the_estimator(mixed)
    assert_same_updates(latest(mixed), latest(whole))


def start_two(*flags):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    cluster = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    cluster |= {"JAX_NUM_PROCESSES": "2", "JAX_NUM_CPU_DEVICES": "2"}
    return [
        start_trainer(*flags, env={**os.environ, **cluster, "JAX_PROCESS_ID": index})
        for index in "01"
    ]


def outputs_of(processes):
    try:
        return [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_two_processes_train_one_run_and_stop_together(tmp_path):
    processes = start_two(*TINY, *ENDLESS, f"--model_dir={tmp_path}")
    try:
        wait_for(lambda: (reported_step(str(tmp_path)) or 0) > 1, processes[0])
    finally:
        processes[1].send_signal(signal.SIGTERM)
        chief, other = outputs_of(processes)
    assert [process.returncode for process in processes] == [75, 75], chief + other
    assert "Engine: jax (JAX_COORDINATOR_ADDRESS names a cluster)" in chief
    assert "4 CPU devices" in chief and "Saved step" in chief and "Saved step" not in other
    assert latest(tmp_path)["images_seen"] == 4 * latest(tmp_path)["global_step"]
    assert len({path.name.split(".")[4] for path in tmp_path.glob("events.*")}) == 1


def test_two_processes_that_share_the_state_out_save_all_of_it(tmp_path):
    wide = ("--architecture=biggan_light", "--ch=32", "--mode=train", "--train_steps=2")
    processes = start_two(*TINY, *wide, "--shard_state", f"--model_dir={tmp_path}")
    outputs = outputs_of(processes)
    assert [process.returncode for process in processes] == [0, 0], "".join(outputs)
    squares = latest(tmp_path)["generator/block0/conv1/kernel/adam_v"]
    assert squares.shape == (3, 3, 256, 128) and squares.any((0, 1, 2)).all()


def test_a_process_that_loses_its_peer_exits_75(tmp_path):
    processes = start_two(*TINY, *ENDLESS, f"--model_dir={tmp_path}")
    try:
        wait_for(lambda: (reported_step(str(tmp_path)) or 0) > 1, processes[0])
    finally:
        processes[1].kill()
        chief, _ = outputs_of(processes)
    assert processes[0].returncode == 75 and "stopped answering" in chief, chief


def test_the_chief_s_refusal_ends_every_process_alike(tmp_path):
    processes = start_two(*TINY, "--batch_size=6", f"--model_dir={tmp_path / 'run'}")
    chief, other = outputs_of(processes)
    assert [process.returncode for process in processes] == [2, 2], chief + other
    assert "--batch_size=6 does not split evenly over 4" in chief


def test_a_tpu_that_jax_cannot_open_is_an_error_and_not_the_cpu(tmp_path):
    program = (
        "import sys, main; from configs import accelerators; from plumbing import errors; "
        "accelerators.has_local_chips = lambda: True; sys.modules['libtpu'] = None; "
        "sys.exit(errors.exit_code_of(lambda: main.main(sys.argv[1:])))"
    )
    flags = (*TINY, "--use_tpu", "--nopreflight", f"--model_dir={tmp_path / 'run'}")
    command = [sys.executable, "-c", program, *flags]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 2 and "JAX cannot open the TPU" in result.stderr, result.stderr
    assert not (tmp_path / "run").exists()
