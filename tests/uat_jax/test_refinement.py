from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree

from tests import families, reference
from tests.moves import move_to
from uat_jax import Measure, MeasureTransformer, contexts, refine, targets
from uat_jax.errors import ArgumentError
from uat_jax.refinement import Pace, gauss_newton, grow, least_squares, schedule, spread
from uat_jax.refinement.preconditioner import Preconditioner

KEY = jax.random.key(0)


def test_a_fit_with_residuals_left_agrees_with_scipy(x64):
    x = np.linspace(0, 4, 40)
    y = 2.5 * np.exp(-1.3 * x) + 0.5 + 0.1 * np.random.default_rng(0).normal(size=40)

    def residual(p, xy):
        return p[0] * jnp.exp(-p[1] * xy[0]) + p[2] - xy[1]

    tight = dict.fromkeys(["xtol", "ftol", "gtol"], 1e-15)
    expected = scipy.optimize.least_squares(
        lambda p: p[0] * np.exp(-p[1] * x) + p[2] - y, np.ones(3), method="lm", **tight
    ).x
    np.testing.assert_allclose(least_squares(residual, np.ones(3), (x, y)), expected, rtol=1e-7)


@jax.jit
def linear_step(state, rows, y, pace):
    return gauss_newton.step(state, rows @ state.position - y, rows, pace, 0.0)


@pytest.mark.parametrize(("n", "p"), [(4, 9), (9, 4)])
@given(seed=st.integers(0, 2**31), damping=st.floats(1e-3, 10), momentum=st.floats(0, 1))
def test_a_step_minimises_its_damped_objective(x64, n, p, seed, damping, momentum):
    rng = np.random.default_rng(seed)
    rows, y, position, velocity = (rng.normal(size=shape) for shape in ((n, p), n, p, p))
    r = rows @ position - y
    root = np.sqrt(n * damping * (r**2).mean())
    system = np.vstack([rows, root * np.eye(p)]), np.concatenate([-r, root * momentum * velocity])
    state = gauss_newton.State(position, velocity, np.zeros(()))
    found = linear_step(state, rows, y, Pace(damping, momentum, np.inf))
    np.testing.assert_allclose(found.position - position, np.linalg.lstsq(*system)[0], atol=1e-9)

    short = linear_step(state, rows, y, Pace(damping, momentum, 1e-4)).velocity
    np.testing.assert_allclose(short, 1e-4 * found.velocity / np.linalg.norm(found.velocity))


def test_marquardts_damping_grows_with_each_column(x64):
    rng = np.random.default_rng(0)
    rows, y = rng.normal(size=(4, 9)) * 10.0 ** np.arange(-4, 5), rng.normal(size=4)
    roots = np.sqrt(4 * (0.05 * (y**2).mean() + 0.1 * (rows**2).mean(0)))
    expected = np.linalg.lstsq(np.vstack([rows, np.diag(roots)]), np.append(y, np.zeros(9)))[0]
    pace = Pace(0.05, longest_step=np.inf, marquardt=0.1)
    found = linear_step(gauss_newton.State.at(jnp.zeros(9)), rows, y, pace)
    np.testing.assert_allclose(found.position, expected, rtol=1e-6)


def test_a_preconditioned_step_is_damped_in_the_given_coordinates(x64):
    rng = np.random.default_rng(0)
    rows, y, change = rng.normal(size=(4, 9)), rng.normal(size=4), rng.normal(size=(9, 9))
    root = np.sqrt(4 * 0.05 * (y**2).mean())
    system = np.vstack([rows, root * np.linalg.inv(change.T)]), np.append(y, np.zeros(9))
    state, pace = gauss_newton.State.at(jnp.zeros(9)), Pace(0.05, longest_step=np.inf)
    found = gauss_newton.step(state, -y, jnp.asarray(rows), pace, 0.0, partial(jnp.dot, change))
    np.testing.assert_allclose(found.position, np.linalg.lstsq(*system)[0], atol=1e-9)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_the_preconditioner_is_shampoos(shape):
    rng = np.random.default_rng(0)
    gradients = rng.normal(size=(64, *shape)) * np.exp(rng.normal(size=shape))
    units = gradients / np.linalg.norm(gradients, axis=(1, 2), keepdims=True)

    def root(covariance):
        size = len(covariance)
        shifted = covariance * size / np.trace(covariance) + 1e-3 * np.eye(size)
        power = scipy.linalg.fractional_matrix_power(shifted, -0.25)
        return power * np.sqrt(size) / np.linalg.norm(power)

    left, right = root((units @ units.mT).sum(0)), root((units.mT @ units).sum(0))
    expected = left @ gradients[0] @ right
    preconditioner, rows = Preconditioner(np.zeros(shape)), jnp.asarray(gradients.reshape(64, -1))
    found = preconditioner.apply(preconditioner.update(preconditioner.init(), rows), rows[0])
    np.testing.assert_allclose(np.sort(found), np.sort(expected, None), atol=1e-4)


@given(steps=st.integers(100, 10**6), starts=st.integers(1, 40))
def test_the_legs_share_the_steps_and_halve_the_starts(steps, starts):
    legs = schedule.legs(steps, starts)
    fields = [leg.starts for leg in legs]
    assert sum(leg.starts * leg.steps for leg in legs) == pytest.approx(steps, abs=sum(fields))
    assert (fields[0], fields[-1]) == (starts, 1)
    assert all(after == -(-before // 2) for before, after in pairwise(fields))


def test_the_best_starts_go_on_and_one_that_stalls_turns_cautious():
    errors = np.array([[1, 1, 1e-3], [0.5, 0.9, 1e-3], [0.1, 0.9, 1e-4]])
    assert schedule.entrants(schedule.legs(5000, 3), ["trained", "0", "1"], errors) == [
        {0: "fine", 1: "bold", 2: "fine"},
        {0: "bold", 2: "cautious"},
        {2: "fine"},
    ]


@pytest.mark.parametrize(
    ("steps", "errors", "has_ended"),
    [
        (5000, [1e-6], True),  # at rounding
        (5000, [1, 1, 1], True),
        (50, [1, 1, 1], False),  # Its legs were too short to tell.
        (5000, [1, 1], False),
        (5000, [1, 1, 0.9], False),
        (5000, [1, 0.9, 0.9], False),
        (5000, [1, 0.5, 0.2, 0.1], True),  # No leg is left.
    ],
)
def test_a_refinement_ends_early_only_on_evidence(steps, errors, has_ended):
    assert (
        schedule.has_ended(schedule.legs(steps, 1), ["0"], np.array(errors)[:, None], 1e-7)
        == has_ended
    )


def test_a_grown_model_that_is_stuck_tries_every_pace():
    legs, errors = schedule.legs(5000, 1), np.ones((3, 1))
    assert not schedule.has_ended(legs, ["grown"], errors, 1e-7)
    assert [leg[0] for leg in schedule.entrants(legs, ["grown"], errors)] == [
        "fine",
        "bold",
        "cautious",
    ]


def test_weight_decay_finds_the_least_norm_among_exact_fits(x64):
    rng = np.random.default_rng(0)
    rows, y, start = rng.normal(size=(3, 8)), rng.normal(size=3), rng.normal(size=8)

    def fit(decay):
        pace = Pace(weight_decay=decay)
        return least_squares(lambda p, xy: xy[0] @ p - xy[1], start, (rows, y), pace=pace)

    np.testing.assert_allclose(fit(0.01), np.linalg.lstsq(rows, y)[0], atol=1e-8)
    nearest = start + np.linalg.lstsq(rows, y - rows @ start)[0]
    np.testing.assert_allclose(fit(0.0), nearest, atol=1e-8)


def test_an_example_that_is_not_finite_is_left_out(x64):
    y = np.array([1.0, np.nan, 3.0, np.inf])
    assert least_squares(lambda mean, y: mean - y, 0.0, y, steps=300) == pytest.approx(2)


X = np.linspace(0, 1, 20)


@pytest.mark.parametrize(
    ("residual", "start", "expected"),
    [
        (lambda p, x: jnp.sqrt(p) * x - 0.1 * x, 0.5, 0.01),
        (lambda p, x: jnp.log(p) * x + 6 * x, 0.5, np.exp(-6)),
        (lambda p, x: jnp.exp(1j * p * x) - jnp.exp(-0.7j * x), 0.2, -0.7),
        (lambda p, x: p * x - 2.5 * x, 1, 2.5),
        (lambda p, x: (p[0] * p[1] - 2.5) * x + p[1] - 2, (np.int32(1), 1.0), (1.25, 2)),
    ],
    ids=["square root", "logarithm", "complex", "integer", "integer and float"],
)
def test_least_squares_finds_the_known_fit(x64, residual, start, expected):
    np.testing.assert_allclose(least_squares(residual, start, X), expected, rtol=1e-6)


def test_least_squares_refuses_a_start_that_it_cannot_use(x64):
    def fit(start):
        return least_squares(lambda p, x: jnp.sqrt(p) - x, start, X, steps=2)

    with pytest.raises(ValueError, match="No residual is finite"):
        fit(-1.0)
    assert np.isnan(jax.jit(fit)(-1.0))
    with pytest.raises(ValueError, match="must be real"):
        fit(1j)


def test_an_exact_fit_stays_put(x64):
    assert least_squares(lambda p, x: p * x - 2 * x, 2.0, np.arange(3.0), steps=5) == 2


def rmse(f, g, n=16):
    batch = jax.vmap(partial(contexts.Generated(), n=n))(jax.random.split(jax.random.key(9), 256))
    return float(
        jax.jit(lambda: jnp.sqrt(((jax.vmap(f)(batch) - jax.vmap(g)(batch)) ** 2).mean()))()
    )


def small(seed, depth=1, **options):
    return MeasureTransformer(1, 1, depth, mlp_dim=4, rngs=nnx.Rngs(seed), **options)


def shaken(model, size):
    graph, params = nnx.split(model)
    position, unravel = ravel_pytree(params)
    noise = np.random.default_rng(0).normal(size=position.shape)
    return nnx.merge(graph, unravel(position + size * noise))


@pytest.mark.slow
def test_a_student_reaches_its_teacher(x64):
    teacher = small(0, depth=2)
    student = shaken(teacher, 0.01)
    assert rmse(student, teacher) > 1e-3
    assert rmse(refine(student, teacher, contexts.Generated(), key=KEY), teacher) < 1e-8


def test_steps_that_do_harm_leave_the_model_as_it_was(x64, monkeypatch):
    move_to(monkeypatch, lambda position: position + 0.1)
    teacher = small(0)
    student = shaken(teacher, 1e-6)
    refined = refine(student, teacher, contexts.Generated(), key=KEY, steps=200)
    assert jax.tree.all(jax.tree.map(np.array_equal, nnx.state(refined), nnx.state(student)))


class Line(nnx.Module):
    def __init__(self, offset, slope):
        self.weights = nnx.Param(jnp.array([offset, slope]))

    def __call__(self, mu, x=None, t=None):
        return self.weights[0] + self.weights[1] * (mu.points if x is None else x)


@pytest.mark.parametrize(("slope", "is_kept"), [(0.05, True), (0.2, False)])
def test_compiled_weights_are_not_traded_for_a_larger_worst_error(x64, monkeypatch, slope, is_kept):
    def near_zero(key, n):  # There either slope errs far less than the offset of 0.1.
        return Measure(0.01 * jax.random.normal(key, (n, 1)))

    move_to(monkeypatch, lambda _: np.array([0, slope]))
    options = {"key": KEY, "n": 2, "steps": 5, "domain_share": 0.5, "compiled": True}
    refined = refine(Line(0.1, 0.0), Line(0.0, 0.0), near_zero, **options)
    assert refined.weights[...].tolist() == ([0, slope] if is_kept else [0.1, 0])


def test_the_best_start_goes_on_and_float32_stays():
    teacher, sample = small(0), contexts.Generated()
    starts = [small(2), shaken(teacher, 1e-3)]
    refined = refine(small(1), teacher, sample, key=KEY, steps=200, starts=starts, domain_share=0.5)
    assert rmse(refined, teacher) < 1e-4
    assert {leaf.dtype for leaf in jax.tree.leaves(nnx.state(refined))} == {np.dtype("float32")}
    with pytest.raises(ArgumentError, match="kind and size"):
        refine(small(1), teacher, sample, key=KEY, starts=[small(0, depth=2)])


def test_least_squares_refuses_float32():
    with pytest.raises(ArgumentError, match="enable_x64"):
        least_squares(lambda p, x: p - x, 0.0, np.ones(2))


@pytest.mark.parametrize(
    "options", [{}, {"layer_norm": True, "extra_mlps": 1}, {"mixer": families.ON_MEASURES["rbf"]}]
)
def test_a_grown_model_is_the_same_map_and_its_new_blocks_can_learn(options):
    trained, deeper = small(0, **options), small(1, depth=3, **options)
    grown, mu = grow(trained, deeper), Measure(*reference.context(0, d=1, timed=True))
    np.testing.assert_allclose(jax.jit(grown)(mu), jax.jit(trained)(mu), atol=1e-6)
    slopes = nnx.jit(nnx.grad(lambda model: model(mu).sum()))(grown)["blocks"][2]
    assert np.abs(slopes["attention"]["out"][...]).max() > 0
    assert np.abs(deeper.blocks[2].attention.out[...]).min() > 0  # The argument is untouched.


@pytest.mark.parametrize(
    ("deeper", "message"),
    [
        (partial(small, 0), "Swap"),
        (partial(small, 0, 3, width=5), "nothing but"),
        (partial(small, 0, 3, activation="tanh"), "nothing but"),
        (targets.Center, "Only a MeasureTransformer"),
    ],
)
def test_only_the_depth_can_grow(deeper, message):
    with pytest.raises(ArgumentError, match=message):
        grow(small(0, depth=2), deeper())


def test_a_spread_start_bends_more_and_attends_evenly():
    model = MeasureTransformer(1, 1, 1, rngs=nnx.Rngs(0))
    new = spread(model, nnx.Rngs(1))

    def bend(model):
        x = jnp.linspace(-1, 1, 3)[:, None] * jnp.ones((1, 4))
        hidden = jax.nn.silu(model.blocks[0].mlp.layers[0](x))
        return np.abs(np.diff(hidden, 2, axis=0)).mean()

    def sharpness(model):
        attention = model.blocks[0].attention
        return np.linalg.norm(attention.query[...]) * np.linalg.norm(attention.key[...])

    assert bend(new) > 1.5 * bend(model)
    assert sharpness(new) < sharpness(model) / 100
