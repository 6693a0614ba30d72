import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from evaluation.sampler import Sampler, truncate
from tests.evaluation.sampling_support import assert_same_images, contents, documented_latents
from tests.support import ROOT, tiny_run
from training import checkpoints
from training.run import open_run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_run(tmp_path_factory.mktemp("sampler"))


@pytest.fixture(scope="module")
def sampler(folder):
    return Sampler(open_run(str(folder), {"standing_passes": 3}))


@pytest.fixture
def arrays(folder):
    return checkpoints.load(str(folder), 4)


def draw(sampler, count=5):
    return sampler.generate(sampler.latents(count, 0), sampler.labels(count))


def test_the_averaged_weights_are_sampled_and_no_others(sampler, arrays):
    def images_with_noise_in(is_changed):
        noise = np.random.RandomState(0).standard_normal
        sampler.use({n: a + noise(a.shape).astype("f4") * is_changed(n) for n, a in arrays.items()})
        return draw(sampler).astype(int)

    sampler.load(4)
    images = draw(sampler)
    np.testing.assert_array_equal(images_with_noise_in(lambda n: not n.endswith("/ema")), images)
    assert np.abs(images_with_noise_in(lambda n: n.endswith("/ema")) - images).mean() > 10


def test_inference_leaves_the_run_and_the_statistics_as_they_were(sampler, folder):
    before = contents(folder)
    sampler.load(4)
    first = draw(sampler)
    sampler.generate(5 * sampler.latents(70, 1), sampler.labels(70))
    np.testing.assert_array_equal(draw(sampler), first)
    assert contents(folder) == before


def test_standing_statistics_match_numpy_at_the_first_norm(sampler, arrays):
    sampler.use(arrays)
    kernel, bias = (arrays[f"generator/seed/{name}/ema"] for name in ("kernel", "bias"))
    z = documented_latents(3 * 64, sampler.z_size, 2**31)[:, : len(kernel)]
    seeds = z @ (kernel / np.linalg.norm(kernel, 2)) + bias
    passes = seeds.reshape(3, 64 * 4 * 4, -1)
    first = min(sampler.moments, key=lambda path: ("block0" not in path, path))
    expected = [passes.mean(1).mean(0), passes.var(1).mean(0)]
    np.testing.assert_allclose(sampler.moments[first], expected, rtol=1e-3, atol=1e-5)


def test_standing_statistics_are_measured_once_for_the_same_weights_and_settings(folder, arrays):
    def moments(given, may_measure=True, **flags):
        sampler = Sampler(open_run(str(folder), {"standing_passes": 2, **flags}))
        if not may_measure:
            sampler._measure.map = None
        sampler.use(given)
        return np.concatenate(list(sampler.moments.values()), 1)

    first = moments(arrays)
    np.testing.assert_array_equal(moments(arrays, may_measure=False, seed=5), first)
    assert not np.array_equal(moments(arrays, standing_passes=1), first)
    moved = arrays | {"generator/seed/bias/ema": arrays["generator/seed/bias/ema"] + 1}
    assert not np.array_equal(moments(moved), first)


def test_no_standing_passes_never_pairs_the_average_with_the_raw_moments(folder, arrays):
    none, usual = (Sampler(open_run(str(folder), {"standing_passes": n})) for n in (0, 16))
    for sampler in (none, usual):
        sampler.load(4)
    np.testing.assert_array_equal(draw(none), draw(usual))
    imported = dataclasses.replace(none.run.data, format="imported")  # Whose moments do fit.
    none = Sampler(dataclasses.replace(none.run, data=imported))
    none.use(arrays)
    for path, moments in none.moments.items():
        np.testing.assert_array_equal(moments, arrays[f"{path}/moments"])


@pytest.mark.parametrize("threshold", [0.04, 0.5, 2.0, 50.0])
def test_truncated_latents_follow_the_truncated_normal(sampler, threshold):
    z = sampler.latents(500, 3, truncation=threshold).ravel()
    assert np.abs(z).max() <= threshold
    assert stats.kstest(z, stats.truncnorm(-threshold, threshold).cdf).pvalue > 0.01
    order = np.argsort(sampler.latents(500, 3).ravel())
    assert np.diff(z[order]).min() > -1e-6


def test_the_latent_stream_is_the_same_wherever_it_is_entered(sampler):
    whole = documented_latents(600, sampler.z_size, 7)
    np.testing.assert_array_equal(sampler.latents(300, 7, 250), whole[250:550])
    np.testing.assert_array_equal(truncate(whole, 0), whole)


@pytest.mark.portable
def test_an_image_does_not_depend_on_its_batch(sampler):
    sampler.load(4)
    z, labels = sampler.latents(70, 0), sampler.labels(70)
    images = sampler.generate(z, labels)
    assert_same_images(sampler.generate(z[::-1], labels[::-1])[::-1], images)
    assert_same_images(sampler.generate(z[66:67], labels[66:67]), images[66:67])


def test_two_replicas_make_the_images_of_one(sampler, folder, tmp_path):
    script = """
import sys, numpy as np
from configs.environment import load_tensorflow
tf = load_tensorflow()
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import biggan_tpu, studio.loaded
studio.loaded.inference_strategy = lambda _: tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
biggan_tpu.load(sys.argv[1], standing_passes=3).save(sys.argv[2], num_samples=150)
"""
    output = tmp_path / "two.npz"
    subprocess.run([sys.executable, "-c", script, folder, output], check=True, cwd=ROOT)
    sampler.load(4)
    assert_same_images(np.load(output)["images"], draw(sampler, 150))
