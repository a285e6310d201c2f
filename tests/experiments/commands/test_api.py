"""Running sweeps and reading their results from Python."""

import os
import shutil
import signal
import threading
from pathlib import Path

import jax
import pandas as pd
import pytest
from flax import nnx

import experiments
from experiments import InputError, SweepError, read_results, run_sweep
from experiments.jobs import execute
from experiments.user.function import UserFunction
from tests.children import environment
from tests.commands import TINY, fingerprint


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Two sweeps that share a folder, and the table that each returned."""
    folder = tmp_path_factory.mktemp("sweeps")
    first = run_sweep(*TINY, f"output_dir={folder}", "target.label='007'")
    second = run_sweep(*TINY, f"output_dir={folder}", "optimizer.learning_rate=1e-3,2e-3")
    return folder, first, second


def test_each_call_returns_the_rows_of_its_sweep_alone(swept):
    folder, first, second = swept
    everything = pd.read_csv(folder / "results.csv")
    assert (first.run.nunique(), second.run.nunique(), everything.run.nunique()) == (1, 2, 3)
    expected = everything[everything.run.isin(second.run)].reset_index(drop=True)
    pd.testing.assert_frame_equal(second, expected, rtol=1e-15, atol=0)
    assert set(second["optimizer.learning_rate"]) == {1e-3, 2e-3}
    assert set(first.label) == {"007"}
    pd.testing.assert_frame_equal(read_results(folder), everything, rtol=1e-15, atol=0)


def test_another_evaluation_of_the_same_run_gives_only_its_rows(swept, tmp_path):
    folder = shutil.copytree(swept[0], tmp_path / "copy")
    table = run_sweep(*TINY, f"output_dir={folder}", "eval.seed=7")
    assert set(table.run) == set(swept[1].run)
    assert list(table["eval.seed"]) == [7] * len(swept[1])


def test_parameters_counts_the_weights_of_the_saved_model(swept):
    folder, first, _ = swept
    model = experiments.load(folder / "runs" / first.run[0]).model
    assert set(first.parameters) == {sum(a.size for a in jax.tree.leaves(nnx.state(model)))}


def test_reading_changes_nothing_and_counts_a_copy_once(swept, tmp_path):
    folder, first, _ = swept
    run = shutil.copytree(folder / "runs" / first.run[0], tmp_path / "kept")
    before = fingerprint(folder)
    pd.testing.assert_frame_equal(read_results(folder, str(run)), read_results(folder))
    assert list(read_results(run).value) == list(first.value)
    assert fingerprint(folder) == before


def test_progress_and_the_table_are_printed_from_any_thread(swept, tmp_path, capsys):
    folder = shutil.copytree(swept[0], tmp_path / "copy")
    arguments = *TINY, f"output_dir={folder}", "target.label=pull"
    thread = threading.Thread(target=run_sweep, args=arguments)
    thread.start()
    thread.join()
    lines = capsys.readouterr().out.splitlines()
    assert any(line.startswith("[1/1]") for line in lines)
    row = lines.index(next(line for line in lines if "parameters" in line))
    shown = dict(zip(lines[row].split(), lines[row + 1].split(), strict=True))
    assert (shown["label"], int(shown["parameters"])) == ("pull", swept[1].parameters[0])


def test_a_failed_run_raises_with_the_rows_of_the_others(tmp_path, capsys):
    with pytest.raises(SweepError, match="diverged") as raised:
        run_sweep(*TINY, f"output_dir={tmp_path}", "optimizer.learning_rate=1e-3,1e9")
    (failed,) = raised.value.failures
    (finished,) = set(raised.value.results.run)
    assert {failed, str(tmp_path / "runs" / finished)} == set(map(str, tmp_path.glob("runs/*")))
    capsys.readouterr()
    assert set(read_results(tmp_path).run) == {finished}
    assert f"{failed} is left out. diverged" in capsys.readouterr().err


STUDIES = """
from experiments.studies import Study

class Untrained(Study):
    trains = False
"""


def test_a_study_that_trains_nothing_has_no_rows(swept, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(swept[0], tmp_path / "copy"))
    Path("studies.py").write_text(STUDIES)
    monkeypatch.syspath_prepend(".")
    study = "study._target_=studies.Untrained", "error_figures=false"
    assert run_sweep(*TINY, "output_dir=.", *study).empty


def test_a_run_is_named_wherever_it_is_read_from(swept, monkeypatch):
    folder, first, _ = swept
    monkeypatch.chdir(folder / "runs" / first.run[0])
    assert set(read_results(".").run) == {first.run[0]}


def test_reading_the_scripts_globals_gets_a_warning(tmp_path, capsys):
    (tmp_path / "mine.py").write_text("import __main__\ndef f(mu, x):\n    return x\n")
    UserFunction("target.function", f"{tmp_path / 'mine.py'}:f")
    assert "imports __main__" in capsys.readouterr().err


@pytest.mark.slow
def test_an_error_in_a_worker_process_reaches_the_caller(tmp_path, monkeypatch):
    for name, value in environment().items():
        monkeypatch.setenv(name, value)
    source = f"import os\nassert os.getpid() == {os.getpid()}, 'only in the child'\n"
    (tmp_path / "mine.py").write_text(f"{source}def f(mu, x):\n    return x\n")
    target = "target=custom", f"target.function={tmp_path / 'mine.py'}:f"
    with pytest.raises(SweepError, match="only in the child"):
        run_sweep(*TINY, f"output_dir={tmp_path / 'out'}", "seed=0,1", "cluster.n_jobs=2", *target)


def test_an_interrupt_reaches_the_caller_and_leaves_its_handlers(tmp_path, monkeypatch):
    before = signal.getsignal(signal.SIGTERM)
    with monkeypatch.context() as patch:
        patch.setattr(execute, "train", lambda *_: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(KeyboardInterrupt):
            run_sweep(*TINY, f"output_dir={tmp_path}")
    assert signal.getsignal(signal.SIGTERM) == before
    assert len(run_sweep(*TINY, f"output_dir={tmp_path}")) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run_sweep("model.dept=2"), "Did you mean model.depth"),
        (lambda: run_sweep(["seed=0"]), "no override"),
        (lambda: run_sweep("--dry-run"), "no override"),
        (lambda: run_sweep(config_dirs="missing"), "missing is not a folder"),
        (lambda: run_sweep("target=custom", "target.function=__main__:f"), "a file of its own"),
        (lambda: run_sweep("study._target_=__main__.Mine"), "a file of its own"),
        (read_results, "at least one folder"),
        (lambda: read_results("missing"), "holds no runs"),
        (lambda: read_results(["a", "b"]), "no folder"),
    ],
)
def test_bad_input_is_an_input_error(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        call()
    assert list(tmp_path.iterdir()) == []
