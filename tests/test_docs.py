"""The docs' code, commands and links, as they are written."""

import json
import operator
import re
import runpy
import shlex
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import uat_jax
from experiments.run import main
from experiments.settings import composition, sweep
from tests.tiers import exhaustive

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
SMALL = ["budget=smoke", "model.depth=1", "seed=0", "baselines=[]", "error_figures=false"]
EFFORTS = ("refine.steps", "study.starts", "study.steps")


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def commands(page):
    """The arguments of each call of the runner."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "")
    lines = lines.replace("scripts/reproduce", "uat-jax reproduce").splitlines()
    found = (re.search(r"(?:scripts/run|uat-jax) (.*)", line) for line in lines)
    return [
        shlex.split(match[1], comments=True) for match in found if match and "=NAME" not in match[1]
    ]


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    """The files that the docs show, and those that they only name."""
    monkeypatch.chdir(tmp_path)
    for page in ("docs/your-own-problem.md", "docs/tutorial.md"):
        for source in blocks(page, "python"):
            Path(source.split()[1]).write_text(source)
    runpy.run_path("clouds.py")
    Path("tokens.csv").write_text(blocks("docs/data-files.md", "csv")[0])
    Path("prices.csv").write_text(blocks("docs/data-files.md", "csv")[1])
    Path("layers.py").write_text("from jax.nn import relu as activation\n")
    np.savetxt("mask.csv", np.eye(9) + np.eye(9, k=1) + np.eye(9, k=-1), "%d", ",")
    np.savez("sequences.npz", points=np.random.default_rng(0).normal(size=(6, 4, 2)))


def check_the_readme(names):
    model, mu = jax.jit(names["model"]), names["mu"]
    for i, output in enumerate(model(mu)):
        past = uat_jax.Measure(mu.points[: i + 1], mu.weights[: i + 1], mu.times[: i + 1])
        np.testing.assert_allclose(output, model(past)[i], atol=1e-5)


def check_attend(names):
    q, k, v = (np.asarray(names[name], float)[:, :, 0] for name in "qkv")
    for i in (0, 10, 1999):
        weights = np.exp(q[i] * k[: i + 1])
        expected = (weights * v[: i + 1]).sum(0) / weights.sum(0)
        np.testing.assert_allclose(names["out"][i, :, 0], expected, atol=1e-5)


def check_the_three_calls(names):
    model, points, at_the_atoms = jax.jit(names["model"]), names["points"], names["at_the_atoms"]
    # Each answer is that of the model on the atoms that the query sees, and no others.
    for i, t in enumerate([0, 10, 50]):
        past = uat_jax.Measure(points[: t + 1], times=np.arange(t + 1)).padded(100)
        expected = model(past, points[:3])[i]
        np.testing.assert_allclose(names["seeing_the_past"][i], expected, atol=1e-5)
    np.testing.assert_allclose(names["seeing_all"], model(names["mu"], points[:3], 99), atol=1e-5)
    np.testing.assert_allclose(at_the_atoms[0], names["seeing_the_past"][0], atol=1e-5)

    costs = cdist(at_the_atoms, names["target"](names["mu"]), "sqeuclidean")
    expected = costs[linear_sum_assignment(costs)].mean() ** 0.5
    assert names["distance"].value == pytest.approx(expected, rel=1e-5)


def check_the_worst_case(names):
    assert names["found"].error == pytest.approx(2**0.5)


def check_the_refinement(names):
    mu = names["mu"]
    errors = names["model"](mu) - names["target"](mu)
    assert np.linalg.norm(errors) < 3e-5 * np.linalg.norm(names["target"](mu))


# Each check, by a piece of the example that it belongs to.
CHECKS = {
    "each atom sees those up to its own time": check_the_readme,
    "out = attend(": check_attend,
    "seeing_the_past =": check_the_three_calls,
    "found = worst_case(": check_the_worst_case,
    "steps=5000": check_the_refinement,
}
# The first two hold files, and the others need runs. All are used below.
NOT_ALONE = ["docs/your-own-problem.md", "docs/tutorial.md", "docs/sweeps.md", "docs/figures.md"]
EXAMPLES = {
    f"{page}-{i}": source
    for page in PAGES
    if page not in NOT_ALONE
    for i, source in enumerate(blocks(page, "python"))
    if "pretrained.from_flax" not in source  # test_pretrained.py runs it.
}


@pytest.mark.parametrize(
    "source",
    [
        (exhaustive if "steps=5000" in s else pytest.param)(s, id=name)
        for name, s in EXAMPLES.items()
    ],
)
def test_the_python_examples_run(source):
    names = {}
    exec(source, names)
    for piece, check in CHECKS.items():
        if piece in source:
            check(names)


@pytest.mark.parametrize("piece", CHECKS)
def test_every_check_has_its_example(piece):
    assert any(piece in source for source in EXAMPLES.values())


def kind(arguments):
    if arguments[0] in ("status", "report", "plot", "evaluate", "reproduce"):
        return arguments[0]
    if any(own.startswith(("cluster=", "budget=paper")) for own in arguments):
        return "elsewhere"
    if any(own.startswith("output_dir=") for own in arguments) and "+exp=" not in arguments[0]:
        return "for a figure"
    # test_experiments.py runs each experiment as it is.
    return "sweep" if set(arguments[1:]) - {"budget=smoke"} else "as it is"


def of_kind(*kinds):
    found = {shlex.join(own): own for page in PAGES for own in commands(page) if kind(own) in kinds}
    return pytest.mark.parametrize("arguments", found.values(), ids=found)


@pytest.mark.slow
@of_kind("sweep")
def test_the_commands_run_at_a_small_size(arguments, users_files, capsys, monkeypatch):
    monkeypatch.setattr("experiments.figures.exhibits.save", lambda *_: None)  # It is slow.
    small = [*arguments, *SMALL, "train.steps=20", "select.trials=2"]
    is_of_integrals = {"train.init=compiled", "queries=domain"} <= set(arguments)
    if is_of_integrals or any(own.startswith("model.module=") for own in arguments):
        small.remove("model.depth=1")
    small += [f"{key}=5" for key in EFFORTS if any(own.startswith(f"{key}=") for own in arguments)]
    small += ["study=none"] * (arguments[0] in ("+exp=causal", "+exp=unmasked"))
    small += ["masked=false", "queries=atoms"] * (arguments[0] == "+exp=worst_case")
    if arguments[0] == "+exp=validation":  # Its model has no depth, and its topics are tested.
        small = [*arguments, "budget=smoke", "case=clustering"]
    assert main(small) == 0
    ending = "waiting, 0 failed" if "--dry-run" in arguments else "results.csv"
    assert ending in capsys.readouterr().out


@of_kind("elsewhere", "as it is", "for a figure", "sweep")
def test_the_commands_are_valid(arguments, users_files):
    settings = [own for own in arguments if own != "--dry-run" and "interval(" not in own]
    assert sweep.expand([*settings, "seed=0", "baselines=[]"])


@pytest.mark.slow
def test_the_commands_and_code_that_read_runs(users_files):
    assert main(["+exp=causal", *SMALL, "study=none"]) == 0
    (run,) = Path("outputs/causal/runs").iterdir()
    Path("from-cluster").symlink_to("outputs/causal")
    Path("one-more-run").symlink_to(run)
    for arguments in commands("docs/sweeps.md"):
        assert kind(arguments) not in ("status", "report") or main(arguments) == 0
    assert Path("merged/results.csv").read_text() == Path("outputs/causal/results.csv").read_text()
    (judging,) = (words for words in commands("docs/sweeps.md") if kind(words) == "evaluate")
    shutil.copytree("outputs/causal", "judged")
    assert main(["evaluate", "judged", *judging[2:]]) == 0
    names = {}
    sweeping, loading = blocks("docs/sweeps.md", "python")
    exec(loading.replace("RUN", run.name), names)
    assert names["run"].config.masked
    exec(sweeping.replace('"seed=0"', ", ".join(map(repr, [*SMALL, "study=none"]))), names)
    assert len(names["errors"]) == 1
    assert names["everything"].equals(names["table"])  # The two folders hold the same run.


@pytest.mark.slow
def test_the_notebook_and_the_commands_that_plot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = json.loads(text("docs/tutorial.ipynb"))["cells"]
    setup, *steps = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    names = {}
    exec(setup, names)
    names["SIZE"] = SMALL
    for step in steps:
        exec(step, names)
    assert blocks("docs/tutorial.md", "python")[0].endswith(Path("distance.py").read_text())
    assert names["results"].equals(names["first"])
    drawn = Path("outputs/paper/error.csv").read_text()
    assert "mean_distance" in drawn

    (plot,) = (words for words in commands("docs/tutorial.md") if kind(words) == "plot")
    shutil.rmtree("outputs/paper")
    assert main(plot) == 0
    assert Path("outputs/paper/error.csv").read_text() == drawn

    for folder in ("first", "distance"):
        shutil.copytree(f"outputs/{folder}/runs", "outputs/two/runs", dirs_exist_ok=True)
    plot, *_ = (words for words in commands("docs/figures.md") if kind(words) == "plot")
    assert main(plot) == 0
    exec(blocks("docs/figures.md", "python")[0], names)
    assert len(names["figure"].axes) == 2


def test_the_example_overlays(tmp_path):
    (tmp_path / "exp").mkdir()
    (tmp_path / "exp" / "cost.yaml").write_text(blocks("docs/figures.md", "yaml")[0])
    (config,) = sweep.expand(["+exp=cost", *SMALL], [tmp_path])
    assert config.charts["cost"].where == {"n": [128]}
    (tmp_path / "exp" / "deep.yaml").write_text(blocks("docs/configuration.md", "yaml")[0])
    found = {
        (c.target["name"], c.model.get("depth")) for c in sweep.expand(["+exp=deep"], [tmp_path])
    }
    assert found == {("cdf", 8), ("cdf", 16), ("cdf", None)}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", text(page)):
        file, _, anchor = link.partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.is_file(), link
        headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_map_of_the_papers_names_what_exists():
    rows = [line.split("|")[2:4] for line in text("docs/papers.md").splitlines() if "| " in line]
    rows = [row for row in rows if "`uat_jax`" not in row[0]]
    names, experiments = (
        {n for row in rows for n in re.findall("`(.*?)`", row[i])} for i in (0, 1)
    )
    assert experiments == set(composition.options("exp"))
    for name in names - {"sigma", "C", "mixer", "extra_mlps"}:
        assert operator.attrgetter(name)(uat_jax)


def test_the_citation_credits_both_papers():
    references = yaml.safe_load(text("CITATION.cff"))["references"]
    assert [own["url"] in text("README.md") for own in references] == [True, True]
