"""The figures of `+exp=validation`: known curves as lines, and ours as markers on them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes

from uat_jax.published.clustering import TOKENS as CLUSTERED
from uat_jax.published.variance import TOKENS as AVERAGED

from ..figures import Canvas, Exhibit
from ..figures.labels import span
from ..figures.layout import log_ticks
from ..store.results import seed_statistics

_MARKERS = 20  # at most, along one curve
_TICKS = 6  # Beyond it, the powers of ten are labelled in place of the values that were run.
_SYMBOLS = {
    **{f"Σ{ij}": rf"$\Sigma_{{{ij}}}$" for ij in (11, 12, 22)},
    "W₁, d = 3": "$W_1$, $d = 3$",
    "W₂, d = 5": "$W_2$, $d = 5$",
}


class _Panel(NamedTuple):
    """A panel's title, its axes' labels, and its part of the caption."""

    title: str
    x: str
    y: str
    note: str
    log: bool = False


def _panels(
    variance_samples: int, rate_samples: int, rate_pairs: int
) -> dict[tuple[str, str], dict[str, _Panel]]:
    """The panels of each figure, by its name and title."""
    depth, tokens = "depth $s$", "tokens $n$"
    return {
        ("dynamics", "Dynamics in depth and in training"): {
            "flow": _Panel(
                "Covariance flow",
                depth,
                r"$\Sigma_{ij}(s)$",
                "a Gaussian in the plane under one head, against SciPy's solution",
            ),
            "clustering": _Panel(
                "Clustering",
                depth,
                r"$\rho(s) = \langle x_i, x_j \rangle$",
                f"{CLUSTERED} orthogonal tokens on the sphere, against SciPy's solution",
            ),
            "training": _Panel(
                "Linear attention",
                "training step",
                r"$\mathrm{E}\,(\hat y - y)^2$",
                "the mean over the training batches since the marker before, against the best "
                "gradient step",
                log=True,
            ),
        },
        ("sizes", "Sampling error and sensitivity"): {
            "variance": _Panel(
                "Sampling variance",
                "score's slope $t$",
                r"$n \cdot \mathrm{Var}$",
                f"{variance_samples:,} contexts of {AVERAGED:,} normal tokens",
            ),
            "line": _Panel(
                "Distance on a line",
                tokens,
                r"$W_2^2(\mu_n, U[0, 1])$",
                f"the mean of {rate_samples:,} samples, and midpoints",
                log=True,
            ),
            "rates": _Panel(
                "Rates in a cube",
                tokens,
                "distance, scaled",
                f"geometric means of {rate_pairs:,} pairs of samples, or "
                f"{rate_samples:,} for the output of a transformer at d = 5, against the "
                "slopes −1/d and −1/2, each curve scaled to a geometric mean of 1",
                log=True,
            ),
            "lipschitz": _Panel(
                "Lipschitz constant",
                tokens,
                r"$\mathrm{Lip}$ in $W_2$",
                "a sharp head on a context with one outlier, against √n",
                log=True,
            ),
        },
    }


def figures(
    points: pd.DataFrame, variance_samples: int, rate_samples: int, rate_pairs: int
) -> Iterator[Exhibit]:
    """`points` has the fields of `published.Point`, for any seeds and any of the panels."""
    points = points.astype(dict.fromkeys(["x", "theirs", "ours", "error"], float))
    groups = points.groupby(["panel", "series", "x"], sort=False)
    summary = seed_statistics(groups["ours"]).rename(columns={"median": "ours"})
    summary = summary.assign(theirs=groups["theirs"].first(), error=groups["error"].median())
    summary = summary[["theirs", "ours", "min", "max", "error", "seeds"]].reset_index()
    for (name, title), everything in _panels(variance_samples, rate_samples, rate_pairs).items():
        panels = {key: panel for key, panel in everything.items() if key in set(summary.panel)}
        if not panels:
            continue
        canvas, notes = Canvas(title, len(panels), columns=3), []
        for axes, (key, panel) in zip(canvas.panels, panels.items(), strict=True):
            rows = summary[summary.panel == key]
            _draw(canvas, axes, panel, rows)
            seeds = (
                f"; median and range of {span(rows.seeds)} seeds" if rows.seeds.max() > 1 else ""
            )
            notes.append(f"{panel.title}: {panel.note}{seeds}.")
        table = summary[summary.panel.isin(panels)]
        key = "Lines are the known values, and markers ours."
        if table.error.any():
            key += " Bars are ±2 standard errors."
        key += " A band is the range of the seeds." if table.seeds.max() > 1 else " One seed."
        yield Exhibit(f"validation_{name}", " ".join([key, *notes]), table, canvas.finish(key))


def _draw(canvas: Canvas, axes: Axes, panel: _Panel, table: pd.DataFrame) -> None:
    for series, rows in table.groupby("series", sort=False):
        style = canvas.style(str(series), linestyle="")
        style["label"] = _SYMBOLS.get(str(series), style["label"])
        colour = style["color"]
        axes.plot(rows.x, rows.theirs, color=colour, lw=0.8)
        axes.plot(rows.x, rows.ours, markevery=math.ceil(len(rows) / _MARKERS), **style)
        if rows.error.any():
            axes.errorbar(rows.x, rows.ours, 2 * rows.error, fmt="none", color=colour, lw=0.8)
        if rows.seeds.max() > 1:
            axes.fill_between(rows.x, rows["min"], rows["max"], color=colour, alpha=0.2, lw=0)
    axes.set(xlabel=panel.x, ylabel=panel.y)
    if panel.log:
        axes.set(xscale="log", yscale="log")
        if table.x.nunique() <= _TICKS:
            log_ticks(axes, table.x)
    canvas.title(axes, panel.title)
