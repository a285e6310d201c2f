"""`check_pattern` and groups, against brute force."""

import json
import math
from itertools import count, permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.families import ring_with_hub
from uat_jax.attention.patterns import bigbird, cyclic, dihedral, longformer
from uat_jax.universality import Group, check_pattern


def closure(n, generators):
    found = frontier = {tuple(range(n))}
    while frontier := {tuple(g[i] for i in h) for h in frontier for g in generators} - found:
        found = found | frontier
    return found


def brute_hops(stack):
    n = stack.shape[1]
    reach = np.eye(n, dtype=bool)
    for m in range(n * len(stack)):
        reach = reach | stack[m % len(stack)] @ reach
        if reach.all():
            return m + 1
    return None


def brute_layers(stack, group):
    """Runs the most informative attention there is, on every ordering of n distinct tokens."""
    inputs = list(permutations(range(stack.shape[1])))
    orbit = [min(tuple(x[i] for i in g) for g in group) for x in inputs]
    for m in count():
        reads, names, owners = [np.flatnonzero(row) for row in stack[m % len(stack)]], {}, {}
        inputs = [
            [
                names.setdefault((x[i], frozenset(x[j] for j in row)), len(names))
                for i, row in enumerate(reads)
            ]
            for x in inputs
        ]
        clash = any(
            owners.setdefault(y, o) != o for x, o in zip(inputs, orbit, strict=True) for y in x
        )
        if not clash and m + 1 >= brute_hops(stack):
            return m + 1


@settings(max_examples=150)
@given(st.integers(0, 10**6))
def test_random_patterns_agree_with_brute_force(seed):
    rng = np.random.default_rng(seed)
    n, layers = rng.choice([1, 2, 3, 4, 4, 5, 5, 5]), rng.choice([1, 1, 2, 3])
    stack = rng.random((layers, n, n)) < rng.choice([0.15, 0.4, 0.7])
    if rng.random() < 0.5:
        stack |= np.eye(n, dtype=bool)
    g = rng.permutation(n)
    for _ in range(rng.choice([0, 6])):  # Random patterns seldom have a symmetry of their own.
        stack |= stack[:, g][:, :, g]
    report = check_pattern(stack)
    group = {g for g in permutations(range(n)) if (stack[:, g][:, :, g] == stack).all()}
    assert report.group_order == report.group.order == len(group)
    assert closure(n, report.generators) == group
    assert report.hops == brute_hops(stack)
    assert report.layers == (brute_layers(stack, group) if report.connected else None)
    assert report.hidden not in group


@pytest.mark.parametrize(
    ("mask", "hops", "layers", "order"),
    [
        (dihedral(6, 1), 3, 3, 12),
        (dihedral(6, 2), 2, 2, 48),
        (dihedral(7, 1), 3, 3, 14),
        (longformer(6, 3), 2, 2, 4),
        (longformer(7, 1), 6, 6, 2),
        (ring_with_hub(), 2, 3, 16),
        (longformer(9, 1, [4]), 2, 3, 8),
        (np.ones((5, 5), bool), 1, 1, 120),
        ([np.ones((4, 4), bool), cyclic(4).mask], 1, 3, 4),
        ([np.eye(4, dtype=bool), cyclic(4).mask], 6, 6, 4),
    ],
)
def test_known_patterns(mask, hops, layers, order):
    report = check_pattern(mask)
    assert (report.hops, report.layers, report.group_order) == (hops, layers, order)
    assert (report.hidden is None) == (hops == layers)


@pytest.mark.parametrize("n", range(5, 9))
def test_the_windows_have_the_papers_groups(n):
    assert {check_pattern(cyclic(n, w)).group_order for w in range(1, n - 1)} == {n}
    assert {check_pattern(dihedral(n, w)).group_order for w in range(1, (n - 1) // 2)} == {2 * n}
    for w in range(1, (n - 1) // 2 + 1):
        assert check_pattern(longformer(n, w)).generators == (tuple(range(n))[::-1],)


@pytest.mark.parametrize(
    ("pattern", "hops", "layers", "order"),
    [(longformer(1024, 4), 256, 256, 2), (bigbird(1024, 3, 2, 3), 2, 3, 2)],
)
def test_a_thousand_tokens(pattern, hops, layers, order):
    report = check_pattern(pattern)
    assert (report.hops, report.layers, report.group_order) == (hops, layers, order)


def test_a_disconnected_pattern_has_a_witness_and_a_huge_group_prints():
    report = check_pattern(longformer(1600, 0))
    assert (report.met, report.connected, report.hops, report.layers) == (False, False, None, None)
    assert report.group_order == math.factorial(1600)
    assert np.flatnonzero((report.witness.first != report.witness.second).any(1)).tolist() == [1]
    assert "the sufficient condition is not met (exact)" in str(report)
    assert "token 0 never hears of token 1" in str(report)
    assert len(json.loads(json.dumps(report.as_dict()))["group_order"]) == 4434


@given(st.lists(st.permutations(range(5)), max_size=2), st.booleans())
def test_a_group_agrees_with_its_list_of_elements(generators, swap):
    generators = generators + [(1, 0, 2, 3, 4)] * swap
    group, elements = Group(5, generators), closure(5, generators)
    assert group.order == len(elements)
    assert {g for g in permutations(range(5)) if g in group} == elements
    rng = np.random.default_rng(0)
    assert {tuple(group.sample(rng)) for _ in range(12 * len(elements))} == elements


def test_a_generator_must_be_a_permutation():
    with pytest.raises(ValueError, match="each of 0 to 2 once"):
        Group(3, [(0, 1, 1)])
