"""Carries out one job: train unless the run is finished, then evaluate unless that is done."""

import math
import time
from functools import partial
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from .errors import InputError, RunError, describe
from .evaluate import evaluate
from .plan import Job
from .problem import numerics
from .provenance import provenance
from .rundir import curve_table
from .tracking import Tracker, track
from .train import Curve, train

# Without a terminal to draw a bar in, a line of progress is printed this often.
_LOG_SECONDS = 30


def execute(job: Job, title: str) -> str | None:
    """Returns why the job failed, or None. No failure of one job is raised."""
    try:
        with numerics(job.config), track(job) as tracker:
            if not job.done:
                with job.run.locked():
                    _complete(job, title, tracker)
            tracker.results()
    except Exception as error:
        return _reason(error)
    return None


def _complete(job: Job, title: str, tracker: Tracker) -> None:
    if job.done:  # by another process, while this one waited
        return
    if job.run.finished:
        params = job.run.checkpoints.model(job.learner.shapes)
    else:
        params = _train(job, title, tracker)
    for name, settings in job.evaluations.items():
        if job.run.has_evaluation(name):
            continue
        try:
            if "study.name" in settings:
                rows, tables = job.study.measure(job, params)
            else:
                predict = partial(job.learner.predict, params)
                rows, tables = list(evaluate(predict, job.exams, job.config.eval)), {}
        except Exception as error:
            job.run.fail_evaluation(name, _reason(error))
            raise
        found = {"rows": [row._asdict() for row in rows]} | ({"tables": tables} if tables else {})
        job.run.save_evaluation(name, {"settings": settings} | jax.tree.map(_plain, found))


def _plain(value: Any) -> Any:
    """A number as JSON can hold it."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _train(job: Job, title: str, tracker: Tracker) -> Any:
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
    run.start(config.model_dump(mode="json"), manifest | provenance(), sources, scaling)

    started = logged = time.monotonic()
    bar = tqdm(desc=title, total=config.train.steps, unit="step", leave=False, disable=None)

    def report(curve: Curve) -> None:
        nonlocal logged
        recent = curve[-100:]
        status = f"rel_rmse {np.linalg.norm(recent[:, 0]) / np.linalg.norm(recent[:, 1]):.2e}"
        tracker.curve(lambda first: curve_table(curve, first))
        if not bar.disable:
            bar.set_postfix_str(status, refresh=False)
            bar.update(len(curve) - bar.n)
        elif time.monotonic() - logged > _LOG_SECONDS:
            print(f"{title}: step {len(curve)} of {config.train.steps}, {status}", flush=True)
            logged = time.monotonic()

    try:
        with bar:
            params, curve = train(job, run.checkpoints, report)
        run.finish(params, curve, time.monotonic() - started)
    except Exception as error:
        run.fail(_reason(error))
        raise
    return params


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, RunError | InputError) else describe(error)
