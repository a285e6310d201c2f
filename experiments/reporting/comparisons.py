"""Which runs share the standard figures: one model at its depths, and its baselines."""

import math
from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from ..errors import DamagedFile, warn
from ..figures import Comparison
from ..settings.identity import OTHER_DATA
from ..store import results
from ..store.grouping import Variant, groups, join
from ..store.record import Record
from ..store.rundir import RunDir
from ..store.view import View

_IN_THE_TITLE = ("masked", "target.name", "data.name", "data.dim", OTHER_DATA)
_WINDOWS = 100  # of steps, at most, in a training curve


def comparisons(jobs: Sequence[Record]) -> Iterator[Comparison]:
    """One for each setting of the sweep and each deep model."""
    # Another run's weights fit one model alone, and its baselines must still stand beside it.
    has_origins = any(job.config.train.origin for job in jobs)
    model_keys = ("model.", "train.init") if has_origins else ("model.",)

    def of_model(key: str) -> bool:
        return key.startswith(model_keys) and key != "model.depth"

    for variant, members in groups(jobs, lambda key: not key.startswith(model_keys)):
        deep = [job for job in members if "depth" in job.config.model]
        shallow = [job for job in members if "depth" not in job.config.model]
        baselines, names = [], {}
        for name in dict.fromkeys(job.config.model["name"] for job in shallow):
            of_name = [job for job in shallow if job.config.model["name"] == name]
            for label, group in groups(of_name, of_model):
                baselines.append((join(name, label), group))
                names[join(name, label)] = name, label.words
        for model, group in list(groups(deep, of_model)) or [(Variant(), [])]:
            series = [(group[0].config.model["name"], group)] if group else []
            series += baselines
            job = members[0]
            yield Comparison(
                variant=join(variant, model),
                details=join(variant.without(*_IN_THE_TITLE).words, model.words),
                target=job.target_label,
                masked=job.config.masked,
                data=job.all_settings.get(OTHER_DATA) or job.config.data["name"],
                d=job.config.data["dim"],
                queries=job.config.eval.queries,
                typical_size=job.typical_size,
                errors=pd.concat([_errors(jobs).assign(model=name) for name, jobs in series]),
                curves=_over_seeds(series, _training),
                refinements=_over_seeds(series, _refinement) if job.config.refines else None,
                names=names,
                in_context=job.config.target["name"] == "in_context",
            )


def _errors(jobs: Sequence[Record]) -> pd.DataFrame:
    """The metrics, without the rows that a study measured on data of its own."""
    errors = View(jobs).metrics("parameters")
    if OTHER_DATA not in errors:
        return errors
    return errors[errors[OTHER_DATA] == ""].drop(columns=OTHER_DATA)


def _over_seeds(
    series: Sequence[tuple[str, Sequence[Record]]], read: Callable[[RunDir], pd.DataFrame]
) -> pd.DataFrame:
    """Each model's curve over its seeds. `read` gives a run's `step` and `value`."""
    summaries = []
    for name, jobs in series:
        curves = []
        for job in (job for job in jobs if job.parameters):
            try:
                curves.append(read(job.run).assign(depth=job.config.model.get("depth"), method=""))
            except DamagedFile as error:
                warn(f"the figure of training leaves a run out. {error}")
        table = pd.concat(curves) if curves else pd.DataFrame(columns=["step", "value", "depth"])
        table = table.astype({"step": int, "value": float, "depth": "Int64"})
        summaries.append(results.over_seeds(table).assign(model=name))
    return pd.concat(summaries)


def _training(run: RunDir) -> pd.DataFrame:
    curve = run.curve()
    windows = curve.groupby(curve.index // math.ceil(len(curve) / _WINDOWS))
    return pd.DataFrame({"step": windows.step.max() + 1, "value": windows.rel_rmse.median()})


def _refinement(run: RunDir) -> pd.DataFrame:
    log = run.refinement()
    return pd.DataFrame({"step": log.step, "value": log.validation.cummin()})[1:]
