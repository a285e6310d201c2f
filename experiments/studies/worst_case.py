"""The largest error that a search finds, and its witness: the context and query where it does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from pydantic import PositiveInt

from uat_jax import Measure
from uat_jax.analysis import regularity
from uat_jax.analysis.space import Probe, SearchSpace
from uat_jax.arrays import float64
from uat_jax.errors import ArgumentError
from uat_jax.refinement.gauss_newton import in_float64

from ..errors import InputError
from ..figures import Canvas, Exhibit
from ..figures.captions import series
from ..jobs.job import Findings, Job, Study, Table
from ..settings import words
from ..store.results import View
from ..system.caching import cached
from ..training.evaluate import Row, in_pieces
from ..training.problem import Problem
from .base import questions, typical_eval_set
from .searching import Outcome, Task, search_until_settled

_IN_FLOAT64, _ZERO = "worst_float64_error", "zero_error"
_PANELS = 8  # the most witnesses that are drawn


@dataclass(frozen=True)
class WorstCase(Study):
    """`starts`, `sigma` and `C` are those of `uat_jax.worst_case`. `steps` is its first round."""

    starts: PositiveInt
    steps: PositiveInt
    sigma: float | None
    C: float | None

    shown: ClassVar[tuple[str, ...]] = (
        "masked",
        "model.",
        "train.adversarial",
        "adversary.",
        "refine.",
    )
    version = 4  # Up to 2, searches did not double. Up to 3, there was no zero_error.
    makes_contexts = shuffles = sees_only_the_map = stacks = True

    def check(self, job: Job) -> None:
        try:
            self._space(job)
        except ArgumentError as error:
            raise InputError(f"study=worst_case: {error}") from error
        trainer = job.config.adversary
        if job.config.train.adversarial and (
            self.starts < trainer.starts or self.steps <= trainer.steps
        ):
            raise InputError(
                "The search that judges must be stronger than the one that trains. Raise "
                "study.starts and study.steps above adversary.starts and adversary.steps."
            )

    def _space(self, job: Job) -> SearchSpace:
        """The queries are those of `max_error`, so an atom may have any weight."""
        config = job.config
        sigma, C = (self.sigma, self.C) if config.masked else (None, None)
        d, n = job.problem.d, job.typical_size
        return SearchSpace(d, n, config.masked, config.eval.queries, sigma, C, heavy_query=False)

    def _limits(self) -> str:
        limits = {"σ ≥": self.sigma, "C ≤": self.C}
        return " and ".join(f"{name} {v:g}" for name, v in limits.items() if v is not None)

    def _keeps_limits(self, mu: Measure) -> bool:
        if mu.times is None or not self._limits():
            return True
        C, sigma = regularity(mu)
        return sigma >= (self.sigma or 0) and (self.C is None or C <= self.C)

    def _task(self, job: Job) -> Task:
        seed = job.config.eval.seed
        return Task(job.problem, job.learner, self._space(job), self.starts, self.steps, seed)

    def measure(self, job: Job, params: Any) -> Findings:
        return self.measure_stack([job], [params])[0]

    def measure_stack(self, jobs: Sequence[Job], params: Sequence[Any]) -> list[Findings]:
        task, config = self._task(jobs[0]), jobs[0].config
        sampled = [
            worst_sampled(*run, self._keeps_limits) for run in zip(jobs, params, strict=True)
        ]
        known = [one.probe if one else None for one in sampled]
        exact: Sequence[Outcome | None] = [None] * len(jobs)
        # A refined model's worst error may be mostly rounding, which float64 leaves out.
        if config.refines and not config.x64:
            with float64():
                exact = search_until_settled(task, in_float64(jax.device_get(params)), known)
            known = [outcome.probe for outcome in exact]
        outcomes = search_until_settled(task, params, known)
        runs = zip(jobs, params, sampled, outcomes, exact, strict=True)
        return [self._findings(*run) for run in runs]

    def _findings(
        self,
        job: Job,
        params: Any,
        sampled: "Sampled | None",
        outcome: Outcome,
        exact: Outcome | None,
    ) -> Findings:
        space = self._space(job)
        table, is_sampled = witness_table(job, params, outcome.probe), False
        # The search may do no better, or be unable to reach a context that lies outside Ω.
        if sampled and table[0]["error"] < sampled.error:
            table, is_sampled = witness_table(job, params, sampled.probe), True
            # Another batch rounds differently.
            table[0]["error"] = max(table[0]["error"], sampled.error)
        rows = [self._row(space, "worst_error", table[0]["error"], outcome, is_sampled)]
        if exact:
            with float64():  # The later search may have found a higher peak of the same map.
                widened = in_float64(jax.device_get(params))
                probes = in_float64((exact.probe, outcome.probe))
                error = np.max([witness_table(job, widened, p)[0]["error"] for p in probes])
            rows.append(self._row(space, _IN_FLOAT64, error, exact))
        return Findings([*rows, self._zero_row(job)], {"witness": table})

    def _zero_row(self, job: Job) -> Row:
        """The worst error of predicting 0, which gives the others their scale."""
        outcome = _largest_answer(job.problem, self._task(job)._replace(learner=None))
        return self._row(self._space(job), _ZERO, outcome.error, outcome)

    def _row(
        self,
        space: SearchSpace,
        metric: str,
        error: float,
        outcome: Outcome,
        is_sampled: bool = False,
    ) -> Row:
        method = f"search over {space.queries}"
        if not outcome.used_gradient:
            method += " without the target's gradient"
        if not outcome.settled:
            method += f", which {words.UNSETTLED}"
        if is_sampled:
            method = f"a sampled context, above the {method}"
        method += "; a lower bound"
        if space.masked and self._limits():
            method += f", with {self._limits()}"
        if not np.isfinite(error):
            error, method = np.nan, "undefined: a map is not finite at the witness"
        return Row(space.n, metric, error, self.starts * outcome.steps, method)

    def exhibits(self, view: View) -> Iterator[Exhibit]:
        yield self._table(view)
        yield witness_exhibit(view)

    def _table(self, view: View) -> Exhibit:
        n, metrics = view.jobs[0].typical_size, view.summary(None, "masked", "parameters")
        shown = ["rel_rmse", "max_error", "worst_error", "certified_error", _IN_FLOAT64, _ZERO]
        metrics = metrics[(metrics.n == n) & metrics.metric.isin(shown)]
        caption = (
            f"The worst case of {view.subject}, over contexts of up to {n} atoms: the largest "
            "error that a search finds, which is a lower bound on the sup norm, beside the errors "
            "on random contexts. The table holds the medians over the seeds."
        )
        if self._limits():
            caption += (
                f" The masked search keeps to {self._limits()}. The random contexts do not, so "
                "their largest error can be above it."
            )
        keys = metrics.columns.drop(["contexts", "method", "n", "median", "min", "max", "seeds"])
        wide = metrics.set_index(list(keys))["median"].unstack("metric", sort=False).reset_index()
        if _IN_FLOAT64 in wide:
            caption += f" {_IN_FLOAT64} is a refined model's worst error without its rounding."
        if _ZERO in wide:
            caption += f" {_ZERO} is the worst error of predicting 0."
        return Exhibit("worst_case", caption, wide)


@cached
def _largest_answer(problem: Problem, task: Task) -> Outcome:
    """It is kept with the problem, for all its runs."""
    return search_until_settled(task, [None], [None])[0]


class Sampled(NamedTuple):
    error: float
    probe: Probe


def worst_sampled(job: Job, params: Any, allowed: Callable[[Measure], bool]) -> Sampled | None:
    """What gives `max_error` at the training size, among the contexts that are `allowed`."""
    examples = jax.tree.map(np.asarray, typical_eval_set(job).judged)
    answers = in_pieces(partial(job.learner.predict, params), examples, examples.mu.n)
    errors = examples.errors(answers)
    for context in np.argsort(-errors.max(1), kind="stable"):
        example = jax.tree.map(lambda leaf, row=context: leaf[row], examples)
        if allowed(example.mu):
            query = np.where(example.share > 0, errors[context], -1).argmax()
            if example.x is not None:
                points, times, row = example.x, example.t, query
            else:
                points, times = example.mu.points, example.mu.times
                row = query if example.atoms is None else example.atoms[query]
            t = None if times is None else times[row][None]
            return Sampled(errors[context, query], Probe(example.mu, points[row][None], t))
    return None


def witness_table(job: Job, params: Any, probe: Probe) -> Table:
    """Both maps at the atoms, or along a line through the query, and then the context.

    The first row is the query with the largest error, which may beat the probe's own.
    """
    mu, x, t = jax.tree.map(np.asarray, probe)
    queries, present = job.config.eval.queries, np.flatnonzero(mu.weights)
    batch = jax.tree.map(lambda leaf: leaf[None], mu)
    if queries == "domain":
        points, shown = np.repeat(x, mu.n, 0), np.arange(mu.n)
        points[1:, 0] = np.linspace(-1, 1, mu.n - 1)
        times = None if t is None else np.repeat(t, mu.n)
        examples = questions(job, batch, points[None], None if times is None else times[None])
    else:
        points, times, shown, examples = mu.points, mu.times, present, questions(job, batch)
    model, target = (
        in_pieces(f, examples, mu.n)[0].astype(np.float64)
        for f in (partial(job.learner.predict, params), job.problem.answers)
    )
    errors = np.linalg.norm(model - target, axis=1)
    worst = shown[errors[shown].argmax()]

    def row(role: str, i: np.intp, points: np.ndarray, times: np.ndarray | None) -> dict[str, Any]:
        time = None if times is None else times[i]
        return {"role": role, **_numbered("x", points[i]), "time": time}

    answers = [
        row("query" if i == worst else queries, i, points, times)
        | _numbered("model", model[i])
        | _numbered("target", target[i])
        | {"error": errors[i]}
        for i in sorted(shown, key=lambda i: i != worst)
    ]
    atoms = [row("context", i, mu.points, mu.times) | {"weight": mu.weights[i]} for i in present]
    return answers + atoms


def _numbered(name: str, vector: np.ndarray) -> dict[str, Any]:
    return {f"{name}_{i}": value for i, value in enumerate(vector)}


def witness_exhibit(view: View) -> Exhibit:
    table = view.table("witness", "masked")
    queries = table[table.role == "query"]
    settings = queries.drop(
        columns=queries.filter(regex=r"^(x|model|target)_\d+$|^(time|weight|error)$")
    )
    deepest = settings[settings.depth.isna() | (settings.depth == settings.depth.max())]
    runs = [
        (label, queries.error[rows.index].fillna(np.inf).idxmax())
        for label, rows in series(deepest)
    ]
    runs = runs[:_PANELS]
    canvas = Canvas(f"Witnesses: {view.subject}", len(runs), 3 if len(runs) in (3, 5, 6) else 2, 2)
    for axes, (label, index) in zip(canvas.panels, runs, strict=True):
        _draw(canvas, axes, table[table.run == queries.run[index]])
        time = "" if pd.isna(t := queries.time[index]) else f" at t = {t:.2g}"
        canvas.title(axes, f"{label}: error {queries.error[index]:.3g}{time}".removeprefix(": "))
    caption = (
        f"Where the models of {view.subject} err most, for the largest depth and the worst seed, "
        "along the first coordinate. The output is the one that errs most, and the bar marks "
        "its error at the query. A disc's area grows with its atom's share of the visible mass; "
        "a ring is an atom after the query."
    )
    note = "The largest depth and the worst seed. On the axis, discs are the atoms, by their mass"
    if queries.time.notna().any():
        note += ", and rings those after the query. Each answer at an atom is at that atom's time"
    return Exhibit("witness", caption, table, canvas.finish(f"{note}."))


def _draw(canvas: Canvas, axes: Axes, rows: pd.DataFrame) -> None:
    atoms, answers = rows[rows.role == "context"], rows[rows.role != "context"]
    query = answers.iloc[0]
    model, target = (answers.filter(regex=rf"^{f}_\d+$").astype(float) for f in ("model", "target"))
    output = np.nan_to_num(np.abs(model.values[0] - target.values[0])).argmax()
    order = np.argsort(answers.x_0.to_numpy())
    joined = {"marker": ""} if (answers.role == "domain").any() else {"linestyle": ""}
    for name, y in (("target", target), ("model", model)):
        axes.plot(
            answers.x_0.values[order], y.values[order, output], **canvas.style(name, **joined)
        )
    axes.axvline(query.x_0, color="0.7", linewidth=0.5, zorder=1)
    ends = model.values[0, output], target.values[0, output]
    axes.plot([query.x_0] * 2, ends, color="0.1", marker="_", markersize=7, label="worst error")
    seen = ~(atoms.time.astype(float) > (np.inf if pd.isna(query.time) else query.time))
    sizes = 4 + 120 * (atoms.weight / atoms.weight[seen].sum()).clip(upper=1)
    place: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False, "zorder": 3}
    axes.scatter(atoms.x_0[seen], 0 * sizes[seen], sizes[seen], "0.2", alpha=0.6, lw=0, **place)
    axes.scatter(atoms.x_0[~seen], 0 * sizes[~seen], 12, "none", edgecolors="0.6", lw=0.5, **place)
    reach = 1.05 * max(1, rows.x_0.abs().max())  # A user's sampler may leave Ω.
    axes.set(xlim=(-reach, reach), xlabel="$x_0$", ylabel=f"output $y_{{{output}}}$")
