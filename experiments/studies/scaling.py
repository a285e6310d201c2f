"""The first paper's open questions. Each is a case of `+exp=scaling`."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Float

from uat_jax import Measure, MeasureTransformer
from uat_jax.analysis.inside import through_layers

from ..errors import InputError
from ..figures import Canvas, Exhibit
from ..figures.labels import seeds_note, split
from ..jobs.job import Findings, Job, Study, Table
from ..store.view import View
from .base import finite, model_answers, rates, typical_eval_set

# The cases that plot the error against one setting.
_AXES = {
    "depth": ("depth", "depth $L$"),
    "mlp": ("model.mlp_dim", "hidden units of each MLP"),
    "heads": ("model.heads", "heads"),
    "head_size": ("model.key_dim", "head size"),
    "width": ("model.width", "width"),
}
_OTHER_CASES = ("norms", "time_marginal")
_TIMES = (-1, *4.0 ** np.arange(-4, 1))


@dataclass(frozen=True)
class Scaling(Study):
    """`parts`: the tokens' "norms" after each layer, and a masked model's error by "time"."""

    parts: list[Literal["norms", "time"]]

    shown = (
        "masked",
        "model.",
        "target.",
        "data.",
        "study.parts",
        "eval.sizes",
        "refine.domain_share",
    )

    def check(self, job: Job) -> None:
        model = job.learner.module(job.learner.shapes)
        if "norms" in self.parts and not isinstance(model, MeasureTransformer):
            raise InputError(
                f"model={job.config.model['name']} has no layers to take norms at. Choose another "
                "case, or set study.parts=[]."
            )

    def measure(self, job: Job, params: Any) -> Findings:
        measures = {"norms": _norms} | ({"time": _by_time} if job.config.masked else {})
        return Findings([], {p: measures[p](job, params) for p in self.parts if p in measures})

    def exhibits(self, view: View) -> Iterator[Exhibit]:
        tables = []
        for case, (x, label) in _AXES.items():
            key = "model.depth" if x == "depth" else x
            if (part := _along(view, case, key)).jobs:
                errors = part.metrics("masked", "data.dim", key, "parameters")
                n, of_study = part.jobs[0].typical_size, errors.filter(regex=r"^(study|eval)\.")
                errors = errors[(errors.metric == "rel_rmse") & (errors.n == n)]
                errors = errors.drop(columns=of_study).drop_duplicates()
                yield _error_figure(part, case, errors, x, label)
                tables.append(errors.assign(case=case))
                if case == "depth":
                    caption = (
                        "The exponent of rel_rmse in the depth, with its 95% interval. No fit "
                        "holds a copy of a shallower model."
                    )
                    yield Exhibit("depth_rates", caption, rates(errors, "depth"))
        if tables:
            table = pd.concat(tables)
            others = ["case", "n", "metric", "contexts", "method", "min", "max", "median", "seeds"]
            table = table[["case", *table.columns.drop(others), "median", "seeds"]]
            yield Exhibit("scaling", f"rel_rmse at the training size: {view.subject}.", table)
        for name, figure in (("norms", _norms_figure), ("time", _time_figure)):
            if (part := view.having(name)).jobs:
                yield figure(part)


def _along(view: View, case: str, key: str) -> View:
    """The case's runs. A sweep without these cases is drawn against each size that it varies."""
    cases = {name for job in view.jobs for name in job.cases}
    if not cases.isdisjoint([*_AXES, *_OTHER_CASES]):
        return view.case(case)
    is_varied = len({job.settings[key] for job in view.jobs if key in job.settings}) > 1
    return view if is_varied or case == "depth" else View([], view.variant)


def _token_norms(model: MeasureTransformer, batch: Measure) -> Float[jax.Array, "batch n layers"]:
    def of_context(mu: Measure) -> jax.Array:
        layers = through_layers(model, mu)
        return jnp.stack([jnp.linalg.norm(layer.points, axis=1) for layer in layers], 1)

    return jax.vmap(of_context)(batch)


def _norms(job: Job, params: Any) -> Table:
    mu = typical_eval_set(job).judged.mu
    share = np.asarray(mu.probabilities)[..., None]
    norms = finite(np.where(share > 0, job.learner.compiled(_token_norms)(params, mu), 0), "model")
    values = {
        "RMS norm": np.sqrt((share * norms**2).sum(1).mean(0)),
        "largest norm": norms.max((0, 1)),
    }
    return [
        {"metric": name, "layer": layer, "value": value}
        for name, row in values.items()
        for layer, value in enumerate(row)
    ]


def _by_time(job: Job, params: Any) -> Table:
    examples = job.eval_sets[-1].atoms
    squares = ((model_answers(job, params, examples) - examples.y) ** 2).sum(-1)
    times = np.asarray(examples.mu.times, float)
    spans = np.maximum(np.ptp(times, axis=1, keepdims=True), 1e-30)
    times = (times - times.min(1, keepdims=True)) / spans
    if examples.atoms is not None:
        times = np.take_along_axis(times, np.asarray(examples.atoms), 1)
    shares = [
        (high, examples.share * ((times > low) & (times <= high))) for low, high in pairwise(_TIMES)
    ]
    return [
        {"t": high, "value": np.sqrt((share * squares).sum() / share.sum())}
        for high, share in shares
        if share.any()
    ]


def _error_figure(view: View, case: str, errors: pd.DataFrame, x: str, label: str) -> Exhibit:
    panels = list(split(errors.replace({x: {"null": np.nan, "": np.nan}}), "masked"))
    canvas = Canvas(view.subject, len(panels), sharey=True)
    sizes = sorted({(job.d, job.run.manifest()["d_out"]) for job in view.jobs})
    for axes, (title, rows) in zip(canvas.panels, panels, strict=True):
        follows_x = ["model.value_dim"] if case == "head_size" else []
        canvas.lines(axes, rows, x, *follows_x)
        axes.set(xlabel=label, title=title)
        if case == "width":
            for d, d_out in sizes:
                axes.axvline(d + 3 * d_out, color="0.5", lw=0.7, label="$d + 3d'$")
    canvas.panels[0].set(ylabel="relative RMSE")
    note = f"{seeds_note(errors)} (d, d') = {', '.join(map(str, sizes))}."
    name = label.replace("$", "")
    caption = f"{view.subject}: the error against the {name}, after equally many steps. {note}"
    return Exhibit(case, caption, errors, canvas.finish(note))


def _norms_figure(view: View) -> Exhibit:
    summary = view.summary("norms")
    canvas = Canvas(view.subject, 2, sharey=True)
    for axes, (title, rows) in zip(canvas.panels, split(summary, "metric"), strict=True):
        canvas.lines(axes, rows, "layer", log=False)
        axes.set(xlabel="layer", title=title)
        axes.locator_params(axis="x", integer=True)
    canvas.panels[0].set(ylabel="norm of a token", ylim=(0, None))
    caption = f"{view.subject}: the tokens after the lift and each layer. {seeds_note(summary)}"
    return Exhibit("norms", caption, summary, canvas.finish(seeds_note(summary)))


def _time_figure(view: View) -> Exhibit:
    summary = view.summary("time")
    canvas = Canvas(f"Masked: {view.subject}", 1)
    canvas.lines(canvas.panels[0], summary, "t")
    canvas.panels[0].set(xscale="log", xlabel="query time, up to $t$", ylabel="RMSE")
    caption = (
        f"{view.subject}: the error at the tokens of the longest contexts, between each time and "
        "the one before it. σ = 0 is a uniform time marginal, with no atom at 0. Each model trains "
        f"and is judged at its own σ. {seeds_note(summary)}"
    )
    return Exhibit("time_marginal", caption, summary, canvas.finish(seeds_note(summary)))
