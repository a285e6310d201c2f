"""Quadrature and sampling, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from uat_jax import MeasureAttention, MeasureTransformer, attend, compose, targets, tokenwise
from uat_jax.analysis import fit_rate
from uat_jax.contexts import Continuous, Gaussian, smooth
from uat_jax.layers.feedforward import Affine


def test_quadrature_equals_the_gaussian_closed_form(x64):
    rngs, x = nnx.Rngs(1), np.random.default_rng(0).uniform(-1, 1, (5, 2))
    first, second = (MeasureAttention(d, 2, 3, 2, method="dense", rngs=rngs) for d in (2, 3))
    lift, gaussian = Affine(2, 3, rngs=rngs), Gaussian([0.3, -0.2], [[0.3, 0.1], [0.1, 0.2]])
    lift.bias[...] += 0.5
    network, mu = compose(second, tokenwise(lift), first), gaussian.continuous().quadrature(30)
    found, atoms = jax.jit(lambda mu: (network(mu, x), network(mu)))(mu)
    after, expected = gaussian.through([first, lift, second], x)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8)
    np.testing.assert_allclose(mu.weights @ atoms, after.mean, atol=1e-8)
    np.testing.assert_allclose(
        np.cov(atoms.T, ddof=0, aweights=mu.weights), after.covariance, atol=1e-8
    )
    with pytest.raises(TypeError, match="Use quadrature"):
        gaussian.through([MeasureTransformer(2, 2, 1, rngs=rngs)], x)


def test_quadrature_in_time_is_of_second_order(x64):
    """Two masked means of x = t + z/2, with the mass σ at time 0."""
    sigma, t = 0.25, 0.8
    mu = Continuous(lambda z, t: t[:, None] + z / 2, 1, sigma=sigma)

    def mean(mu, x=None, t=None):
        x = mu.points if x is None else x
        return x - targets.Center()(mu, x, mu.times if t is None else t)

    # With M = σ + (1 − σ)s, the first layer gives (1 − σ)s²/2M, which the second averages.
    mass = sigma + (1 - sigma) * t
    integral = (
        (mass**2 - sigma**2) / 2 - 2 * sigma * (mass - sigma) + sigma**2 * np.log(mass / sigma)
    )
    exact = integral / (2 * (1 - sigma) * mass)

    def error(slices):
        apply = jax.jit(lambda x: mu.apply(compose(mean, mean), x, t, order=2, slices=slices))
        return abs(apply(np.zeros((1, 1))).item() - exact)

    coarse, fine = error(8), error(24)
    assert fine < 2e-4
    assert coarse / fine == pytest.approx(9, rel=0.25)


@pytest.mark.parametrize("sigma", [None, 0.1])
def test_samples_converge_to_the_quadrature_at_the_rate_one_half(sigma):
    mu, x = smooth(jax.random.key(0), 2, sigma), jnp.array([[0.5, -0.5]])

    def f(mu, x, t=None):
        return attend(x[:, None], mu.points[:, None], mu.points[:, None], mu.weights, t, mu.times)[
            0
        ]

    @jax.vmap
    def sampled(key):
        big, t = mu.sample(key, 1024), None if sigma is None else jnp.array([0.5])
        cut = jax.vmap(lambda n: f(big.replace(weights=1.0 * (jnp.arange(1024) < n)), x, t))
        return cut(sizes)

    sizes = jnp.array([32, 128, 1024])
    limit = jax.jit(lambda: mu.apply(f, x, 0.5, order=12, slices=16))()
    errors = np.asarray(jax.jit(sampled)(jax.random.split(jax.random.key(1), 1000)) - limit)
    assert fit_rate(sizes, np.sqrt((errors**2).mean((0, 2, 3)))).exponent == pytest.approx(
        -0.5, abs=0.05
    )


def test_a_quadrature_that_is_too_large_is_refused():
    with pytest.raises(ValueError, match=r"dimension 8 has 1\.1e\+11 atoms"):
        Continuous(lambda z, t: z, 8).quadrature(24)


def test_a_rates_interval_covers_the_truth_95_times_in_100():
    rng, x = np.random.default_rng(0), 4.0 ** np.arange(5)
    fits = [fit_rate(x, 3 * x**-0.7 * np.exp(0.1 * rng.normal(size=5))) for _ in range(1000)]
    assert np.mean([fit.low < -0.7 < fit.high for fit in fits]) == pytest.approx(0.95, abs=0.02)
    assert np.median([fit.constant for fit in fits]) == pytest.approx(3, rel=0.02)
    assert np.isnan(fit_rate([1, 2], [1, 0])).all()
