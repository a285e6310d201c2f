import json

import numpy as np
import pandas as pd
import pytest

import experiments
from experiments import sweep
from experiments.run import main
from uat_jax import Measure


@pytest.mark.parametrize("name", sweep.options("exp"))
def test_every_experiment_runs_at_the_smoke_budget(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([f"+exp={name}", "budget=smoke"]) == 0
    folder = tmp_path / "outputs" / name

    results = pd.read_csv(folder / "results.csv")
    columns = ["run", "target", "model", "depth", "seed", "n", "metric", "value"]
    configs = sweep.expand([f"+exp={name}", "budget=smoke"])
    swept = ["masked"] if len({config.masked for config in configs}) > 1 else []
    assert list(results) == [*columns, "contexts", "method", *swept]
    assert set(results.metric) == {"rel_rmse", "max_error", "w2_output"}
    assert set(results.model[results.depth.isna()]) == {"mlp", "deepsets"}
    assert set(results.depth.dropna()) == {c.model["depth"] for c in configs if "depth" in c.model}
    assert (results.value > 0).all()
    assert set(results.run) == {path.name for path in (folder / "runs").iterdir()}
    assert (pd.read_csv(folder / "summary.csv").seeds == 2).all()
    assert "deepsets" in capsys.readouterr().out.split("Medians")[1]

    captions = json.loads((folder / "figures" / "captions.json").read_bytes())
    assert {name.split("-")[0] for name in captions} == {"training", *results.metric}
    assert len(captions) == 4 * 2 ** len(swept)
    for figure in captions:
        assert (folder / "figures" / f"{figure}.png").read_bytes().startswith(b"\x89PNG")
        assert b"/Type3" not in (folder / "figures" / f"{figure}.pdf").read_bytes()

    for run in results.groupby("model").run.first():
        loaded = experiments.load(folder / "runs" / run)
        mu = Measure(np.linspace(-1, 1, 6 * loaded.config.data.dim).reshape(6, -1))
        assert loaded.model(mu).shape == loaded.target(mu).shape
