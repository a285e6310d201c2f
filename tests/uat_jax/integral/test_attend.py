import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.test_util import check_grads

from tests import reference
from uat_jax import attend
from uat_jax.integral import blocked, scalar, streaming

every_method = pytest.mark.parametrize("method", ["dense", "blocked", "fused", "scalar"])


def inputs(seed, m=5, n=7, heads=2, k=1, dv=2):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape) for shape in ((m, heads, k), (n, heads, k), (n, heads, dv))]


@jax.jit(static_argnums=0)
def both_passes(method, g, q, k, v, weights, query_times=None, key_times=None):
    out, pull = jax.vjp(lambda *a: attend(*a, query_times, key_times, method), q, k, v, weights)
    return out, *pull(g)


def problem(seed, m, n, k, masked, scale=1, kind="plain", clock="ties"):
    """A cotangent and arguments that float32 holds exactly."""
    rng = np.random.default_rng(seed)
    q, keys, v = inputs(seed, m, n, k=k)
    q, weights = scale * q, np.exp(rng.normal(size=n)) * (rng.random(n) < 0.8)
    keys[weights == 0] = 1e30
    if kind == "query outlier":
        q[m // 2] = 100
    elif kind == "key outlier":
        keys[n // 2] = -100
    elif kind == "constant":
        q[:], keys[weights > 0] = 0.75, -1.5
    elif kind == "offset":
        q += 5
    elif kind == "rising":
        keys = np.where(weights[:, None, None] > 0, np.sort(keys % 4, axis=0), keys)
    times = {
        "ties": (rng.integers(-2, n // 3, m), rng.integers(0, n // 3, n)),
        "sorted": (np.arange(m), np.arange(n)),
        "shuffled": (rng.permutation(m), rng.permutation(n)),
        "equal": (np.zeros(m, int), np.zeros(n, int)),
    }[clock]
    floats = rng.normal(size=(m, 2, 2)), q, keys, v, weights
    return *(a.astype(np.float32).astype(float) for a in floats), *(times if masked else ())


def assert_close(found, expected, tolerance):
    for a, b in zip(found, expected, strict=True):
        # A gradient that cancels to 0 is held to the size of its terms, which is 1.
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * max(np.abs(b).max(), 1))


KINDS = ["plain", "query outlier", "key outlier", "constant", "offset", "rising"]
CLOCKS = ["ties", "sorted", "shuffled", "equal"]
situations = {
    "seed": st.integers(0, 2**31),
    "kind": st.sampled_from(KINDS),
    "clock": st.sampled_from(CLOCKS),
}
# Lengths that are no multiple of a chunk or a block.
shapes = pytest.mark.parametrize(
    ("method", "m", "n", "k"),
    [
        ("dense", 37, 41, 3),
        ("blocked", 531, 1043, 3),
        ("fused", 531, 1043, 3),
        ("scalar", 1043, 1043, 1),
        ("auto", 531, 701, 1),
    ],
)


@pytest.mark.parametrize("masked", [False, True])
@shapes
@settings(max_examples=15)
@given(scale=st.sampled_from([0, 1, 6, 100]), **situations)
def test_float64_values_and_gradients_equal_numpy(
    x64, method, m, n, k, masked, seed, scale, kind, clock
):
    arguments = problem(seed, m, n, k, masked, scale, kind, clock)
    assert_close(both_passes(method, *arguments), reference.both_passes(*arguments), 1e-11)


@pytest.mark.parametrize("masked", [False, True])
@shapes
def test_float32_is_as_good_as_its_scores(method, m, n, k, masked):
    for seed, (kind, scale) in enumerate(itertools.product(KINDS, (1, 6, 1, 6))):
        arguments = problem(seed, m, n, k, masked, scale, kind, CLOCKS[(seed + seed // 4) % 4])
        q, keys, weights = arguments[1], arguments[2], arguments[4]
        # Rounding a score s changes its weight by ε|s|, in any method.
        largest = np.abs(q).max() * np.abs(keys[weights > 0]).max()
        tolerance = max(1e-5, 2 * np.finfo(np.float32).eps * largest)
        found, expected = (
            list(both_passes(method, *arguments)),
            list(reference.both_passes(*arguments)),
        )
        # The gradient in q cancels where attention is peaked, and loses a bit more in any method.
        assert_close([found.pop(1)], [expected.pop(1)], 2 * tolerance)
        assert_close(found, expected, tolerance)


@pytest.mark.parametrize(("masked", "size"), [(False, 2), (True, 1)])
def test_a_lone_long_head_is_shared_between_threads_without_loss(masked, size):
    for seed, (kind, scale) in enumerate([("plain", 0.1), ("plain", 2), ("rising", 3)]):
        g, q, k, v, *others = problem(seed, 701, 4099, 1, masked, scale, kind)
        arguments = g[:, :1, :size], q[:, :1], k[:, :1], v[:, :1, :size], *others
        assert_close(both_passes("scalar", *arguments), reference.both_passes(*arguments), 1e-5)


@pytest.mark.parametrize("masked", [False, True])
def test_the_scalar_method_is_as_good_without_its_c_kernel(masked, monkeypatch):
    monkeypatch.setattr(streaming, "takes", lambda _: False)
    # No other test has this shape, so nothing that was traced with the kernel is used again.
    test_float32_is_as_good_as_its_scores("scalar", 1045, 1045, 1, masked)


def test_the_reference_agrees_with_itself_and_with_finite_differences(x64):
    g, *arguments = problem(0, 5, 7, 3, masked=True, clock="shuffled")
    np.testing.assert_allclose(
        reference.both_passes(g, *arguments)[0], reference.attend(*arguments)
    )
    f = jax.jit(lambda *a: attend(*a, *arguments[4:]))
    check_grads(f, (*inputs(0, k=3), np.linspace(0.5, 2, 7)), 2)


@pytest.mark.parametrize("method", ["blocked", "fused", "scalar"])
def test_vmap_and_scan_give_what_each_context_gives_alone(method):
    # More contexts than one group holds, and one whose spread sends its group to the fallback.
    problems = [problem(i, 600, 600, 1, True, scale=1 + 200 * (i == 1)) for i in range(8)]
    stacked = [np.stack(arrays) for arrays in zip(*problems, strict=True)]

    def total(q, *others):
        def row(_, arguments):
            g, *arguments = arguments
            out = jax.vmap(lambda *a: attend(*a, method=method))(*arguments)
            return None, (g * out).sum()

        return jax.lax.scan(row, None, [a[None] for a in (others[0], q, *others[1:])])[1].sum()

    found = jax.jit(jax.grad(total))(stacked[1], stacked[0], *stacked[2:])
    assert_close(found, [reference.both_passes(*p)[1] for p in problems], 1e-4)


@pytest.mark.parametrize("method", ["blocked", "scalar"])
def test_a_jacobian_with_shared_keys_equals_the_dense_one(x64, method):
    q, k, v = inputs(0)

    def jacobian(method):
        f = jax.vmap(lambda q, k: attend(q, k, v, method=method), (0, None))
        return jax.jit(jax.jacrev(f, (0, 1)))(np.stack([q, 2 * q]), k)

    assert_close(jacobian(method), jacobian("dense"), 1e-12)


@every_method
def test_hidden_keys_change_nothing_and_early_queries_get_zero(method):
    m, n = 50, 70
    for hidden_by, size in [("weight", 1e4), ("weight", 3e38), ("time", 1e4)]:
        (q, k, v), weights, key_times = inputs(0, m, n), np.ones(n), np.zeros(n)
        k[0], v[0], query_times = size, size, np.r_[-1.0, np.zeros(m - 1)]
        weights[0], key_times[0] = (0, 0) if hidden_by == "weight" else (1, 1)
        out, dq, *others = both_passes(
            method, 1 + 0 * v[1:51], q, k, v, weights, query_times, key_times
        )
        np.testing.assert_array_equal(out[0], 0)
        np.testing.assert_allclose(out[1:], reference.attend(q[1:], k[1:], v[1:]), atol=2e-6)
        assert np.isfinite(dq).all()
        for gradient in others:
            assert np.isfinite(gradient).all()
            np.testing.assert_array_equal(gradient[0], 0)
    for array in both_passes(method, v[1:51], q, k, v, 0 * weights, query_times, key_times):
        np.testing.assert_array_equal(array, 0)


@every_method
def test_a_nan_stays_in_its_own_row_and_a_huge_query_stays_finite(method):
    q, k, v = inputs(0, 50, 70)
    expected = reference.attend(q, k, v)[1:]
    for value in (np.nan, 1e30):
        q[0] = value
        found = attend(q, k, v, method=method)
        np.testing.assert_array_equal(np.isfinite(found[0]), np.isfinite(value))
        np.testing.assert_allclose(found[1:], expected, atol=2e-6)


@pytest.mark.parametrize(
    ("scale", "kind", "expanded"),
    [(1, "plain", True), (6, "plain", True), (1, "query outlier", True), (1000, "plain", False)],
)
def test_the_series_is_used_until_the_spread_is_too_large(scale, kind, expanded):
    _, q, k, v, weights = problem(0, 2000, 2000, 1, False, scale, kind)
    q, k, v = (jnp.asarray(a, float).swapaxes(0, 1) for a in (q, np.where(k > 1e9, 0, k + 1e3), v))
    log_weights = jnp.log(jnp.stack([weights] * 2))
    kept = jax.jit(scalar.forward)(scalar.Heads(q, k, v, log_weights, None, None))[1]
    assert kept.expanded.tolist() == [expanded] * 2


def test_blocks_that_the_mask_hides_are_never_read():
    # Times 0, 1, ...: the first block of queries would meet NaN if it read the last keys.
    q, k, v = inputs(0, 1024, 1024, k=4)
    v[512:], times = np.nan, np.arange(1024)
    assert blocked._block(1024) == 512
    assert np.isfinite(attend(q, k, v, None, times, times, "blocked")[:512]).all()


@pytest.mark.parametrize("masked", [False, True])
def test_a_long_context_stays_accurate(masked):
    n = 2**17 + 3
    g, q, k, v, *others = problem(0, n, n, 1, masked, scale=3, clock="sorted")
    rows = np.r_[0, 1, 40, np.random.default_rng(0).integers(0, n, 12), n - 1]
    g[np.setdiff1d(np.arange(n), rows)] = 0
    out, dq, *of_keys = both_passes("auto", g, q, k, v + 3, *others)
    times = (others[1][rows], others[2]) if masked else ()
    expected = reference.both_passes(g[rows], q[rows], k, v + 3, others[0], *times)
    assert_close((out[rows], dq[rows], *of_keys), expected, 1e-4)


@pytest.mark.parametrize(("method", "k"), [("blocked", 4), ("fused", 4), ("scalar", 1)])
def test_memory_is_linear_in_the_tokens(method, k):
    def temporary_bytes(n):
        arguments = problem(0, n, n, k, masked=True)
        return both_passes.lower(method, *arguments).compile().memory_analysis().temp_size_in_bytes

    small, large = temporary_bytes(2**13), temporary_bytes(2**15)
    assert large < 5 * small
    assert large < 2**30 / 4  # One head's scores would take 2**32.


@every_method
def test_half_precision_is_summed_in_float32(method):
    q, k, v = (jnp.asarray(a, jnp.bfloat16) for a in inputs(0, n=2000))
    found = attend(q, k, v + 1, method=method)
    assert found.dtype == jnp.bfloat16
    np.testing.assert_allclose(found.astype(float), reference.attend(q, k, v + 1), rtol=2**-8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "fast"}, "Choose from"),
        ({"method": "scalar"}, "keys of size 1"),
        ({"weights": -np.ones(7)}, "non-negative"),
        ({"weights": np.ones(5)}, r"shape \(7,\)"),
        ({"key_times": np.ones(7)}, "both or neither"),
        ({"v": np.ones((6, 2, 2))}, r"v \[n, H, dv\]"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        attend(**(dict(zip("qkv", inputs(0, k=3), strict=True)) | change))


@pytest.mark.parametrize("method", ["auto", "dense", "blocked", "fused", "scalar", "sharded"])
def test_values_of_size_0_give_outputs_of_size_0(method):
    q, k, v = inputs(0, dv=0)
    times = np.arange(5), np.arange(7)
    out, *gradients = both_passes(method, v[:5], q, k, v, np.ones(7), *times)
    assert out.shape == (5, 2, 0)
    assert not any(gradient.any() for gradient in gradients)
