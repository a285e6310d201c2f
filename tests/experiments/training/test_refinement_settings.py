"""When a run is refined, what it is named, and what it trains on."""

import jax
import numpy as np
import pytest
from flax import nnx

from experiments.errors import InputError
from experiments.jobs.plan import plan
from experiments.settings import sweep
from experiments.settings.sweep import Search
from experiments.training.refinement import (
    batches_for,
    layout_for,
    start_names,
    stepper_for,
    validation_examples,
)
from tests.commands import TINY, run
from uat_jax.refinement.schedule import method
from uat_jax.refinement.stepper import Move, at_rest

KEY = jax.random.key(0)


def job_for(*arguments):
    (job,) = plan(sweep.expand([*TINY, *arguments]))
    return job


def examples_of(job):
    return batches_for(job.problem, layout_for(job.config, job.problem, job.learner), "atoms")


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("train.adversarial=true", "no sum of squares"),
        ("train.loss=mae", "no sum of squares"),
        ("refine.max_parameters=300", "321 parameters"),
    ],
)
def test_asking_is_refused_where_a_default_steps_aside(setting, reason, capsys):
    arguments = "data=generated", "queries=domain", setting
    with pytest.raises(InputError, match=f"{reason}.*refine=none"):
        job_for("refine=gauss_newton", *arguments)
    assert job_for("refine=auto", *arguments).name == job_for("refine=none", *arguments).name
    assert reason in capsys.readouterr().out


@pytest.mark.parametrize(
    ("swept", "reason"),
    [
        ("train.loss=rmse,mae", "no sum of squares"),
        ("model.mlp_dim=8,4096", "refine.max_parameters"),
        ("optimizer.learning_rate=1e-3,1e-2", "first-order training"),
    ],
)
def test_a_default_refines_all_of_a_sweep_or_none_of_it(swept, reason, capsys):
    default, plain = (
        [job.name for job in plan(sweep.expand([*TINY, refine, swept]))]
        for refine in ("refine=auto", "refine=none")
    )
    assert default == plain
    assert capsys.readouterr().out.count(reason) == 1


def test_a_search_is_refined_only_on_request(capsys):
    pytest.importorskip("optuna")
    for refine, refines in (("auto", False), ("gauss_newton", True)):
        search = Search([*TINY, f"refine={refine}", "model.mlp_dim=int(interval(4,8))"], [])
        assert [config.refines for config in search.lowest] == [refines]
    assert capsys.readouterr().out.count("not refined") == 1


def test_a_model_that_cannot_grow_is_refused_only_on_request(capsys):
    arguments = "model=set_transformer", "model.width=8", "model.depth=2", "refine.grow_from=1"
    job = job_for("refine=auto", *arguments)
    assert (job.config.refines, job.shallower) == (True, None)
    assert "Only a MeasureTransformer can grow" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"refine\.grow_from=null"):
        job_for("refine=gauss_newton", *arguments)


def test_a_run_to_grow_from_is_announced(capsys):
    assert job_for("refine=gauss_newton", "model.depth=3", "refine.grow_from=2").shallower
    assert "also trains depth 2" in capsys.readouterr().out


def test_steps_without_a_refinement_get_a_warning(capsys):
    job_for("refine.steps=10")
    assert "no effect" in capsys.readouterr().err


SINGLE_PRECISION = """
import jax
import jax.numpy as jnp
from flax import nnx

class Model(nnx.Module):
    def __init__(self, d, d_out, rngs):
        self.scale = nnx.Param(jnp.ones(d_out))

    def __call__(self, mu, x=None, t=None):
        x = mu.points if x is None else x
        return jax.lax.mul(x.astype(jnp.float32), jnp.broadcast_to(self.scale[...], x.shape))
"""


def test_a_model_that_fails_in_float64_trains_unrefined(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "single.py").write_text(SINGLE_PRECISION)
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "single.yaml").write_text("name: single\n_target_: single.Model\n")
    arguments = [argument for argument in TINY if not argument.startswith("model.")]
    (job,) = plan(sweep.expand([*arguments, "model=single", "refine=auto"], [tmp_path]))
    assert not job.config.refines
    assert "fails in float64" in capsys.readouterr().out


def test_the_times_of_a_case_are_not_mixed_with_others():
    jobs = plan(sweep.expand(["+exp=scaling", "case=time_marginal"]))
    assert {examples_of(job).layout.from_domain for job in jobs} == {0}


def test_a_name_changes_with_what_is_trained_and_nothing_else():
    refined = job_for("refine=gauss_newton").name
    for same in ("refine.required=false", "refine.max_parameters=999", "refine.grow_from=1"):
        assert job_for("refine=gauss_newton", same).name == refined
    assert job_for("refine=gauss_newton", "refine.starts=2").name != refined
    assert job_for("refine=none").name == job_for().name != refined


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["refine.domain_share=0.5"], "needs data=generated"),
        (["model=linformer", "data=sequences", "refine.tokens=4"], "depends on position"),
    ],
)
def test_contexts_of_another_problem_are_refused(tmp_path, capsys, arguments, message):
    run(tmp_path, "refine=gauss_newton", *arguments, status=2)
    assert message in capsys.readouterr().err


def planned(*arguments):
    return plan(sweep.expand(["+exp=causal", "seed=0", "model.depth=4", *arguments]))


@pytest.mark.parametrize(("target", "steps"), [("standardize", 5000), ("whiten", 10000)])
def test_new_starts_take_the_place_of_first_order_steps_in_every_model(target, steps):
    jobs = planned(f"target={target}")
    assert len(jobs) == 3
    for job in jobs:
        assert (job.config.train.steps, job.config.refine.steps) == (0, steps)
        assert start_names(job.config, job.learner) == list("01234")


@pytest.mark.parametrize(
    "setting",
    ["refine=none", "train.loss=mae", "optimizer=adam", "train.batch_size=8", "refine.starts=0"],
)
def test_first_order_training_stays_where_it_is_needed_or_was_set(setting):
    assert {job.config.train.steps for job in planned(setting)} == {5000}


def test_a_sweep_of_steps_keeps_them_as_its_axis():
    assert {job.config.train.steps for job in planned("train.steps=10,20")} == {10, 20}


def test_a_run_that_would_not_train_is_refused():
    steps = "refine.first_order=false", "train.steps=0", "refine.steps=10"
    with pytest.raises(InputError, match="Nothing would train"):
        planned(*steps, "refine.max_parameters=10")


def test_a_removed_key_says_what_to_do():
    with pytest.raises(InputError, match=r"is gone.*Leave it out"):
        planned("refine.reference_parameters=1000")


def test_a_refinement_needs_a_start():
    with pytest.raises(InputError, match="leaves no start"):
        planned("refine.first_order=false", "refine.starts=0")


def test_precision_gives_each_depth_the_same_steps():
    jobs = plan(sweep.expand(["+exp=precision", "seed=0", "target=cdf", "refine=gauss_newton"]))
    assert len(jobs) > 2
    assert len({job.config.refine.steps for job in jobs}) == 1


def test_the_budgets_factor_multiplies_both_stages():
    arguments = "refine=gauss_newton", "refine.steps=30"
    job = job_for(*arguments, "budget.factor=3")
    assert (job.config.train.steps, job.config.refine.steps) == (60, 90)
    assert job_for(*arguments, "budget.factor=1").name == job_for(*arguments).name != job.name


def test_a_file_is_fitted_and_validated_on_separate_training_contexts(tmp_path):
    # All the tokens of a context are its number, so a batch says which contexts it holds.
    np.save(tmp_path / "data.npy", np.arange(50.0)[:, None, None] * np.ones((50, 8, 1)))
    arguments = "data=file", f"data.path={tmp_path / 'data.npy'}", "target=center"
    job = job_for("refine=gauss_newton", "train.steps=100", *arguments)
    fitted, validated, reported = (
        set(np.unique(examples.mu.points))
        for examples in (
            examples_of(job).draw(KEY, 0, None, False)[0],
            validation_examples(job.config, job.problem),
            job.eval_sets[0].atoms,
        )
    )
    assert (len(fitted), len(validated), len(reported)) == (32, 8, 10)
    assert len(fitted | validated | reported) == 50


def test_training_returns_to_the_hardest_contexts():
    examples = examples_of(
        job_for("refine=gauss_newton", "data=generated", "refine.batch_size=128")
    )
    near = examples.layout.from_domain // 4
    batches, places = examples.draw(KEY, 0, examples.first_hard(KEY), True)
    assert np.abs(batches.mu.points).max() <= 1

    def in_the_corner(batches):
        return np.asarray(batches.mu.points[..., 0, 0]) < -0.9

    hard = examples.hardest(places, in_the_corner(batches).astype(float))
    assert in_the_corner(batches)[:, :near].mean() < 0.3
    assert in_the_corner(examples.draw(KEY, 100, hard, True)[0])[:, :near].mean() > 0.7
    assert in_the_corner(examples.draw(KEY, 100, hard, False)[0])[:, :near].mean() < 0.3


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_steps_lower_for_accelerators(platform):
    job = job_for("refine=gauss_newton", "masked=true")
    stepper, batches = stepper_for(job.learner), examples_of(job).draw(KEY, 0, None, False)[0]
    state = at_rest(stepper.position(nnx.state(job.learner.untrained(0))))
    with jax.enable_x64(True):
        export = jax.export.export(jax.jit(stepper.scan.__wrapped__), platforms=[platform])
        module = export(
            Move(state, batches, method(False).paces["bold"], True, 0, 2, 2)
        ).mlir_module()
    products = [line for line in module.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "callback" not in module
    assert "lapack" not in module
