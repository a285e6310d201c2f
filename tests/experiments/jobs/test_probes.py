"""A run notices when the user's function changes, though its source does not."""

from pathlib import Path

import pytest

import experiments
from experiments.run import main
from tests.commands import run

TARGET = """
import numpy as np
A = float(np.loadtxt("coef.txt"))

def f(mu, x):
    return x - A * (mu.probabilities @ mu.points)
"""
ARGUMENTS = "target=custom", "target.function=mine.py:f", "error_figures=false"


def test_an_edited_file_of_coefficients_starts_a_new_run(tmp_path, monkeypatch, capsys):
    def runs_with(coefficient):
        Path("coef.txt").write_text(coefficient)
        results = run(tmp_path / "out", *ARGUMENTS)
        return set(results.run), "1 already finished" in capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(TARGET)
    (first,), _ = runs_with("0.5")
    assert runs_with("0.50") == ({first}, True)
    both, is_reused = runs_with("0.51")
    assert (len(both), is_reused) == (2, False)

    assert main(["evaluate", f"out/runs/{first}", "eval.sizes=[4]"]) == 2
    assert "gives other values" in capsys.readouterr().err
    with pytest.raises(experiments.InputError, match="gives other values"):
        _ = experiments.load(f"out/runs/{first}").target
    assert runs_with("0.5") == (both, True)
