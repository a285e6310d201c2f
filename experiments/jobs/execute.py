"""Carries out one job: train unless the run is finished, then evaluate unless that is done."""

import math
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from ..errors import InputError, RunError, describe, warn
from ..store import grouping, status
from ..store.checkpoints import Checkpoints
from ..store.rundir import curve_table
from ..system import interrupts
from ..system.provenance import provenance
from ..training import processes
from ..training.evaluate import Row, evaluate
from ..training.problem import numerics
from ..training.processes import lead
from ..training.train import Curve
from ..training.train import train as train_model
from .job import Job
from .tracking import Tracker, track, unsent

# Without a terminal or a notebook to draw a bar in, a line of progress is printed this often.
_LOG_SECONDS = 30


def execute_all(jobs: Sequence[Job], titles: Mapping[str, str] | None = None) -> None:
    """Carries out the jobs in turn, with a line for each."""
    titles = titles or grouping.titles(jobs)
    for index, job in enumerate(jobs, 1):
        processes.stop_if_asked()
        title = f"[{index:{len(str(len(jobs)))}}/{len(jobs)}] {titles[job.name]}"
        skipped, started = job.done, time.monotonic()
        if reason := execute(job, title):
            print(f"{title}: FAILED, {reason}", flush=True)
        elif skipped:
            print(f"{title}: skipped, already finished", flush=True)
        else:
            print(f"{title}: done in {time.monotonic() - started:.0f} s", flush=True)
    processes.stop_if_asked()


def execute(job: Job, title: str) -> str | None:
    """Returns why the job failed, which its log then says too, or None."""
    try:
        with numerics(job.config), ExitStack() as stack:
            if not lead(lambda: _claim(job, stack)):
                return None
            tracker = stack.enter_context(track(job))
            _complete(job, title, tracker)
            tracker.results()
    except Exception as error:
        if processes.leading():
            status.log_failure(job, _reason(error), traceback.format_exc())
        if processes.several() and not isinstance(error, RunError | InputError):
            raise  # It may have struck this process alone, and the others cannot go on without it.
        return _reason(error)
    return None


def _claim(job: Job, stack: ExitStack) -> bool:
    """Takes the run's lock if anything is left to do or to send."""
    if job.done and not unsent(job):
        return False
    stack.enter_context(job.run.locked())
    status.clear_failure(job)
    return True


def _complete(job: Job, title: str, tracker: Tracker) -> None:
    if lead(lambda: job.done):  # by another process, while this one waited
        return
    run, shapes = job.run, job.learner.shapes
    if lead(lambda: run.finished):
        leaves = lead(lambda: jax.device_get(jax.tree.leaves(run.model(shapes))))
        params = jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.asarray, leaves))
    else:
        params = _train_and_save(job, title, tracker)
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
                rows, tables = list(evaluate(predict, job.exams, job.config.eval)), {}
        except Exception as error:
            if processes.leading():
                run.fail_evaluation(name, _reason(error))
            raise
        lead(partial(run.save_evaluation, name, _as_json(settings, rows, tables)))
    if job.validation and not lead(lambda: job.done):
        rows = list(evaluate(predict, [job.validation_exam], job.config.eval))
        validation = _as_json(job.evaluations[job.validation], rows, {})
        lead(partial(run.save_validation, job.validation, validation))


def _as_json(settings: dict[str, Any], rows: list[Row], tables: dict[str, Any]) -> dict[str, Any]:
    measured: dict[str, Any] = {"rows": [row._asdict() for row in rows]}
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
    return train_model(job.config, job.problem, job.learner, checkpoints, report)


def _train_and_save(job: Job, title: str, tracker: Tracker) -> Any:
    config, problem, run = job.config, job.problem, job.run
    manifest = {
        "d": problem.d,
        "d_out": problem.d_out,
        "parameters": sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(job.learner.shapes)),
        "typical_size": job.typical_size,
        "settings": job.settings,
    }
    sources = {
        f"{group}/{name}": text
        for group, code in job.code.items()
        for name, text in code.files.items()
    }
    scaling = problem.source.scaling
    given = job.given.model_dump(mode="json")
    lead(lambda: run.start(given, manifest | provenance(), sources, scaling))

    logged = counted = time.monotonic()
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    # Several processes would draw over each other's bars.
    hidden = not is_watched or config.cluster.n_jobs > 1 or not processes.leading()
    bar = tqdm(
        desc=run.path.name, total=config.train.steps, unit="step", leave=False, disable=hidden
    )

    def count_seconds() -> None:
        nonlocal counted
        last, counted = counted, time.monotonic()
        if processes.leading():
            run.add_seconds(counted - last)

    def report(curve: Curve) -> None:
        nonlocal logged
        # A process that is killed has no chance to count at its end.
        if time.monotonic() - counted >= min(_LOG_SECONDS, config.train.checkpoint_seconds):
            count_seconds()
        recent = curve[-100:]
        error = f"rel_rmse {np.linalg.norm(recent[:, 0]) / np.linalg.norm(recent[:, 1]):.2e}"
        tracker.curve(lambda first: curve_table(curve, first))
        if not bar.disable:
            bar.set_postfix_str(error, refresh=False)
            bar.update(len(curve) - bar.n)
        elif time.monotonic() - logged > _LOG_SECONDS:
            print(f"{title}: step {len(curve)} of {config.train.steps}, {error}", flush=True)
            logged = time.monotonic()

    try:
        with bar, ExitStack() as stack:
            stack.callback(count_seconds)
            params, curve = train(job, run.checkpoints, report)
        with interrupts.held():
            lead(lambda: run.finish(params, curve))
    except Exception as error:
        if processes.leading():
            run.fail(_reason(error))
        raise
    return params


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, RunError | InputError) else describe(error)
