"""Takes the runs of a stack through each stage together: first-order steps, refinement, search.

A stage leaves each run as if it had been stopped just after it, and `execute` then finishes each.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import jax

from ..errors import describe, warn
from ..jobs import execute, status
from ..jobs.execute import Logger
from ..jobs.job import Job
from ..jobs.progress import Display
from ..jobs.takeover import take_over
from ..jobs.tracking import track
from ..system.compilation import one_blas_thread
from ..training import stacked
from ..training.loop import solve
from ..training.problem import numerics
from .schedule import is_stackable

Loggers = Mapping[Job, Logger]
Failures = dict[Path, str]  # why some runs failed, by their folders


def run_stack(jobs: Sequence[Job], titles: Mapping[str, str], display: Display) -> Failures:
    """Does nothing unless the jobs have runs that train in a stack."""
    by_run = {job.run.path: job for job in jobs if is_stackable(job)}
    if not by_run or (len(by_run) == 1 and jax.device_count() > 1):
        return {}  # A lone run shares its batches among the devices instead.
    failures: Failures = {}
    try:
        with numerics(jobs[0].config), ExitStack() as held:
            # In one order, so that two commands cannot block each other.
            for path in sorted(by_run):
                held.enter_context(by_run[path].run.locked())
            held.enter_context(one_blas_thread())
            loggers = {
                job: Logger(titles[job.name], display, held.enter_context(track(job)))
                for job in filter(is_stackable, by_run.values())
            }

            def those(needs: Callable[[Job], bool]) -> Loggers:
                return {j: v for j, v in loggers.items() if j.run.path not in failures and needs(j)}

            for job in loggers:
                status.clear_failure(job)
                execute.write_manifest(job, stack=len(loggers))
            for job in those(execute.needs_refinement):
                take_over(job)
            if runs := those(execute.needs_first_order):
                failures = _train(runs)
            if runs := those(execute.needs_refinement):
                for refinement in execute.refine(runs):
                    refinement.save()
            _measure(those(lambda job: job.study.stacks))
    except Exception as error:
        warn(f"{len(by_run)} runs could not go on together, and go on alone. {describe(error)}")
    for job in jobs:
        if job.run.path in failures:
            status.log_failure(job, failures[job.run.path])
    return failures


def _train(loggers: Loggers) -> Failures:
    runs, members = list(loggers), []
    first = runs[0]
    with ExitStack() as held:
        for job, logger in loggers.items():
            meter = logger.meter(job, "step", job.config.train.steps, 1 / len(runs))
            report = execute.reporter(logger.tracker, held.enter_context(meter))
            members.append(stacked.Member(job.config, job.learner, job.run.checkpoints, report))
        code, origin = first.parts.code.get("optimizer"), first.parts.origin
        program = stacked.Program(first.learner, first.problem, first.config, code, origin)
        stack = stacked.Stack(members, first.problem, program, origin)
        solve(stack, first.config.train.checkpoint_seconds)
    for i, error in stack.failures.items():
        runs[i].run.fail(str(error))
    return {runs[i].run.path: str(error) for i, error in stack.failures.items()}


def _measure(loggers: Loggers) -> None:
    """The study's evaluation, for the runs that have the same one."""
    params = {job: execute.trained(job, logger) for job, logger in loggers.items()}
    by_evaluation: dict[str, list[Job]] = {}
    for job in params:
        if not job.run.is_copy():
            by_evaluation.setdefault([*job.evaluations][-1], []).append(job)
    for name, jobs in by_evaluation.items():
        found = jobs[0].study.measure_stack(jobs, [params[job] for job in jobs])
        for job, findings in zip(jobs, found, strict=True):
            job.run.save_evaluation(name, execute.as_json(job, job.evaluations[name], *findings))
