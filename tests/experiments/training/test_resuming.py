"""Signals, kills, full disks and damage cost no run, and change no digit."""

import errno
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from experiments.jobs import execute, plan
from experiments.run import main
from experiments.settings import sweep
from experiments.store.checkpoints import Checkpoints
from experiments.training import constructed
from tests.children import finish, start
from tests.commands import TINY, run

LONG = "train.steps=250", "error_figures=false"

# Dies when the second checkpoint is written, but not yet renamed into place.
KILL = """
import os, signal, sys

def kill(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("step-200.npz"):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill)
"""


def tables(folder):
    return [path.read_bytes() for path in (folder / "results.csv", *folder.glob("runs/*/*.csv"))]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    run(folder := tmp_path_factory.mktemp("undisturbed"), *LONG)
    return tables(folder)


def stop_at(step, number, monkeypatch, train=execute.train):
    def signalled(job, checkpoints, report):
        def send(curve):
            report(curve)
            if len(curve) == step:
                signal.raise_signal(number)

        return train(job, checkpoints, send)

    monkeypatch.setattr(execute, "train", signalled)


def test_each_signal_saves_the_step_that_it_came_at(undisturbed, tmp_path, monkeypatch, capsys):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may ignore it.
    # The last one comes when nothing is left to train, but the model is not saved yet.
    for step, number in [(100, signal.SIGTERM), (200, signal.SIGUSR2), (250, signal.SIGINT)]:
        stop_at(step, number, monkeypatch)
        run(tmp_path, *LONG, status=128 + number)
        assert main(["status", str(tmp_path)]) == 0
    signal.signal(signal.SIGINT, handler)
    out = capsys.readouterr().out
    for text in (
        "resuming from step 100",
        "resuming from step 200",
        "saved at step 200",
        "trained",
    ):
        assert text in out
    run(tmp_path, *LONG)
    assert tables(tmp_path) == undisturbed


def test_a_kill_in_the_middle_of_a_checkpoint(undisturbed, tmp_path, capsys):
    finish(start(tmp_path, *LONG, "train.checkpoint_seconds=1e-9", prelude=KILL), status=-9)
    run(tmp_path, *LONG)
    assert "resuming from step 100" in capsys.readouterr().out
    assert tables(tmp_path) == undisturbed
    assert [path.name for path in tmp_path.glob("runs/*/checkpoints/*")] == ["model.npz"]


def test_a_full_disk(undisturbed, tmp_path, monkeypatch, capsys):
    def fills_up(draft, path, replace=Path.replace):
        if path.name in ("step-200.npz", "model.npz"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(draft, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fills_up)
        run(tmp_path, *LONG, "train.checkpoint_seconds=1e-9", status=1)
    printed = capsys.readouterr().err
    assert "step 200 could not be saved" in printed
    assert "model.npz: No space left on device. Free some space" in printed
    run(tmp_path, *LONG)
    assert "resuming from step 100" in capsys.readouterr().out
    assert tables(tmp_path) == undisturbed


def test_a_checkpoint_with_changed_numbers_is_passed_over(tmp_path, capsys):
    checkpoints, state = Checkpoints(tmp_path), [np.arange(3.0)]
    for step in (1, 2):
        checkpoints.save_progress(state, np.ones((step, 2)))
    path = tmp_path / "step-2.npz"
    path.write_bytes(path.read_bytes().replace(state[0].tobytes(), np.ones(3).tobytes()))
    leaves, curve = checkpoints.resume(state)
    assert (leaves[0].tolist(), len(curve)) == ([0, 1, 2], 1)
    assert "cannot read" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["plain", "exp[1]"])
def test_the_last_two_readable_states_are_kept(tmp_path, name):
    checkpoints, state = Checkpoints(tmp_path / name), [np.arange(3.0)]

    def kept_after(*steps):
        for step in steps:
            checkpoints.save_progress(state, np.ones((step, 2)))
        return {path.stem for path in checkpoints.folder.iterdir()}

    assert kept_after(8, 9, 12) == {"step-9", "step-12"}
    (checkpoints.folder / "step-12.npz").write_text("damaged")
    assert len(checkpoints.resume(state)[1]) == 9
    assert kept_after(10) == {"step-9", "step-10"}
    assert kept_after(10) == {"step-9", "step-10"}


def test_training_goes_on_from_a_state_of_the_first_release(tmp_path):
    import orbax.checkpoint as ocp

    checkpoints, state = Checkpoints(tmp_path), [np.arange(3.0)]
    for step in (1, 2):
        arrays = {"0": state[0] + step, "curve": np.ones((step, 2))}
        ocp.PyTreeCheckpointer().save(tmp_path / f"step-{step}", arrays)
    assert checkpoints.resume(state)[0][0].tolist() == [2, 3, 4]
    checkpoints.save_progress(state, np.ones((3, 2)))
    assert {path.name for path in tmp_path.iterdir()} == {"step-2", "step-3.npz"}


def test_a_checkpoint_keeps_a_type_that_numpy_lacks(tmp_path):
    checkpoints, state = Checkpoints(tmp_path), [jnp.array([1.5, -2], jnp.bfloat16)]
    checkpoints.save_progress(state, np.ones((1, 2)))
    (leaf,), _ = checkpoints.resume(state)
    assert (leaf.dtype, leaf.tolist()) == (jnp.bfloat16, [1.5, -2])


def test_a_limit_on_a_files_size_is_named_before_training(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    process = start(tmp_path, *LONG, prelude=limit, JAX_ENABLE_COMPILATION_CACHE="false")
    (printed,) = finish(process, status=2)
    assert "File too large. Raise the limit that `ulimit -f` shows" in printed
    assert "Traceback" not in printed
    assert not list(tmp_path.iterdir())


# Stand-ins in the C library, so that they reach every library and not just Python's own calls.
FILE_SYSTEMS = {
    "a mounted bucket": """
#include <dlfcn.h>
#include <sys/stat.h>
int rename(const char *from, const char *to) {
  struct stat status;
  if (!stat(from, &status) && S_ISDIR(status.st_mode)) return errno = EOPNOTSUPP, -1;
  return ((int (*)(const char *, const char *))dlsym(RTLD_NEXT, "rename"))(from, to);
}
int link(const char *from, const char *to) { return errno = ENOSYS, -1; }
""",
    "no locks": """
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
int flock(int file, int operation) { return errno = ENOSYS, -1; }
#define WITHOUT_LOCKS(name) int name(int file, int command, ...) { \\
  va_list rest; va_start(rest, command); void *argument = va_arg(rest, void *); va_end(rest); \\
  if (command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK || \\
      command == F_OFD_SETLKW) return errno = ENOSYS, -1; \\
  return ((int (*)(int, int, ...))dlsym(RTLD_NEXT, #name))(file, command, argument); }
WITHOUT_LOCKS(fcntl)
WITHOUT_LOCKS(fcntl64)
""",
}
# What each stand-in must refuse, or the test would show nothing.
REFUSED = {
    "a mounted bucket": "os.mkdir(name := tempfile.mktemp()); os.rename(name, name + '2')",
    "no locks": "fcntl.lockf(tempfile.TemporaryFile(), fcntl.LOCK_EX)",
}
LOAD = """
import glob, sys, experiments, uat_jax
(run,) = glob.glob(sys.argv[-1].removeprefix("output_dir=") + "/runs/*")
sys.exit(print(experiments.load(run).model(uat_jax.Measure([[0.5]])).shape))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs LD_PRELOAD")
@pytest.mark.parametrize("name", FILE_SYSTEMS)
def test_a_run_is_killed_resumed_and_loaded_on_a_limited_file_system(undisturbed, tmp_path, name):
    source, library, out = tmp_path / "limits.c", tmp_path / "limits.so", tmp_path / "out"
    source.write_text(f"#define _GNU_SOURCE\n#include <errno.h>\n{FILE_SYSTEMS[name]}")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)

    def limited(*arguments, prelude="", status=0):
        process = start(out, *arguments, prelude=prelude, LD_PRELOAD=str(library))
        return finish(process, status=status)[0]

    assert "OSError" in limited(prelude=f"import fcntl, os, tempfile; {REFUSED[name]}", status=1)
    limited(*LONG, "train.checkpoint_seconds=1e-9", prelude=KILL, status=-9)
    assert "resuming from step 100" in limited(*LONG, "error_figures=true")
    assert tables(out) == undisturbed
    assert (out / "figures" / "rel_rmse.pdf").exists()
    assert "(1, 1)" in limited(f"output_dir={out}", prelude=LOAD)


@pytest.mark.exhaustive
def test_the_adversarys_memory_is_resumed_and_the_construction_is_not_fitted_again(
    tmp_path, monkeypatch
):
    arguments = ["train.adversarial=true", "adversary.every=5", "train.init=construction"]
    (job,) = plan.plan(sweep.expand([*TINY, *arguments, "train.checkpoint_seconds=1e-9"]))
    fits = []
    monkeypatch.setattr(constructed, "write_into", lambda model, *_: fits.append(model))
    whole = execute.train(job, Checkpoints(tmp_path / "whole"), lambda curve: None)[1]

    def stop(curve):
        if len(curve) == 15:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        execute.train(job, Checkpoints(tmp_path), stop)
    resumed = execute.train(job, Checkpoints(tmp_path), lambda curve: None)[1]
    np.testing.assert_array_equal(resumed, whole)
    assert len(fits) == 2
