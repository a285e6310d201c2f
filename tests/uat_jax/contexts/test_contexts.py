import jax
import jax.numpy as jnp
import numpy as np
import pytest

from uat_jax import Measure
from uat_jax.contexts import FAMILIES, Generated, Pool, truncate


def draw(sampler, n, count):
    keys = jax.random.split(jax.random.key(0), count)
    return jax.tree.map(np.asarray, jax.jit(jax.vmap(lambda key: sampler(key, n)))(keys))


@pytest.mark.parametrize("n", [1, 200])
def test_masked_contexts_lie_in_the_cube_with_mass_at_time_0(n):
    mu = draw(Generated(3, masked=True, families=list(FAMILIES), sigma=0.1), n, 200)
    assert mu.points.shape == (200, n, 3)
    assert np.abs(mu.points).max() <= 1
    assert mu.weights.min() > 0
    np.testing.assert_allclose(mu.weights.sum(1), 1, rtol=1e-5)
    assert (mu.times.min(), mu.times.max()) == (0, n > 1)
    assert (mu.weights * (mu.times == 0)).sum(1).min() >= 0.1 - 1e-6


def test_contexts_run_from_diracs_to_two_far_atoms():
    mu = draw(Generated(), 32, 2000)
    means, variances = mu.points.mean((1, 2)), mu.points.var((1, 2))
    assert variances.min() < 1e-4
    assert variances.max() > 0.9
    assert means.min() < -0.95 < 0.95 < means.max()
    assert 0.4 < (np.ptp(mu.weights, axis=1) == 0).mean() < 0.6


def test_the_drift_reaches_its_lipschitz_constant_and_no_more():
    # The same keys with no drift give the place where each token starts.
    still, moving = (draw(Generated(2, masked=True, drift=c), 32, 100) for c in (0, 0.5))
    travelled = np.linalg.norm(moving.points - still.points, axis=-1)
    assert (travelled <= 0.5 * moving.times + 1e-6).all()
    assert travelled.max() > 0.49


def test_truncation_gives_every_size():
    mu = draw(lambda key, n: truncate(key, Measure(jnp.ones((n, 1))), 3), 8, 500)
    assert set((mu.weights > 0).sum(1)) == {3, 4, 5, 6, 7, 8}
    assert (np.diff((mu.weights > 0).astype(int)) <= 0).all()


POOL = Pool(Measure(np.arange(1.0, 15)[:, None]), np.array([0, 3]), np.array([3, 11]))


def test_subsamples_are_distinct_atoms_that_are_equally_likely():
    pool = jax.tree.map(jnp.asarray, POOL)
    atoms = draw(lambda key, n: pool.subsample(key, 1, n, n), 8, 4000).points[..., 0]
    assert all(len(set(row)) == 8 for row in atoms)
    values, counts = np.unique(atoms, return_counts=True)
    np.testing.assert_array_equal(values, np.arange(4, 15))
    np.testing.assert_allclose(counts / 4000, 8 / 11, atol=0.03)


@pytest.mark.parametrize("method", [Pool.subsample, Pool.window])
def test_a_small_context_comes_whole_and_padded(method):
    mu = method(jax.tree.map(jnp.asarray, POOL), jax.random.key(0), 0, 5, 5)
    assert sorted(mu.points[mu.weights > 0, 0]) == [1, 2, 3]


def test_windows_are_consecutive_and_start_anywhere():
    pool = jax.tree.map(jnp.asarray, POOL)
    atoms = draw(lambda key, n: pool.window(key, 1, n, n), 8, 100).points[..., 0]
    assert (np.diff(atoms) == 1).all()
    assert set(atoms[:, 0]) == {4, 5, 6, 7}
