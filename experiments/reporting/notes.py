"""What a report says of its runs: which were chosen, which are missing, which have converged."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from uat_jax.refinement.schedule import LONG_LEG, ROUNDING

from ..errors import DamagedFile, warn
from ..figures import Exhibit
from ..settings.schema import canonical
from ..store import results
from ..store.record import Record
from ..store.results import alike, varying

_COLUMNS = ["first_order", "refined", "start", "steps", "seconds", "last_gain", "status", "note"]
_IMPROVING = 1.1  # the least gain that counts
_AGREEMENT = 1.02  # of the errors that independent starts reach


def score(job: Record) -> float:
    """The error on the validation contexts, or NaN if there is none."""
    if not job.done:
        return math.nan
    rows = job.run.validation(job.validation or "")["rows"]
    (value,) = [row["value"] for row in rows if row["metric"] == job.select.metric]
    return math.nan if value is None else float(value)


def choose(jobs: Sequence[Record]) -> tuple[list[Record], list[Exhibit]]:
    """The finished jobs without those that lost a selection, and a table of every candidate.

    Candidates differ only in `select.keys`. The lowest median over the seeds wins, and one that
    lacks a seed cannot win: its failures would otherwise flatter it.
    """
    lost: set[Record] = set()
    entries = []
    selecting = [job for job in jobs if job.validation]
    for _, rivals in alike(selecting, lambda job, key: not job.select.covers(key)):
        seeds = {job.settings["seed"] for job in rivals}
        candidates = [group for _, group in alike(rivals, lambda job, key: True)]
        errors = [
            float(np.median([score(job) for job in group])) if len(group) >= len(seeds) else np.nan
            for group in candidates
        ]
        best = None if np.isnan(errors).all() else np.nanargmin(errors)
        for i, (group, error) in enumerate(zip(candidates, errors, strict=True)):
            row = {"metric": group[0].select.metric, "validation": error}
            entries.append((group[0], row | {"chosen": i == best}))
            if i != best:
                lost.update(group)
    kept = [job for job in jobs if job not in lost and job.done]
    caption = (
        "Selection: each candidate's median error over the seeds, on validation contexts of the "
        "training size. The summary and figures show those chosen, on other contexts."
    )
    return kept, _exhibit("selection", caption, entries, selecting)


def missing_seeds(jobs: Sequence[Record]) -> list[Exhibit]:
    """A table of the settings that lack a seed which others of their case have."""
    trained, entries = [job for job in jobs if job.trains], []
    # A run's folder lists all the cases that it serves, whichever study each of them has.
    asked = {(case, _study(job), job.settings["seed"]) for job in trained for case in job.cases}
    for _, group in alike(trained, lambda job, key: True):
        served = {(case, _study(job)) for job in group for case in job.cases}
        wanted = {seed for case, study, seed in asked if (case, study) in served}
        if absent := wanted - {job.settings["seed"] for job in group if job.done}:
            entries.append((group[0], {"missing seeds": " ".join(map(str, sorted(absent)))}))
    lacking = "finished and validated" if any(job.validation for job in trained) else "finished"
    caption = f"Missing seeds: these have no {lacking} run, so no median or figure includes them."
    return _exhibit("missing_seeds", caption, entries, trained)


def _study(job: Record) -> str:
    return canonical(job.study_settings)


def _exhibit(
    name: str,
    caption: str,
    entries: Sequence[tuple[Record, dict[str, Any]]],
    among: Sequence[Record],
) -> list[Exhibit]:
    if not entries:
        return []
    rows = [(job, job.all_settings, [row]) for job, row in entries]
    swept = varying(job.all_settings for job in among)
    table = results.tabulate(rows, swept)
    return [Exhibit(name, caption, table.drop(columns=["run", "seed"]))]


def convergence(jobs: Sequence[Record]) -> list[Exhibit]:
    """A table with a row for each trained run."""
    took_steps = [job for job in jobs if job.settings["train.steps"] or job.is_refined]
    trained = {job.run.path: job for job in took_steps if job.trains and job.parameters}
    entries = []
    for job in trained.values():
        try:
            row = assess(job.run.curve(), _log(job), job.settings["x64"])
        except DamagedFile as error:
            warn(f"the table of convergence leaves a run out. {error}")
            continue
        row |= {"seconds": round(job.run.cost), "note": job.note}
        entries.append((job, job.settings, [dict.fromkeys(_COLUMNS) | row]))
    if not entries:
        return []

    table = results.tabulate(entries).drop(columns="run").astype({"steps": "Int64"})
    counts = [(table.status == status).sum() for status in ("improving", "converged", "unknown")]
    caption = (
        "Convergence: of {} runs, {} were still improving at their end, {} had converged, and of "
        "{} it is unknown. Unless a run has converged, more steps may lower its error. last_gain "
        "is the factor by which the last fifth of first-order training lowered the error"
    ).format(len(table), *counts)
    if table.first_order.isna().all():
        table = table.drop(columns="first_order")
    if table.refined.isna().all():
        table = table.drop(columns=["refined", "start", "steps"])
    else:
        caption += (
            ", or the last leg of refinement if that gained 10%. first_order and refined are the "
            "relative RMSE on validation contexts, and start is the one that went on. steps counts "
            "all starts, and seconds also first-order training and any run that was grown"
        )
    if any("data.contents" in job.settings for job in trained.values()):
        caption += ". On a data file, a gain on the training batches may be mere memorizing"
    table = table if table.note.any() else table.drop(columns="note")
    return [Exhibit("convergence", f"{caption}.", table)]


def _log(job: Record) -> pd.DataFrame | None:
    return job.run.refinement() if job.is_refined else None


def assess(curve: pd.DataFrame, log: pd.DataFrame | None, x64: bool) -> dict[str, Any]:
    """A run's row, from its curve.csv and its refinement.csv.

    A curve that flattens proves nothing, since every schedule ends in steps of length 0. A run has
    converged only if its error is at rounding, or if independent starts end at the same error.
    """
    fifth = max(1, len(curve) // 5)
    error = curve.rel_rmse[-fifth:].median()
    row: dict[str, Any] = {"last_gain": _gain(curve.rel_rmse[-2 * fifth : -fifth].median(), error)}
    if log is not None:
        # Release 0.2.0 gave the winner of the starts the name `best`.
        errors, starts = log.validation, log[log.start != "best"]
        error, first_order = errors.min(), errors[(log.start == "trained") & (log.step == 0)].min()
        row |= {"first_order": first_order, "refined": error, "steps": log.step.max()}
        row["start"] = starts.start[starts.validation.idxmin()]
        if curve.empty or first_order > _IMPROVING * error:
            row["last_gain"] = _gain(errors[log.leg < log.leg.max()].min(), error)

    if log is not None and _starts_agree(log):
        return row | {"status": "converged"}
    if error < ROUNDING * np.finfo(np.float64 if x64 else np.float32).eps:
        return row | {"status": "converged"}
    return row | {"status": "improving" if row["last_gain"] > _IMPROVING else "unknown"}


def _starts_agree(log: pd.DataFrame) -> bool:
    """Whether two new random starts reached the error that all the later steps could not lower."""
    new = log.assign(steps=log.step.diff())[log.start.str.isdigit()].groupby("start")
    has_reached = new.validation.min() < _AGREEMENT * log.validation.min()
    return bool((has_reached & (new.steps.sum() >= LONG_LEG)).sum() >= 2)


def _gain(before: float, after: float) -> float:
    with np.errstate(all="ignore"):
        return float(np.divide(before, after))
