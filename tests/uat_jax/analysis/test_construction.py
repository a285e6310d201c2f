"""The proof of Theorem 1, as a program."""

import jax
import numpy as np
import pytest
from flax import nnx

from tests import reference
from uat_jax import Measure, MeasureTransformer, wasserstein
from uat_jax.analysis import SumOfProducts, compile_products, fit_products, recover_measure


def random_products(seed, d, d_out, terms, factors):
    rng = np.random.default_rng(seed)
    shape = terms, factors, d_out
    return SumOfProducts(rng.normal(size=(*shape, d)), *rng.normal(size=(3, *shape)))


def in_numpy(products, mu, x, t):
    a, b, c, v = products
    u_x, u_y = (np.einsum("nd,...d->n...", z, a) + b for z in (x, np.asarray(mu.points)))
    seen = np.asarray(mu.weights) * (
        np.ones((len(x), 1)) if t is None else np.asarray(mu.times) <= t[:, None]
    )
    kernel = seen[..., None, None, None] * np.exp(c * u_x[:, None] * u_y)
    return (u_x + v * (kernel * u_y).sum(1) / kernel.sum(1)).prod(2).sum(1)


@pytest.mark.parametrize(
    ("d", "d_out", "terms", "factors", "timed"),
    [(2, 1, 2, 3, True), (2, 3, 2, 2, False), (2, 2, 2, 1, True)],
)
def test_the_compiled_transformer_is_its_sum_of_products(x64, d, d_out, terms, factors, timed):
    products, mu = (
        random_products(0, d, d_out, terms, factors),
        Measure(*reference.context(0, timed=timed)),
    )
    x = np.random.default_rng(1).uniform(-1, 1, (4, d))
    t = np.quantile(mu.times, [0.4, 0.6, 0.8, 1]) if timed else None
    model, expected = compile_products(products), in_numpy(products, mu, x, t)

    assert type(model) is MeasureTransformer
    assert (model.width, model.depth) == (d + 3 * d_out, terms * factors)
    assert {block.attention.query.shape for block in model.blocks} == {(d_out, 1, model.width)}
    answer = jax.jit(lambda f: f(mu, x, t))
    np.testing.assert_allclose(answer(products), expected, rtol=1e-11)

    def gap(model):
        return np.abs(answer(model) - expected).max() / np.abs(expected).max()

    assert gap(model) < 1e-6
    if factors > 1:  # Only the product is approximate, and to second order.
        coarse, fine = (gap(compile_products(products, scale=scale)) for scale in (1e-2, 1e-3))
        assert coarse / fine == pytest.approx(100, rel=0.01)


def test_spare_units_change_nothing_and_can_learn(x64):
    products, mu = random_products(0, 2, 1, 1, 2), Measure(*reference.context(0))
    model = compile_products(products, model=MeasureTransformer(2, 1, 2, rngs=nnx.Rngs(0)))
    slopes, y = jax.jit(jax.grad(lambda f: (f(mu).sum(), f(mu, mu.points)), has_aux=True))(model)
    np.testing.assert_allclose(y, in_numpy(products, mu, np.asarray(mu.points), None), atol=1e-6)
    assert np.all(slopes.blocks[-1].mlp.layers[1].kernel[6:, -1] != 0)


@pytest.mark.parametrize(
    "change", [{"activation": "relu"}, {"mlp_dim": 5}, {"width": 4}, {"layer_norm": True}]
)
def test_a_transformer_without_room_is_refused(change):
    model = nnx.eval_shape(lambda: MeasureTransformer(2, 1, 1, rngs=nnx.Rngs(0), **change))
    with pytest.raises(ValueError, match="The construction needs"):
        compile_products(random_products(0, 2, 1, 1, 1), model=model)


def test_a_scale_that_float32_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="jax_enable_x64"):
        compile_products(random_products(0, 1, 1, 1, 2))


def test_the_fit_finds_a_sum_of_products_again(x64):
    rng, truth = np.random.default_rng(0), random_products(3, 1, 2, 1, 2)
    mu, x = Measure(rng.uniform(-1, 1, (64, 3, 1))), rng.uniform(-1, 1, (64, 4, 1))
    y = np.stack(
        [
            in_numpy(truth, Measure(p), q, None)
            for p, q in zip(np.asarray(mu.points), x, strict=True)
        ]
    )
    start = jax.tree.map(lambda a: a + 0.2 * rng.normal(size=a.shape), truth)
    found, error = fit_products(start, mu, x, None, y, np.ones((64, 4)), 40)
    again = np.stack(
        [
            in_numpy(jax.device_get(found), Measure(p), q, None)
            for p, q in zip(np.asarray(mu.points), x, strict=True)
        ]
    )
    assert error == pytest.approx(np.linalg.norm(again - y) / np.linalg.norm(y))
    assert error < 1e-3


@pytest.mark.parametrize("d", [1, 2])
def test_a_measure_is_recovered_from_its_transform(x64, d):
    rng = np.random.default_rng(d)
    points, weights = rng.uniform(-1, 1, (3, d)), rng.dirichlet([4] * 3)
    a, c = rng.normal(size=(2 * d, d)), np.linspace(-6, 6, 13)
    u = (a @ points.T)[:, None]
    kernel = weights * np.exp(c[:, None] * u)
    found, residual = recover_measure(a, c, (kernel * u).sum(-1) / kernel.sum(-1), 3)
    assert residual < 1e-9
    assert wasserstein(found, Measure(points, weights), p=1).value < 1e-6
