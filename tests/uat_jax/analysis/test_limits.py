"""Floors, and the conditions of Theorem 2."""

import jax
import numpy as np
import pytest
from flax import nnx

from tests.reference import context
from uat_jax import Measure, MeasureTransformer, WithTime, causality_violations, targets
from uat_jax.analysis import floor, twins


def floors(f):
    pairs = twins(1, 4, masked=True)
    batch = jax.tree.map(lambda *a: np.stack(a), *pairs.values())
    return dict(zip(pairs, np.asarray(jax.jit(lambda b: floor(b.answers(f)))(batch)), strict=True))


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (targets.TokenCount(scale=2), 0.75),
        (targets.MeanTime(), 1 / 8),
        (targets.LookAhead(), 3 / 4),
        (targets.Split(), 1),
    ],
)
def test_the_floors_in_closed_form(target, expected):
    assert floors(target)[target.breaks[0]] == pytest.approx(expected)


def test_a_transformer_tells_no_twins_apart_unless_it_has_the_time(x64):
    assert max(floors(MeasureTransformer(1, 1, 2, rngs=nnx.Rngs(0))).values()) < 1e-14
    found = floors(WithTime(MeasureTransformer(2, 1, 2, rngs=nnx.Rngs(0))))
    assert found.pop("clock") > 1e-2
    assert max(found.values()) < 1e-14


@pytest.mark.parametrize(
    ("f", "broken"),
    [
        (targets.Standardize(), []),
        (targets.MeanTime(), []),
        (targets.LookAhead(), ["causality"]),
        (lambda mu, x, t: x * t[:, None], ["identifiability"]),
    ],
)
def test_causality_and_identifiability(f, broken):
    gaps = causality_violations(f, Measure(*context(0, timed=True)))
    assert [name for name, gap in gaps.items() if gap > 1e-5] == broken


def test_the_conditions_need_times():
    with pytest.raises(ValueError, match="two or more times"):
        causality_violations(targets.Center(), Measure(*context(0)))
