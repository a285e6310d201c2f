import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

from uat_jax import Measure, stack, wasserstein

from .reference import context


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
