"""Every experiment at the smoke budget, and what its files must say."""

import json

import jax
import numpy as np
import pandas as pd
import pytest

import experiments
from experiments.jobs import plan
from experiments.run import main
from experiments.settings import composition, sweep
from experiments.studies.base import study_key
from experiments.training.adversary import adversary_for
from uat_jax import Measure, contexts

pytestmark = pytest.mark.slow


def standard_errors(folder, results, printed):
    configs = sweep.expand([f"+exp={folder.name}", "budget=smoke"])
    swept = ["masked"] if len({config.masked for config in configs}) > 1 else []
    columns = ["run", "target", "model", "depth", "seed", "n", "metric", "value"]
    last = ["eval.data", "parameters", "label", "training_size", "note"]
    assert list(results) == [*columns, "contexts", "method", *swept, *last]
    is_masked = any(config.masked for config in configs)
    is_searched = folder.name in ("causal", "unmasked")
    searched = {"worst_error", "worst_float64_error", "zero_error"} if is_searched else set()
    by_position = {"position_rmse"} if is_masked else set()
    assert set(results.metric) == {"rel_rmse", "max_error", "w2_output"} | searched | by_position
    assert set(results.model[results.depth.isna()]) == {"mlp", "deepsets"}
    assert set(results.depth.dropna()) == {c.model["depth"] for c in configs if "depth" in c.model}
    assert (results.value > 0).all()
    assert (pd.read_csv(folder / "summary.csv").seeds == 2).all()
    assert "deepsets" in printed.split("Medians")[1]

    captions = json.loads((folder / "figures" / "captions.json").read_bytes())
    names = {name.split("-")[0] for name in captions} - {"witness"}
    curves = {"refinement"} if is_searched else {"training"}
    comparisons = {"comparison", "comparison_parameters"} if swept else set()
    assert names == {*curves, *comparisons, *results.metric} - {"worst_float64_error", "zero_error"}
    assert len(captions) == 4 * 2 ** len(swept) + 2 * is_searched + is_masked + len(comparisons)
    for run in results.groupby("model").run.first():
        loaded = experiments.load(folder / "runs" / run)
        mu = Measure(np.linspace(-1, 1, 6 * loaded.config.data.dim).reshape(6, -1))
        assert jax.jit(loaded.model)(mu).shape == jax.eval_shape(loaded.target, mu).shape


def worst_case(folder, results, _):
    witnesses = pd.read_csv(folder / "tables" / "witness.csv")
    worst = results[results.metric == "worst_error"]
    assert len(worst) == 4
    row = worst[worst.masked & worst["train.adversarial"]].iloc[0]
    rows, run = witnesses[witnesses.run == row.run], experiments.load(folder / "runs" / row.run)
    atoms, query = rows[rows.role == "context"], rows[rows.role == "query"]
    mu = Measure(atoms[["x_0"]].values, atoms.weight.values, atoms.time.values)
    gap = jax.jit(lambda *a: run.model(*a) - run.target(*a))(
        mu, query[["x_0"]].values, query.time.values
    )
    assert abs(gap.item()) == pytest.approx(row.value, rel=1e-4)

    # The replayed half of a batch has the right answers, and is harder than the other.
    job = plan.plan(sweep.expand(["+exp=worst_case", "budget=smoke"]))[-1]
    params = job.run.checkpoints.model(job.learner.shapes)
    adversary = adversary_for(job.config, job.problem, job.learner)
    memory, batches = adversary.empty_memory(), job.problem.batches(job.config, 0, 20)
    mixed = adversary.attack(params, memory, batches, 0, 0)[1]
    flat = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:128], mixed)
    np.testing.assert_allclose(flat.y, job.problem.answers(flat), atol=1e-4)
    np.testing.assert_array_equal(mixed.mu.points[:, 4:], batches.mu.points[:, 4:])
    errors = np.abs(job.learner.predict(params, flat) - flat.y)[:, 0].reshape(-1, 8)
    assert errors[:, :4].mean() > errors[:, 4:].mean()


def precision(folder, results, _):
    results = results[results.metric != "position_rmse"]
    errors = results.pivot(index=["refine.name", "seed"], columns="metric", values="value")
    assert set(errors.index.get_level_values(0)) == {"none", "gauss_newton"}
    assert (errors.worst_error >= errors.max_error).all()
    refined = pd.read_csv(folder / "tables" / "convergence.csv").dropna()
    assert len(refined) == len(errors) / 2
    assert (refined.refined <= refined.first_order).all()


def mean_field(folder, results, _):
    assert ",32,rel_rmse," in (folder / "results.csv").read_text()
    for job in plan.plan(sweep.expand(["+exp=mean_field", "budget=smoke"])):
        values = results[results.run == job.run.path.name].set_index(["metric", "n"]).value
        expected = mean_field_errors(job)
        # The smoke budget's quadrature is coarse, and the reference has a sampling error.
        assert {key: values[key] for key in expected} == pytest.approx(expected, rel=0.02)


def mean_field_errors(job):
    """The study's errors on its densities, with a large sample in place of its quadrature."""
    run, study = experiments.load(job.run.path), job.config.study
    d, masked = job.config.data["dim"], job.config.masked
    t = np.full(16, study["t"]) if masked else None

    @jax.jit
    def differences(keys):
        density = contexts.smooth(keys[0], d, study["sigma"] if masked else None)
        x = jax.random.uniform(keys[1], (16, d), minval=-1)
        if job.config.eval.queries == "atoms":
            x = density.transform(x, t if masked else np.zeros(16))
        large = density.sample(jax.random.key(0), 2**16)
        model, target = run.model(large, x, t), run.target(large, x, t)
        draws = jax.random.split(jax.random.fold_in(keys[2], 32), study["repeats"])
        sampled = jax.vmap(lambda key: run.model(density.sample(key, 32), x, t))(draws)
        return model - target, sampled - model, sampled - target

    keys = jax.random.split(study_key(job), (study["measures"], 3))
    names = ("total_rmse", np.inf), ("sampling_rmse", 32), ("total_rmse", 32)
    by_name = zip(names, zip(*map(differences, keys), strict=True), strict=True)
    return {name: np.sqrt(np.square(errors).sum(-1).mean()) for name, errors in by_name}


def continuity(folder, *_):
    pairs = pd.read_csv(folder / "tables" / "modulus.csv").query("of == 'target'")
    # |∂/∂mean| <= ε^(-1/2) and |∂/∂deviation| <= 2 · 0.385/ε, and W₂ bounds both changes.
    assert (pairs.value <= (0.05**-0.5 + 0.77 / 0.05) * pairs.distance + 1e-5).all()
    constants = pd.read_csv(folder / "tables" / "regularity.csv")
    assert (set(constants.C), set(constants.sigma)) == ({0, 2}, {0.1})


def construction(folder, results, _):
    assert results.value[results.metric == "construction_gap"].lt(1e-6).tolist() == [True] * 2
    assert pd.read_csv(folder / "tables" / "recovery.csv").W1.max() < 1e-6
    # A run starts from the fitted products, at about their error.
    for _, row in results[results.metric == "construction_rel_rmse"].iterrows():
        first = pd.read_csv(folder / "runs" / row.run / "curve.csv").rel_rmse[0]
        assert first == pytest.approx(row.value, rel=0.5)


def limits(folder, results, _):
    results = results[results.metric != "position_rmse"]
    values = results.pivot(index=["target", "append_time", "run"], columns="metric", values="value")
    assert (values.witness_error >= values.floor - 1e-6).all()
    floors = values.floor.groupby(["target", "append_time"]).max().tolist()
    assert floors == pytest.approx([31 / 64, 31 / 32, 1, 1 / 8, 0])


def scaling(folder, *_):
    figures = json.loads((folder / "figures" / "captions.json").read_bytes())
    assert set(figures) == {
        config.case for config in sweep.expand(["+exp=scaling", "budget=smoke"])
    }


def objects(folder, *_):
    images, layers, attention = (
        pd.read_csv(folder / "tables" / f"{name}.csv") for name in ("images", "layers", "attention")
    )
    run, first = experiments.load(next(folder.glob("runs/*"))), images[images.context == 0]
    mu = Measure(first[["x_0", "x_1"]].values, first.weight.values, first.time.values)
    for name, f in (("model", run.model), ("target", run.target)):
        np.testing.assert_allclose(first[[f"{name}_0", f"{name}_1"]], jax.jit(f)(mu), atol=1e-4)
    last = layers[layers.layer == layers.layer.max()]
    np.testing.assert_allclose(last[["y_0", "y_1"]], first[["model_0", "model_1"]], atol=1e-5)
    np.testing.assert_allclose(attention.groupby(["layer", "head", "i"]).value.sum(), 1, rtol=1e-5)
    assert ((attention.value == 0) == (attention.j > attention.i)).all()


def regression(folder, results, _):
    rows = results[(results.metric == "position_rmse") & (results.model == "least_squares")]
    errors = rows.fillna({"eval.data": ""}).pivot_table(
        index="eval.data", columns="n", values="value"
    )
    assert list(errors) == list(range(11))
    assert len(errors) == 11
    assert errors[10].max() < 1e-3 < errors[1].min()
    # Scaling leaves least squares as it was, and a plane needs only two examples.
    np.testing.assert_allclose(errors.loc["inputs × 3"][:4], errors.loc[""][:4], rtol=1e-3)
    assert errors.loc["subspace", 3] < 1e-3 < errors.loc["orthant", 3]
    drawn = pd.read_csv(folder / "tables" / "regression.csv")
    drawn = drawn[drawn.model == "least_squares"]
    np.testing.assert_allclose(drawn["median"], errors.loc[""] ** 2)


def words_on_seeds(table, results):
    """What a figure's caption must say of its seeds, given the table that it was drawn from."""
    if "seeds" in table:
        count = results.seed.nunique()
        assert set(table.seeds) == {count}
        return "one seed" if count == 1 else f"median of {count} seeds"
    if "role" in table:  # a witness
        return "the worst seed"
    assert "seed" not in table or table.seed.nunique() == 1
    return "one seed"


CHECKS = dict.fromkeys(["causal", "unmasked", "digits", "long_context"], standard_errors) | {
    check.__name__: check
    for check in (worst_case, mean_field, continuity, construction, limits, scaling, objects)
}
CHECKS |= {"precision": precision, "regression": regression}


@pytest.mark.parametrize("name", composition.options("exp"))
def test_every_experiment_runs_at_the_smoke_budget(name, tmp_path, monkeypatch, capsys, faults):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "outputs" / name
    assert main([f"+exp={name}", "budget=smoke"]) == 0

    results = pd.read_csv(folder / "results.csv")
    assert set(results.run) == {path.name for path in folder.glob("runs/*")}
    assert results.value.notna().all()
    tables = json.loads((folder / "tables" / "captions.json").read_bytes())
    assert not [table for table in tables if table.startswith("undrawn")]
    assert min(len(pd.read_csv(folder / "tables" / f"{table}.csv")) for table in tables) > 0
    figures = json.loads((folder / "figures" / "captions.json").read_bytes())
    assert figures or results.empty
    for figure in figures:
        assert (folder / "figures" / f"{figure}.png").read_bytes().startswith(b"\x89PNG")
        table = pd.read_csv(folder / "tables" / f"{figure}.csv")
        if "median" in table:  # A context may hold an atom twice, but a curve has each point once.
            assert not table.drop(columns="training_size", errors="ignore").duplicated().any()
        assert words_on_seeds(table, results) in figures[figure].lower()
        for place, points in (("figures", b"486"), ("figures/one-column", b"234")):
            pdf = (folder / place / f"{figure}.pdf").read_bytes()
            assert b"/MediaBox [ 0 0 " + points in pdf
            assert b"/Type3" not in pdf
            assert b"/FontFile2" in pdf
    assert faults == []
    if name in CHECKS:
        CHECKS[name](folder, results, capsys.readouterr().out)
    if name in ("scaling", "mean_field", "connectivity"):  # The folders alone give the same.
        assert main(["report", str(folder), "--output-dir", "again"]) == 0
        assert (
            json.loads((tmp_path / "again/tables/captions.json").read_bytes()).keys()
            == tables.keys()
        )


@pytest.mark.parametrize("name", composition.options("exp"))
def test_the_paper_budget_does_all_that_the_default_does_and_more(name):
    default, paper = (
        sweep.expand([f"+exp={name}", f"budget={budget}", "seed=0", "baselines=[]"])
        for budget in ("default", "paper")
    )
    assert {config.budget.name for config in paper} == {"paper"}
    assert {config.case for config in paper} == {config.case for config in default}
    for case in {config.case for config in paper}:
        small = [config for config in default if config.case == case]
        large = [config for config in paper if config.case == case]
        assert len(large) >= len(small)
        assert min(c.train.steps for c in large) >= max(c.train.steps for c in small)
        least, most = min(c.eval.contexts for c in large), max(c.eval.contexts for c in small)
        assert least > most or least == most == 1280  # Regression has the published number in both.


def test_a_case_yields_to_the_command_line():
    def found(*arguments):
        configs = sweep.expand(["+exp=limits", "budget=smoke", *arguments])
        return {(c.case, c.target["name"], c.masked, c.append_time) for c in configs}

    assert {case for case, *_ in found("masked=false")} == {"count", "split"}
    assert found("case=timestamp", "target=center", "append_time=true") == {
        ("timestamp", "center", True, True)
    }
    own_data = sweep.expand(["+exp=scaling", "case=heads", "data=digits"])
    assert {config.data["dim"] for config in own_data} == {None}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("+exp=limits case=cont", "Did you mean count?"),
        ("+exp=limits case=timestamp masked=false", "Set masked=true"),
        ("+exp=mean_field data.dim=9", "quadrature in dimension 9"),
        ("+exp=worst_case adversary.steps=500", "must be stronger"),
        ("+exp=worst_case study.sigma=2", "sigma must lie"),
        ("+exp=construction model.activation=relu", "The construction needs"),
    ],
)
def test_a_study_refuses_what_it_cannot_measure(tmp_path, capsys, arguments, message):
    assert main([*arguments.split(), "budget=smoke", f"output_dir={tmp_path / 'out'}"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
