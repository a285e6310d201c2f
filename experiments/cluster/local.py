"""Carries out jobs on this machine, `cluster.n_jobs` at a time."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..jobs.execute import execute_all
from ..jobs.job import Job
from ..jobs.plan import Planner, Relocate
from ..jobs.preflight import preflight
from ..jobs.tracking import unsent
from ..reporting import selection
from ..settings.config import Config
from ..settings.intervals import Search
from ..store import grouping, queue, status
from ..system import outcome
from ..training.processes import lead
from . import batch


def carry_out(
    jobs: Sequence[Job],
    n_jobs: int,
    checked: Callable[[], None] = lambda: None,
    titles: Mapping[str, str] | None = None,
) -> None:
    """Checks the jobs, calls `checked`, and carries them out.

    `titles` are those of the whole sweep, if the jobs are only a share of it.
    """
    titles = titles or grouping.titles(jobs)
    waiting = announce(jobs)
    preflight(waiting)
    lead(checked)
    if n_jobs > 1 and len(waiting) > 1:
        run(waiting, n_jobs, titles)
        jobs = [job for job in jobs if job.done and unsent(job)]
    execute_all([job for job in jobs if job.trains], titles)


def explore(search: Search, n_jobs: int, relocate: Relocate | None = None) -> list[Job]:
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
    print_data_notes(jobs)
    done = lead(lambda: [job.done for job in jobs])
    if any(job.trains for job in jobs):
        print(f"runs: {len(jobs)}, of which {sum(done)} already finished", flush=True)
    return [job for job, finished in zip(jobs, done, strict=True) if not finished]


def print_data_notes(jobs: Sequence[Job]) -> None:
    for note in dict.fromkeys(note for job in jobs for note in job.problem.source.notes):
        print(f"data: {note}")


def run(jobs: Sequence[Job], count: int, titles: Mapping[str, str] | None = None) -> None:
    """Deals the runs out to `count` processes, and waits for them."""
    runs = batch.by_run(jobs)
    count = min(count, len(runs))
    tasks = [[job for of_run in runs[i::count] for job in of_run] for i in range(count)]
    folder, workers = batch.write(jobs, tasks, titles=titles), []
    # From the copy's folder, Python imports the copy.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONSAFEPATH"}
    try:
        for job in jobs:
            status.clear_failure(job)
        for i in range(count):
            command = [sys.executable, "-m", "experiments.cluster.worker", str(folder), str(i)]
            workers.append(subprocess.Popen(command, cwd=folder / "source", env=environment))
        for i, (worker, task) in enumerate(zip(workers, tasks, strict=True)):
            code = worker.wait()
            error = outcome.read_error(queue.error_file(folder, str(i)))
            for job in task:
                if not job.done and not status.log_of(job).exists():
                    status.log_failure(job, error or f"its process ended with the status {code}.")
    finally:
        for worker in workers:
            worker.send_signal(signal.SIGTERM)  # Each saves its training first.
        for worker in workers:
            worker.wait()
        shutil.rmtree(folder)
