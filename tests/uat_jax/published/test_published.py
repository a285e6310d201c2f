"""The comparisons with known results: their parts, and that a wrong library fails them."""

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx

from experiments.run import main
from experiments.studies.published import verdicts
from tests.reference import context
from uat_jax import Measure, attend, published
from uat_jax.analysis import flow
from uat_jax.attention import softmax
from uat_jax.attention.linear import LinearAttention, LinearRegressor
from uat_jax.published import Comparison
from uat_jax.published.comparison import furthest
from uat_jax.published.regression import best_step


def missed(comparisons):
    return {one.quantity for one in comparisons if not one.within}


@pytest.mark.parametrize("timed", [False, True])
def test_linear_attention_equals_its_formula(x64, timed):
    y, weights, times = context(0, timed=timed)
    layer = LinearAttention(2, 2, 3, 2, rngs=nnx.Rngs(0))
    q, k, v, w = (np.asarray(p[...]) for p in (layer.query, layer.key, layer.value, layer.out))
    seen = weights * (times <= times[:, None] if timed else np.ones((len(y), 1)))
    seen = seen / np.maximum(seen.sum(1, keepdims=True), 1e-300)
    expected = y + np.einsum("ij,hka,ia,hkb,jb,hvc,jc,hdv->id", seen, q, y, k, y, v, y, w)
    found = jax.jit(lambda mu: layer(mu))(Measure(y, weights, times))
    np.testing.assert_allclose(found[weights > 0], expected[weights > 0], atol=1e-12)


def test_the_flow_has_order_four(x64):
    def error(steps):  # ẋ = −x² from 1 is 1/(1 + s).
        path = flow(lambda mu: -(mu.points**2), Measure(np.ones((1, 1))), 1 / steps, steps)
        return np.abs(np.ravel(path) - 1 / (1 + np.linspace(0, 1, steps + 1))).max()

    assert np.log2(error(16) / error(32)) == pytest.approx(4, abs=0.1)


def test_the_best_step_is_that_of_a_simulation():
    assert best_step(10, 10)[1] == pytest.approx(0.4125, abs=5e-5)
    a = np.random.default_rng(0).uniform(-0.5, 0.5, (200_000, 5, 3))
    s = a.swapaxes(1, 2) @ a / 5
    first, second = np.trace(s.mean(0)), np.square(s).sum((1, 2)).mean()
    assert best_step(5, 3) == pytest.approx((first / second, (3 - first**2 / second) / 12), 5e-3)


@pytest.mark.parametrize(
    ("size", "misses"),
    [
        (1, set()),
        # Too little to show in the error, which is flat at its least.
        (1.03, {"its step size"}),
        (0.5, {"linear attention, MSE", "its step size", "its distance to the step"}),
    ],
)
def test_only_a_layer_that_takes_the_best_step_passes(x64, size, misses):
    model = LinearRegressor(11, 1, rngs=nnx.Rngs(0))
    layer, identity = model.attention, np.eye(11)[None]
    layer.query[...] = layer.key[...] = layer.value[...] = identity
    layer.out[...] = size * 200 / 33 * identity
    found = published.gradient_step(model, 10, 10, seed=0, tasks=8192, fitted_on=50_000)
    assert missed(found) == misses


@pytest.fixture
def scale_scores(monkeypatch):
    """Makes attention wrong. JAX would otherwise reuse what another test has traced."""

    def scale(factor):
        monkeypatch.setattr(softmax, "attend", lambda q, *rest: attend(factor * q, *rest))
        jax.clear_caches()

    yield scale
    jax.clear_caches()


def test_attention_with_scores_off_by_a_thousandth_misses(x64, scale_scores):
    scale_scores(1.001)
    # The transforms and the closed form of a layer do not go through Γ's scores.
    assert missed(published.gaussian().comparisons) == {"head on a Gaussian", "covariance flow"}
    assert len(missed(published.clustering().comparisons)) == 2


def test_attention_that_ignores_its_scores_misses_the_lipschitz_growth(x64, scale_scores):
    assert not missed(published.lipschitz().comparisons)
    scale_scores(0)
    assert len(missed(published.lipschitz().comparisons)) == 2


@pytest.mark.parametrize(
    ("ours", "at_most", "within"),
    [
        ([1.05, 1.005], False, True),
        ([1.05, 1.02], False, False),
        ([1.0, np.nan], False, False),
        ([0.2, 1.0], True, True),
        ([0.2, 1.02], True, False),
        ([-np.inf, 1.0], True, False),
    ],
)
def test_a_row_is_within_only_if_every_entry_is(ours, at_most, within):
    assert furthest("", "", 1, np.array(ours), np.array([0.1, 0.01]), "", at_most).within == within


def test_one_bad_seed_is_reported_as_a_miss():
    values = {"good": [1.01, 0.95], "bad": [1.0, 1.2], "lost": [1.0, None]}
    found = [Comparison(k, "", 1, ours, 0.1, "") for k, seeds in values.items() for ours in seeds]
    exhibit = verdicts(pd.DataFrame(found))
    assert exhibit.table.verdict.tolist() == ["pass", "MISS", "MISS"]
    assert exhibit.table.ours.tolist() == ["0.9500", "1.200", "nan"]
    assert "1 of 3" in exhibit.caption


def test_float32_is_refused():
    with pytest.raises(ValueError, match="enable_x64"):
        published.clustering()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("x64=false", "Set x64=true"),
        ("train.tokens=4", "Set train.tokens=10 or more"),
        ("study.rate_sizes=[8]", "needs two sizes"),
    ],
)
def test_the_study_refuses_what_has_no_known_value(tmp_path, capsys, argument, message):
    arguments = ["+exp=validation", "case=regression", "budget=smoke", argument]
    assert main([*arguments, f"output_dir={tmp_path / 'out'}"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
