"""Refined runs, from the command to their files."""

import shutil
import signal

import jax
import numpy as np
import pandas as pd
import pytest

import experiments
from experiments.jobs import execute
from experiments.jobs.tracking import Tracker
from experiments.run import main
from experiments.store.rundir import RunDir
from tests.commands import run
from tests.moves import move_to
from uat_jax.refinement import stepper

pytestmark = pytest.mark.slow

PROBLEM = "target=center", "data=generated", "model.mlp_dim=4", "error_figures=false"
REFINED = *PROBLEM, "refine=gauss_newton", "refine.steps=600"


def only_run(folder, pattern="*"):
    (log,) = folder.glob(f"runs/{pattern}/refinement.csv")
    return RunDir(log.parent)


def error(results):
    return results[results.metric == "rel_rmse"].value.item()


def digits(folder):
    return [(only_run(folder).path / name).read_bytes() for name in ("refinement.csv", "curve.csv")]


@pytest.fixture(scope="module")
def refined(tmp_path_factory):
    run(folder := tmp_path_factory.mktemp("refined"), *REFINED)
    return folder


def test_an_exact_target_is_reached_and_the_table_tells_how(refined):
    assert error(pd.read_csv(refined / "results.csv")) < 1e-3
    log, (row,) = only_run(refined).refinement(), table(refined).itertuples()
    assert list(log.start.unique()) == ["trained", "0"]
    assert (row.steps, row.seconds) == (
        log.step.max(),
        round(only_run(refined).manifest()["seconds"]),
    )
    assert row.first_order > 0.1
    assert row.refined == pytest.approx(log.validation.min())
    assert row.last_gain == pytest.approx(
        log[log.leg < log.leg.max()].validation.min() / row.refined
    )
    assert not (only_run(refined).path / "checkpoints" / "refinement").exists()


def test_the_worst_error_is_that_of_the_stored_model(refined, tmp_path):
    shutil.copytree(refined, tmp_path, dirs_exist_ok=True)
    values = run(tmp_path, *REFINED, "study=worst_case").set_index("metric").value
    assert values.worst_error >= values.max_error
    assert values.zero_error == pytest.approx(2, rel=0.02)  # x = 1, and all the mass at −1
    assert 0 < values.worst_float64_error < values.worst_error  # The rest is rounding.
    rows = pd.read_csv(tmp_path / "tables" / "witness.csv")
    assert rows.error[rows.role == "query"].item() == values.worst_error
    assert rows.model_0.dropna().tolist() == pytest.approx(
        rows.model_0.dropna().astype(np.float32).tolist(), rel=1e-15
    )


def test_a_tpu_refines_on_its_host(refined, tmp_path, monkeypatch):
    run(tmp_path, *PROBLEM)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    run(tmp_path, *REFINED)
    assert digits(tmp_path)[0] == digits(refined)[0]


def table(folder):
    return pd.read_csv(folder / "tables" / "convergence.csv")


@pytest.mark.parametrize("step", [72, 247])  # at the end of a leg, and within one
def test_an_interrupted_refinement_resumes_to_the_same_digits(tmp_path, monkeypatch, capsys, step):
    arguments = *REFINED, "x64=true"  # In float32 it would converge before then.
    run(refined := tmp_path / "whole", *arguments)

    def send(_, log):
        if log.step.iloc[-1] == step:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(Tracker, "refinement", send)
        run(tmp_path, *arguments, status=143)
    monkeypatch.setattr(execute, "train", None)  # First-order training is not repeated.
    run(tmp_path, *arguments)
    assert f"resuming refinement from step {step}" in capsys.readouterr().out
    assert digits(tmp_path) == digits(refined)
    assert (tmp_path / "results.csv").read_bytes() == (refined / "results.csv").read_bytes()


def test_a_failure_before_the_first_step_keeps_the_trained_model(refined, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stepper.Stepper, "advance", None)
        run(tmp_path, *REFINED, status=1)
    monkeypatch.setattr(execute, "train", None)
    run(tmp_path, *REFINED)
    assert digits(tmp_path) == digits(refined)


def test_it_goes_on_from_a_finished_run_and_counts_its_time(refined, tmp_path, monkeypatch):
    run(tmp_path, *PROBLEM)
    (plain,) = map(RunDir, tmp_path.glob("runs/*"))
    monkeypatch.setattr(execute, "train", None)
    results = run(tmp_path, *REFINED)
    assert set(results["refine.name"]) == {"none", "gauss_newton"}
    assert digits(tmp_path)[0] == digits(refined)[0]
    assert only_run(tmp_path).manifest()["borrowed_seconds"] == plain.cost > 0

    assert main(["report", str(tmp_path)]) == 0
    assert table(tmp_path).set_index("refine.name").refined.isna().to_dict() == {
        "none": True,
        "gauss_newton": False,
    }


def test_steps_that_diverge_leave_the_trained_model(tmp_path, monkeypatch):
    move_to(monkeypatch, lambda position: np.nan * position)
    results = run(tmp_path, *REFINED, "refine=none,gauss_newton")
    before, after = (error(rows) for _, rows in results.groupby("refine.name"))
    assert before == after
    assert "converged" not in set(table(tmp_path).status)


def test_a_grown_model_starts_at_the_error_of_the_shallow_one(refined, tmp_path):
    shutil.copytree(refined, tmp_path, dirs_exist_ok=True)
    run(tmp_path, *REFINED, "model.depth=2", "refine.grow_from=1")
    shallow, deep = only_run(tmp_path, "*depth1*"), only_run(tmp_path, "*depth2*")
    log = deep.refinement()
    assert log[log.start == "grown"].validation.iloc[0] == pytest.approx(
        shallow.refinement().validation.min(), rel=0.01
    )
    assert deep.manifest()["borrowed_seconds"] == shallow.cost


def test_a_missing_run_to_grow_from_is_trained_as_it_would_be_alone(refined, tmp_path):
    run(tmp_path, *REFINED, "model.depth=2", "refine.grow_from=1")
    alone, added = only_run(refined), only_run(tmp_path, "*depth1*")
    assert alone.path.name == added.path.name
    assert alone.manifest()["checksum"] == added.manifest()["checksum"]


def test_a_damaged_log_costs_only_its_row(refined, tmp_path, capsys):
    shutil.copytree(refined, tmp_path, dirs_exist_ok=True)
    (only_run(tmp_path).path / "refinement.csv").write_text("step,leg\n0,")
    assert len(run(tmp_path, *REFINED)) == 3
    assert "refinement.csv" in capsys.readouterr().err


ALONE = *PROBLEM, "refine=gauss_newton", "refine.first_order=false", "refine.starts=2"


def test_a_run_without_first_order_steps_can_be_judged_loaded_and_continued(tmp_path):
    before = error(run(tmp_path, *ALONE, "train.steps=300", "error_figures=true"))
    assert before < 1e-2
    assert only_run(tmp_path).curve().empty
    assert "first_order" not in table(tmp_path)
    assert not list(tmp_path.glob("tables/undrawn*"))
    assert main(["evaluate", str(tmp_path), "eval.sizes=[4]"]) == 0
    assert experiments.load(only_run(tmp_path).path).config.train.steps == 0
    run(tmp_path / "more", *ALONE, f"train.init={only_run(tmp_path).path}")
    log = only_run(tmp_path / "more").refinement()
    assert set(log.start) == {"trained"}
    assert log.validation[0] == pytest.approx(only_run(tmp_path).refinement().validation.min())


def test_stacked_seeds_starts_and_searches_agree_with_lone_ones(tmp_path, monkeypatch, capsys):
    arguments = *ALONE, "seed=0,1", "study=worst_case", "cluster.n_jobs=1"
    alone = run(tmp_path / "alone", *arguments)
    # A stack needs neither of these.
    monkeypatch.setattr("experiments.studies.worst_case.WorstCase.measure", None)
    monkeypatch.setattr("uat_jax.refinement.stepper.Stepper._advance_alone", None)
    stacked = run(tmp_path / "stacked", *arguments, "cluster.stack=2")
    assert "alone" not in capsys.readouterr().err
    assert list(stacked.metric) == list(alone.metric)
    np.testing.assert_allclose(stacked.value, alone.value, rtol=0.02)
    for path in (tmp_path / "stacked" / "runs").iterdir():
        assert RunDir(path).manifest()["stack"] == 2
        logs = [
            RunDir(folder).refinement() for folder in (path, tmp_path / "alone/runs" / path.name)
        ]
        pd.testing.assert_frame_equal(*logs, rtol=0.02)


def test_a_stack_that_is_stopped_resumes_to_the_same_digits(tmp_path, monkeypatch):
    def send(_, log):
        if log.leg.iloc[-1] == 2:
            signal.raise_signal(signal.SIGTERM)

    arguments = *ALONE, "seed=0,1", "cluster.stack=2", "cluster.n_jobs=1"
    with monkeypatch.context() as patch:
        patch.setattr(Tracker, "refinement", send)
        run(tmp_path / "stopped", *arguments, status=143)
    assert all(
        RunDir(path).refinement_checkpoints.last_step() > 1 for path in tmp_path.glob("*/runs/*")
    )
    assert run(tmp_path / "stopped", *arguments).equals(run(tmp_path / "whole", *arguments))
