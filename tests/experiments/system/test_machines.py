"""Machines unlike this one, through stand-ins: filesystems without locks, TPUs and GPUs."""

import errno
import fcntl

import jax
import jax.numpy as jnp
import pytest

from experiments.commands import cli
from experiments.errors import InputError
from experiments.jobs import plan, preflight
from experiments.settings import sweep
from experiments.store.rundir import RunDir
from experiments.system import files
from tests.commands import run
from uat_jax import arrays
from uat_jax.arrays import float64


def test_without_flock_no_lock_is_left_to_block_a_run(tmp_path, monkeypatch, capsys):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    files._warn_of_no_locks.cache_clear()
    with RunDir(tmp_path).locked():  # as a process that is killed here would leave it
        assert not RunDir(tmp_path).in_use
    assert capsys.readouterr().err.count("has no flock") == 1


def test_on_a_tpu_float64_goes_to_the_host_and_is_refused_for_training(monkeypatch):
    (job,) = plan.plan(sweep.expand(["budget=smoke", "x64=true"]))
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    with float64():
        assert jax.default_device.value.platform == "cpu"
        assert jnp.zeros(1).dtype == jnp.float64
    with pytest.raises(InputError, match="x64=false"):
        preflight.check_start(job.config, job.problem, job.learner)


@pytest.mark.parametrize("users_flags", ["", "--xla_gpu_exclude_nondeterministic_ops=false"])
def test_a_gpu_is_deterministic_unless_the_user_says_otherwise(users_flags, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", users_flags)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "jit", lambda _, **options: options["compiler_options"])
    options = arrays.jit(abs)
    assert options == (None if users_flags else {"xla_gpu_exclude_nondeterministic_ops": True})
    monkeypatch.undo()
    assert jax.jit(abs, compiler_options=options)(-1.0) == 1  # XLA refuses an unknown option.


def test_a_sweep_in_float64_leaves_a_tpu_for_the_cpu(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cli, "find_spec", lambda name: name == "libtpu")
    run(tmp_path, "cluster=tpu", "x64=true", "error_figures=false")
    assert "runs on the CPU" in capsys.readouterr().out
