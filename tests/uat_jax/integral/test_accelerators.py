"""What can be tried without the hardware: several CPU devices, and lowering for GPU and TPU."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from flax import nnx
from jax.sharding import PartitionSpec

from experiments.jobs import plan
from experiments.settings import sweep
from tests import reference
from tests.children import ROOT
from uat_jax import Measure, MeasureTransformer, attend

from .test_attend import assert_close, both_passes, problem

platforms = pytest.mark.parametrize("platform", ["cuda", "tpu"])


def on_eight_devices():
    assert jax.device_count() == 8
    for k, masked in [(1, True), (3, False)]:
        arguments = problem(0, 2403, 1501, k, masked)
        assert_close(both_passes("sharded", *arguments), reference.both_passes(*arguments), 1e-5)

    mu = Measure(*reference.context(0, 2048, timed=True))
    alone, split = (
        jax.jit(MeasureTransformer(2, 1, 2, method=method, rngs=nnx.Rngs(0)))(mu)
        for method in ("dense", "sharded")
    )
    assert [shard.data.shape for shard in split.addressable_shards] == [(256, 1)] * 8
    np.testing.assert_allclose(split, alone, atol=1e-5)

    mesh = jax.make_mesh((8,), ("batch",), axis_types=(jax.sharding.AxisType.Auto,))
    rows, tokens = PartitionSpec("batch"), np.random.default_rng(0).normal(size=(8, 70, 1, 2))

    def loss(w, tokens, method):
        return ((jax.vmap(lambda x: attend(x, x, x, method=method))(tokens) @ w - 1) ** 2).sum()

    def by_hand(w, tokens):  # in the user's own shard_map
        return jax.lax.psum(loss(w, tokens, "fused"), "batch")

    total = jax.shard_map(
        by_hand, mesh=mesh, in_specs=(PartitionSpec(), rows), out_specs=PartitionSpec()
    )
    expected = jax.jit(jax.grad(loss, (0, 1)), static_argnums=2)(np.ones(2), tokens, "dense")
    assert_close(jax.jit(jax.grad(total, (0, 1)))(np.ones(2), tokens), expected, 1e-5)
    spread = jax.device_put(tokens, jax.NamedSharding(mesh, rows))
    program = jax.jit(loss, static_argnums=2).lower(np.ones(2), spread, "fused")
    assert "uat_jax_forward" not in program.as_text()


@pytest.mark.exhaustive
@pytest.mark.slow
def test_one_context_is_sharded_over_eight_devices():
    # JAX fixes its devices when it starts, so this needs a process of its own.
    done = subprocess.run(
        [sys.executable, "-c", f"import {__name__} as tests; tests.on_eight_devices()"],
        cwd=ROOT,
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture
def as_if_on(platform, monkeypatch):
    """Takes the accelerators' block sizes and thresholds."""
    monkeypatch.setattr(jax, "default_backend", lambda: {"cuda": "gpu"}.get(platform, platform))
    # An export cannot hold a compiler's options.
    monkeypatch.setattr("uat_jax.arrays._COMPILER_OPTIONS", {})


@platforms
@pytest.mark.parametrize("method", ["auto", "dense", "blocked", "fused", "scalar", "sharded"])
def test_every_method_lowers(platform, method, as_if_on):
    for masked in (False, True):

        def total(q, k, v, weights, *times):
            return attend(q, k, v, weights, *times, method=method).sum()

        f = jax.jit(jax.vmap(jax.grad(total, (0, 1, 2, 3))))
        batch = [np.stack([a, a]) for a in problem(0, 5003, 5003, 1, masked)[1:]]
        exported = jax.export.export(f, platforms=[platform])(*batch)
        assert exported.platforms == (platform,)
        assert ("5003x5003" in exported.mlir_module()) == (method == "dense")


@platforms
@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_the_training_step_lowers_at_full_precision(platform, optimizer, as_if_on):
    arguments = ["masked=true", "budget=smoke", "model.depth=2", f"optimizer={optimizer}"]
    (job,) = plan.plan(sweep.expand(arguments))

    def step():
        batches = job.problem.traceable_batches(job.config, 2)
        return job.learner.advance(
            job.learner.start(nnx.state(job.learner.untrained(0))), batches, 2
        )[1]

    module = jax.export.export(jax.jit(step), platforms=[platform])().mlir_module()
    products = [line for line in module.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "callback" not in module
