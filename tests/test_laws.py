"""The laws, over every map that the configs can name."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from experiments import components, sweep
from uat_jax import Measure, MeasureAttention, causal, compose, gamma, law_violations, targets

from .reference import context


def configured(group, name):
    settings = getattr(sweep.expand([f"{group}={name}"])[0], group)
    if "depth" in settings:
        settings["depth"] = 2
    return components.build(group, settings, d=2, d_out=2, rngs=nnx.Rngs(0))


MAPS = {
    f"{group}={name}": partial(configured, group, name)
    for group in ("model", "target")
    for name in sweep.options(group)
    if name != "custom"
} | {
    "attention": lambda: MeasureAttention(2, 2, 3, 2, rngs=nnx.Rngs(0)),
    "gamma": lambda: partial(gamma, a=[1.0, -2.0], b=0.5, c=1.0, v=2.0),
    "composition": lambda: compose(MeasureAttention(2, rngs=nnx.Rngs(0)), targets.Standardize()),
}


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("name", MAPS)
def test_every_map_obeys_the_laws(x64, name, timed):
    f = MAPS[name]()
    if getattr(f, "breaks", ()):
        pytest.skip("breaks a law by design, and has tests of its own")
    gaps = law_violations(f, Measure(*context(0, timed=timed)))
    assert len(gaps) == 7 + 2 * timed
    assert {law: gap for law, gap in gaps.items() if gap > 1e-9} == {}


@pytest.mark.parametrize("name", MAPS)
def test_float32_survives_a_dirac_far_padding_and_an_early_query(name):
    f = MAPS[name]()
    mu = Measure([[0.5, 0.5], [0.5, 0.5], [3e38, -3e38]], [1, 2, 0], [1.0, 2.0, 0.0])
    x, t = jnp.array([[0.1, 0.2], [0.5, 0.5], [1.0, -1.0]]), jnp.array([0.5, 1.0, 5.0])

    def total(mu, x):
        y = f(mu, x, t)
        return y.sum(), y

    slopes, y = jax.jit(jax.grad(total, (0, 1), has_aux=True))(mu, x)
    assert y.dtype == jnp.float32
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((slopes, y)))
    assert slopes[0].weights[2] == 0


def honest(mu, x, t):
    return targets.Center()(mu, x, t)


BROKEN = {
    "order": lambda mu, x, t: x + mu.points[0],
    "padding": lambda mu, x, t: x + mu.points.max(0),
    "splitting": lambda mu, x, t: x * (mu.probabilities**2).sum(),
    "scale": lambda mu, x, t: x * mu.weights.sum(),
    "queries": lambda mu, x, t: x - x.mean(0),
    "gradients": lambda mu, x, t: x + jnp.sqrt(mu.weights).sum() * 0,
    "future": lambda mu, x, t: honest(mu.spatial(), x, None),
    "clock": lambda mu, x, t: x * t[:, None],
}


@pytest.mark.parametrize("law", [*BROKEN, "atoms"])
def test_the_check_finds_a_broken_law(law):
    def f(mu, x=None, t=None):
        if x is None:
            return mu.points if law == "atoms" else BROKEN[law](mu, mu.points, mu.times)
        return BROKEN.get(law, honest)(mu, x, t)

    assert law_violations(f, Measure(*context(0, timed=True)))[law] > 1e-2


def test_a_causal_version_that_ignores_the_weights_breaks_a_law():
    f = causal(lambda mu, x: x - mu.points.mean(0))
    assert law_violations(f, Measure(*context(0, timed=True)))["padding"] > 1e-2
