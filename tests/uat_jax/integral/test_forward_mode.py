import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given, settings

from tests import families, reference
from tests.tiers import exhaustive
from uat_jax import Measure, MeasureTransformer, attend

from .test_attend import assert_close, both_passes, inputs, problem, situations


@jax.jit(static_argnums=0)
def tangents(method, directions, g, q, k, v, weights, *times):
    """The derivatives of attention, and of its gradients, along the directions."""
    point = q, k, v, weights
    first = jax.jvp(lambda *a: attend(*a, *times, method=method), point, directions)[1]
    second = jax.jvp(lambda *a: both_passes(method, g, *a, *times), point, directions)[1]
    return first, *second[1:]


def directions_at(seed, g, q, k, v, weights, *times):
    rng = np.random.default_rng(seed)
    *others, last = (rng.normal(size=a.shape) for a in (q, k, v, weights))
    return *others, last * weights  # A weight of 0 stays 0.


def differences(directions, g, *arguments):
    def at(step):
        moved = [a + step * d for a, d in zip(arguments, directions, strict=False)]
        return reference.both_passes(g, *moved, *arguments[4:])

    return [(a - b) / 2e-6 for a, b in zip(at(1e-6), at(-1e-6), strict=True)]


@pytest.mark.parametrize(
    ("method", "n", "k", "masked"),
    [("blocked", 531, 3, True), ("scalar", 700, 1, True), exhaustive("scalar", 700, 1, False)],
)
@settings(max_examples=12)
@given(**situations)
def test_tangents_equal_finite_differences(x64, method, n, k, masked, seed, kind, clock):
    arguments = problem(seed, n, n, k, masked, kind=kind, clock=clock)
    directions = directions_at(seed, *arguments)
    found = tangents(method, directions, *arguments)
    assert_close(found, differences(directions, *arguments), 1e-6)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("method", "k"), [("fused", 3), ("scalar", 1)])
@settings(max_examples=12)
@given(**situations)
def test_tangents_keep_their_digits_in_float32(method, k, seed, kind, clock):
    arguments = problem(seed, 700, 700, k, True, kind=kind, clock=clock)
    directions = directions_at(seed, *arguments)
    found = tangents(method, directions, *arguments)
    assert_close(found[:1], differences(directions, *arguments)[:1], 1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("method", "k"), [("blocked", 2), ("auto", 2), ("auto", 1)])
def test_a_tangent_takes_memory_linear_in_the_tokens(method, k):
    @jax.jit
    def tangent(q, k, v, weights, *times):
        point = q, k, v, weights
        return jax.jvp(lambda *a: attend(*a, *times, method=method), point, point)[1]

    def temporary_bytes(n):
        program = tangent.lower(*problem(0, n, n, k, masked=True)[1:]).compile()
        return program.memory_analysis().temp_size_in_bytes

    small, large = temporary_bytes(2**13), temporary_bytes(2**15)
    assert large < 5 * small
    assert large < 2**30 / 4  # One head's scores would take 2**32.


def moved(model, mu):
    """The model's outputs, as a function of a shift and a stretch of the context."""
    return lambda z: model(mu.replace(points=z[0] + z[1] * mu.points))


def test_jacobians_and_hessians_of_a_transformer_equal_those_of_dense(x64):
    mu = Measure(*reference.context(0, 70, d=1, timed=True))

    def derivatives(method):
        f = moved(MeasureTransformer(1, 1, 1, method=method, rngs=nnx.Rngs(0)), mu)

        def loss(z):
            return (f(z) ** 2).mean()

        orders = jax.jacfwd(f), jax.hessian(loss), jax.jacfwd(jax.jacfwd(loss))
        return jax.jit(lambda z: [order(z) for order in orders])(jnp.array([0.1, 0.9]))

    assert_close(derivatives("auto"), derivatives("dense"), 1e-10)


@pytest.mark.parametrize("name", [*families.ON_MEASURES, *families.positional(70)])
def test_every_family_has_forward_mode(x64, name):
    family = (families.ON_MEASURES | families.positional(70))[name]
    model = MeasureTransformer(1, 1, 1, mixer=family, rngs=nnx.Rngs(0))
    f = moved(model, Measure(reference.context(0, 70, d=1)[0]))
    z, direction = np.array([0.1, 0.9]), np.array([0.6, -0.8])
    along = jax.jit(lambda z: jax.jvp(f, (z,), (direction,)))
    above, below = (along(z + step * direction)[0] for step in (1e-6, -1e-6))
    assert_close([along(z)[1]], [(above - below) / 2e-6], 1e-6)


def test_a_linearization_serves_both_modes_under_vmap():
    q, k, v = (np.float32(a) for a in inputs(0, 70, 70, k=2))

    def both(method):
        def of_context(q):
            push = jax.linearize(lambda q: attend(q, k, v, method=method), q)[1]
            return push(k), *jax.linear_transpose(push, q)(v)

        return jax.jit(jax.vmap(of_context))(np.stack([q, -q]))

    assert_close(both("auto"), both("dense"), 1e-5)
