"""A sweep over `budget.factor`, which tells the optimizer's limit from the architecture's."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..figures import Exhibit
from ..figures.charts import draw
from ..figures.points import distinguishing
from ..settings.identity import FACTOR, OTHER_DATA
from ..store.record import Record
from ..store.results import View

NAMES = "budgets", "budget_rates", "budget_gains"
_METRICS = "rel_rmse", "worst_error"
_LEAST_CHANGE = 1.1  # of an error that is still moving


def exhibits(records: Sequence[Record]) -> Iterator[Exhibit]:
    """Nothing, unless the records have several budgets."""
    view = View([record for record in records if record.trains])
    if len({record.settings[FACTOR] for record in view.jobs}) < 2:
        return
    figure, rates, gains = NAMES
    rows = view.rows()
    rows = rows[(rows[OTHER_DATA] == "") & (rows.n != np.inf)]
    metrics = [metric for metric in _METRICS if (rows.metric == metric).any()]
    is_deep = rows.depth.nunique() > 1
    first: dict[str, Any] = {"x": "depth"} if is_deep else {"x": FACTOR, "dashes": []}
    parts = [first | {"y": metric} for metric in metrics]
    if is_deep:
        parts.append({"x": "parameters", "y": metrics[0]})
    if rows.n[rows.metric == metrics[0]].nunique() > 1:
        parts.append({"x": "n", "y": metrics[0], "color": ["model", "depth"]})
    caption = (
        f"The errors on {view.subject} at each budget. Where the budgets' curves lie apart, they "
        "show how far training got, and not what the size can do."
    )
    chart = {"color": "model", "dashes": FACTOR, "xscale": "log", "yscale": "log", "rates": rates}
    drawn = list(draw(figure, rows, parts=parts, caption=caption, title=view.subject, **chart))
    yield from drawn
    if drawn and drawn[0].figure is not None:
        sizes = {str(record.typical_size) for record in view.jobs}
        points = drawn[0].table
        caption = (
            "Each point's median error at each budget. gain is the factor by which the last step "
            "up in the budget lowered it. The point has stopped if that changed it by less than "
            f"{_LEAST_CHANGE - 1:.0%} in every metric. Its limit is then the size, or a local "
            "minimum."
        )
        yield Exhibit(gains, caption, _gains(points[points.n.isin(sizes)]))


def _gains(points: pd.DataFrame) -> pd.DataFrame:
    """A row for each of a figure's points, with a column for each budget."""
    named = ["target", "model", "depth", "metric"]
    keys = [*named, *distinguishing(points, [*named, FACTOR])]
    rows = []
    for values, budgets in points.groupby(keys, sort=False):
        medians = budgets.groupby(budgets[FACTOR].astype(int))["median"].first()
        gain = medians.iloc[-2] / medians.iloc[-1] if len(medians) > 1 else np.nan
        status = "stopped" if 1 / _LEAST_CHANGE < gain < _LEAST_CHANGE else "moving"
        row = dict(zip(keys, values, strict=True)) | {f"×{k}": e for k, e in medians.items()}
        rows.append(row | {"gain": gain, "status": "unknown" if np.isnan(gain) else status})
    table = pd.DataFrame(rows)
    # A worst error can stand still by chance while the same models are still learning.
    same_models = [table[key] for key in keys if key != "metric"]
    is_moving = (table.status == "moving").groupby(same_models).transform("any")
    table.loc[is_moving, "status"] = "moving"
    return table[[*table.columns.drop(["gain", "status"]), "gain", "status"]]
