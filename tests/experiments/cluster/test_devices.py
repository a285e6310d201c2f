"""Training on several devices and in several processes, with CPUs standing in for accelerators."""

import socket

import numpy as np
import pandas as pd
import pytest

import experiments
from experiments.run import main
from experiments.system import files
from tests.children import environment, finish, start
from tests.commands import run
from uat_jax import Measure

pytestmark = pytest.mark.slow

ARGUMENTS = "train.steps=250", "error_figures=false"

# A signal after the first 100 steps of one seed.
SIGNAL = """
import signal
from experiments.jobs import execute

def signalled(job, checkpoints, report, train=execute.train):
    send = lambda curve: job.config.seed == {seed} and signal.raise_signal(signal.SIGTERM)
    return train(job, checkpoints, send)

execute.train = signalled
"""


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    run(folder := tmp_path_factory.mktemp("alone"), *ARGUMENTS)
    return folder


@pytest.mark.exhaustive
def test_four_devices_then_two_processes_agree_with_one(alone, tmp_path):
    shared, expected = tmp_path / "shared", pd.read_csv(alone / "results.csv")
    four = start(shared, *ARGUMENTS, prelude=SIGNAL.format(seed=0), JAX_NUM_CPU_DEVICES="4")
    finish(four, status=143)
    (path,) = shared.glob("runs/*")
    assert len(files.read_json(path / "manifest.json")["devices"]) == 4

    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    pair = *ARGUMENTS, "seed=0,1", f"cluster.coordinator={address}", "cluster.processes=2"
    leader = start(shared, *pair, "cluster.process_id=0")
    # As on a pod, the second process has a disk of its own. It alone is told to stop.
    other = start(tmp_path / "other", *pair, "cluster.process_id=1", prelude=SIGNAL.format(seed=1))
    assert "resuming from step 100" in finish(leader, other, status=143)[0]
    assert not (tmp_path / "other").exists()
    assert len(files.read_json(path / "manifest.json")["devices"]) == 2
    assert len(list(shared.glob("runs/*seed1*/checkpoints/step-100.npz"))) == 1

    assert main(["report", str(shared), "--table-only"]) == 0
    paths = path, alone / "runs" / path.name
    np.testing.assert_allclose(*(pd.read_csv(p / "curve.csv").rmse for p in paths), rtol=1e-4)
    np.testing.assert_allclose(pd.read_csv(shared / "results.csv").value, expected.value, rtol=1e-4)
    mu = Measure([[0.1], [0.7]])
    np.testing.assert_allclose(*(experiments.load(p).model(mu) for p in paths), rtol=1e-4)


def test_runs_at_once_and_one_that_fails(alone, tmp_path, monkeypatch, capsys):
    for name, value in environment().items():
        monkeypatch.setenv(name, value)
    folder = tmp_path / "together"
    rates = "optimizer.learning_rate=1e30,1e-2"
    results = run(folder, *ARGUMENTS, rates, "cluster.n_jobs=2", status=1)
    (log,) = folder.glob("logs/*")
    assert f"Log: {log}" in capsys.readouterr().err
    assert "Traceback" in log.read_text()
    assert main(["status", str(folder)]) == 1
    assert "diverged" in capsys.readouterr().out
    pd.testing.assert_frame_equal(results, pd.read_csv(alone / "results.csv"), check_exact=True)


def test_slurms_variables_alone_start_nothing(alone, monkeypatch):
    for name, value in {"JOB_ID": "7", "NTASKS": "2", "PROCID": "1", "LOCALID": "1"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **__: pytest.fail("joined"))
    assert len(run(alone, *ARGUMENTS)) == 3
