"""What changes a result's meaning stands in its rows, its captions and the report."""

import json

import numpy as np
import pandas as pd
import pytest

from experiments.figures.charts import draw
from experiments.reporting import page
from experiments.reporting.notes import assess
from tests.commands import run
from tests.moves import move_to


def captions(folder):
    return json.loads((folder / "figures" / "captions.json").read_bytes())


def curve(before, after):
    return pd.DataFrame({"rel_rmse": np.repeat([1, 1, 1, before, after], 10)})


def log(*legs):
    """Each leg is its start and its error after 100 steps. The first is the trained model."""
    starts, errors = zip(*legs, strict=True)
    numbers = np.arange(len(legs))
    return pd.DataFrame(
        {"step": 100 * numbers, "leg": numbers, "start": starts, "validation": errors}
    )


FAILED = log(("trained", 0.1), ("0", 0.5), ("1", 0.7), ("best", 0.2))


@pytest.mark.parametrize(
    ("first_order", "refinement", "status"),
    [
        (curve(0.2, 0.1), None, "improving"),
        (curve(0.1, 0.1), None, "unknown"),
        (curve(0.2, 0.1), FAILED, "improving"),
        (curve(0.1, 0.1), FAILED, "unknown"),
        (curve(0.1, 0.1), log(("trained", 0.1), ("0", 0.01), ("best", 0.001)), "improving"),
        (curve(0.2, 0.1), log(("trained", 0.1), ("0", 0.01), ("best", 0.0099)), "unknown"),
        (curve(0.2, 0.1), log(("trained", 0.1), ("0", 0.1), ("1", 0.101)), "converged"),
        (curve(0.2, 0.1), log(("trained", 0.1), ("0", 0.01), ("best", 1e-6)), "converged"),
    ],
)
def test_a_run_has_converged_only_on_evidence(first_order, refinement, status):
    assert assess(first_order, refinement, x64=False)["status"] == status


@pytest.mark.slow
def test_a_sweep_that_loses_its_refinement_says_so_everywhere(tmp_path):
    folder = tmp_path / "causal"
    arguments = "refine=auto", "model.mlp_dim=4,32", "refine.max_parameters=300"
    assert set(run(folder, *arguments).note) == {"not refined"}
    assert set(pd.read_csv(folder / "summary.csv").note) == {"not refined"}
    assert all("not refined, since" in str(text) for text in captions(folder).values())
    page.record(folder, "a command", "", None)
    page.write(tmp_path)
    assert "not refined, since" in (tmp_path / "index.html").read_text()
    assert len(pd.read_csv(folder / "tables" / "convergence.csv").status) == 2
    assert run(folder, "refine=none", "model.mlp_dim=4,32", "error_figures=false").note.isna().all()


@pytest.mark.slow
def test_a_model_that_stays_a_shallower_one_is_marked(tmp_path, monkeypatch):
    refined = "refine=gauss_newton", "refine.grow_from=1", "refine.starts=1", "refine.steps=300"
    run(tmp_path, *refined, "target=center")
    move_to(monkeypatch, lambda position: position)
    results = run(tmp_path, *refined, "target=center", "model.depth=1,2", "study=worst_case")
    errors = results[results.metric == "rel_rmse"].set_index("depth")
    assert (results.groupby(["metric", "n"]).value.nunique() == 1).all()  # It is the same map.
    assert errors.note.fillna("").to_dict() == {1: "", 2: "a copy of depth 1"}
    assert "copy of a shallower" in str(captions(tmp_path)["rel_rmse"])


def test_a_copy_stays_out_of_a_rate():
    points = {"depth": [1, 2, 4, 8], "value": [1, 1 / 4, 1 / 16, 1 / 16], "seed": 0, "n": 8}
    names = {"target": "t", "model": "m", "metric": "rel_rmse"}
    rows = pd.DataFrame(points | names | {"note": ["", "", "", "a copy of depth 4"]})
    _, rates = draw("errors", rows, x="depth", rates="rates")
    (fit,) = rates.table.itertuples()
    assert (fit.exponent, fit.points) == (pytest.approx(-2), 3)


@pytest.mark.slow
def test_the_scaling_study_gives_its_rates_in_an_experiment_without_cases(tmp_path):
    results = run(tmp_path, "study=scaling", "model.depth=1,2,3", "error_figures=false")
    errors = results[(results.metric == "rel_rmse") & (results.n == 8)]
    slope = np.polyfit(np.log(errors.depth), np.log(errors.value), 1)[0]
    assert pd.read_csv(tmp_path / "tables" / "depth_rates.csv").exponent.item() == pytest.approx(
        slope
    )
    assert captions(tmp_path)
