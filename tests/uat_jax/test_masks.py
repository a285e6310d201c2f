"""Nothing that a mask hides reaches an output, and no mass that a query sees is lost."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

from tests import families, reference
from uat_jax import (
    DeepSets,
    Measure,
    MeasureAttention,
    MeasureTransformer,
    PooledMLP,
    SetTransformer,
    attend,
    gamma,
    targets,
)
from uat_jax.attention import SparseAttention, patterns
from uat_jax.attention.linear import LinearAttention

METHODS = ["dense", "blocked", "fused", "scalar", "sharded"]
NOT_FINITE = [np.nan, np.inf, -np.inf]


@jax.jit(static_argnums=0)
def with_gradients(method, g, q, k, v, weights, times):
    out, pull = jax.vjp(lambda *a: attend(*a, times, times, method), q, k, v, weights)
    return out, pull(g)


@pytest.mark.parametrize("method", METHODS)
@given(
    seed=st.integers(0, 2**31),
    value=st.sampled_from([*NOT_FINITE, 1e30]),
    places=st.sets(st.sampled_from("qkv"), min_size=1),
)
def test_attention_equals_numpy_whatever_lies_behind_the_mask(method, seed, value, places):
    rng, n = np.random.default_rng(seed), 150
    clean = dict(zip("qkv", rng.normal(size=(3, n, 2, 1)), strict=True))
    times, now = rng.integers(0, 100, n), rng.integers(10, 90)
    weights = rng.uniform(0.1, 1, n) * (rng.random(n) < 0.8)
    hidden = ((times > now) & (rng.random(n) < 0.2)) | (weights == 0)
    dirty = {name: array.copy() for name, array in clean.items()}
    for name in places:
        dirty[name][hidden] = value

    spoiled = hidden & ("q" in places)
    if places != {"q"}:
        spoiled |= times >= times[hidden & (weights > 0)].min(initial=100)
    g = rng.normal(size=(n, 2, 1)) * ~spoiled[:, None, None]
    out, gradients = with_gradients(method, g, *dirty.values(), weights, times)
    expected, *slopes = reference.both_passes(g, *clean.values(), weights, times, times)
    np.testing.assert_allclose(out[~spoiled], expected[~spoiled], atol=1e-5)
    if not np.isfinite(value):
        assert np.isnan(out[spoiled]).all()
        for found, slope in zip(gradients, slopes, strict=True):
            np.testing.assert_allclose(found, slope, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_a_nan_spoils_only_its_own_head_and_coordinate(method):
    q, k, v, times = np.ones((6, 2, 1)), np.ones((6, 2, 1)), np.ones((6, 2, 2)), np.arange(6)
    v[2, 0, 1], k[4, 1] = np.nan, np.nan
    expected = np.ones(v.shape)
    expected[2:, 0, 1] = expected[4:, 1] = np.nan
    np.testing.assert_allclose(attend(q, k, v, None, times, times, method), expected, rtol=1e-6)
    expected = np.broadcast_to(expected[-1], v.shape)
    np.testing.assert_allclose(attend(q, k, v, method=method), expected, rtol=1e-6)


def layer(mixer):
    return lambda: mixer(2, 2, 2, 2, rngs=nnx.Rngs(0))


def network(model, **settings):
    return lambda: model(2, 2, rngs=nnx.Rngs(0), **settings)


ON_MEASURES = {
    **{name: layer(mixer) for name, mixer in families.ON_MEASURES.items()},
    "attention": layer(MeasureAttention),
    "linear": layer(LinearAttention),
    "transformer": network(MeasureTransformer, depth=2),
    "set transformer": network(SetTransformer, depth=1, width=4, heads=1),
    "deep sets": network(DeepSets),
    "sum pooling": network(PooledMLP, pooling="sum", hidden_dim=4),
    "max pooling": network(PooledMLP, pooling="max", hidden_dim=4),
    "gamma": lambda: partial(gamma, a=np.ones(2), b=0.5, c=1.0, v=1.0),
    "center": targets.Center,
    "whiten": targets.Whiten,
    "ridge": targets.Ridge,
    "maximum": targets.Maximum,
    "score": targets.Score,
}


def on_sequences(n):
    return {name: layer(mixer) for name, mixer in families.positional(n).items()} | {
        "equivariant": lambda: targets.Equivariant(patterns.cyclic(n, 1)),
    }


# Short and long contexts are summed in different ways.
LONG = ["performer", "linear", "deep sets", "longformer"]
CASES = [(name, 12) for name in ON_MEASURES | on_sequences(12)] + [(name, 70) for name in LONG]


@pytest.mark.parametrize(("name", "n"), CASES)
def test_no_map_is_changed_by_a_later_token_or_by_padding(name, n):
    f = jax.jit(partial((ON_MEASURES | on_sequences(n))[name]()))
    points, weights = np.random.default_rng(0).uniform(-1, 1, (n, 2)), np.ones(n)
    if name in ON_MEASURES:
        weights[3] = 0
    mu = Measure(points, weights, np.arange(n))
    changed = (weights == 0) | (np.arange(n) >= n - 3)
    expected = f(mu)[~changed]
    assert np.isfinite(expected).all()
    for value in [*NOT_FINITE, 1e30]:
        out = f(mu.replace(points=mu.points.at[changed].set(value)))
        np.testing.assert_allclose(out[~changed], expected, atol=1e-5)
        if np.isnan(value):
            assert np.isnan(out[-3:]).all()


def test_a_token_outside_the_pattern_is_hidden():
    n, pattern = 8, patterns.longformer(8, 1)
    mu = Measure(np.ones((n, 2)))
    mu = mu.replace(points=mu.points.at[0].set(jnp.nan))
    for f in (layer(partial(SparseAttention, pattern=pattern))(), targets.Equivariant(pattern)):
        np.testing.assert_array_equal(np.isnan(jax.jit(partial(f))(mu)).any(1), np.arange(n) < 2)


@pytest.mark.parametrize("method", METHODS)
def test_attention_keeps_weights_that_float32_cannot_hold(method):
    n = 2000
    q, k, v = np.random.default_rng(0).normal(size=(3, n, 1, 1))
    arguments = 0.9 ** np.arange(n)[::-1], np.arange(n), np.arange(n)
    np.testing.assert_allclose(attend(q, k, np.ones_like(v), *arguments, method), 1, atol=1e-5)
    expected = reference.attend(q, k, v, *arguments)
    np.testing.assert_allclose(attend(q, k, v, *arguments, method), expected, atol=1e-4)


def test_a_measure_refuses_to_lose_mass_that_a_query_needs():
    points, times = np.zeros((3, 1)), np.arange(3)
    for weights in ([1e-60, 1, 1], np.float32([1e-40, 1, 1]), [1e-37, 1e-39, 1]):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            Measure(points, weights, times)
        Measure(points, weights)
        Measure(points, weights, times[::-1])
        Measure(points, weights, 0 * times)
        traced = jax.jit(lambda times, weights=weights: Measure(points, weights, times).points)
        assert np.isnan(traced(times)).all()
        assert np.isfinite(traced(times[::-1])).all()
    with pytest.raises(ValueError, match="round to 0"):
        Measure(np.zeros((2, 2, 1)), [[1, 1], [1e-60, 1e-60]])
    with pytest.raises(ValueError, match="shares of the sum"):
        Measure(points, [1e-30, 1, 1e30], times).normalized()


@pytest.mark.parametrize(("name", "n"), [(name, n) for name, n in CASES if name in ON_MEASURES])
def test_early_answers_survive_a_far_heavier_future(name, n):
    f = jax.jit(partial(ON_MEASURES[name]()))
    rng, early = np.random.default_rng(0), np.arange(n) < n // 2
    points, weights = rng.uniform(-1, 1, (n, 2)), rng.uniform(0.5, 1, n)
    expected = f(Measure(points, weights, np.arange(n)))[early]
    out = f(Measure(points, weights * np.where(early, 1e-30, 1e20), np.arange(n)))
    np.testing.assert_allclose(out[early], expected, atol=1e-4)
    assert np.isfinite(out).all()
