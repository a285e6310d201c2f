import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from jax.extend.core import subjaxprs

from tests import reference
from tests.families import KERNELS, ON_MEASURES, formula, laplace, positional, quick_compiler  # noqa: F401
from uat_jax import Measure, MeasureAttention, MeasureTransformer, check_pattern, law_violations
from uat_jax.attention import (
    KernelAttention,
    SparseAttention,
    kernels,
    pairwise,
    patterns,
    with_positions,
)
from uat_jax.laws import LAWS
from uat_jax.layers.experts import MixtureOfExperts

pytestmark = pytest.mark.usefixtures("quick_compiler")

N = 7
POSITIONAL = positional(N)
POINTS = np.random.default_rng(0).uniform(-1, 1, (N, 2))
TIMES = np.array([3.0, 0, 5, 1, 3, 6, 2])


def build(factory, **settings):
    return factory(2, 2, 2, 2, rngs=nnx.Rngs(0), **settings)


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", ON_MEASURES)
def test_a_kernel_family_equals_numpy(x64, name):
    layer, weights = build(ON_MEASURES[name]), np.array([1.0, 2, 0, 0.5, 3, 1, 1])
    x, t = POINTS[:4] + 0.3, np.array([-1.0, 3, 0.5, 9])
    mu = Measure(POINTS, weights, TIMES)
    plain, masked = jax.jit(lambda mu: (layer(mu.spatial()), layer(mu, x, t)))(mu)
    close(plain, formula(name, layer, POINTS, np.tile(weights, (N, 1)), POINTS))
    close(masked, formula(name, layer, POINTS, weights * (t[:, None] >= TIMES), x))


@pytest.mark.parametrize("name", POSITIONAL)
def test_a_positional_family_equals_numpy(x64, name):
    layer = build(POSITIONAL[name])
    both = jax.jit(lambda mu: (layer(mu.spatial()), layer(mu)))
    plain, masked = both(Measure(POINTS, times=TIMES))
    close(plain, formula(name, layer, POINTS, np.ones((N, N)), POINTS))
    close(masked, formula(name, layer, POINTS, TIMES[:, None] >= TIMES, POINTS))
    assert np.isnan(both(Measure(POINTS, np.arange(N), TIMES))).all()  # Traced, so not refused.


def test_a_mask_with_a_hub_and_empty_rows_equals_numpy(x64):
    rng = np.random.default_rng(0)
    mask, y = rng.random((99, 99)) < 0.03, rng.uniform(-1, 1, (99, 2))
    mask[7], mask[3], times = True, False, rng.integers(20, size=99)
    layer = build(SparseAttention, pattern=mask)
    assert {len(rows) > 64 for rows, _ in layer.pattern.tables} == {False, True}
    np.testing.assert_array_equal(layer.mask, mask)
    found = jax.jit(layer)(Measure(y, times=times))
    close(found, formula("mask", layer, y, times[:, None] >= times, y))


@pytest.mark.parametrize("name", ["custom", "performer", "linformer"])
def test_long_contexts_in_chunks_equal_numpy(x64, monkeypatch, name):
    n, rng = 71, np.random.default_rng(0)
    monkeypatch.setattr(pairwise, "_PAIRS_AT_ONCE", 30 * n)
    layer = build((ON_MEASURES | positional(n))[name])
    y, times = rng.uniform(-1, 1, (n, 2)), rng.integers(20, size=n)
    weights = np.ones(n) if layer.breaks else rng.integers(3, size=n) * (times > 4)
    found = jax.jit(layer)(Measure(y, weights, times))
    close(found, formula(name, layer, y, weights * (times[:, None] >= times), y))


def test_the_kernel_families_obey_the_laws(x64):
    # One of each way to integrate. The other kernels differ only in their formula.
    names = ("rbf", "performer", "custom", "skyformer", "nystrom", "bias")
    layers = [build(ON_MEASURES[name]) for name in names]

    def side_by_side(mu, x=None, t=None):  # One program compiles faster than five.
        return jnp.concatenate([layer(mu, x, t) for layer in layers], 1)

    gaps = law_violations(side_by_side, Measure(*reference.context(0, timed=True)), gradients=False)
    assert {law: gap for law, gap in gaps.items() if gap > 1e-9} == {}


@pytest.mark.parametrize(
    "name", ["rbf", "performer", "relu", "custom", "skyformer", "nystrom", "bias"]
)
def test_float32_survives_far_padding_a_huge_late_key_and_an_early_query(name):
    layer = build(ON_MEASURES[name])
    y = np.array([[0.5, -0.5], [0.2, 0.7], [3e38, -3e38], [1e4, -1e4]])
    mu = Measure(y, [1, 2, 0, 1], [1.0, 2.0, 0.0, 9.0])
    mu = mu.padded(70) if name == "performer" else mu  # Long enough to be cut into chunks.
    x, t = np.array([[0.1, 0.2], [0.5, 0.5], [1.0, -1.0]]), np.array([0.5, 1.0, 5.0])

    def total(mu, x):
        outputs = layer(mu, x, t)
        return outputs.sum(), outputs

    slopes, found = jax.jit(jax.grad(total, (0, 1), has_aux=True))(mu, x)
    assert found.dtype == jnp.float32
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slopes))
    assert not np.asarray(slopes[0].points)[2:].any()
    seen = np.array([[0.0, 0], [1, 0], [1, 2]])
    np.testing.assert_allclose(found, formula(name, layer, y[:2], seen, x), atol=1e-5)


@pytest.mark.parametrize("name", ["rbf", "performer", "polynomial"])
def test_scores_beyond_the_range_of_float32_still_average(name):
    layer, y = build(ON_MEASURES[name]), np.full((3, 2), 60.0, np.float32)
    expected = np.einsum("hdv,hve,ne->nd", layer.out[...], layer.value[...], y)
    np.testing.assert_allclose(jax.jit(layer.displacement)(Measure(y), -y), expected, rtol=1e-5)


def largest_array(jaxpr):
    sizes = [math.prod(v.aval.shape) for eqn in jaxpr.eqns for v in eqn.outvars]
    return max(sizes + [largest_array(inner) for inner in subjaxprs(jaxpr)], default=0)


@pytest.mark.parametrize("name", ["performer", "exp_sum", "relu", "nystrom", "bias", *POSITIONAL])
def test_the_linear_families_stay_linear(name, monkeypatch):
    n = 20_000
    monkeypatch.delattr(patterns.Pattern, "mask")
    graph, state = nnx.split(nnx.eval_shape(lambda: build((ON_MEASURES | positional(n))[name])))

    def total(state, mu):
        layer = nnx.merge(graph, state)
        return (layer(mu) + layer(mu.spatial())).sum()

    mu = Measure(np.zeros((n, 2)), np.ones(n), np.arange(n))
    assert n <= largest_array(jax.make_jaxpr(jax.grad(total))(state, mu).jaxpr) <= 50 * n


@given(st.integers(1, 12), st.integers(0, 13), st.integers(0, 3), st.integers(0, 9))
def test_the_patterns_are_their_definitions(n, window, links, seed):
    i, j = np.indices((n, n))
    hub = seed % n
    plain = (abs(i - j) <= window) | (i == hub) | (j == hub)
    np.testing.assert_array_equal(patterns.longformer(n, window, [hub]).mask, plain)
    np.testing.assert_array_equal(patterns.cyclic(n, window).mask, (j - i) % n <= window)
    ring = np.minimum((j - i) % n, (i - j) % n) <= window
    np.testing.assert_array_equal(patterns.dihedral(n, window).mask, ring)
    bird = patterns.bigbird(n, window, [hub], links, seed)
    assert (bird.mask >= plain).all()
    np.testing.assert_array_equal(bird.mask.sum(1), np.minimum(plain.sum(1) + links, n))
    assert {bird} == {patterns.bigbird(n, window, [hub], links, seed)}


@given(st.integers(2, 12), st.integers(1, 13))
def test_the_star_and_the_alternating_patterns_are_their_definitions(n, window):
    i, j = np.indices((n, n))
    ring = np.minimum((j - i) % (n - 1), (i - j) % (n - 1)) <= window
    np.testing.assert_array_equal(patterns.star(n, window).mask, ring | (np.maximum(i, j) == n - 1))
    strided, fixed = patterns.strided(n, window), patterns.fixed(n, window)
    expected = [abs(i - j) <= window, (i - j) % window == 0]
    np.testing.assert_array_equal([layer.mask for layer in strided], expected)
    expected = [i // window == j // window, (i == j) | (j % window == window - 1) | (j == n - 1)]
    np.testing.assert_array_equal([layer.mask for layer in fixed], expected)
    assert max(check_pattern(strided).hops, check_pattern(fixed).hops) <= 2


def test_a_positional_encoding_is_added_once_before_the_first_layer(x64):
    mixer = with_positions(ON_MEASURES["softmax"], N)
    model = MeasureTransformer(2, 1, 2, mixer=mixer, rngs=nnx.Rngs(0))
    first, second = (block.attention for block in model.blocks)
    y = reference.affine(model.lift, POINTS) + np.asarray(first.table[...])
    for layer, block in zip((first.mixer, second), model.blocks, strict=True):
        y = formula("softmax", layer, y, TIMES[:, None] >= TIMES, y)
        y = y + reference.mlp(block.mlp, y)
    close(jax.jit(model)(Measure(POINTS, times=TIMES)), reference.affine(model.readout, y))
    assert "order" in model.breaks
    with pytest.raises(ValueError, match="built for 7 tokens, but got 6"):
        model(Measure(POINTS[1:]))
    with pytest.raises(ValueError, match="set positions=7, not 5"):
        build(with_positions(POSITIONAL["cyclic"], 5), layer=0)


@pytest.mark.parametrize("name", ["cyclic", "convolution", "linformer", "sparse_bias"])
def test_positional_families_refuse_what_they_cannot_mean(name):
    layer = build(POSITIONAL[name])
    assert "order" in layer.breaks
    assert set(layer.breaks) < set(LAWS)
    with pytest.raises(ValueError, match="built for 7 tokens, but got 6"):
        layer(Measure(POINTS[1:]))
    with pytest.raises(ValueError, match="free query"):
        layer(Measure(POINTS), POINTS)
    with pytest.raises(ValueError, match="uneven weights"):
        layer(Measure(POINTS, np.arange(N)))


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (partial(SparseAttention, pattern=np.ones((3, 4), bool)), "must be square"),
        (partial(SparseAttention, pattern=np.full((3, 3), -np.inf)), "pass mask == 0"),
        (partial(SparseAttention, pattern=np.ones((2, 3, 3), bool)), "pass layer=i"),
        (partial(SparseAttention, pattern=[np.eye(2), np.eye(3)]), "one size"),
        (partial(KernelAttention, kernel=lambda x, y: x @ y), "negative.*Square it"),
        (partial(KernelAttention, kernel=lambda x, y: x @ x / (y @ y)), "NaN at x.*Guard"),
        (partial(KernelAttention, kernel=lambda x, y: np.exp(x @ y)), "Use jax.numpy"),
        (partial(KernelAttention, kernel=lambda x, y: jnp.exp(x * y)), "gives one number"),
    ],
)
def test_bad_masks_and_kernels_are_refused_even_in_an_abstract_build(factory, message):
    with pytest.raises(ValueError, match=message):
        nnx.eval_shape(lambda: build(factory))


def test_a_kernel_that_turns_negative_far_out_gives_nan():
    layer = build(KernelAttention, kernel=lambda x, y: 100 + x @ y)
    assert np.isnan(jax.jit(layer)(Measure(100 * POINTS))).any()


def test_fixed_things_are_static_and_equal_between_builds():
    def split(name):
        mixer = (ON_MEASURES | positional(N))[name]
        return nnx.split(
            nnx.eval_shape(lambda: MeasureTransformer(2, 1, 1, mixer=mixer, rngs=nnx.Rngs(0)))
        )

    for name in ("performer", "custom", "bigbird"):
        graph, state = split(name)
        assert len({graph, split(name)[0]}) == 1
        assert set(state["blocks"][0]["attention"]) == {"query", "key", "value", "out"}
    assert KERNELS["performer"][0] != kernels.Performer(5, seed=4)


def test_a_stack_of_masks_repeats_in_turn_and_mlps_follow(x64):
    stack = np.stack([patterns.cyclic(N).mask, patterns.longformer(N).mask])
    mixer = partial(SparseAttention, pattern=stack)
    model = MeasureTransformer(2, 1, 3, mixer=mixer, extra_mlps=2, rngs=nnx.Rngs(0))
    np.testing.assert_array_equal([b.attention.mask for b in model.blocks], stack[[0, 1, 0]])
    y = reference.affine(model.lift, POINTS)
    for block in model.blocks:
        y = formula("mask", block.attention, y, np.ones((N, N)), y)
        y = y + reference.mlp(block.mlp, y)
    for block in (model.tail[0], model.tail[1]):
        y = y + reference.mlp(block.mlp, y)
    close(jax.jit(model)(Measure(POINTS)), reference.affine(model.readout, y))
    assert model.breaks == model.blocks[0].attention.breaks


def test_a_long_sparse_transformer_is_scanned_and_still_refuses_weights(x64):
    mixer = partial(SparseAttention, pattern=patterns.dihedral(70), kernel=laplace)
    model = MeasureTransformer(2, 1, 2, mixer=mixer, layer_norm=True, experts=2, rngs=nnx.Rngs(0))
    mu = Measure(np.random.default_rng(0).uniform(-1, 1, (70, 2)))
    assert len(model._scanned()) == 1
    slopes = jax.jit(jax.grad(lambda y: model(mu.replace(points=y))[0, 0]))(mu.points)
    assert np.flatnonzero(np.asarray(slopes).any(1)).tolist() == [0, 1, 2, 68, 69]
    with pytest.raises(ValueError, match="uneven weights"):
        model(Measure(mu.points, np.arange(70)))


def test_new_settings_leave_the_other_initial_weights_alone(x64):
    def weights(**settings):
        state = nnx.state(MeasureTransformer(2, 1, 2, rngs=nnx.Rngs(0), **settings))
        return {path: leaf[...] for path, leaf in nnx.to_flat_state(state)}

    plain = weights()
    for other in (weights(mixer=MeasureAttention), weights(mixer=ON_MEASURES["rbf"], extra_mlps=1)):
        for path, expected in plain.items():
            np.testing.assert_array_equal(other[path], expected)
    with pytest.raises(TypeError, match="Pass its class"):
        weights(mixer=build(MeasureAttention))
    with pytest.raises(ValueError, match="leave it out"):
        weights(mixer=ON_MEASURES["rbf"], method="dense")


@pytest.mark.parametrize("active", [1, 3])
def test_a_mixture_of_experts_equals_numpy(x64, active):
    layer = MixtureOfExperts((2, 4, 2), "silu", 3, active, rngs=nnx.Rngs(0))
    gates = np.exp(reference.affine(layer.gate, POINTS))
    gates = gates / gates.sum(1, keepdims=True) * (gates >= np.sort(gates)[:, [-active]])
    expected = sum(gates[:, [e]] * reference.mlp(f, POINTS) for e, f in enumerate(layer.experts))
    close(jax.jit(layer)(POINTS), expected)
