"""How deep a transformer must be for a given error: compiled, certified and trained."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from uat_jax import Measure
from uat_jax.analysis import Bound, certify, spectrum
from uat_jax.analysis.integrals import has_integrals
from uat_jax.errors import ArgumentError

from ..errors import warn
from ..figures import Exhibit
from ..figures.captions import series, split
from ..figures.charts import draw
from ..jobs.job import Findings, Job
from ..store.results import View, join, over_seeds
from ..system.caching import cached
from ..training.constructed import own_target
from ..training.evaluate import Row
from .worst_case import WorstCase, worst_sampled

_METRICS = ("worst_error", "certified_error", "singular_value")
_TOLERANCES = 10.0 ** -np.arange(1, 13)
_CHART: dict[str, Any] = {
    "x": "depth",
    "y": _METRICS,
    "xscale": "linear",  # An exponential is then a straight line.
    "color": ["method", "model.mlp_dim"],
    "dashes": "metric",
    "height": 2.6,
    "share": False,
    "labels": {"value": "largest error"},
}
_FLAT = -0.25  # An error whose exponent from one depth to the next is above this has stopped.


@dataclass(frozen=True)
class Depth(WorstCase):
    """Certifies a compiled model, and searches any other as `WorstCase` does."""

    shown = (
        "target.",
        "data.dim",
        "model.depth",
        "model.mlp_dim",
        "train.init",
        "train.steps",
        "refine.",
    )

    def measure(self, job: Job, params: Any) -> Findings:
        is_as_compiled = job.config.train.init == "compiled" and not job.config.refines
        if not is_as_compiled or has_integrals(own_target(job.problem)):
            return super().measure(job, params)
        try:
            bound = certify(job.learner.module(params), job.problem.target, job.problem.d)
        except ArgumentError as error:  # d may be 3.
            warn(f"{job.run.path.name} is searched, and has no bound. {error}")
            return super().measure(job, params)
        return Findings([*_certified_rows(job, params, bound), self._zero_row(job)], {})

    def exhibits(self, view: View) -> Iterator[Exhibit]:
        if (rows := _rows(view)).empty:  # A baseline has no depth.
            return
        title = view.variant.words
        caption = (
            "The largest error over all contexts and queries in Ω, against the depth. A compiled "
            "model's lies between its worst error found and its certified bound. A trained "
            "model's is at least its worst error found. No certified bound can be below the "
            "kernel's next singular value, though a trained model's error can."
        )
        problem = ["target", "data.dim", *rows.filter(regex=r"^target\.[^_]")]
        # The assumption's own numbers change along a curve. results.csv has them.
        brief = rows.evidence.str.replace(r"assuming .*", "assuming smoothness", regex=True)
        yield from draw(
            "depth",
            rows.assign(evidence=brief),
            caption=caption,
            panel=problem,
            title=title,
            **_CHART,
        )
        yield self._table(view)
        errors = over_seeds(rows.rename(columns={"method": "made"})).rename(
            columns={"made": "method"}
        )
        caption = (
            "Two laws, exp(−rate · depth) and depth^exponent, fitted to the logarithm of the worst "
            "error of the compiled models with the largest MLPs, while it still falls. A misfit is "
            "the typical factor between the law and the error."
        )
        if len(laws := _laws(errors)):
            yield Exhibit("depth_laws", caption, laws)
        caption = (
            "For each tolerance, the least depth in the sweep that reaches it, and the fewest "
            "parameters at that depth. A search gives only a lower bound on the error, so a row "
            "that is searched proves nothing. Trained models are judged by their median."
        )
        if len(needed := _needed(errors)):
            yield Exhibit("depth_needed", caption, needed)


def _is_in_the_domain(mu: Measure) -> bool:
    return bool((np.abs(np.asarray(mu.points)[np.asarray(mu.weights) > 0]) <= 1).all())


def _certified_rows(job: Job, params: Any, bound: Bound) -> list[Row]:
    target, d, n = job.problem.target, job.problem.d, job.typical_size
    sampled = worst_sampled(job, params, _is_in_the_domain)
    worst = max(bound.lower, sampled.error if sampled else 0)
    evidence = f"certified, assuming that {bound.assumption}" if bound.assumption else "certified"
    rows = [
        Row(n, "worst_error", worst, 0, "Diracs on a grid, and sampled contexts; a lower bound"),
        Row(n, "certified_error", bound.upper, 0, evidence),
    ]
    # Each head of each layer adds one term to the constant one.
    rank, values = job.config.model["depth"] * job.problem.d_out + 1, cached(spectrum)(target, d)
    if rank < len(values):
        rows.append(Row(n, "singular_value", values[rank], 0, f"number {rank + 1}, by quadrature"))
    return rows


def _rows(view: View) -> pd.DataFrame:
    """`method` is trained, compiled or spectrum, and `evidence` says what the number rests on."""
    rows = view.table(None, "data.dim", "model.mlp_dim", "train.init", "refine.name", "parameters")
    rows = rows[rows.metric.isin(_METRICS) & rows.depth.notna()].drop(columns="contexts")
    is_untrained = (rows["train.init"] == "compiled") & (rows["refine.name"] == "none")
    is_spectrum = rows.metric == "singular_value"
    sizes = {key: pd.to_numeric(rows[key]) for key in ("data.dim", "model.mlp_dim")}
    rows = rows.assign(
        **sizes,
        n=np.nan,  # These errors are over all sizes, or all up to the training size.
        evidence=rows.method.mask(rows.metric == "worst_error", "searched").mask(is_spectrum, ""),
        method=np.select([is_spectrum, is_untrained], ["spectrum", "compiled"], "trained"),
    ).sort_values([*sizes, "depth"], kind="stable")
    # The spectrum is the target's, whatever model stood beside it.
    of_target = [key for key in rows if key.startswith(("target", "label", "data.", "depth"))]
    spectrum = rows[rows.method == "spectrum"].drop_duplicates(of_target)
    spectrum = spectrum.drop(columns=rows.filter(regex=r"^(model\.|train\.|refine\.)").columns)
    return pd.concat([rows[rows.method != "spectrum"], spectrum], ignore_index=True)


def _problems(errors: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows of each target and dimension, with their name."""
    settings = [key for key in errors if key.startswith("target.")]
    return split(errors, "target", "data.dim", *settings)


def _laws(errors: pd.DataFrame) -> pd.DataFrame:
    columns = [
        "series",
        "points",
        "to_depth",
        "rate",
        "exp_misfit",
        "exponent",
        "power_misfit",
        "fits",
    ]
    compiled, found = errors[(errors.method == "compiled") & (errors.metric == "worst_error")], []
    for problem, rows in _problems(compiled):
        largest = rows[rows["model.mlp_dim"] == rows["model.mlp_dim"].max()]
        for name, curve in series(largest.drop(columns="evidence"), "depth"):
            depth, error = curve.depth.to_numpy(float), curve["median"].to_numpy(float)
            exponents = np.diff(np.log(error)) / np.diff(np.log(depth))
            # Beyond this, the MLPs' size or the rounding sets the error, and not the depth.
            falls = np.logical_and.accumulate([True, *(exponents < _FLAT)])
            if falls.sum() < 3:
                continue
            rate, exponential = _line(-depth[falls], np.log(error[falls]))
            exponent, power = _line(np.log(depth[falls]), np.log(error[falls]))
            fits = "exponential" if exponential < power else "power law"
            label, last = join(problem, name), int(depth[falls][-1])
            found.append((label, falls.sum(), last, rate, exponential, exponent, power, fits))
    return pd.DataFrame(found, columns=columns)


def _line(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The least-squares slope, and the exponential of the residuals' RMS."""
    slope, intercept = np.polyfit(x, y, 1)
    return slope, np.exp(np.std(y - slope * x - intercept))


def _needed(errors: pd.DataFrame) -> pd.DataFrame:
    columns = ["method", "depth", "model.mlp_dim", "parameters", "median", "evidence"]
    errors, found = errors[errors.method != "spectrum"], []
    settings = errors.columns.drop(["metric", "evidence", "median", "min", "max", "seeds"])
    # A model is judged by its bound, if it has one.
    judged = errors.sort_values("metric", kind="stable").drop_duplicates(settings).sort_index()
    for problem, rows in _problems(judged):
        for name, models in series(rows, "depth", "model.mlp_dim", "metric", "evidence"):
            label = join(problem, name)
            models = models.sort_values(["depth", "parameters"])
            for tolerance in _TOLERANCES:
                reaching = models[models["median"] <= tolerance][columns].head(1)
                found += [(label, tolerance, *row) for row in reaching.itertuples(index=False)]
    table = pd.DataFrame(found, columns=["series", "tolerance", *columns])
    return table.rename(columns={"median": "error"})
