"""N logical CPU replicas compute what one computes."""

import functools

import numpy as np
import pytest
import tensorflow as tf

from model import norm
from model.replicas import Replicas
from tests.networks import Stepper, as_tensors, largest_difference, mirrored
from training.noise import Noise
from training.strategy_engine import StrategyReplicas

pytestmark = pytest.mark.portable

SETTINGS = {
    "batch_size": 8,
    "adam_epsilon": 1e-2,
    "augment": "cutout",
    "lecam": 1,
    "lecam_start": 0,
}


class SharedNoise(Noise):
    """Draws for the global batch, and takes this replica's rows."""

    def _rows(self, draw, purpose, shape):
        whole = Noise(self.seed, 0, self.step, 0, self.pass_number)
        rows = getattr(whole, draw)(purpose, [SETTINGS["batch_size"], *shape[1:]])
        return tf.gather(rows, self.replica * shape[0] + tf.range(shape[0]))

    def normal(self, purpose, shape):
        return self._rows("normal", purpose, shape)

    def uniform(self, purpose, shape):
        return self._rows("uniform", purpose, shape)


def on_replicas(count, function, *batches):
    """Calls function(replicas, *shares) on each replica, in a graph, and lists the results."""
    strategy = mirrored(count)
    shares = strategy.experimental_distribute_values_from_function(
        lambda context: [
            tf.constant(np.split(batch, count)[context.replica_id_in_sync_group])
            for batch in batches
        ]
    )
    plain = tf.autograph.experimental.do_not_convert(
        lambda *parts: function(StrategyReplicas(strategy), *parts)
    )
    run = tf.function(lambda: strategy.run(plain, shares), autograph=False)
    return tf.nest.map_structure(np.asarray, strategy.experimental_local_results(run()))


def step_on(count, stepper, noise_class=SharedNoise, spoil=lambda replicas: replicas):
    def step(replicas, images, labels):
        state = as_tensors(stepper.step.layout.pack(stepper.first))
        noise = noise_class(0, 0, tf.constant(0), replicas.index())
        return stepper.step(state, images, labels, noise, spoil(replicas))[0]

    return [stepper.step.layout.unpack(state) for state in on_replicas(count, step, *stepper.batch)]


@functools.cache
def alone():
    return Stepper(**SETTINGS)(noise_class=SharedNoise)[0]


def distance_from_one_replica(arrays):
    suffixes = ("/adam_v", "kernel", "/u", "/ema", "/moments", "anchors")
    return max(largest_difference(arrays, alone(), suffix) for suffix in suffixes)


@pytest.mark.parametrize("count", [2, 4])
def test_replicas_make_the_update_that_one_makes(count):
    assert distance_from_one_replica(step_on(count, Stepper(**SETTINGS))[0]) < 1e-3


def test_sums_in_bfloat16_only_round_the_gradients():
    arrays = step_on(2, Stepper(**SETTINGS, sum_precision="bfloat16"))[0]
    assert 1e-3 < largest_difference(arrays, alone(), "/adam_v") < 2e-2
    assert largest_difference(arrays, alone(), "/moments") < 1e-5


def test_the_comparison_catches_batch_norm_per_replica(monkeypatch):
    alone()
    shared = norm.batch_moments
    monkeypatch.setattr(norm, "batch_moments", lambda x, replicas: shared(x, Replicas()))
    assert distance_from_one_replica(step_on(2, Stepper(**SETTINGS))[0]) > 1e-2


def test_the_comparison_catches_a_loss_divided_by_one_replica_s_batch():
    def forget_to_divide(replicas):
        summed = replicas.sum_nest
        replicas.sum_nest = lambda nest: tf.nest.map_structure(lambda t: 2 * t, summed(nest))
        return replicas

    arrays = step_on(2, Stepper(**SETTINGS), spoil=forget_to_divide)[0]
    assert largest_difference(arrays, alone(), "/adam_v") > 0.5


def test_with_their_own_noise_replicas_keep_one_state():
    stepper = Stepper(**SETTINGS, ada_target=0.6, r1_gamma=1)
    first, second = step_on(2, stepper, Noise)
    for name, value in first.items():
        np.testing.assert_array_equal(value, second[name], name)


def test_each_replica_has_its_own_index():
    assert list(on_replicas(4, lambda replicas, _: replicas.index(), np.zeros(4))) == [0, 1, 2, 3]


def test_batch_norm_averages_moments_and_not_activations():
    x = np.random.default_rng(0).normal(np.arange(4)[:, None, None, None], 1, (4, 2, 2, 3))
    results = on_replicas(2, lambda r, part: norm.batch_moments(part, r), x.astype(np.float32))
    np.testing.assert_allclose(results[1], [x.mean((0, 1, 2)), x.var((0, 1, 2))], rtol=1e-5)
