import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment, linprog
from scipy.spatial.distance import cdist

from tests.reference import context
from uat_jax import Measure, stack, wasserstein


def linear_program(x, a, y, b, p):
    x, a, y, b = x[a > 0], a[a > 0], y[b > 0], b[b > 0]
    distances = cdist(x, y)
    marginals = np.vstack(
        [np.kron(np.eye(len(a)), np.ones(len(b))), np.kron(np.ones(len(a)), np.eye(len(b)))]
    )
    masses = np.r_[a / a.sum(), b / b.sum()]
    # The solver's tolerance is absolute, so it gets costs that span [0, 1].
    cost = (distances**p).ravel()
    plan = linprog((cost - cost.min()) / np.ptp(cost), A_eq=marginals, b_eq=masses).x
    return (plan @ cost) ** (1 / p)


def clouds(seed, d, offset=0.0, scale=1.0, apart=0.0, dtype=np.float64):
    (x, a, _), (y, b, _) = context(seed, 23, d), context(seed + 1, 17, d)
    x[a == 0] = 1e6
    x, y = (scale * (z + offset) for z in (x, y + apart))
    return [z.astype(dtype).astype(float) for z in (x, 7 * a, y, b)]


situations = given(
    seed=st.integers(0, 2**31),
    offset=st.sampled_from([0, 1e4]),
    scale=st.sampled_from([1e-6, 1, 1e6]),
    apart=st.sampled_from([0, 0.3, 50]),
)
orders = pytest.mark.parametrize(("d", "p"), [(1, 2), (2, 1), (2, 2), (4, 3)])


@orders
@situations
def test_exact_equals_the_linear_program(x64, d, p, seed, offset, scale, apart):
    x, a, y, b = clouds(seed, d, offset, scale, apart)
    found = wasserstein(Measure(x, a), Measure(y, b), p)
    assert (found.method, bool(found.converged)) == ("exact", True)
    np.testing.assert_allclose(found.value, linear_program(x, a, y, b, p), rtol=1e-9)


@orders
@situations
def test_sinkhorn_is_within_5_percent_in_float32(d, p, seed, offset, scale, apart):
    x, a, y, b = clouds(seed, d, offset, scale, apart, np.float32)
    found = wasserstein(Measure(x, a), Measure(y, b), p, "sinkhorn")
    assert found.converged
    np.testing.assert_allclose(found.value, linear_program(x, a, y, b, p), rtol=0.05)


@pytest.mark.parametrize("p", [1, 2])
def test_sliced_is_exact_on_a_line(x64, p):
    x, a, y, b = clouds(0, 1, offset=1e4)
    found = wasserstein(Measure(x, a), Measure(y, b), p, "sliced")
    np.testing.assert_allclose(found.value, linear_program(x, a, y, b, p), rtol=1e-8)


@pytest.mark.parametrize(
    ("method", "expected", "tolerance"),
    [("auto", 5, 1e-6), ("exact", 5, 1e-6), ("sinkhorn", 5, 1e-6), ("sliced", 5 / 2**0.5, 0.05)],
)
def test_two_diracs(method, expected, tolerance):
    found = wasserstein(Measure([[0, 0]]), Measure([[3, 4]]), method=method)
    np.testing.assert_allclose(found.value, expected, rtol=tolerance)


@pytest.mark.parametrize("method", ["exact", "sinkhorn", "sliced"])
@pytest.mark.parametrize("n", [1, 23])
def test_a_cloud_is_at_0_from_itself(method, n):
    mu = Measure(*context(0, n))
    found = wasserstein(mu, mu, method=method)
    assert found.converged
    assert found.value >= 0
    assert found.value**2 < np.finfo(np.float32).eps / 10  # The solvers round the square.


@pytest.mark.parametrize("method", ["exact", "sinkhorn"])
def test_a_solver_that_is_stopped_early_says_so(method):
    x, a, y, b = clouds(0, 2)
    assert not wasserstein(Measure(x, a), Measure(y, b), 2, method, max_iterations=2).converged


@pytest.mark.parametrize("method", ["sinkhorn", "sliced"])
def test_gradients_are_finite_with_padding_and_match_differences(x64, method):
    x, a, y, b = clouds(0, 2)
    mu, nu = Measure(x, a), Measure(y, b)
    distance = jax.jit(jax.value_and_grad(lambda mu, nu: wasserstein(mu, nu, 2, method).value))
    slope = distance(mu, nu)[1]
    assert np.isfinite(slope.points).all()
    assert not slope.weights[a == 0].any()
    for name in ("points", "weights"):
        g = getattr(slope, name)
        step = 1e-3 * g / np.linalg.norm(g)
        up, down = (mu.replace(**{name: getattr(mu, name) + s * step}) for s in (1, -1))
        change = distance(up, nu)[0] - distance(down, nu)[0]
        np.testing.assert_allclose(change, 2 * (g * step).sum(), rtol=0.03)
    assert np.isfinite(distance(nu, nu)[1].points).all()


def test_exact_works_under_jit_and_vmap_and_refuses_a_gradient():
    batch = stack([Measure([[0, 0]]), Measure([[3, 0], [3, 8]])])
    nu = Measure([[3, 4]])
    found = jax.jit(jax.vmap(lambda mu: wasserstein(mu, nu)))(batch)
    np.testing.assert_allclose(found.value, [5, 4], rtol=1e-6)
    with pytest.raises(TypeError, match="sinkhorn"):
        jax.grad(lambda mu: wasserstein(mu, nu).value)(nu)


def test_bad_arguments_are_refused():
    mu = Measure([[0, 0]])
    for arguments, message in [
        ((Measure([[0]]),), "shapes"),
        ((Measure([[0, 0]], [0]),), "no mass"),
        ((mu, 0.5), "at least 1"),
        ((mu, 2, "emd"), "Choose from"),
    ]:
        with pytest.raises(ValueError, match=message):
            wasserstein(mu, *arguments)


def assignment(x, y, p):
    """W_p of two uniform clouds, solved again at the scale of each plan's longest move."""
    distances = cdist(x, y)
    longest, scale = distances.max(), np.inf
    while 0 < longest < scale:
        scale = longest
        cost = np.minimum(distances / scale, 1e6 ** (1 / p)) ** p
        moves = distances[linear_sum_assignment(cost)]
        longest = moves.max()
    return longest and longest * np.mean((moves / longest) ** p) ** (1 / p)


@settings(max_examples=300)
@given(
    seed=st.integers(0, 2**31),
    d=st.sampled_from([1, 2, 5]),
    p=st.sampled_from([1, 1.5, 2, 3, 20, 200]),
    scale=st.sampled_from([1e-30, 1, 1e30]),
    outlier=st.sampled_from([0, 1e3, 1e7, 1e30]),
    noise=st.sampled_from([0, 1e-7, 1e-2, 1]),
    weighted=st.booleans(),
)
def test_exact_is_proved_and_equals_the_assignment(
    x64, seed, d, p, scale, outlier, noise, weighted
):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (20, d))
    counts = rng.integers(1, 4, 20) if weighted else np.ones(20, int)
    x[0] += outlier
    # The second cloud splits each atom into as many as it weighs.
    split = x.repeat(counts, 0)
    y = split.copy()
    y[counts[0] :] += noise * rng.normal(size=y[counts[0] :].shape)
    found = wasserstein(Measure(scale * x, counts), Measure(scale * rng.permutation(y)), p)
    assert found.converged
    np.testing.assert_allclose(found.value, assignment(scale * split, scale * y, p), rtol=1e-7)


@pytest.mark.parametrize("d", [1, 2])
def test_exact_counts_a_light_atom_that_has_far_to_go(x64, d):
    far = np.eye(d)[:1] * [[0], [1e12]]
    found = wasserstein(Measure(far, [1, 1e-20]), Measure(far[:1]))
    assert found.converged
    np.testing.assert_allclose(found.value, 100, rtol=1e-7)


def hard_clouds():
    """Clouds at which a small error in a cost or a mass is a large one in the distance."""
    (x, y), ones = np.random.default_rng(0).uniform(-1, 1, (2, 20, 2)), np.ones(20)
    first, half = np.arange(20) == 0, np.arange(20) < 10
    for far in (10, 1e3, 1e7):
        yield *(np.where(first[:, None], far, z) for z in (x, y)), ones
    for weight in (1e-3, 1e-7):
        yield np.where(first[:, None], 1e4, x), y, np.where(first, weight, 1)
    for far, excess in [(6, 2e-3), (15, 1e-3), (15, 2e-4)]:
        yield x + far * half[:, None], y + far * half[:, None], ones + excess * half
    yield x, x + 1e-3 * y, ones


@pytest.mark.parametrize("p", [2, 3, 200])
@pytest.mark.parametrize(("method", "d"), [("sinkhorn", 2), ("sliced", 1)])
def test_an_approximation_is_within_5_percent_or_says_that_it_is_not(method, d, p):
    for x, y, weights in hard_clouds():
        mu, nu = Measure(x[:, :d], weights), Measure(y[:, :d])
        exact = wasserstein(mu, nu, p, "exact")
        assert exact.converged
        for pair in ((mu, nu), (nu, mu)):
            found = wasserstein(*pair, p, method, max_iterations=1000)
            if found.converged:
                np.testing.assert_allclose(found.value, exact.value, rtol=0.05)


def test_sliced_holds_at_a_large_p_and_beside_an_outlier():
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 20, 1))
    x[0] = y[0] = 1e3
    found = wasserstein(Measure(x), Measure(y), 200, "sliced")
    assert found.converged
    np.testing.assert_allclose(found.value, assignment(x, y, 200), rtol=1e-5)


@pytest.mark.parametrize("method", ["sinkhorn", "sliced"])
def test_a_cloud_is_at_0_from_itself_reordered_and_padded(method):
    x, weights, _ = context(0, 17)
    found = wasserstein(Measure(x, weights).padded(23), Measure(x[::-1], weights[::-1]), 2, method)
    assert found.converged
    assert found.value == 0
