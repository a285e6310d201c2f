"""What the pictures of a transformer's inside are made from."""

import jax
import numpy as np
from flax import nnx

from uat_jax import Measure, MeasureAttention, MeasureTransformer
from uat_jax.analysis.inside import attention_weights, influence, through_layers

RNG = np.random.default_rng(0)
POINTS, WEIGHTS, TIMES = RNG.uniform(-1, 1, (5, 2)), np.array([1, 2, 0, 3, 1.0]), [2, 0, 1, 2, 3.0]


def test_attention_weights_against_numpy(x64):
    layer = MeasureAttention(2, 3, 2, 1, rngs=nnx.Rngs(0))
    q, k = (np.asarray(w[...]) @ POINTS.T for w in (layer.query, layer.key))
    kernel = np.exp(q.swapaxes(1, 2) @ k / 2**0.5) * WEIGHTS * np.greater_equal.outer(TIMES, TIMES)
    found = jax.jit(lambda mu: attention_weights(layer, mu))(Measure(POINTS, WEIGHTS, TIMES))
    np.testing.assert_allclose(found, kernel / kernel.sum(-1, keepdims=True), atol=1e-12)


def test_the_influence_of_an_atom_on_the_mean_is_its_mass(x64):
    def mean(mu):
        return 0 * mu.points + mu.probabilities @ mu.points

    expected = np.tile(2**0.5 * WEIGHTS / WEIGHTS.sum(), (5, 1))
    np.testing.assert_allclose(influence(mean, Measure(POINTS, WEIGHTS)), expected, atol=1e-12)


def test_the_last_layer_gives_the_output():
    model, mu = MeasureTransformer(2, 1, 2, extra_mlps=1, rngs=nnx.Rngs(0)), Measure(POINTS)
    layers = jax.jit(lambda mu: through_layers(model, mu))(mu)
    assert len(layers) == 3
    np.testing.assert_allclose(model.head(layers[-1].points), jax.jit(model)(mu), atol=1e-6)
