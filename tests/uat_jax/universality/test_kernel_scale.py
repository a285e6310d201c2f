"""No verdict depends on a factor on a kernel's arguments, or on its value."""

import json
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.families import quick_compiler  # noqa: F401
from uat_jax.attention import KernelAttention, SparseAttention, kernels, patterns
from uat_jax.universality import (
    check_distinguishability,
    check_equivariance,
    check_feedforward,
    check_kernel,
)

pytestmark = pytest.mark.usefixtures("quick_compiler")


def square(x, y):
    return ((x - y) ** 2).sum()


# log κ, and whether it meets the condition. The comments give log κ(x, tu) − log κ(x, tv).
LOG_KERNELS = {
    # At v = −u, it tends to 2⟨x, u⟩/‖u‖.
    "laplace": (lambda x, y: -(square(x, y) ** 0.5), False),
    # t²(‖v‖² − ‖u‖²) + 2t⟨x, u − v⟩
    "gaussian": (lambda x, y: -square(x, y), True),
    # At v = −u, it grows as √t.
    "power 1.5": (lambda x, y: -(square(x, y) ** 0.75), True),
    # t⟨x, u − v⟩
    "exp dot": (lambda x, y: x @ y, True),
    # At v = −u, it is 0.
    "polynomial": (lambda x, y: 3 * jnp.log1p((x @ y) ** 2), False),
    # It tends to log(‖v‖²/‖u‖²).
    "cauchy": (lambda x, y: -jnp.log1p(square(x, y)), False),
    # At v = 2u, it is −log 2, where it is defined.
    "relu": (lambda x, y: jnp.log(jax.nn.relu(x) @ jax.nn.relu(y)), False),
    # It tends to 0.
    "gaussian with a floor": (lambda x, y: jnp.logaddexp(-square(x, y), -30), False),
}


def scaled(log_kernel, scale, factor=1.0, is_log=False):
    if is_log:
        return kernels.Custom(
            lambda x, y: log_kernel(scale * x, scale * y) + np.log(factor), is_log=True
        )
    return lambda x, y: factor * jnp.exp(log_kernel(scale * x, scale * y))


@pytest.mark.parametrize("name", LOG_KERNELS)
@settings(max_examples=6)
@given(
    exponent=st.floats(-6, 6),
    factor=st.sampled_from([1e-200, 1.0, 1e200]),
    d=st.sampled_from([1, 2, 16, 64]),
    is_log=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_the_verdict_is_that_of_the_closed_form(name, exponent, factor, d, is_log, seed):
    log_kernel, expected = LOG_KERNELS[name]
    report = check_kernel(scaled(log_kernel, 10**exponent, factor, is_log), d, seed=seed)
    assert (report.met, bool(report), report.undecided) == (expected, expected, False)


def test_underflow_is_neither_a_limit_nor_a_zero():
    laplace = check_kernel(lambda x, y: jnp.exp(-10 * jnp.linalg.norm(x - y)), 16)
    assert not laplace
    assert "the ratio does not diverge" in str(laplace)
    np.testing.assert_array_equal(laplace.witness.first, -laplace.witness.second)
    assert check_kernel(lambda x, y: jnp.exp(-200 * square(x, y)))


@pytest.mark.parametrize("gamma", [1e-60, 1e-12, 1e12, 1e60])
def test_the_built_in_kernels_at_any_width(gamma):
    assert check_kernel(kernels.RBF(gamma))
    assert check_kernel(kernels.Polynomial(base=kernels.RBF(gamma)))


def test_what_float64_cannot_follow_is_undecided_and_the_remedy_decides_it():
    def log_kernel(x, y):  # Gaussian until long after it underflows, and then Laplace.
        return -square(x, y) / (1e4 + (1e8 + square(x, y)) ** 0.5)

    report = check_kernel(scaled(log_kernel, 1))
    assert (bool(report), report.undecided, report.witness) == (False, True, None)
    assert json.loads(json.dumps(report.as_dict()))["verdict"] == "undecided"
    assert "is_log=True" in str(report)
    assert "not met" not in str(report)

    report = check_kernel(scaled(log_kernel, 1, is_log=True))
    assert (bool(report), report.undecided) == (False, False)


def test_underflow_at_the_origin_is_not_called_a_zero():
    def log_kernel(x, y):
        return -square(x, y + 40)

    assert check_kernel(scaled(log_kernel, 1)).undecided
    assert check_kernel(scaled(log_kernel, 1, is_log=True))


@pytest.mark.parametrize("factor", [1e-200, 1.0])
def test_a_kernel_that_is_cut_off_is_zero(factor):
    def log_kernel(x, y):
        return jnp.where(square(x, y) < 9, -square(x, y), -jnp.inf)

    assert "the kernel is 0" in str(check_kernel(scaled(log_kernel, 1e4, factor)))


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_trials_follow_the_kernels_scale(scale):
    dense = partial(KernelAttention, kernel=kernels.RBF(scale**2))
    assert check_distinguishability(dense, max_layers=1).gap > 1e-5
    assert check_equivariance(dense, layers=1)
    laplace = scaled(LOG_KERNELS["laplace"][0], scale)
    ring = partial(SparseAttention, pattern=patterns.dihedral(5), kernel=laplace)
    assert check_distinguishability(ring, max_layers=2).layers == 2


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_a_factor_on_an_activation_changes_nothing(factor):
    assert check_feedforward(lambda z: factor * jnp.tanh(z))
    assert not check_feedforward(lambda z: factor * z**3).lipschitz
