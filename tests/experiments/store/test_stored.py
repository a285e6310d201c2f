"""Run folders that an earlier release wrote. Every later one must open them: never remake them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import experiments
from experiments.run import main
from experiments.store.rundir import FORMAT, RunDir
from tests.children import ROOT
from tests.commands import fingerprint
from uat_jax import Measure

STORED = ROOT / "tests" / "stored"


@pytest.fixture(params=range(1, FORMAT + 1))
def expected(request, tmp_path, monkeypatch):
    """The command that made the folder, and what its release computed from each run."""
    monkeypatch.chdir(shutil.copytree(STORED / f"format-{request.param}", tmp_path / "copy"))
    return json.loads(Path("expected.json").read_bytes())


def cells(folder):
    return pd.read_csv(f"{folder}/results.csv", dtype=str, keep_default_na=False)


def assert_has_old_columns(new, old):
    """In their places, and to the last digit."""
    pd.testing.assert_frame_equal(new.iloc[:, : old.shape[1]], old)


def test_the_models_and_targets_load(expected):
    Path("target.py").unlink()
    mu = Measure(**expected["measure"])
    for name, outputs in expected["outputs"].items():
        run = experiments.load(f"sweep/runs/{name}")
        np.testing.assert_allclose(run.model(mu)[:, 0], outputs["model"], atol=1e-5)
        np.testing.assert_allclose(run.target(mu)[:, 0], outputs["target"], atol=1e-6)
        assert (run.config.data.dim, run.scaling["columns"]) == (1, ["x"])


def test_the_table_and_figures_are_rebuilt_without_the_users_files(expected):
    for name in ("target.py", "tokens.csv"):
        Path(name).unlink()
    before = fingerprint(Path("sweep"))
    assert main(["report", "sweep", "--output-dir", "new"]) == 0
    assert fingerprint(Path("sweep")) == before
    assert_has_old_columns(cells("new"), cells("sweep"))
    assert set(cells("new").label) == {"pull"}
    old, new = (pd.read_csv(f"{folder}/summary.csv") for folder in ("sweep", "new"))
    assert sorted(new["median"]) == sorted(old["median"])
    assert "pull (causal" in Path("new/figures/captions.json").read_text()


def test_the_same_command_leaves_the_stored_runs_as_they_are(expected):
    before, old = fingerprint(Path("sweep/runs")), cells("sweep")
    assert main([*expected["arguments"], "error_figures=false"]) == 0
    assert fingerprint(Path("sweep/runs")).items() >= before.items()
    new = cells("sweep")
    # Format 1 scaled this file by its held-out tokens too, so its runs are not reused.
    has_format_1 = any(path.name == "manifest.ocdbt" for path in before)
    assert new.run.nunique() == (2 if has_format_1 else 1) * old.run.nunique()
    assert set(old.value) <= set(new.value)


def test_a_newer_format_is_named_and_left_out(expected, capsys):
    path = next(Path("sweep/runs").glob("*/manifest.json"))
    path.write_text(json.dumps({"format": FORMAT + 1}))
    assert main(["report", "sweep", "--table-only"]) == 0
    assert f"has format {FORMAT + 1}" in capsys.readouterr().err
    assert pd.read_csv("sweep/results.csv").run.nunique() == len(expected["outputs"]) - 1


@pytest.fixture
def second_release(tmp_path, monkeypatch):
    """The sweeps of ba1fcdd by their folders: each one's command, and its models' outputs."""
    monkeypatch.chdir(shutil.copytree(STORED / "release-ba1fcdd", tmp_path / "copy"))
    return json.loads(Path("expected.json").read_bytes())


@pytest.mark.parametrize("folder", ["refined", "labelled", "study"])
def test_the_second_releases_models_load(second_release, folder):
    sweep = second_release[folder]
    for name, outputs in sweep["outputs"].items():
        model = experiments.load(f"{folder}/runs/{name}").model
        np.testing.assert_allclose(model(Measure(**sweep["measure"]))[:, 0], outputs, atol=1e-5)


@pytest.mark.parametrize("folder", ["refined", "labelled", "study"])
def test_the_second_releases_values_are_reported_under_todays_names(second_release, folder):
    before = fingerprint(Path(folder))
    assert main(["report", folder, "--output-dir", "new"]) == 0
    assert fingerprint(Path(folder)) == before
    old = cells(folder)
    if folder == "refined":
        names = {"worst_error": "worst_float64_error", "worst_float32_error": "worst_error"}
        assert set(names) <= set(old.metric)
        old["metric"] = old.metric.replace(names)
    assert_has_old_columns(cells("new"), old)
    assert any(Path("new/figures").glob("*.pdf"))


@pytest.mark.slow
def test_the_second_releases_refined_runs_stay_apart_from_todays(second_release):
    before = fingerprint(Path("refined/runs"))
    assert main(["evaluate", "refined", "eval.sizes=[3]"]) == 0
    assert main([*second_release["refined"]["arguments"], "error_figures=false"]) == 0
    assert fingerprint(Path("refined/runs")).items() >= before.items()
    assert cells("refined").groupby("refine._version_").run.nunique().to_dict() == {"": 2, "2": 2}


@pytest.mark.slow
def test_the_second_releases_unfinished_runs_resume(second_release, capsys):
    assert main([*second_release["unfinished"]["arguments"], "error_figures=false"]) == 0
    printed = capsys.readouterr().out
    assert "resuming from step 100" in printed
    (remedy,) = re.findall(r"set (train.init=\S+) (refine.first_order=false)", printed)
    old = RunDir(Path(remedy[0].removeprefix("train.init=")))
    # The checkpoint's last array has the validation errors so far.
    saved = old.refinement_checkpoints.latest()
    errors = saved[max(filter(str.isdigit, saved), key=int)]

    arguments = [*second_release["unfinished"]["arguments"][:-2], "error_figures=false", *remedy]
    assert main([*arguments, "output_dir=more"]) == 0
    (new,) = map(RunDir, Path("more/runs").iterdir())
    assert new.refinement().validation[0] == pytest.approx(np.nanmin(errors), rel=0.1)
