"""Which runs share the standard figures: one model at its depths, and its baselines."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from ..errors import DamagedFile, warn
from ..figures import Comparison
from ..store import results
from ..store.grouping import Variant, groups, join
from ..store.record import Record
from ..store.view import View

_WINDOWS = 100  # of steps, at most, in a training curve


def comparisons(jobs: Sequence[Record]) -> Iterator[Comparison]:
    """One for each setting of the sweep and each deep model."""
    for variant, members in groups(jobs, lambda key: not key.startswith("model.")):
        deep = [job for job in members if "depth" in job.config.model]
        shallow = [job for job in members if "depth" not in job.config.model]
        baselines = [
            (join(name, label), group)
            for name in dict.fromkeys(job.config.model["name"] for job in shallow)
            for label, group in groups(
                [j for j in shallow if j.config.model["name"] == name], _of_model
            )
        ]
        for model, group in list(groups(deep, _of_model)) or [(Variant(), [])]:
            series = [(group[0].config.model["name"], group)] if group else []
            series += baselines
            job = members[0]
            yield Comparison(
                variant=join(variant, model),
                details=join(variant.without("masked"), model),
                target=job.target_label,
                masked=job.config.masked,
                data=job.config.data["name"],
                d=job.d,
                queries=job.config.eval.queries,
                typical_size=job.typical_size,
                errors=pd.concat(
                    [View(g).metrics("parameters").assign(model=name) for name, g in series]
                ),
                curves=pd.concat([_curves(g).assign(model=name) for name, g in series]),
            )


def _of_model(key: str) -> bool:
    return key.startswith("model.") and key != "model.depth"


def _curves(jobs: Sequence[Record]) -> pd.DataFrame:
    """The training curves over the seeds."""
    curves = []
    for job in jobs:
        try:
            curve = job.run.curve()
        except DamagedFile as error:
            warn(f"the figure of training leaves a run out. {error}")
            continue
        windows = curve.groupby(curve.index // math.ceil(len(curve) / _WINDOWS))
        smooth = pd.DataFrame({"step": windows.step.max() + 1, "value": windows.rel_rmse.median()})
        curves.append(smooth.assign(depth=job.config.model.get("depth"), method=""))
    table = pd.concat(curves) if curves else pd.DataFrame(columns=["step", "value", "depth"])
    return results.over_seeds(table.astype({"step": int, "value": float, "depth": "Int64"}))
