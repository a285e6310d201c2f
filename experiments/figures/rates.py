"""The power laws of a figure's curves, and how far the seeds and the budget move them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..settings import words
from ..settings.identity import FACTOR
from ..store.results import join
from .captions import Fit, noted, signed
from .curves import Curves, positive
from .points import CONFIDENCE, Panel, grouped, settings_of

MOVES, STEADY = "moves with the budget", "steady"
# An exponent moves if the last step up in the budget changes it by more than both of these.
_SHARE, _AMOUNT = 0.1, 0.05


class Law(NamedTuple):
    """A curve's fit, with its budget and the name that it shares with the other budgets' curves."""

    fit: Fit
    family: str
    budget: float


def power_laws(curves: Curves, axes: Axes, panel: Panel, with_metric: bool) -> list[Law]:
    """Each curve's, which is drawn if the chart asks for a `fit`."""
    from uat_jax.analysis import fit_rate  # It imports JAX, which other figures do without.

    chart, points, lines, laws = panel.chart, panel.points, [], []
    if chart.x in ("depth", "parameters"):  # A copy says nothing of its own size.
        points = points[~noted(points, words.COPY)]
    keys = [*chart.color, *chart.dashes]
    for values, rows in grouped(points, keys):
        x, y = positive(rows, chart.x)
        if len(set(x)) < 2:
            continue
        exponent, low, high, scale = fit_rate(x, y)
        settings = dict(zip([*chart.panel, *keys], [*panel.values, *values], strict=True))
        names = {"": words.metric(chart.metrics[0])} if with_metric else {}
        names |= {key: words.word(key, value) for key, value in settings.items()}
        seeds = [fit_rate(*positive(one, chart.x)).exponent for one in _seeds(panel, rows)]
        fit = Fit(join(*names.values()), chart.x, exponent, low, high, len(x), *_interval(seeds))
        family = join(chart.x, *(name for key, name in names.items() if key != FACTOR))
        laws.append(Law(fit, family, float(settings.get(FACTOR, 1))))
        if chart.fit:
            ends, colour = np.array([x.min(), x.max()]), curves.look(values)["color"]
            label = f"fit: {signed(exponent)}"
            lines += axes.plot(ends, scale * ends**exponent, color=colour, lw=0.6, label=label)
    if lines:
        axes.legend(handles=lines, fontsize="small", handlelength=1.2)
    return laws


def with_budget_marks(laws: Sequence[Law]) -> list[Fit]:
    """The fits, of which those that have several budgets say whether they move with them."""
    fits = []
    for law in laws:
        family = sorted((one.budget, one.fit.exponent) for one in laws if one.family == law.family)
        mark = ""
        if family[0][0] < family[-1][0]:
            (_, before), (_, last) = family[-2:]
            mark = MOVES if abs(last - before) > max(_SHARE * abs(last), _AMOUNT) else STEADY
        fits.append(law.fit._replace(budget=mark))
    return fits


def _seeds(panel: Panel, curve: pd.DataFrame) -> list[pd.DataFrame]:
    """The curve's points, for each of its seeds alone."""
    if panel.by_seed is None:
        return []
    keys = [*settings_of(curve), "metric"]
    return [rows for _, rows in panel.by_seed.merge(curve[keys], on=keys).groupby("seed")]


def _interval(exponents: Sequence[float]) -> tuple[float, float]:
    """Student's, for the mean of the seeds' own exponents."""
    from scipy import stats  # slow to import

    if len(exponents) < 2:
        return np.nan, np.nan
    radius = stats.t.ppf((1 + CONFIDENCE) / 2, len(exponents) - 1) * stats.sem(exponents)
    return np.mean(exponents) - radius, np.mean(exponents) + radius
