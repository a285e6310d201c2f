import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads

from uat_jax import attend

from . import reference


def inputs(seed, m=5, n=7, heads=2, k=3, dv=2):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape) for shape in ((m, heads, k), (n, heads, k), (n, heads, dv))]


def gradients(*arguments, **times):
    return jax.grad(lambda *a: (attend(*a, **times) ** 2).sum(), (0, 1, 2, 3))(*arguments)


@given(
    seed=st.integers(0, 2**31),
    weights=st.lists(st.sampled_from([0, 1e-9, 0.3, 1, 1e6]), min_size=7, max_size=7),
    times=st.none() | st.lists(st.integers(0, 4), min_size=12, max_size=12),
    scale=st.sampled_from([0, 1, 30]),
)
def test_attend_equals_numpy(x64, seed, weights, times, scale):
    q, k, v = inputs(seed)
    arguments = (scale * q, k, v, np.array(weights), *((times[:5], times[5:]) if times else ()))
    np.testing.assert_allclose(attend(*arguments), reference.attend(*arguments), atol=1e-12)


def test_gradients_equal_finite_differences(x64):
    times = {"query_times": np.arange(5), "key_times": np.array([3, 0, 1, 1, 9, 2, 4])}
    arguments = (*inputs(0), np.linspace(0.5, 2, 7))
    check_grads(jax.jit(lambda *a: attend(*a, **times)), arguments, 1, modes=["rev"])


def test_a_query_before_every_key_gets_zero():
    arguments = (*inputs(0), np.ones(7))
    times = {"query_times": np.array([-1, 0, 3, -5, 9]), "key_times": np.arange(7)}
    np.testing.assert_array_equal(attend(*arguments, **times)[np.array([0, 3])], 0)
    assert all(np.isfinite(g).all() for g in gradients(*arguments, **times))


@pytest.mark.parametrize(("hidden_by", "size"), [("weight", 1e4), ("weight", 3e38), ("time", 1e4)])
def test_a_hidden_key_with_a_huge_score_changes_nothing(hidden_by, size):
    q, k, v = inputs(0)
    k[0], v[0], weights, key_times = size, size, np.ones(7), np.zeros(7)
    if hidden_by == "weight":
        weights[0] = 0
    else:
        key_times[0] = 1
    times = {"query_times": np.zeros(5), "key_times": key_times}
    expected = reference.attend(q, k[1:], v[1:])
    np.testing.assert_allclose(attend(q, k, v, weights, **times), expected, atol=1e-6)
    dq, *others = gradients(q, k, v, weights, **times)
    assert np.isfinite(dq).all()
    for gradient in others:
        assert np.isfinite(gradient).all()
        np.testing.assert_array_equal(gradient[0], 0)


def test_half_precision_is_summed_in_float32():
    q, k, v = (jnp.asarray(a, jnp.bfloat16) for a in inputs(0, n=2000))
    found = attend(q, k, v + 1)
    assert found.dtype == jnp.bfloat16
    np.testing.assert_allclose(found.astype(float), reference.attend(q, k, v + 1), rtol=2**-8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "fast"}, "Choose from"),
        ({"weights": -np.ones(7)}, "non-negative"),
        ({"weights": np.ones(5)}, r"shape \(7,\)"),
        ({"key_times": np.ones(7)}, "both or neither"),
        ({"v": np.ones((6, 2, 2))}, r"v \[n, H, dv\]"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        attend(**(dict(zip("qkv", inputs(0), strict=True)) | change))
