"""Budgets that tell the optimizer from the architecture, and rates with their intervals."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from experiments.figures.charts import draw
from tests.commands import run


def rates_of(exponents, **chart):
    """`exponents` are by model, budget and seed."""
    rows = [
        {"model": model, "budget.factor": factor, "seed": seed, "depth": depth, "value": depth**k}
        for (model, factor, seed), k in exponents.items()
        for depth in (1.0, 2.0, 4.0)
    ]
    rows = pd.DataFrame(rows).assign(target="t", metric="rel_rmse", n=8)
    return draw("errors", rows, x="depth", color="model", rates="rates", **chart)


def test_a_rate_has_students_interval_over_the_seeds():
    slopes = [-1.0, -1.2, -1.7]
    figure, rates = rates_of({("m", 1, seed): k for seed, k in enumerate(slopes)}, fit=True)
    (fit,) = rates.table.itertuples()
    assert (fit.exponent, fit.low, fit.high) == pytest.approx((-1.2,) * 3, abs=1e-6)
    expected = scipy.stats.ttest_1samp(slopes, 0).confidence_interval()
    assert (fit.seeds_low, fit.seeds_high) == pytest.approx(expected)
    assert "over the seeds [−2.20, −0.40]" in figure.caption
    assert "budget" not in rates.table


def test_a_rate_is_marked_if_the_last_budget_moved_it():
    slopes = {"settles": [-0.5, -1.0, -1.02], "moves": [-0.95, -1.0, -1.29]}
    _, rates = rates_of({(m, 2**i, 0): k for m, ks in slopes.items() for i, k in enumerate(ks)})
    marks = rates.table.groupby(rates.table.series.str.partition(",")[0]).budget.agg(set)
    assert marks.to_dict() == {"moves": {"moves with the budget"}, "settles": {"steady"}}
    assert np.isnan(rates.table.seeds_low).all()


@pytest.mark.parametrize("depths", ["1", pytest.param("1,2", marks=pytest.mark.slow)])
def test_a_sweep_of_budgets_says_which_points_have_stopped(tmp_path, depths):
    # A model without the context cannot centre a token, however long it trains.
    problem = "target=center", "data=generated", "baselines=[mlp]", "error_figures=false"
    steps = "train.steps=100", "train.batch_size=32", "budget.factor=1,4"
    results = run(tmp_path, *problem, *steps, f"model.depth={depths}")
    assert "train.steps" not in results  # The factor says it all.
    gains = pd.read_csv(tmp_path / "tables" / "budget_gains.csv")
    statuses = gains.groupby("model").status.agg(set).to_dict()
    assert statuses == {"mlp": {"stopped"}, "transformer": {"moving"}}
    errors = results.query("metric == 'rel_rmse' and depth == 1").set_index("budget.factor").value
    assert gains.gain[0] == pytest.approx(errors[1] / errors[4])
    assert (tmp_path / "figures" / "budgets.png").exists()
