"""`worst_error` beside `max_error`, and the versions of an evaluation."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import experiments
from experiments.jobs import execute, plan
from experiments.run import main
from experiments.settings import sweep
from experiments.store import results as results_store
from experiments.store.checkpoints import Checkpoints
from experiments.studies.searching import Task, search_until_settled
from experiments.studies.worst_case import WorstCase
from tests.commands import run
from tests.tiers import exhaustive
from uat_jax import Measure, targets, worst_case
from uat_jax.analysis.space import Probe, SearchSpace

pytestmark = pytest.mark.slow

# The weakest search there is, so that nothing but the sampled contexts can lift it.
WEAK = "study=worst_case", "study.starts=1", "study.steps=1", "error_figures=false"
FAR = """import jax
from uat_jax import Measure
def sample(key, n):
    return Measure(5 * jax.random.normal(key, (n, 1)), times=jax.numpy.arange(n) // 2)
"""


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(("masked=true",), id="atoms"),
        exhaustive(("masked=true", "queries=domain", "study.sigma=0.01"), id="domain"),
        exhaustive(
            ("masked=true", "data=custom", "data.function=far.py:sample"), id="outside the cube"
        ),
        exhaustive(
            ("data=digits", "target=cdf", "train.tokens=20", "eval.max_queries=4"),
            id="sampled atoms of a file",
        ),
    ],
)
def test_it_is_never_below_the_sampled_error_and_the_witness_has_it(
    tmp_path, monkeypatch, arguments
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "far.py").write_text(FAR)
    results = run(tmp_path, *WEAK, *arguments)
    worst = results[results.metric == "worst_error"].iloc[0]
    sampled = results.value[(results.metric == "max_error") & (results.n == worst.n)].item()
    assert worst.value >= sampled
    assert worst.method.startswith("a sampled context") or worst.value > sampled

    rows = pd.read_csv(tmp_path / "tables" / "witness.csv")
    assert rows.error.max() == rows.error[rows.role == "query"].item() == worst.value
    loaded = experiments.load(tmp_path / "runs" / worst.run)
    atoms, query = rows[rows.role == "context"], rows[rows.role == "query"]
    points, x = (part.filter(regex=r"^x_\d$").to_numpy() for part in (atoms, query))
    times, t = (part.time.to_numpy() if loaded.config.masked else None for part in (atoms, query))
    mu = Measure(points, atoms.weight.to_numpy(), times)
    gap = jax.jit(lambda *probe: loaded.model(*probe) - loaded.target(*probe))(mu, x, t)
    assert np.linalg.norm(gap) == pytest.approx(worst.value, rel=1e-4)


BUMP = """import jax.numpy as jnp
def f(mu, x):
    return 100 * jnp.exp(-(((x - 0.3) ** 2).sum(1, keepdims=True)) / 0.2)
"""


def test_the_search_doubles_until_it_settles_or_says_that_it_did_not(tmp_path, monkeypatch):
    (tmp_path / "bump.py").write_text(BUMP)
    problem = "target=custom", f"target.function={tmp_path}/bump.py:f", "data.dim=2"
    problem += "queries=domain", "study=worst_case", "study.starts=8", "error_figures=false"

    def worst(name):
        monkeypatch.setattr(WorstCase, "_keeps_limits", lambda *_: False)  # No sample may help.
        results = run(tmp_path / name, *problem, "study.steps=20", "train.steps=1")
        captions = (tmp_path / name / "tables" / "captions.json").read_text()
        return results[results.metric == "worst_error"].iloc[0], captions

    row, captions = worst("settled")
    assert row.value == pytest.approx(100, rel=0.05)
    assert row.contexts >= 2 * 8 * 20
    assert "settle" not in row.method + captions

    monkeypatch.setattr("experiments.studies.searching._SETTLED_GAIN", 0)
    row, captions = worst("unsettled")
    assert (row.contexts, "did not settle" in row.method) == (8 * 8 * 20, True)
    assert "did not settle" in captions


FORCE = """import jax.numpy as jnp
def force(mu, x):
    gaps = mu.points[None] - x[:, None]
    return 4 * (mu.weights[:, None] * jnp.exp(-2 * (gaps**2).sum(-1, keepdims=True)) * gaps).sum(1)
"""


@pytest.mark.slow
def test_it_finds_the_peak_that_one_search_misses(tmp_path):
    """The weights are those of `+exp=unmasked seed=1` at this size. One search found 1.41."""
    (tmp_path / "force.py").write_text(FORCE)
    target = "target=custom", f"target.function={tmp_path}/force.py:force", "data.dim=2"
    arguments = "+exp=unmasked", "model.depth=8", "seed=1", "baselines=[]", "refine=none"
    (job,) = plan.plan(sweep.expand([*arguments, *target, f"output_dir={tmp_path}"]))
    params = Checkpoints(Path(__file__).with_name("force")).model(job.learner.shapes, None)
    space = job.study._space(job)
    task = Task(job.problem, job.learner, space, 64, 300, job.config.eval.seed)
    (outcome,) = search_until_settled(task, [params], [None])
    gap = jax.jit(lambda p: p.answer(job.learner.model(params)) - p.answer(job.problem.target))
    # 2.47 is the most that 22 other searches found, of up to twice the length.
    assert (np.linalg.norm(gap(outcome.probe)) > 0.9 * 2.47, outcome.settled) == (True, True)


def test_seeds_whose_searches_differ_in_length_are_summarised_together():
    rows = pd.DataFrame({"seed": [0, 1, 2], "value": [1, 2, 6], "contexts": [20, 80, 40]})
    (summary,) = results_store.over_seeds(rows.assign(metric="worst_error")).itertuples()
    assert (summary.median, summary.seeds, summary.contexts) == (2, 3, 20)


def test_a_light_atom_may_be_the_query():
    def zero(mu, x):
        return 0 * x

    options = {"d": 1, "n": 4, "key": jax.random.key(0), "queries": "atoms", "steps": 100}
    found = worst_case(targets.Center(), zero, heavy_query=False, **options)
    assert found.error == pytest.approx(2, rel=1e-3)  # A heavy one gives at most 1.5.


@pytest.mark.parametrize("queries", ["atoms", "domain"])
def test_a_search_can_start_at_a_given_probe(queries):
    mu = Measure([[0.1], [0.9], [-0.4], [0.3]], [5, 0, 1e-4, 2], [30, 0, 20, 10])
    probe = Probe(mu, mu.points[2:3], mu.times[2:3])
    space = SearchSpace(1, 5, True, queries, heavy_query=False)
    decoded, feasible = jax.jit(space.decode)(space.encode(probe))
    assert feasible
    f = targets.Standardize()
    np.testing.assert_allclose(decoded.answer(f), probe.answer(f), rtol=1e-5)


@pytest.mark.parametrize("masked", [False, True])
def test_contexts_drawn_for_light_atoms_are_as_hard_as_those_for_the_domain(masked):
    def share_of_outliers(queries):
        space = SearchSpace(1, 32, masked, queries, heavy_query=False, light_queries=0.75)

        def score(noise):
            return space.decode(space.draw(noise))[0].answer(targets.Standardize())

        # No atom of 32 equal ones has a score above √31.
        return np.mean(np.abs(jax.jit(jax.vmap(score))(space.noise(jax.random.key(0), 4096))) > 6)

    assert share_of_outliers("atoms") > 0.5 * share_of_outliers("domain") > 0


@pytest.mark.exhaustive
def test_a_new_version_measures_again_and_tables_show_only_the_newest(
    tmp_path, monkeypatch, capsys
):
    def worst_errors():
        return pd.read_csv(tmp_path / "results.csv").query("metric == 'worst_error'")

    with monkeypatch.context() as patch:
        patch.setattr(WorstCase, "version", 1)
        patch.setattr(WorstCase, "_keeps_limits", lambda *_: False)
        run(tmp_path, *WEAK, "seed=0,1")
    old = worst_errors()
    assert main(["report", str(tmp_path)]) == 0
    assert "before a metric was corrected" in capsys.readouterr().err

    monkeypatch.setattr(execute, "train", lambda *_: pytest.fail("trained again"))
    run(tmp_path, *WEAK)
    mixed = worst_errors()
    assert mixed["study._version_"].fillna(1).tolist() == [3, 1]
    assert (mixed.value.values != old.value.values).tolist() == [True, False]

    run(tmp_path, *WEAK, "seed=0,1")
    assert main(["report", str(tmp_path)]) == 0
    assert "corrected" not in capsys.readouterr().err
    assert list(worst_errors()) == list(old)
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert summary.seeds[summary.metric == "worst_error"].tolist() == [2]


def test_a_subclass_with_its_own_measure_is_never_bypassed():
    class Own(WorstCase):
        def measure(self, job, params):
            raise NotImplementedError

    assert (WorstCase.stacks, WorstCase.sees_only_the_map) == (True, True)
    assert (Own.stacks, Own.sees_only_the_map) == (False, False)
