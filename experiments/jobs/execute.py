"""Carries out one job: train unless the run is finished, then evaluate unless that is done."""

import math
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from ..errors import InputError, RunError, describe, warn
from ..refinement.stage import Refinement
from ..settings import identity
from ..settings.identity import OTHER_DATA
from ..store import grouping, status
from ..store.checkpoints import Checkpoints
from ..store.rundir import RunDir, curve_table
from ..system import interrupts
from ..system.compilation import one_blas_thread
from ..system.provenance import provenance
from ..training import processes
from ..training.evaluate import Row, RowOnOtherData, evaluate, standard_rows
from ..training.problem import numerics
from ..training.processes import lead
from ..training.saving import trained_params
from ..training.train import Curve
from ..training.train import train as train_model
from .job import Job
from .kernel_use import c_kernel_use
from .meter import Meter
from .progress import Display
from .tracking import Tracker, track, unsent


def execute_all(jobs: Sequence[Job], titles: Mapping[str, str] | None = None) -> None:
    """Carries out the jobs in turn, with a line for each."""
    with Display(len(jobs)) as display:
        execute_in_turn(jobs, titles or grouping.titles(jobs), display, {})


def execute_in_turn(
    jobs: Sequence[Job], titles: Mapping[str, str], display: Display, failed: Mapping[Path, str]
) -> None:
    """`failed` says, by their folders, why runs could not be trained in their stack."""
    for job in jobs:
        processes.stop_if_asked()
        title, skipped, started = titles[job.name], job.done, time.monotonic()
        if reason := failed.get(job.run.path) or execute(job, title, display):
            display.end(title, f"FAILED, {reason}")
        elif skipped:
            display.end(title, "skipped, already finished")
        else:
            display.end(title, f"done in {time.monotonic() - started:.0f} s")
    processes.stop_if_asked()


def execute(job: Job, title: str, display: Display | None = None) -> str | None:
    """Returns why the job failed, which its log then says too, or None."""
    try:
        with numerics(job.config), ExitStack() as stack:
            if not lead(lambda: _claim(job, stack)):
                return None
            tracker = stack.enter_context(track(job))
            stack.enter_context(one_blas_thread())
            _complete(job, _Audience(title, display or Display(1), tracker))
            tracker.results()
    except Exception as error:
        if processes.leading():
            status.log_failure(job, _reason(error), traceback.format_exc())
        if processes.several() and not isinstance(error, RunError | InputError):
            raise  # It may have struck this process alone, and the others cannot go on without it.
        return _reason(error)
    return None


class _Audience(NamedTuple):
    """Where a job's progress goes."""

    title: str
    display: Display
    tracker: Tracker

    def meter(self, job: Job, unit: str, total: int) -> Meter:
        return Meter(job, self.title, self.display, unit, total)


def _claim(job: Job, stack: ExitStack) -> bool:
    """Takes the run's lock if anything is left to do or to send."""
    if job.done and not unsent(job):
        return False
    stack.enter_context(job.run.locked())
    status.clear_failure(job)
    return True


def _complete(job: Job, audience: _Audience) -> None:
    if lead(lambda: job.done):  # by another process, while this one waited
        return
    run, shapes = job.run, job.learner.shapes
    if lead(lambda: run.finished):
        params = trained_params(run, shapes)
    else:
        params = _train_and_save(job, audience)
    predict = partial(job.learner.predict, params)
    for name, settings in job.evaluations.items():
        if lead(partial(run.has_evaluation, name)):
            continue
        processes.stop_if_asked()
        for path in run.damaged([name]):
            warn(f"{path} is damaged, so the model is evaluated again.")
        try:
            if "study.name" in settings:
                rows, tables = job.study.measure(job, params)
            else:
                rows, tables = standard_rows(predict, job.config, job.problem), {}
        except Exception as error:
            if processes.leading():
                run.fail_evaluation(name, _reason(error))
            raise
        lead(partial(run.save_evaluation, name, _as_json(job, settings, rows, tables)))
    if job.validation and not lead(lambda: job.done):
        rows = list(evaluate(predict, [job.validation_exam], job.config.eval))
        validation = _as_json(job, job.evaluations[job.validation], rows, {})
        lead(partial(run.save_validation, job.validation, validation))


def _as_json(
    job: Job, settings: dict[str, Any], rows: Sequence[Row | RowOnOtherData], tables: dict[str, Any]
) -> dict[str, Any]:
    def columns(row: Row | RowOnOtherData) -> dict[str, Any]:
        return {OTHER_DATA if k == "data" else k: value for k, value in row._asdict().items()}

    measured: dict[str, Any] = {"rows": [columns(row) for row in rows]}
    if OTHER_DATA in settings:  # The manifest has only that of the run's own data.
        measured["typical_size"] = job.typical_size
    if tables:
        measured["tables"] = tables
    return {"settings": settings} | jax.tree.map(_plain, measured)


def _plain(value: Any) -> Any:
    """A number as JSON can hold it."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def train(job: Job, checkpoints: Checkpoints, report: Callable[[Curve], None]) -> tuple[Any, Curve]:
    return train_model(job.config, job.problem, job.learner, checkpoints, report, job.origin)


def needs_first_order(job: Job) -> bool:
    """Whether first-order steps are left, which no other run or checkpoint has taken."""
    run = job.run
    if run.finished or not job.learner.parameters or run.refinement_checkpoints.last_step():
        return False
    with suppress(InputError):
        if job.config.refines and _unrefined_run(job).finished:
            return False
    return run.checkpoints.last_step() < job.config.train.steps


def start(job: Job, stack: int | None = None) -> None:
    """Writes what the run is made of. `stack` counts the runs that it trains together with."""
    problem, run = job.problem, job.run
    if stack is None and lead(run.checkpoints.last_step) == job.config.train.steps:
        stack = lead(run.manifest).get("stack")
    manifest = {
        "d": problem.d,
        "d_out": problem.d_out,
        "parameters": job.learner.parameters,
        "typical_size": job.typical_size,
        "settings": job.settings,
        "stack": stack,
        "c_kernel": c_kernel_use(job, stacked=stack is not None),
    }
    if job.origin:
        manifest["origin"] = job.origin.record()
    sources = {
        f"{group}/{name}": text
        for group, code in job.code.items()
        for name, text in code.files.items()
    }
    scaling, rows = problem.source.scaling, job.ancestry.with_own(problem.source)
    lead(lambda: run.add_probes(job.probes))
    given = job.given.model_dump(mode="json")
    lead(lambda: run.start(given, manifest | provenance(), sources, scaling, rows))


def _train_and_save(job: Job, audience: _Audience) -> Any:
    config, run = job.config, job.run
    start(job)
    try:
        if not job.learner.parameters:  # An estimator has nothing to train.
            params, curve, log, borrowed = job.learner.shapes, np.zeros((0, 2)), None, 0.0
        elif config.refines:
            params, curve, log, borrowed = _train_and_refine(job, audience)
        else:
            (params, curve), log, borrowed = _train_first_order(job, audience), None, 0.0
        with interrupts.held():
            lead(lambda: run.finish(params, curve, log, borrowed))
    except Exception as error:
        if processes.leading():
            run.fail(_reason(error))
        raise
    return params


def reporter(tracker: Tracker, meter: Meter) -> Callable[[Curve], None]:
    """What first-order training calls with its curve so far."""

    def report(curve: Curve) -> None:
        tracker.curve(lambda first: curve_table(curve, first))
        errors, sizes = np.linalg.norm(curve[-100:], axis=0)
        meter.show(len(curve), errors / sizes)

    return report


def _train_first_order(job: Job, audience: _Audience) -> tuple[Any, Curve]:
    with audience.meter(job, "step", job.config.train.steps) as meter:
        return train(job, job.run.checkpoints, reporter(audience.tracker, meter))


def _train_and_refine(job: Job, audience: _Audience) -> tuple[Any, Curve, pd.DataFrame, float]:
    """The parameters, the curve, the refinement's log, and the seconds taken from other runs."""
    refinement = Refinement(job.config, job.problem, job.learner, job.run.refinement_checkpoints)
    if (progress := refinement.resume()) is None:
        params, curve, seconds = _unrefined(job) or (*_train_first_order(job, audience), 0)
        progress = refinement.begin(params, curve, seconds)
    audience.tracker.curve(partial(curve_table, progress.curve))
    shallow, borrowed = _shallower(job.shallower, audience) if job.shallower else (None, 0.0)

    def report(log: pd.DataFrame) -> None:
        audience.tracker.refinement(log)
        meter.show(log.step.iloc[-1], log.validation.min())

    with audience.meter(job, "refinement step", refinement.steps) as meter:
        params, log = refinement.finish(progress, shallow, report)
    return params, progress.curve, log, borrowed + float(progress.borrowed_seconds)


def _shallower(parent: Job, audience: _Audience) -> tuple[Any, float]:
    """The model to grow, trained now if need be, and its seconds."""
    run = parent.run
    if not lead(lambda: run.finished):
        reason = execute(parent, f"{audience.title}, its start {run.path.name}", audience.display)
        if not lead(lambda: run.finished):
            raise RunError(f"the run to grow from, {run.path.name}, failed: {reason}")
    return parent.learner.module(trained_params(run, parent.learner.shapes)), lead(lambda: run.cost)


def _unrefined_run(job: Job) -> RunDir:
    return RunDir(job.run.path.with_name(identity.run_name(identity.unrefined(job.settings))))


def _unrefined(job: Job) -> tuple[Any, Curve, float] | None:
    """The parameters, curve and seconds of the folder's same run under `refine=none`, if any."""
    run = _unrefined_run(job)
    with suppress(InputError):  # A damaged one only costs training again.
        if lead(lambda: run.finished):
            table, seconds = lead(lambda: (run.curve(), run.cost))
            curve = np.stack([table.rmse, table.rmse / table.rel_rmse], axis=1)
            return trained_params(run, job.learner.shapes), curve, seconds
    return None


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, RunError | InputError) else describe(error)
