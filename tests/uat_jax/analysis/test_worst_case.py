"""The search, against sup distances that are known in closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uat_jax import Measure, causal, targets, worst_case
from uat_jax.analysis import local_lipschitz, regularity
from uat_jax.analysis.space import SearchSpace
from uat_jax.contexts import bouncing

KEY = jax.random.key(0)


def zero(mu, x, t=None):
    return 0 * x


def skew(mu, x):
    """Its largest value is 4/(3√3), at two atoms of the weights (3 ± √3)/6, and at x = 1/3."""
    p = mu.probabilities
    return (p @ (mu.points - (p @ mu.points)[None]) ** 3)[None] * jnp.cos(3 * x - 1)


@jax.custom_jvp
def opaque(y):
    return y


@opaque.defjvp
def _(*_):
    raise TypeError("no derivative")


CASES = {
    "interior optimum": (skew, zero, {"d": 1}, 4 / 27**0.5),
    "no gradient": (lambda mu, x: opaque(skew(mu, x)), zero, {"d": 1}, 4 / 27**0.5),
    # The queried atom holds 1/n of the mass, in the corner opposite to the rest.
    "atoms": (targets.Center(), zero, {"d": 3, "queries": "atoms", "masked": True}, 1.75 * 3**0.5),
    # The past's mean is that at time 0, and the rest of the mass has moved on by C.
    "Lip": (
        targets.LookAhead(),
        targets.Center(),
        {"d": 1, "masked": True, "sigma": 0.25, "C": 0.5},
        0.75 * 0.5,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_search_finds_the_sup_and_no_more(x64, name):
    f, g, options, sup = CASES[name]
    error, mu, x, t = worst_case(f, g, n=8, key=KEY, **options)
    assert 0.99 * sup <= error <= sup * (1 + 1e-12)
    assert (t is None) != options.get("masked", False)
    arguments = (mu, x) if t is None else (mu, x, t)
    assert error == np.linalg.norm(f(*arguments) - g(*arguments))
    assert max(np.abs(mu.points).max(), np.abs(x).max()) <= 1


def test_a_map_that_is_not_finite_gives_that_witness():
    f = causal(lambda mu, x: x / (mu.weights @ jnp.abs(mu.points - mu.points[:1]))[None])
    assert not np.isfinite(worst_case(f, zero, d=1, n=2, key=KEY, starts=2, steps=1).error)


@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (zero, {"queries": "tokens"}, '"domain" or "atoms"'),
        (zero, {"sigma": 0.1}, "masked=True"),
        (zero, {"masked": True, "sigma": 2}, r"\[0, 1\]"),
        (lambda mu, x: x[0], {}, r"\[1, d_out\]"),
        (lambda mu, x: np.asarray(x), {}, "cannot be traced"),
    ],
)
def test_bad_arguments_are_refused(f, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        worst_case(f, zero, d=1, n=2, key=KEY, **options)


SPACE = SearchSpace(2, 6, True, "atoms", sigma=0.3, C=1.5)


@jax.jit
def wander(key):
    noise = SPACE.noise(key, 9)
    z = jax.lax.scan(lambda z, u: (SPACE.mutate(z, u), None), SPACE.draw(noise[0]), noise[1:])[0]
    return SPACE.decode(z)


@given(seed=st.integers(0, 2**31 - 1))
def test_every_probe_meets_its_constraints(seed):
    (mu, x, t), feasible = jax.device_get(wander(jax.random.key(seed)))
    assert feasible
    C, sigma = regularity(mu)
    assert C <= 1.5
    assert sigma >= 0.3
    assert 0 <= mu.times.min() <= mu.times.max() <= 1
    assert (x == mu.points[0]).all()
    assert t == mu.times[0]
    assert mu.weights[0] >= mu.weights[mu.times <= t].sum() / 6


def test_regularity_of_known_contexts():
    mu = Measure([[0, 0], [0.3, 0.4], [9, 9], [0.3, 0.5]], [2, 1, 0, 1], [0, 0.25, 0.3, 1])
    assert regularity(mu) == pytest.approx((2, 0.5))
    assert regularity(bouncing(KEY, 2, 3, 33, 0.7, 0.2)) == pytest.approx((0.7, 0.2), rel=1e-4)
    # Noisy samples of a cloud that moves at the speed 1.
    rng, times = np.random.default_rng(0), np.linspace(0, 1, 20_000)
    noisy = Measure((times + 0.1 * rng.normal(size=times.shape))[:, None], times=times)
    assert 0.95 < regularity(noisy, bins=5).C < 1.05


@pytest.mark.parametrize("hidden", [False, True])
def test_the_lipschitz_constant_of_a_mean_is_its_factor(hidden):
    def f(mu, x):
        y = 3 * (mu.probabilities @ mu.points)[None] + x
        return opaque(y) if hidden else y

    mu = Measure([[-0.5], [0.1], [0.4]], [1, 2, 3])
    found = local_lipschitz(f, mu, key=KEY)
    assert 0.97 * 3 < found.constant < 3 * (1 + 1e-4)
    change = np.abs(f(found.nu, found.x) - f(mu, found.x)).item()
    assert change == pytest.approx(found.constant * found.distance, rel=1e-4)
