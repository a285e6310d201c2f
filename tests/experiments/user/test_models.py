"""A whole model of the user's, with its state; and looped runs, evaluated and exported."""

import signal
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import experiments
from experiments.jobs import plan
from experiments.jobs.preflight import preflight
from experiments.run import main
from experiments.settings import sweep
from experiments.training.refinement import stepper_for
from tests.commands import TINY
from tests.experiments.training.test_resuming import stop_at
from tests.uat_jax.test_variants import documented_forward
from uat_jax import Measure
from uat_jax.functional import arrays_of
from uat_jax.refinement import Pace
from uat_jax.refinement.stepper import Move, at_rest

SOURCE = """
import jax.numpy as jnp
from flax import nnx
from uat_jax import causal

class Plain(nnx.Module):
    def __init__(self, d, d_out, *, rngs):
        self.head = nnx.Linear(d, d_out, rngs=rngs)

    def __call__(self, mu, x=None, t=None):
        return self.head(mu.points if x is None else x)

class Stateful(Plain):
    def __init__(self, d, d_out, rate=0.5, *, rngs):
        super().__init__(d, d_out, rngs=rngs)
        self.norm = nnx.BatchNorm(d, momentum=0.5, axis_name="batch", rngs=rngs)
        self.dropout = nnx.Dropout(rate, rngs=rngs)
        self.gain, self.order = nnx.Variable(jnp.array(0.7)), jnp.arange(d)

    def __call__(self, mu, x=None, t=None):
        y = self.norm(mu.points if x is None else x)[:, self.order]
        return self.head(self.gain[...] * self.dropout(y))

class Unweighted(Plain):
    def __call__(self, mu, x=None, t=None):
        return super().__call__(mu, x, t) - mu.points.mean()

class Flat(Plain):
    def __call__(self, mu, x=None, t=None):
        return super().__call__(mu, x, t)[:, 0]

class Unseeded(Plain):
    def __init__(self, d, d_out, *, rngs):
        self.head = nnx.Sequential(nnx.Linear(d, d_out, rngs=rngs), nnx.Dropout(0.5))

class Noisy(Stateful):
    breaks = ("order",)

    def __call__(self, mu, x=None, t=None):
        return self.dropout(super().__call__(mu, x, t), deterministic=False)

class Short(Plain):
    def __call__(self, mu, x):
        return x

def nothing(d, d_out, rngs):
    return jnp.sin
"""
SMALL = [*(own for own in TINY if own != "model.depth=1"), "error_figures=false", "target=center"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(SOURCE)


def own(name, *arguments):
    return [*SMALL, "model=custom", f"model.module=mine.py:{name}", *arguments]


def test_a_model_with_state_resumes_exactly_and_loads_without_its_file(monkeypatch, capsys):
    command = own("Stateful", "train.steps=200")
    assert main([*command, "output_dir=whole"]) == 0
    assert "warning" not in capsys.readouterr().err
    with monkeypatch.context() as patch:
        stop_at(100, signal.SIGTERM, patch)
        assert main([*command, "output_dir=stopped"]) != 0
    assert main([*command, "output_dir=stopped"]) == 0
    assert "resuming from step 100" in capsys.readouterr().out
    (whole,), (stopped,) = (Path(name).glob("runs/*") for name in ("whole", "stopped"))
    assert (whole / "curve.csv").read_text() == (stopped / "curve.csv").read_text()

    Path("mine.py").unlink()
    first, second = experiments.load(whole), experiments.load(stopped)
    assert first.manifest["checksum"] == second.manifest["checksum"]
    assert first.manifest["parameters"] == 4
    f, x = first.model.f, np.linspace(-1, 1, 9)[:, None]
    assert f.gain[...] == np.float32(0.7)
    assert f.norm.var[...] == pytest.approx(1 / 3, abs=0.1)  # that of the uniform tokens
    normed = (x - f.norm.mean[...]) / np.sqrt(f.norm.var[...] + 1e-5)
    expected = f.head(0.7 * (normed * f.norm.scale[...] + f.norm.bias[...]))
    np.testing.assert_allclose(first.model(Measure(x)), expected, atol=1e-6)


def test_dropout_differs_by_context_step_and_seed_and_refinement_holds_the_buffers():
    (job,) = plan.plan(sweep.expand(own("Stateful", "refine=gauss_newton")))
    learner, batches = job.learner, job.problem.batches(job.config, 0, 2)
    params, same = arrays_of(learner.untrained(0)), jax.tree.map(lambda a: a[0, 0], batches)
    twice = jax.tree.map(lambda a: np.stack([a, a]), same)
    answers = jax.jit(lambda key: learner.functional.train(params, key, twice, lambda f: f)[0])
    first, second = answers(jax.random.key(0))
    assert (first != second).any()
    still = jax.jit(lambda state: learner.step(learner.optimizer, state, twice))
    state, error = still(learner.start(params, 0))
    assert still(learner.start(params, 1))[1][0] != error[0]
    assert still(learner.start(params, 0)._replace(key=state.key))[1][0] != error[0]

    stepper = stepper_for(learner)
    examples = jax.vmap(jax.vmap(lambda example: example.at(np.array([0]))))(batches)
    start, pace = at_rest(stepper.position(params)), Pace(weight_decay=0.1)
    ((moved, _),) = stepper.advance([Move(start, examples, pace, True, 0, 2, 2)])
    old, new = map(learner.functional.split, (params, stepper.params(moved.position)))
    assert all((a != b).all() for a, b in zip(old[0], new[0], strict=True))
    assert all((a == b).all() for a, b in zip(old[1], new[1], strict=True))


def test_a_model_is_named_by_its_code_and_arguments_and_not_by_an_experiments_depths():
    configs = sweep.expand(own("Stateful", "+exp=causal", "model.args.rate=0,0.5", "refine=none"))
    assert [config.model["args"] for config in configs] == [{"rate": 0}, {"rate": 0.5}]
    beside = sweep.expand(own("Plain", "model=softmax,custom", "model.depth=3"))
    assert [config.model.get("depth") for config in beside] == [3, None]
    (before,) = plan.plan(sweep.expand(own("Plain")))
    Path("mine.py").write_text(f"{SOURCE}\n# edited")
    assert plan.plan(sweep.expand(own("Plain")))[0].run.path != before.run.path


def test_a_model_that_breaks_a_law_gets_a_warning(capsys):
    preflight(plan.plan(sweep.expand(own("Unweighted"))))
    assert "put 'padding' in its attribute breaks" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (own("Plain", "model.args.size=2"), "model.args.NAME=VALUE"),
        (own("Plain", "model.depth=2"), "there is no model.depth"),
        (own("nothing"), "must build an NNX module"),
        (own("Short"), "define __call__(self, mu, x=None, t=None)"),
        (own("Flat"), "must return [m, d_out]"),
        (own("Unseeded"), "model.module failed at"),
        (own("Noisy"), "draws random numbers after eval()"),
        (own("Unweighted", "masked=true"), "model.module=mine.py:Unweighted ignores the mask"),
        (own("Stateful", "train.parts=2"), "Set train.parts=1"),
        ([*SMALL, "model.rope=true", "model.key_dim=2"], "Set masked=true"),
        ([*SMALL, "model.rope=true", "masked=true"], "key_dim must be even"),
        ([*SMALL, "model.looped=true", "train.init=compiled"], "looped"),
    ],
)
def test_a_mistake_is_named_before_training(arguments, message, capsys):
    assert main([*arguments, "output_dir=out"]) == 2
    assert message in capsys.readouterr().err
    assert not any(Path().glob("out/runs/*"))


def test_a_looped_run_is_judged_with_other_loops_and_exported(capsys, monkeypatch):
    monkeypatch.setattr("experiments.commands.evaluation.report", lambda *_: None)  # It is slow.
    np.savez("data.npz", points=np.random.default_rng(0).normal(5, 3, (20, 8, 1)))
    data = [own for own in SMALL if own != "data=uniform"] + ["data=file", "data.path=data.npz"]
    assert main([*data, "model.looped=true", "model.depth=2", "x64=true", "output_dir=out"]) == 0
    assert main(["evaluate", "out", "eval.loops=1,2"]) == 0
    rows = pd.read_csv("out/results.csv").query("metric == 'rel_rmse'")
    errors = rows.groupby("eval.loops").value.unique()  # As it was trained, it has two loops.
    assert (len(rows), len(errors[2])) == (3, 1)
    assert errors[1] != errors[2]
    assert set(rows.depth) == {2}
    assert main(["evaluate", "out", "eval.loops=0"]) == 2

    (folder,) = Path("out/runs").iterdir()
    Path("model.npz").write_text("mine")
    assert main(["export", str(folder), "model.npz"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert Path("model.npz").read_text() == "mine"
    assert main(["export", str(folder), "model.npz", "--overwrite"]) == 0
    x, zeros = np.linspace(-1, 1, 4)[:, None], np.zeros(4)
    with jax.enable_x64(True):
        run = experiments.load(folder)
        expected = jax.jit(run.model)(Measure(x))
    found = documented_forward()("model.npz", x, zeros + 1, zeros, x, zeros)
    np.testing.assert_allclose(found, expected, atol=1e-12, rtol=0)
    assert np.load("model.npz")["scaling.center"].tolist() == run.scaling["center"]


def test_statistics_over_later_tokens_are_named(capsys):
    assert main([*own("Stateful", "masked=true"), "output_dir=out"]) == 0
    assert "in training, the answers of model.module=mine.py:Stateful" in capsys.readouterr().err


def test_a_scale_without_rope_makes_no_other_run():
    both = "model.rope=false,true", "model.rope_scale=1,32"
    assert len(sweep.expand([*SMALL, "masked=true", "model.key_dim=2", *both])) == 3
