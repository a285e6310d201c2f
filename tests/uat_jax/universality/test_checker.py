"""The numerical checks, and the targets on sequences. The caller stays in float32 throughout."""

import json
import re
from functools import partial
from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from tests.children import ROOT
from tests.families import KERNELS, ON_MEASURES, positional, quick_compiler, ring_with_hub  # noqa: F401
from uat_jax import Measure, MeasureAttention
from uat_jax.attention import KernelAttention, SparseAttention, kernels, patterns
from uat_jax.layers.experts import MixtureOfExperts
from uat_jax.layers.feedforward import MLP
from uat_jax.targets.sequences import Equivariant, FarthestToken, symmetry_floor
from uat_jax.universality import (
    Group,
    check_distinguishability,
    check_equivariance,
    check_feedforward,
    check_kernel,
    check_map_equivariance,
    check_pattern,
)

pytestmark = pytest.mark.usefixtures("quick_compiler")

UNIFORM = partial(KernelAttention, kernel=lambda x, y: 1.0)
ORDERS = {"longformer": 4, "bigbird": 1, "dihedral": 14, "cyclic": 7, "convolution": 7}
ORDERS["sparse_bias"] = ORDERS["cyclic"]  # Its pattern is that one.


def sparse(mask):
    return partial(SparseAttention, pattern=mask)


def assert_unmet(report):
    assert not report
    assert "the sufficient condition is not met (numerical evidence)" in str(report)
    assert "universal" not in str(report)
    data = json.loads(json.dumps(report.as_dict(), allow_nan=False))
    assert data["witness"]["first"] != data["witness"]["second"]


@pytest.mark.parametrize("name", [name for name in KERNELS if name != "relu"])
def test_the_papers_kernels_meet_the_limit_condition(name):
    kernel = KERNELS[name][0] if name != "custom" else lambda x, y: jnp.exp(-((x - y) ** 2).sum())
    report = check_kernel(kernel)
    assert report.met
    assert ("two-sample reduction does not apply" in str(report)) == (name == "custom")


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x, y: 1 / (1 + ((x - y) ** 2).sum()),
        lambda x, y: jnp.cosh(x[0] * y[0] + y[1]) * jnp.exp(-(y @ y)),  # Features in pairs ±ω.
        lambda x, y: 2 + jnp.sin(x @ y),
        lambda x, y: jax.nn.relu(400 - ((x - y) ** 2).sum()),
        kernels.ReLU(),
    ],
)
def test_kernels_without_the_limit_fail(kernel):
    assert_unmet(check_kernel(kernel))


def test_a_kernel_that_is_negative_only_far_out_is_refused():
    with pytest.raises(ValueError, match="negative"):
        check_kernel(lambda x, y: 100 + x @ y)


@pytest.mark.parametrize("name", ["performer", "skyformer", *positional(7)])
def test_each_family_has_its_group_and_no_more(name):
    report = check_equivariance((ON_MEASURES | positional(7))[name], n=7, layers=1)
    order = 5040 if name in ON_MEASURES else ORDERS.get(name, 1)
    assert (report.met, report.extra, report.group_order) == (True, None, order)
    assert (report.outside > 0) == (order < 5040)


def test_a_wrong_group_is_noticed():
    report = check_equivariance(positional(7)["dihedral"], Group.symmetric(7), layers=1)
    assert not report.met
    np.testing.assert_array_equal(report.witness.second, report.witness.first[[1, 0, *range(2, 7)]])
    extra = check_equivariance(positional(7)["dihedral"], Group.cyclic(7), layers=1).extra
    assert extra == tuple(range(7))[::-1]


@pytest.mark.parametrize("mixer", [MeasureAttention, positional(7)["linformer"]])
def test_one_dense_layer_distinguishes(mixer):
    report = check_distinguishability(mixer, max_layers=2)
    assert (report.met, report.layers, report.notes, report.witness) == (True, 1, (), None)


def test_uniform_averaging_confuses_contexts_with_one_mean():
    assert_unmet(report := check_distinguishability(UNIFORM, max_layers=3))
    first, second = report.witness.first, report.witness.second
    np.testing.assert_allclose(first.mean(0), second.mean(0), atol=1e-15)
    assert (first == second).all(1).any()
    assert "two-sample reduction does not apply" in str(report)


@pytest.mark.parametrize(
    "mask", [ring_with_hub(), patterns.dihedral(8), [np.ones((4, 4)), patterns.cyclic(4)]]
)
def test_the_hard_pairs_need_the_layers_that_the_graph_says(mask):
    layers = check_pattern(mask).layers
    assert check_distinguishability(sparse(mask), max_layers=5).layers == layers
    assert_unmet(report := check_distinguishability(sparse(mask), max_layers=layers - 1))
    assert f"needs {layers} layers" in str(report)


def test_all_orderings_of_one_input_need_the_layers_that_the_graph_says():
    mask = patterns.longformer(5, 1, 1)
    tokens = np.random.default_rng(0).uniform(-1, 1, (5, 2))
    data = np.concatenate([tokens[list(permutations(range(5)))], np.ones((1, 5, 2))])
    exact, report = check_pattern(mask), check_distinguishability(sparse(mask), data, max_layers=4)
    assert (report.layers, report.inputs) == (exact.layers, 120 // exact.group_order)
    assert "Left out 1 of 121" in str(report)


def test_the_witness_names_the_two_inputs_of_a_data_set():
    data = np.random.default_rng(0).uniform(-1, 1, (9, 4, 2))
    data[7, 2:] = data[3, 2:]
    blocks = np.kron(np.eye(2), np.ones((2, 2)))
    assert_unmet(report := check_distinguishability(sparse(blocks), data, max_layers=2))
    np.testing.assert_array_equal([report.witness.first, report.witness.second], data[[3, 7]])


class Unbiased(nnx.Module):
    def __init__(self):
        self.inner, self.outer = nnx.Param(jnp.ones((2, 3))), nnx.Param(jnp.ones((3, 2)))

    def __call__(self, x):
        return jnp.tanh(x @ self.inner[...]) @ self.outer[...]


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        (lambda: "relu", (True, True, True)),
        (lambda: MixtureOfExperts((2, 2, 2), "silu", 2, 1, rngs=nnx.Rngs(0)), (True, True, True)),
        (lambda: MLP((2, 2), "silu", rngs=nnx.Rngs(0)), (True, False, True)),
        (lambda: lambda z: 3 * z + 1, (True, False, True)),
        (lambda: jnp.square, (True, True, False)),
        (lambda: lambda x: jax.nn.relu(x) ** 2, (True, True, True)),
        (lambda: jnp.sign, (True, True, False)),
        (Unbiased, (False, True, True)),
    ],
)
def test_feedforward_families(family, expected):
    report = check_feedforward(family())
    assert (report.closed, report.non_affine, report.lipschitz) == expected
    assert report.met == all(expected)
    if not report.met:
        assert_unmet(report)


@pytest.mark.parametrize(
    "symmetry",
    [
        Group.symmetric(5),
        Group.dihedral(5),
        Group.cyclic(5),
        Group.trivial(5),
        Group(5, [(2, 3, 1, 0, 4)]),
        patterns.longformer(5, 1, 1),
        [patterns.dihedral(5), patterns.longformer(5)],
    ],
)
def test_the_target_has_exactly_its_group(symmetry):
    target = Equivariant(symmetry)
    every = np.array(list(permutations(range(5))))
    tokens = np.random.default_rng(0).uniform(-1, 1, (5, 2))
    outputs = np.asarray(jax.jit(jax.vmap(target))(Measure(tokens[every])))
    respected = np.abs(outputs - outputs[0][every]).max((1, 2)) < 1e-5
    group = symmetry if isinstance(symmetry, Group) else check_pattern(symmetry).group
    assert respected.tolist() == [g in group for g in every]


def test_a_huge_group_is_never_listed_and_an_impossible_one_is_refused():
    assert check_map_equivariance(Equivariant(Group.symmetric(100)), Group.symmetric(100)).met
    with pytest.raises(ValueError, match="No pattern has this group"):
        Equivariant(Group(4, [(1, 2, 0, 3), (0, 2, 3, 1)]))  # The alternating group.


def test_the_symmetry_floor_is_the_distance_from_the_group_average():
    target = Equivariant(Group.cyclic(4))
    inputs = np.random.default_rng(0).uniform(-1, 1, (4000, 4, 2))

    def f(x):
        return np.sin(x + 1.5 * target.matrix @ x)

    average = np.mean([f(inputs[:, g])[:, np.argsort(g)] for g in permutations(range(4))], 0)
    expected = np.sqrt(((f(inputs) - average) ** 2).sum(-1).mean())
    floor = symmetry_floor(target, Group.symmetric(4), inputs)
    assert abs(floor.value - expected) < 3 * floor.standard_error < 0.05 * expected
    assert symmetry_floor(target, Group.cyclic(4), inputs).value < 1e-15


def test_the_farthest_token_and_its_floor():
    target = FarthestToken(patterns.longformer(5))
    y = np.random.default_rng(0).uniform(-1, 1, (5, 2))
    expected = [y[4], y[4], (y[0] + y[4]) / 2**0.5, y[0], y[0]]
    np.testing.assert_allclose(jax.jit(target)(Measure(y)), expected, atol=1e-6)
    floors = [target.floor(depth, variance=2) ** 2 for depth in (1, 2, 3, 4)]
    np.testing.assert_allclose(floors, [2, 2 * 4 / 5, 2 * 2 / 5, 0])
    assert target.floor(1, 2, patterns.dihedral(5)) ** 2 == pytest.approx(2 * 3 / 5)
    with pytest.raises(ValueError, match="free query"):
        target(Measure(y), y)


def run_the_docs_example(index):
    """The names that it defines."""
    text = (ROOT / "docs" / "families.md").read_text(encoding="utf-8")
    names = {}
    exec(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[index], names)
    return names


def test_the_example_of_families_builds_a_window_of_two(capsys):
    names = run_the_docs_example(0)
    assert capsys.readouterr().out.splitlines() == ["(16, 1)"] * 2
    model, mu = jax.jit(names["model"]), names["mu"]
    moved = mu.replace(points=mu.points.at[8].add(1))
    assert np.flatnonzero(model(moved) != model(mu)).tolist() == [6, 7, 8, 9, 10]


def test_the_example_of_the_checker_prints_that_both_conditions_are_met(capsys):
    run_the_docs_example(1)
    printed = capsys.readouterr().out
    assert [line for line in printed.splitlines() if not line.startswith(" ")] == [
        "kernel: the sufficient condition is met (numerical evidence)",
        "token distinguishability: the sufficient condition is met (numerical evidence)",
    ]
    assert "up to a group of order 720" in printed  # 6!, since a kernel ignores the order
    assert "fewest layers: 1;" in printed
