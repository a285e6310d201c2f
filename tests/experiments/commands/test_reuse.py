"""`uat-jax evaluate` and `train.init=RUN_FOLDER`."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import experiments
from experiments.jobs import plan
from experiments.reporting.contents import _views
from experiments.run import main
from experiments.settings import sweep
from experiments.training.refinement import start_names
from tests.commands import TINY, fingerprint, run
from uat_jax import Measure

RELEASED = Path(__file__).parents[2] / "stored" / "format-1"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run(folder := tmp_path_factory.mktemp("trained"), "train.steps=200")
    return folder


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "a=b")


def evaluate(folder, *overrides, status=0):
    assert main(["evaluate", str(folder), *overrides]) == status
    return pd.read_csv(folder / "results.csv", dtype={"eval.data": str}).fillna({"eval.data": ""})


def error(results, data, n=8):
    rows = results[(results["eval.data"] == data) & (results.metric == "rel_rmse")]
    return rows.value[rows.n == n].item()


@pytest.mark.slow
def test_other_data_gives_marked_rows_and_replaces_nothing(folder):
    before = fingerprint(folder)
    results = evaluate(folder, "data=atomic,uniform", "eval.contexts=16")
    after = fingerprint(folder)
    assert {path.name for path in before if before[path] != after[path]} == {"results.csv"}
    assert set(results["eval.data"]) == {"", "atomic"}  # It was trained on uniform.
    assert error(results, "atomic") != error(results, "")
    assert len(list(folder.glob("evaluated/*/figures/rel_rmse*.png"))) == 2
    assert set(evaluate(folder, "eval.sizes=[20]").n) == {8, 20}
    assert main(["report", str(folder)]) == 0
    assert len(pd.read_csv(folder / "summary.csv")) == len(experiments.read_results(folder))


def write_table(path, x, y):
    contexts = np.repeat(range(len(x)), x.shape[1])
    pd.DataFrame({"context": contexts, **{k: v.ravel() for k, v in y.items()}}).assign(
        x=x.ravel()
    ).to_csv(path, index=False)


@pytest.mark.exhaustive
def test_another_file_is_judged_whole_in_the_units_of_training(tmp_path, capsys):
    rng = np.random.default_rng(0)
    x, new = rng.uniform(10, 20, (20, 8)), rng.uniform(12, 14, (1, 6))
    write_table(tmp_path / "old.csv", x, {"y": x**2})
    write_table(tmp_path / "new.csv", new, {"y": new**2})
    data = "data=file", f"data.path={tmp_path / 'old.csv'}", "data.label_columns=[y]"
    name = run(out := tmp_path / "out", "target=labels", *data, "error_figures=false").run[0]
    results = evaluate(out, f"data.path={tmp_path / 'new.csv'}")

    loaded = experiments.load(out / "runs" / name)
    units, labels = loaded.scaling, loaded.scaling["labels"]
    answers = jax.jit(loaded.model)(Measure((new.T - units["center"]) / units["radius"]))
    y = (new.T**2 - labels["center"]) / labels["radius"]
    expected = np.linalg.norm(answers - y) / np.linalg.norm(y)
    assert error(results, "new.csv", 6) == pytest.approx(expected, rel=1e-4)
    assert main(["report", str(out)]) == 0

    evaluate(out, "data.label_columns=[x]", status=2)
    assert "loses its split" in capsys.readouterr().err
    again = "target=labels", *data, f"train.init={out / 'runs' / name}", "data.split_seed=1"
    further = run(tmp_path / "more", *again, "error_figures=false").run[0]
    assert experiments.load(tmp_path / "more" / "runs" / further).scaling == units

    # Its own file, wherever it lies, keeps its split. An edited one is never taken for it.
    shutil.move(tmp_path / "old.csv", tmp_path / "moved.csv")
    assert evaluate(out, f"data.path={tmp_path / 'moved.csv'}").equals(results)
    write_table(tmp_path / "old.csv", x, {"y": -x})
    evaluate(out, "eval.sizes=[4]", status=2)
    assert "has changed since" in capsys.readouterr().err
    write_table(tmp_path / "new.csv", new, {"y": new, "z": new})
    evaluate(out, f"data.path={tmp_path / 'new.csv'}", status=2)
    assert "trained on the columns x, but this file gives z, x" in capsys.readouterr().err


@pytest.mark.exhaustive
def test_two_samplers_of_one_file_and_one_name_keep_their_own_errors(folder, tmp_path):
    (tmp_path / "two.py").write_text(
        "import jax\nfrom uat_jax import Measure\n"
        "wide = lambda key, n: Measure(jax.random.uniform(key, (n, 1)))\n"
        "narrow = lambda key, n: Measure(jax.random.uniform(key, (n, 1)) / 9)\n"
    )
    for name in ("wide", "narrow"):
        function = f"data.function={tmp_path / 'two.py'}:{name}"
        results = evaluate(folder, "data=custom", function, "eval.data=mine")
    assert results[results.metric == "rel_rmse"].value.nunique() == 3


def test_a_released_run_is_judged_with_its_own_copy_of_the_target(tmp_path, monkeypatch):
    folder = shutil.copytree(RELEASED / "sweep", tmp_path / "sweep")
    monkeypatch.chdir(tmp_path)  # Neither target.py nor tokens.csv is here.
    old = pd.read_csv(folder / "results.csv")
    results = evaluate(folder, "data=uniform", "eval.data=boxes", "eval.sizes=[4]")
    assert results.groupby("eval.data").run.nunique().to_dict() == {"": 2, "boxes": 2}
    assert list(results.value[results["eval.data"] == ""]) == list(old.value)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.depth=3", "evaluate cannot change model.depth"),
        ("data.dim=2", "maps 1 coordinates to 1, but this data needs 2"),
        ("data=file", "data.path has no value"),
        ("data.split_seed=1", "training contexts"),
        ("eval.size=[3]", "Did you mean eval.sizes"),
        ("data=unifrom", "Did you mean uniform"),
    ],
)
def test_evaluate_refuses_with_the_cause(folder, capsys, override, message):
    before = fingerprint(folder)
    evaluate(folder, override, status=2)
    assert message in capsys.readouterr().err
    assert fingerprint(folder) == before


def test_training_goes_on_from_a_run_and_records_it(folder, tmp_path, capsys):
    (origin,) = folder.glob("runs/*")
    before, settings = fingerprint(origin), ("baselines=[mlp]", "error_figures=false")
    more = f"train.init={origin}", "train.steps=200"
    results = run(tmp_path / "more", *more, *settings)
    child = tmp_path / "more" / "runs" / results.run[results.model == "transformer"].iloc[0]
    first, second = (pd.read_csv(path / "curve.csv") for path in (origin, child))
    assert second.rel_rmse[0] < 2 * first.rel_rmse[-20:].mean() < first.rel_rmse[0]
    sizes = [curve.rmse / curve.rel_rmse for curve in (first, second)]
    assert not np.allclose(*sizes)  # It does not repeat the origin's batches.
    manifest = json.loads((child / "manifest.json").read_text())
    assert manifest["origin"]["run"] == manifest["settings"]["train.init"] == origin.name
    assert fingerprint(origin) == before

    refined = sweep.expand([*TINY, f"train.init={origin}", "baselines=[mlp]", "refine=auto"])
    job, *_ = jobs = plan.plan(refined)
    assert all(job.config.refines for job in jobs)
    assert start_names(job.config, job.learner) == ["trained"]
    (view,) = _views(
        plan.plan(sweep.expand([*TINY, *more, *settings, f"output_dir={tmp_path / 'more'}"]))
    )
    assert set(view.rows().model) == {"transformer", "mlp"}

    moved = shutil.move(origin, tmp_path / "renamed")
    run(tmp_path / "more", f"train.init={moved}", "train.steps=200", *settings)
    assert "2 already finished" in capsys.readouterr().out
    for override, message in [
        ("model.depth=2", "Set model.depth=1"),
        ("data.dim=2", "maps 1 coordinates"),
        (f"train.init={folder}", "one of the folders in"),
    ]:
        run(tmp_path / "other", f"train.init={moved}", override, status=2)
        assert message in capsys.readouterr().err
