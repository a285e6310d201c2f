"""In-context regression: the error against the number of examples, and under shifts."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from uat_jax import hide_labels
from uat_jax.arrays import jit

from ..data.regression import RegressionData
from ..errors import InputError
from ..figures import Canvas, Exhibit
from ..figures.labels import seeds_note, span, word
from ..jobs.job import Findings, Job, Study
from ..labelled import InContext
from ..store.view import View
from ..system.caching import cached
from ..training.evaluate import RowOnOtherData, in_pieces, position_errors
from ..training.learner import Learner
from ..training.problem import EVAL, Example, Problem, stream
from .base import finite

_FACTORS = {"1/3": 1 / 3, "1/2": 1 / 2, "2": 2.0, "3": 3.0}
_TASKS = {"linear": "linear", "sparse": "3-sparse", "tree": "decision tree", "relu": "ReLU net"}
_HIGHEST_BASELINE = 6  # error that a panel makes room for
_YLABEL = "relative squared error"


class Shift(NamedTuple):
    """A change of the prompts, after Garg et al. (arXiv 2208.01066, section 4)."""

    inputs: float = 1.0
    weights: float = 1.0
    subspace: bool = False
    orthant: bool = False


class _Test(NamedTuple):
    seed: int
    prompts: int
    tokens: int


SHIFTS = {
    **{f"inputs × {name}": Shift(inputs=factor) for name, factor in _FACTORS.items()},
    **{f"weights × {name}": Shift(weights=factor) for name, factor in _FACTORS.items()},
    "subspace": Shift(subspace=True),
    "orthant": Shift(orthant=True),
}


class InContextRegression(Study):
    """Adds `position_rmse` under each of the published shifts, named in `eval.data`."""

    shown = (
        "model.",
        "data.task",
        "data.curriculum",
        "train.tokens",
        "train.steps",
        "train.loss",
        "eval.sizes",
    )

    def check(self, job: Job) -> None:
        source, target = job.problem.source, job.problem.target
        is_regression = isinstance(source, RegressionData) and isinstance(target, InContext)
        if not (is_regression and job.config.masked and source.dim > 1):
            raise InputError(
                "study=regression needs data=regression with data.dim >= 2, target=in_context and "
                "masked=true. For anything else, set study=none error_figures=true."
            )

    def measure(self, job: Job, params: Any) -> Findings:
        test = _Test(job.config.eval.seed, job.config.eval.contexts, job.config.train.tokens)
        if not job.learner.parameters:  # Every seed of an estimator is the same map.
            return Findings(_estimators_rows(job.learner, job.problem, test), {})
        return Findings(_rows(job.learner, params, job.problem, test), {})

    def exhibits(self, view: View) -> Iterator[Exhibit]:
        rows = view.metrics("data.task", "eval.data", "parameters")
        rows = rows[rows.metric == "position_rmse"].drop(columns=["metric", "method"])
        # Each task has its own training settings. Only those that were swept name a line.
        of_training = list(rows.filter(regex=r"^(train|eval\.sizes|data\.curriculum)"))
        swept = _varying(rows, of_training, within="data.task")
        rows = rows.drop(columns=[key for key in of_training if key not in swept])
        rows[["median", "min", "max"]] **= 2
        rows = rows.astype({"n": int}).sort_values("parameters", ascending=False, kind="stable")
        subject = f"In-context regression, d = {view.jobs[0].config.data['dim']}"
        subject += f" ({view.details})" if view.variant else ""
        basis = (
            "Errors are the square of position_rmse: the squared error over that of predicting 0. "
            f"{seeds_note(rows)} Each point is over {span(rows.contexts)} unseen prompts."
        )
        unshifted = rows[rows["eval.data"] == ""].drop(columns="eval.data")
        caption = f"{subject}: the error against the number of examples. {basis}"
        yield Exhibit("regression", caption, unshifted, _by_examples(subject, unshifted))

        last = rows[rows.n == rows.groupby(["data.task", *swept], dropna=False).n.transform("max")]
        for task, shifted in last.groupby("data.task", sort=False):
            title = f"{subject}, {_TASKS[str(task)]}, after {span(shifted.n)} examples"
            caption = f"{title}: the error on shifted prompts, with no further training. {basis}"
            yield Exhibit(f"shifts_{task}", caption, shifted, _under_shifts(title, shifted))
        table = last[last["eval.data"] == ""].rename(columns={"data.task": "task", "n": "examples"})
        columns = ["task", "model", "depth", "parameters", "examples", "median", "min", "max"]
        swept += _varying(table, list(table.filter(regex=r"^model\.")), within="model")
        table = table[[*columns, *swept]]
        caption = f"{subject}: the error after the most examples. {basis}"
        yield Exhibit("regression_errors", caption, table.sort_values("task", kind="stable"))


def _varying(table: pd.DataFrame, keys: list[str], within: str) -> list[str]:
    return [key for key in keys if table.groupby(within)[key].nunique().max() > 1]


def _rows(learner: Learner, params: Any, problem: Problem, test: _Test) -> list[RowOnOtherData]:
    rows: list[RowOnOtherData] = []
    for name, shift in SHIFTS.items():
        prompts = _prompts(problem, shift, test)
        answers = in_pieces(partial(learner.predict, params), prompts, prompts.mu.n)
        errors = prompts.errors(finite(answers, "model"))
        for n, value, contexts, method in position_errors(errors, prompts):
            rows.append(RowOnOtherData(n, "position_rmse", value, contexts, method, name))
    return rows


@cached
def _estimators_rows(learner: Learner, problem: Problem, test: _Test) -> list[RowOnOtherData]:
    return _rows(learner, learner.shapes, problem, test)


def _prompts(problem: Problem, shift: Shift, test: _Test) -> Example:
    """The functions are those of the unshifted evaluation, so that only the shift differs."""
    keys = jax.random.split(jax.random.split(stream(test.seed, EVAL))[0], test.prompts)
    draw = _drawer(problem, shift.subspace, shift.orthant, test.tokens)
    return jax.tree.map(np.asarray, draw(keys, shift.inputs, shift.weights))


@cached
def _drawer(problem: Problem, subspace: bool, orthant: bool, n: int) -> Any:
    assert isinstance(problem.source, RegressionData)
    trained_on = problem.source.tasks

    def draw(key: PRNGKeyArray, inputs: Any, weights: Any) -> Example:
        tasks = replace(
            trained_on,
            input_scale=inputs * trained_on.input_scale,
            weight_scale=weights * trained_on.weight_scale,
            subspace=subspace or trained_on.subspace,
        )
        mu, x, t, y, share = tasks.orthant_prompt(key, n) if orthant else hide_labels(tasks(key, n))
        return Example(mu, y, share, x, t)

    return jit(jax.vmap(draw, (0, None, None)))


def _lines(canvas: Canvas, axes: Axes, rows: pd.DataFrame, x: str, joined: bool = True) -> None:
    for name, of_model in rows.groupby("model", sort=False):
        # Beside other transformers, its name alone would not tell it apart.
        label = "theorem-size transformer" if name == "transformer" else word("model", name)
        canvas.lines(axes, of_model, x, "eval.data", name=label, joined=joined, model=str(name))


def _limit_range(axes: Axes, rows: pd.DataFrame) -> None:
    """Least squares is exact up to rounding or, with as many examples as unknowns, far off."""
    errors = rows["min"][rows["min"] > 1e-7]
    highest = max([_HIGHEST_BASELINE, *rows["max"][rows.parameters > 0]])
    axes.set_ylim(errors.min() / 3, 1.5 * min(highest, rows["max"].max()))


def _by_examples(title: str, rows: pd.DataFrame) -> Any:
    tasks = [task for task in _TASKS if (rows["data.task"] == task).any()]
    canvas = Canvas(title, len(tasks), columns=2, height=2.1, narrow_columns=1)
    for axes, task in zip(canvas.panels, tasks, strict=True):
        of_task = rows[rows["data.task"] == task]
        _lines(canvas, axes, of_task, "n")
        _limit_range(axes, of_task)
        axes.set(xscale="linear", xlabel="examples that the query sees", title=_TASKS[task])
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    canvas.panels[0].set(ylabel=_YLABEL)
    return canvas.finish(f"{seeds_note(rows)} A line below a panel is at 0, up to rounding.")


def _under_shifts(title: str, rows: pd.DataFrame) -> Any:
    canvas = Canvas(title, 3, sharey=True)
    *scaled, other = canvas.panels
    for axes, what in zip(scaled, ("inputs", "weights"), strict=True):
        factors = {"": 1.0} | {f"{what} × {name}": value for name, value in _FACTORS.items()}
        _lines(canvas, axes, rows.assign(x=rows["eval.data"].map(factors)).dropna(subset="x"), "x")
        axes.set(xscale="log", xlabel=f"factor on the {what}")
        axes.set_xticks([1, *_FACTORS.values()], ["1", *_FACTORS])
        axes.set_xticks([], minor=True)
    places = {"": 0, "subspace": 1, "orthant": 2}
    points = rows.assign(x=rows["eval.data"].map(places)).dropna(subset="x")
    _lines(canvas, other, points, "x", joined=False)
    other.set(xticks=range(3), xticklabels=["none", "subspace", "orthant"], xlim=(-0.5, 2.5))
    other.set(xlabel="other shifts")
    _limit_range(other, rows)
    scaled[0].set(ylabel=_YLABEL)
    return canvas.finish(f"{seeds_note(rows)} An error below the panels is 0, up to rounding.")
