import numpy as np
import pytest
import tensorflow as tf

from model import losses
from model.spectral import settled_values, spectral_normalize, top_singular_values

REAL, FAKE = tf.constant([2.0, 0.5, -1.0]), tf.constant([-3.0, 0.0, 1.0])


def slope(function, at):
    """By central differences, in float64."""
    at, result = at.astype(np.float64), np.zeros(at.shape)
    for index in np.ndindex(at.shape):
        nudge = np.zeros(at.shape)
        nudge[index] = 1e-6
        result[index] = (function(at + nudge) - function(at - nudge)) / 2e-6
    return result


def test_hinge_losses():
    assert float(losses.discriminator_hinge(REAL, FAKE)) == pytest.approx(2.5 / 3 + 3 / 3)
    assert float(losses.generator_hinge(FAKE)) == pytest.approx(2 / 3)


def test_lecam():
    expected = (2.5**2 + 1**2) / 3 + (3.5**2 + 0.5**2) / 3
    assert float(losses.lecam(REAL, FAKE, tf.constant([0.5, -0.5]))) == pytest.approx(expected)


def test_consistency():
    assert float(losses.consistency(REAL, FAKE)) == pytest.approx((25 + 0.25 + 4) / 3)


def test_r1_is_half_the_squared_slope_summed_over_pixels():
    x = np.random.default_rng(0).normal(size=(3, 2, 2, 1)).astype(np.float32)
    penalty = losses.r1(lambda images: tf.reduce_sum(images**3, [1, 2, 3]), tf.constant(x))
    assert float(penalty) == pytest.approx(((3 * x**2) ** 2).sum() / 3 / 2, rel=1e-5)


@pytest.mark.parametrize("shape", [(2, 2, 2, 3), (2, 5)])
def test_orthogonal_gradient(shape):
    def penalty(kernel):
        w = kernel.reshape(-1, shape[-1])
        return ((w.T @ w * (1 - np.eye(shape[-1]))) ** 2).sum()

    kernel = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    got = losses.orthogonal_gradient(tf.constant(kernel[None]))[0]
    np.testing.assert_allclose(got, slope(penalty, kernel), rtol=1e-4, atol=1e-4)


def test_spectral_norm_takes_one_power_iteration_and_no_gradient_through_it():
    random = np.random.default_rng(0)
    stack, u, upstream = (
        random.normal(size=shape).astype(np.float32) for shape in [(2, 4, 3), (2, 3), (2, 4, 3)]
    )
    tensor = tf.constant(stack)
    with tf.GradientTape() as tape:
        tape.watch(tensor)
        normalized, next_u = spectral_normalize(tensor, tf.constant(u))
    gradient = tape.gradient(normalized, tensor, tf.constant(upstream))
    for index, w in enumerate(stack):
        v = w @ u[index] / np.linalg.norm(w @ u[index])
        want_u = w.T @ v / np.linalg.norm(w.T @ v)
        np.testing.assert_allclose(next_u[index], want_u, atol=1e-6)
        np.testing.assert_allclose(normalized[index], w / (v @ w @ want_u), atol=1e-6)
        want = slope(lambda m, v=v, u=want_u, g=upstream[index]: (m / (v @ m @ u) * g).sum(), w)
        np.testing.assert_allclose(gradient[index], want, atol=1e-5)


@pytest.mark.parametrize("shape", [(3, 3, 4, 5), (4, 30), (7, 1)])
def test_singular_values_and_settled_weights(shape):
    weight = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    want = np.linalg.svd(weight.reshape(-1, shape[-1]), compute_uv=False)[:3]
    np.testing.assert_allclose(top_singular_values(weight), want, rtol=1e-5)
    settled = settled_values({"normalised": weight, "plain": weight}, {"normalised"})
    np.testing.assert_allclose(settled["normalised"], weight / want[0], rtol=1e-5)
    np.testing.assert_array_equal(settled["plain"], weight)
