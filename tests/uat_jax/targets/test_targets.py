import jax
import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy import linalg, special, stats
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import Ridge

from tests.reference import context
from uat_jax import Measure, targets


def covariance(y, w):
    return (w * (y - w @ y).T) @ (y - w @ y)


def score(y, w, x):
    def log_density(z):
        return special.logsumexp(-((z - y) ** 2).sum(1) / (2 * 0.5**2), b=w)

    return np.array([log_density(x + h) - log_density(x - h) for h in 1e-5 * np.eye(3)]) / 2e-5


def density(y, w, x):
    return w @ stats.multivariate_normal.pdf(y, x, 0.5**2).reshape(-1) * (2 * np.pi * 0.5**2) ** 1.5


def force(y, w, x):
    return np.array([density(y, w, x + h) - density(y, w, x - h) for h in 1e-5 * np.eye(3)]) / 2e-5


def ridge(y, w, x):
    fit = Ridge(alpha=0.1, fit_intercept=False).fit(y[:, :-1], y[:, -1], sample_weight=w)
    return fit.predict(x[None, :-1])


def entropic(y, w, x):
    atoms = targets.EntropicMap().reference(3)
    _, log = ot.sinkhorn(w, np.full(16, 1 / 16), ot.dist(y, atoms), 0.5, log=True, stopThr=1e-13)
    plan = log["v"] * np.exp(-((x - atoms) ** 2).sum(1) / 0.5)
    return plan @ atoms / plan.sum()


# Each takes the atoms that a query sees, their probabilities, and that query.
FORMULAS = {
    targets.Center(): lambda y, w, x: x - w @ y,
    targets.Standardize(): lambda y, w, x: (x - w @ y) / np.sqrt(np.diag(covariance(y, w)) + 0.05),
    targets.Whiten(): lambda y, w, x: linalg.solve(
        linalg.sqrtm(covariance(y, w) + 0.05 * np.eye(3)), x - w @ y
    ),
    targets.SmoothedCDF(): lambda y, w, x: w @ stats.norm.cdf(x, loc=y, scale=0.25),
    targets.KernelDensity(): density,
    targets.MaternDensity(): lambda y, w, x: Matern(0.5, nu=1.5)(x[None], y) @ w,
    targets.MeanFieldForce(): force,
    targets.Score(): score,
    targets.Ridge(): ridge,
    targets.EntropicMap(): entropic,
}
COMPILED = {target: jax.jit(target) for target in FORMULAS}


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("target", FORMULAS, ids=lambda target: type(target).__name__)
@given(seed=st.integers(0, 2**31))
def test_targets_equal_their_formulas_on_the_masked_measure(x64, target, timed, seed):
    y, weights, times = context(seed, d=3, timed=timed)
    x, t = context(seed + 1, 3, 3)[0], np.array([-1.0, 2.0, 4.5]) if timed else None
    found = COMPILED[target](Measure(y, weights, times), x, t)
    for i in range(3):
        seen = (weights > 0) & (times <= t[i] if timed else True)
        w = weights[seen] / weights[seen].sum() if seen.any() else None
        expected = 0 if w is None else FORMULAS[target](y[seen], w, x[i])
        np.testing.assert_allclose(found[i], expected, atol=1e-8)


def test_the_random_transformer_is_frozen_and_reads_the_masked_measure(x64):
    y, weights, times = context(0, timed=True)
    target, now = targets.RandomTransformer(), np.full(9, 2.0)
    found = jax.jit(target)(Measure(y, weights, times), y, now)
    network = jax.jit(target.network(2))
    np.testing.assert_allclose(found, network(Measure(y, weights * (times <= 2)), y), atol=1e-12)
    assert np.abs(found - network(Measure(y, weights), y)).max() > 0.05


def test_whitening_has_true_gradients_at_equal_eigenvalues(x64):
    square = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]]) / 2
    check_grads(jax.jit(lambda y: targets.Whiten()(Measure(y))), (square,), 1)


def test_causal_variances_survive_an_offset_in_float32():
    y = (1000 + np.random.default_rng(0).normal(size=(500, 1))).astype(np.float32)
    found = targets.Standardize()(Measure(y, times=np.arange(500)))
    past = [y[: i + 1].astype(float) for i in range(500)]
    expected = [(p[-1] - p.mean()) / np.sqrt(p.var() + 0.05) for p in past]
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_an_unconverged_transport_map_is_nan():
    assert np.isnan(targets.EntropicMap(epsilon=1e-5)(Measure(*context(0)))).all()


def test_the_random_transformer_is_one_map_in_float32_and_float64():
    single = targets.RandomTransformer()(Measure(*context(0)))
    with jax.enable_x64(True):
        double = np.asarray(targets.RandomTransformer()(Measure(*context(0))))
    np.testing.assert_allclose(single, double, atol=1e-4)


def test_the_transport_maps_gradient_is_right_and_survives_uneven_weights(x64):
    def f(points, weights):
        return targets.EntropicMap()(Measure(points, weights), np.array([[0.3]]))

    points = np.array([[-0.8], [0.1], [0.9]])
    check_grads(jax.jit(f), (points, np.array([1.0, 2, 3])), 1, ["rev"])
    slopes = jax.jit(jax.jacrev(f, (0, 1)))(points, np.array([1, 1e-11, 0]))
    assert all(np.isfinite(slope).all() for slope in slopes)
