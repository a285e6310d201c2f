"""Carries out one job: train unless the run is finished, then evaluate unless that is done."""

import math
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from uat_jax.estimators import Estimator
from uat_jax.integral import native
from uat_jax.maps import Example

from ..errors import InputError, RunError, describe, warn
from ..jobs import status
from ..settings import identity
from ..settings.identity import OTHER_DATA
from ..store.checkpoints import Checkpoints
from ..store.rundir import RunDir, curve_table
from ..system import stopping
from ..system.compilation import one_blas_thread
from ..system.machine import provenance
from ..training import processes
from ..training.evaluate import Row, contexts_at_once, evaluate, from_all_rows, standard_rows
from ..training.first_order import FirstOrder
from ..training.loop import Curve, solve, trained_params
from ..training.problem import numerics
from ..training.processes import on_leader
from ..training.refinement import GaussNewton, Refinement, lanes
from .job import Job
from .progress import Display, Meter
from .takeover import take_over
from .tracking import Tracker, track, unsent


def execute(job: Job, title: str, display: Display) -> str | None:
    """Returns why the job failed, which its log then says too, or None."""
    try:
        with numerics(job.config), ExitStack() as held:
            if not on_leader(lambda: _claim(job, held)):
                return None
            tracker = held.enter_context(track(job))
            held.enter_context(one_blas_thread())
            if not on_leader(lambda: job.done):  # by another process, while this one waited
                params = trained(job, Logger(title, display, tracker))
                if job.shallower and on_leader(job.run.is_copy):
                    _copy_evaluations(job, params, job.shallower, title, display)
                _evaluate(job, params)
            tracker.results()
    except Exception as error:
        if processes.is_leader():
            status.log_failure(job, _reason(error), traceback.format_exc())
        if processes.several() and not isinstance(error, RunError | InputError):
            raise  # It may have struck this process alone, and the others cannot go on without it.
        return _reason(error)
    return None


class Logger(NamedTuple):
    """Where a job's progress goes."""

    title: str
    display: Display
    tracker: Tracker

    def meter(self, job: Job, unit: str, total: int, share: float = 1) -> Meter:
        return Meter(job, self.title, self.display, unit, total, share)


def _claim(job: Job, held: ExitStack) -> bool:
    """Takes the run's lock if anything is left to do or to send."""
    if job.done and not unsent(job):
        return False
    held.enter_context(job.run.locked())
    status.clear_failure(job)
    return True


def trained(job: Job, logger: Logger) -> Any:
    """The run's final parameters, after whatever training is left."""
    if on_leader(lambda: job.run.finished):
        return trained_params(job.run, job.learner.shapes)
    return _train_and_save(job, logger)


def _copy_evaluations(job: Job, params: Any, original: Job, title: str, display: Display) -> None:
    """A copy is the same map, so measuring it again would cost time and add only noise."""
    if not (on_leader(lambda: original.run.finished) and _holds(params, original)):
        return
    execute(original, f"{title}, its start {original.run.path.name}", display)
    for name, settings in job.evaluations.items():
        applies = job.study.sees_only_the_map or "study.name" not in settings
        if applies and on_leader(partial(original.run.has_evaluation, name)):
            evaluation = on_leader(partial(original.run.evaluation, name))
            if not on_leader(partial(job.run.has_evaluation, name)):
                on_leader(partial(job.run.save_evaluation, name, evaluation))


def _holds(params: Any, original: Job) -> bool:
    """Whether they hold that run's weights, which may have been trained again since."""
    own = dict(jax.tree.leaves_with_path(params))
    theirs = jax.tree.leaves_with_path(trained_params(original.run, original.learner.shapes))
    return all(np.array_equal(own.get(path, ()), leaf) for path, leaf in theirs)


def _evaluate(job: Job, params: Any) -> None:
    run, predict = job.run, partial(job.learner.predict, params)
    for name, settings in job.evaluations.items():
        if on_leader(partial(run.has_evaluation, name)):
            continue
        processes.stop_if_asked()
        for path in run.damaged([name]):
            warn(f"{path} is damaged, so the model is evaluated again.")
        try:
            if "study.name" in settings:
                rows, tables = job.study.measure(job, params)
            else:
                rows, tables = standard_rows(predict, job.config, job.problem), {}
                if isinstance(job.learner.network, Estimator):
                    rows = [*rows, *from_all_rows(predict, job.config.eval, job.problem)]
        except Exception as error:
            if processes.is_leader():
                run.fail_evaluation(name, _reason(error))
            raise
        on_leader(partial(run.save_evaluation, name, as_json(job, settings, rows, tables)))
    if job.validation and not on_leader(lambda: job.done):
        rows = list(evaluate(predict, [job.validation_set], job.config.eval))
        validation = as_json(job, job.evaluations[job.validation], rows, {})
        on_leader(partial(run.save_validation, job.validation, validation))


def as_json(
    job: Job, settings: dict[str, Any], rows: Sequence[Row], tables: dict[str, Any]
) -> dict[str, Any]:
    def columns(row: Row) -> dict[str, Any]:
        values = row._asdict()
        return values | {OTHER_DATA: data} if (data := values.pop("data")) else values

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
    """First-order training, from the last checkpoint if there is one."""
    solver = FirstOrder(job.config, job.problem, job.learner, checkpoints, report, job.parts.origin)
    solve(solver, job.config.train.checkpoint_seconds)
    return solver.result()


def needs_first_order(job: Job) -> bool:
    """Whether first-order steps are left, which no other run or checkpoint has taken."""
    run = job.run
    if run.finished or not job.learner.parameters or run.refinement_checkpoints.last_step():
        return False
    with suppress(InputError):
        if job.config.refines and _unrefined_run(job).finished:
            return False
    return run.checkpoints.last_step() < job.config.train.steps


def needs_refinement(job: Job) -> bool:
    return job.config.refines and job.learner.parameters > 0 and not job.run.finished


def _train_and_save(job: Job, logger: Logger) -> Any:
    write_manifest(job)
    # An estimator has nothing to train.
    params, curve, log, borrowed = job.learner.shapes, np.zeros((0, 2)), None, 0.0
    try:
        if job.learner.parameters and job.config.refines:
            (refinement,) = refine({job: logger})
            params, curve, log = refinement.params(), refinement.curve, refinement.log()
            borrowed = float(refinement.borrowed_seconds)
        elif job.learner.parameters:
            params, curve = _first_order(job, logger)
        with stopping.held():
            on_leader(lambda: job.run.finish(params, curve, log, borrowed))
    except Exception as error:
        if processes.is_leader():
            job.run.fail(_reason(error))
        raise
    return params


def _first_order(job: Job, logger: Logger) -> tuple[Any, Curve]:
    with logger.meter(job, "step", job.config.train.steps) as meter:
        return train(job, job.run.checkpoints, reporter(logger.tracker, meter))


def reporter(tracker: Tracker, meter: Meter) -> Callable[[Curve], None]:
    """What first-order training calls with its curve so far."""

    def report(curve: Curve) -> None:
        tracker.curve(lambda first: curve_table(curve, first))
        errors, sizes = np.linalg.norm(curve[-100:], axis=0)
        meter.show(len(curve), errors / sizes)

    return report


def refine(loggers: Mapping[Job, Logger]) -> list[Refinement]:
    """Takes the refinements of some runs that share a learner to their ends, as one stack."""
    refinements = [_begin_refinement(job, logger) for job, logger in loggers.items()]
    processes.stop_if_asked()

    def report(tracker: Tracker, meter: Meter, log: pd.DataFrame) -> None:
        tracker.refinement(log)
        meter.show(log.step.iloc[-1], log.validation.min())

    with ExitStack() as held:
        for (job, logger), refinement in zip(loggers.items(), refinements, strict=True):
            logger.tracker.curve(partial(curve_table, refinement.curve))
            meter = logger.meter(job, "refinement step", refinement.refiner.steps, 1 / len(loggers))
            refinement.report = partial(report, logger.tracker, held.enter_context(meter))
        first = next(iter(loggers))
        solver = GaussNewton(refinements, lanes(first.config, first.learner))
        solve(solver, first.config.train.checkpoint_seconds)
    return refinements


def _begin_refinement(job: Job, logger: Logger) -> Refinement:
    """From its checkpoint, or else after the training of what it starts from."""
    refinement = Refinement(job.config, job.problem, job.learner, job.run.refinement_checkpoints)
    if refinement.resume():
        return refinement
    shallow, shallow_seconds = _to_grow(job.shallower, logger) if job.shallower else (None, 0.0)
    on_leader(partial(take_over, job))
    params, curve, seconds = _unrefined(job) or (*_first_order(job, logger), 0.0)
    with stopping.held():
        refinement.begin(params, curve, seconds + shallow_seconds, shallow)
    return refinement


def _to_grow(parent: Job, logger: Logger) -> tuple[Any, float]:
    """The trained model and the seconds of a shallower run, which is trained now if need be."""
    run = parent.run
    if not on_leader(lambda: run.finished):
        reason = execute(parent, f"{logger.title}, its start {run.path.name}", logger.display)
        if not on_leader(lambda: run.finished):
            raise RunError(f"the run to grow from, {run.path.name}, failed: {reason}")
    model = parent.learner.module(trained_params(run, parent.learner.shapes))
    return model, on_leader(lambda: run.cost)


def _unrefined_run(job: Job) -> RunDir:
    return RunDir(job.run.path.with_name(identity.run_name(identity.unrefined(job.settings))))


def _unrefined(job: Job) -> tuple[Any, Curve, float] | None:
    """The parameters, curve and seconds of the folder's same run under `refine=none`, if any."""
    run = _unrefined_run(job)
    with suppress(InputError):  # A damaged one only costs training again.
        if on_leader(lambda: run.finished):
            table, seconds = on_leader(lambda: (run.curve(), run.cost))
            curve = np.stack([table.rmse, table.rmse / table.rel_rmse], axis=1)
            return trained_params(run, job.learner.shapes), curve, seconds
    return None


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, RunError | InputError) else describe(error)


def write_manifest(job: Job, stack: int | None = None) -> None:
    """Writes what the run is made of. `stack` counts the runs that it trains together with."""
    problem, run = job.problem, job.run
    is_trained = 0 < on_leader(run.checkpoints.last_step) == job.config.train.steps
    if stack is None and (is_trained or on_leader(run.refinement_checkpoints.last_step)):
        stack = on_leader(run.manifest).get("stack")
    manifest = {
        "d": problem.d,
        "d_out": problem.d_out,
        "parameters": job.learner.parameters,
        "typical_size": job.typical_size,
        "settings": job.settings,
        "stack": stack,
        "c_kernel": _c_kernel_use(job, stacked=stack is not None),
    }
    if job.parts.origin:
        manifest["origin"] = job.parts.origin.record()
    sources = {
        f"{group}/{name}": text
        for group, code in job.parts.code.items()
        for name, text in code.files.items()
    }
    scaling, rows = problem.source.scaling, job.parts.ancestry.with_own(problem.source)
    on_leader(lambda: run.note_request(job.cases, job.probes, job.config.not_refined))
    given = job.given.model_dump(mode="json")
    on_leader(lambda: run.start(given, manifest | provenance(), sources, scaling, rows))


def _c_kernel_use(job: Job, stacked: bool) -> dict[str, bool]:
    """Whether first-order training and the standard evaluation call one."""
    if jax.default_backend() != "cpu":
        return {"training": False, "evaluation": False}
    batch = job.problem.batch_shapes(job.config)
    # A program that is split over devices takes the portable method.
    is_split = jax.device_count() > 1 if stacked else processes.device_count(job.config) > 1
    return {
        "training": not is_split and _calls_a_kernel(job, [batch]),
        "evaluation": _calls_a_kernel(job, [eval_set.judged for eval_set in job.eval_sets]),
    }


def _calls_a_kernel(job: Job, batches: Iterable[Example]) -> bool:
    def traced(batch: Example) -> jax.stages.Traced:
        # The shapes are those of the evaluation's pieces, which then need not be traced again.
        count = contexts_at_once(batch.mu.n, len(batch.y))
        piece = jax.tree.map(lambda a: jax.ShapeDtypeStruct((count, *a.shape[1:]), a.dtype), batch)
        return job.learner.predict.trace(job.learner.shapes, piece)

    return any(native.is_called_by(traced(batch).jaxpr) for batch in batches)
