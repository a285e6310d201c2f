import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from tests.reference import context
from uat_jax import Measure, MeasureTransformer, attend, stack

MINUTES = 1_700_000_000 + 60 * np.arange(4)


def test_weights_default_to_uniform():
    mu = Measure([[0, 1], [2, 3]])
    assert mu.points.dtype == jnp.float32
    assert mu.times is None
    np.testing.assert_array_equal(mu.weights, [0.5, 0.5])


def test_float64_stays_float64(x64):
    mu = Measure(*context(0, timed=True))
    assert {leaf.dtype for leaf in jax.tree.leaves(mu)} == {np.dtype("float64")}
    assert MeasureTransformer(2, 1, 1, rngs=nnx.Rngs(0))(mu).dtype == np.float64


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": np.zeros(3)}, r"\[n, d\]"),
        ({"points": np.zeros((0, 2))}, "n, d >= 1"),
        ({"points": [[0.0], [np.nan]]}, r"points\[1, 0\]"),
        ({"weights": [1, -1]}, r"weights\[1\] is -1"),
        ({"weights": [1, np.inf]}, "finite"),
        ({"weights": [1e-60, 1e-60]}, "rounds to 0"),
        ({"weights": [1, 1, 1]}, "one entry per atom"),
        ({"times": [0, np.nan]}, "NaN"),
        ({"times": MINUTES[:2].astype(float)}, "equal in float32"),
        ({"times": 1000 * MINUTES[:2]}, "equal in float32"),
    ],
)
def test_bad_measures_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Measure(**({"points": np.zeros((2, 1))} | arguments))


def test_integer_timestamps_stay_distinct():
    mu = Measure(np.arange(4.0)[:, None], times=MINUTES)
    np.testing.assert_array_equal(mu.until(MINUTES[1]).weights, [0.5, 0.5, 0, 0])


def test_a_query_time_that_would_merge_with_a_key_time_is_refused():
    ones = np.ones((1, 1, 1))
    with pytest.raises(ValueError, match="equal in float32"):
        attend(ones, ones, ones, query_times=[1.7e9], key_times=[1.7e9 + 60])


def test_the_masked_measure_includes_ties_and_is_normalised():
    mu = Measure(np.zeros((4, 1)), [1, 3, 4, 2], [0.1, 0.0, 0.7, 0.1])
    np.testing.assert_allclose(mu.until(0.1).weights, np.array([1, 3, 0, 2]) / 6, rtol=1e-6)
    np.testing.assert_array_equal(mu.until(-1.0).weights, 0)


@pytest.mark.parametrize("timed", [False, True])
def test_contexts_of_3_and_7_tokens_in_a_batch_give_what_they_give_alone(x64, timed):
    model = MeasureTransformer(2, 1, 2, rngs=nnx.Rngs(0))
    measures = [Measure(*context(n, n, timed=timed)) for n in (3, 7)]
    together = jax.jit(jax.vmap(model))(stack(measures))
    for mu, found in zip(measures, together, strict=True):
        np.testing.assert_allclose(found[: mu.n], jax.jit(model)(mu), atol=1e-12)
