"""Carries out jobs on this machine, `cluster.n_jobs` at a time."""

from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np

from ..jobs import preflight
from ..jobs.execute import execute_in_turn
from ..jobs.job import Job
from ..jobs.plan import Planner, Relocate
from ..jobs.progress import Display
from ..reporting import selection
from ..settings.config import Config
from ..settings.intervals import Search
from ..store import grouping, status
from ..training import processes
from ..training.processes import lead
from . import crew
from .schedule import Schedule, by_run, units_of


def carry_out(
    jobs: Sequence[Job],
    n_jobs: int | str,
    checked: Callable[[], None] = lambda: None,
    titles: Mapping[str, str] | None = None,
    reports_early: bool = False,
) -> None:
    """Checks the jobs, calls `checked`, and carries them out.

    `titles` are those of the whole sweep, if the jobs are only a share of it.
    """
    titles = dict(titles or grouping.titles(jobs))
    waiting = announce(jobs)
    unfinished = set(waiting)
    finished = [job for job in jobs if job.trains and job not in unfinished]
    preflight.check_masking(finished)
    if n_jobs == "auto" and jax.default_backend() == "gpu":
        n_jobs = crew.one_for_each_gpu(waiting)
    asked = 1 if n_jobs == "auto" else int(n_jobs)
    devices = jax.device_count() if asked == 1 else 1  # Each of several workers has its own.
    run_bytes = preflight.check_settings(waiting, shares_batches=asked == 1)
    schedule = Schedule(jobs, units_of(jobs, waiting, devices, asked), titles, reports_early)
    count = 1 if processes.several() else crew.size(n_jobs, len(schedule.units), run_bytes)
    with crew.assembled(schedule, count) as workers:
        preflight.check_data(waiting)
        lead(checked)
        if count > 1:
            print(f"{count} runs at a time. cluster.n_jobs sets that number.", flush=True)
        if sizes := [str(n) for unit in schedule.units if (n := len(by_run(unit))) > 1]:
            print(f"Runs train together, in stacks of {', '.join(sizes)}.", flush=True)
        with Display(len(finished) + len(waiting)) as display:
            execute_in_turn(finished, titles, display, {})  # wandb may lack them.
            workers.carry_out(display)


def explore(search: Search, n_jobs: int | str, relocate: Relocate | None = None) -> list[Job]:
    """Carries out a search, and returns the jobs of all its trials."""
    tried: list[Config] = []
    planner = Planner(relocate)

    def error_of(configs: list[Config]) -> float:
        tried.extend(configs)
        lead(lambda: status.record(planner.plan(tried)))
        jobs = [job for job in planner.plan(configs) if job.trains]
        carry_out(jobs, n_jobs)
        models = [job for job in jobs if job.config.model["name"] not in job.config.baselines]
        # The geometric mean, so that the shallow models' large errors do not decide alone.
        return lead(lambda: float(np.log([selection.score(j) for j in models or jobs]).mean()))

    search.run(error_of)
    return planner.plan(tried)


def announce(jobs: Sequence[Job]) -> list[Job]:
    """Says what there is to do, and returns the jobs that are not done."""
    for line in data_notes(jobs):
        print(line)
    done = lead(lambda: [job.done for job in jobs])
    if any(job.trains for job in jobs):
        print(tally(jobs, sum(done)), flush=True)
    return [job for job, finished in zip(jobs, done, strict=True) if not finished]


def tally(jobs: Sequence[Job], finished: int) -> str:
    return f"runs: {len(jobs)}, of which {finished} already finished"


def data_notes(jobs: Sequence[Job]) -> list[str]:
    notes = dict.fromkeys(note for job in jobs for note in job.problem.source.notes)
    return [f"data: {note}" for note in notes]
