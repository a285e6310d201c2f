"""The sentences that open the report's sections."""

import json

import pandas as pd
import pytest

from experiments.reporting import claims
from experiments.settings import composition

from .test_plot import with_baselines


def folder_of(folder, **tables):
    """The sweep chose the learning rate 0.1, and an earlier command left a run of depth 8."""
    results = with_baselines().assign(**{"optimizer.learning_rate": 0.1, "method": "all atoms"})
    lost = results.assign(**{"optimizer.learning_rate": 9, "value": 7})
    earlier = results[results.depth == 4].assign(run="another", depth=8)
    (folder / "tables").mkdir(parents=True)
    pd.concat([results, lost, earlier]).to_csv(folder / "results.csv", index=False)
    results.to_csv(folder / "summary.csv", index=False)
    (folder / "sweep.json").write_text('[{"run": "a run"}]')
    (folder / "tables" / "captions.json").write_text(json.dumps(dict.fromkeys(tables, "")))
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(folder / "tables" / f"{name}.csv", index=False)
    return folder


def test_an_answer_has_the_medians_of_this_sweeps_chosen_runs(tmp_path):
    assert claims.answer(folder_of(tmp_path / "causal")) == [
        "The median relative RMSE is 1 at depth 1 and 0.25 at depth 4 (transformer); "
        "1 (context-free MLP); 0.01 (least squares)."
    ]


@pytest.mark.parametrize(
    ("experiment", "tables", "expected"),
    [
        (
            "scaling",
            {f"depth_rates-{name}": {"exponent": [a]} for name, a in (("adam", -1), ("soap", -2))},
            "Its exponent in the depth is -1 (adam); -2 (soap).",
        ),
        (
            "scaling",
            {"depth_rates": {"series": ["masked"], "exponent": [-4], "low": [-11], "high": [3]}},
            "Its exponent in the depth is -4, with a 95% interval of -11 to 3 (masked).",
        ),
        (
            "regression",
            {"regression_errors": {"task": "tree", "model": ["lasso", "mlp"], "median": [2, 1]}},
            "On the task tree, the relative squared error after the most examples is "
            "1 (context-free MLP); 2 (Lasso).",
        ),
        (
            "limits",
            {"limits": {"witness_error": [0.4, 0.6, 0.01], "floor": [0.5, 0.5, 0]}},
            "Where a floor is proven, the error is 0.8 to 1.2 times it. Where none is known, the "
            "error is 0.01.",
        ),
        (
            "validation",
            {"validation": {"quantity": list("abcde"), "verdict": [*["pass"] * 4, "MISS"]}},
            "The verdict is “pass” for 4 of 5; “MISS” for e.",
        ),
    ],
)
def test_an_answer_follows_its_tables(tmp_path, experiment, tables, expected):
    assert claims.answer(folder_of(tmp_path / experiment, **tables)) == [expected]


def test_every_experiment_has_a_question_and_the_users_come_last():
    assert set(claims.CLAIMS) == set(composition.options("exp"))
    parts = claims.ordered(["a_mine", "check", "causal", "unmasked"])
    assert list(parts.values()) == [["unmasked", "causal"], ["check"], ["a_mine"]]
