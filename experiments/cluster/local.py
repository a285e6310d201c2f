"""Carries out jobs on this machine, `cluster.n_jobs` at a time."""

import io
import pickle
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import jax
import numpy as np

from ..errors import describe, warn
from ..jobs import preflight, status
from ..jobs.execute import execute
from ..jobs.job import Job
from ..jobs.loading import Loader, Relocate
from ..jobs.plan import Planner
from ..jobs.progress import Display, Relay
from ..reporting import notes
from ..settings.config import Config
from ..settings.sweep import Search
from ..store import results
from ..system.compilation import keep_cache
from ..system.pool import Pool
from ..training import processes
from ..training.processes import on_leader
from . import schedule
from .schedule import Schedule, Unit
from .stacks import run_stack

_DIED = "its process ended abruptly. If memory ran out, lower cluster.n_jobs."
# In a worker, the sweep's jobs by name.
_jobs: dict[str, Job] = {}


def run(
    jobs: Sequence[Job],
    n_jobs: int | str,
    after_checks: Callable[[], None] = lambda: None,
    after_first_seeds: Callable[[Callable[[str], None]], None] = lambda say: None,
    titles: Mapping[str, str] | None = None,
) -> None:
    """Checks the jobs, and carries them out. `titles` are those of the whole sweep, if larger."""
    titles = dict(titles or results.titles(jobs))
    waiting = announce(jobs)
    unfinished = set(waiting)
    finished = [job for job in jobs if job.trains and job not in unfinished]
    preflight.check_masking(finished)
    if n_jobs == "auto" and jax.default_backend() == "gpu":
        n_jobs = schedule.one_for_each_gpu(waiting)
    asked = 1 if n_jobs == "auto" else int(n_jobs)
    devices = jax.device_count() if asked == 1 else 1  # Each of several workers has its own.
    run_bytes = preflight.check_settings(waiting, shares_batches=asked == 1)
    order = Schedule(jobs, units := schedule.units_of(jobs, waiting, devices, asked))
    count = 1 if processes.several() else schedule.worker_count(n_jobs, len(units), run_bytes)

    with Display(len(finished) + len(waiting)) as display, Pool() as pool:
        if count > 1:  # They start while the data is checked.
            _start_workers(pool, count, jobs, display)
        preflight.check_data(waiting)
        on_leader(after_checks)
        if count > 1:
            display.say(f"{count} runs at a time. cluster.n_jobs sets that number.")
        if sizes := [str(n) for unit in units if (n := len(schedule.by_run(unit))) > 1]:
            display.say(f"Runs train together, in stacks of {', '.join(sizes)}.")
        run_unit(finished, titles, display)  # wandb may lack them.
        for index in _in_the_pool(pool, order, titles, display) if count > 1 else range(len(units)):
            if count == 1:
                run_unit(units[index], titles, display)
            if order.end(index):
                on_leader(lambda: after_first_seeds(display.say))


def run_unit(jobs: Unit, titles: Mapping[str, str], display: Display) -> None:
    """Trains the jobs' stack, if they form one, and then finishes each with a line of its own."""
    failures = run_stack(jobs, titles, display)
    for job in jobs:
        processes.stop_if_asked()
        title, skipped, started = titles[job.name], job.done, time.monotonic()
        if reason := failures.get(job.run.path) or execute(job, title, display):
            display.end(title, f"FAILED, {reason}")
        elif skipped:
            display.end(title, "skipped, already finished")
        else:
            display.end(title, f"done in {time.monotonic() - started:.0f} s")
    processes.stop_if_asked()


def _start_workers(pool: Pool, count: int, jobs: Sequence[Job], display: Display) -> None:
    # A program may have changed these, and they change the numbers.
    options = {k: v for k, v in jax.config.values.items() if type(v) in (bool, int, float, str)}
    for number in range(count):
        is_on_a_cpu = jax.default_backend() == "cpu"
        variables = {} if is_on_a_cpu else schedule.gpu_variables(number, jax.local_device_count())
        pool.start(variables, display.receive).submit(None, _prepare, pickle.dumps(jobs), options)


def _in_the_pool(
    pool: Pool, order: Schedule, titles: Mapping[str, str], display: Display
) -> Iterator[int]:
    """Hands the units out, and yields each one's index when it has ended."""

    def fail(index: int, reason: str) -> None:
        for job in (job for job in order.units[index] if not job.done):
            status.log_failure(job, reason)
            display.end(titles[job.name], f"FAILED, {reason}")

    reason = ""
    for worker, future in pool.completed():
        ended = worker.task
        if error := future.exception():
            reason = _DIED if isinstance(error, BrokenExecutor) else describe(error)
            if ended is None:
                warn(reason := f"a worker could not start: {reason}")
            else:
                fail(ended, reason)
        elif order.free:
            index = order.take(worker)
            worker.submit(index, _run_named, {j.name: titles[j.name] for j in order.units[index]})
        if ended is not None:
            yield ended
    for index in order.free:  # No worker is left.
        fail(index, reason)


def _prepare(jobs: bytes, jax_options: dict[str, Any]) -> None:
    """Reads the user's files at once, so that an edit during the sweep does no harm."""
    for name, value in jax_options.items():
        if jax.config.values.get(name, value) != value:
            jax.config.update(name, value)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):  # The parent has said it.
        keep_cache()
        _jobs.update((job.name, job) for job in receive(jobs))


def receive(sent: bytes, relocate: Relocate | None = None, trains: bool = True) -> list[Job]:
    """The jobs that another process has pickled. Only one that `trains` them needs their device."""
    jobs, loader = pickle.loads(sent), Loader()
    for job in jobs if trains else ():
        preflight.check_device(job.config)
    return [loader.restore(job, relocate) for job in jobs]


def _run_named(titles: dict[str, str]) -> None:
    relay: Any = Relay()
    with redirect_stdout(relay), redirect_stderr(relay):
        run_unit([_jobs[name] for name in titles], titles, relay)


def explore(search: Search, n_jobs: int | str, relocate: Relocate | None = None) -> list[Job]:
    """Carries out a search, and returns the jobs of all its trials."""
    tried: list[Config] = []
    planner = Planner(relocate)

    def error_of(configs: list[Config]) -> float:
        tried.extend(configs)
        on_leader(lambda: status.record(planner.plan(tried)))
        jobs = [job for job in planner.plan(configs) if job.trains]
        run(jobs, n_jobs)
        models = [job for job in jobs if job.config.model["name"] not in job.config.baselines]
        # The geometric mean, so that the shallow models' large errors do not decide alone.
        return on_leader(lambda: float(np.log([notes.score(j) for j in models or jobs]).mean()))

    search.run(error_of)
    return planner.plan(tried)


def announce(jobs: Sequence[Job]) -> list[Job]:
    """Says what there is to do, and returns the jobs that are not done."""
    for line in data_notes(jobs):
        print(line)
    done = on_leader(lambda: [job.done for job in jobs])
    if any(job.trains for job in jobs):
        print(f"runs: {len(jobs)}, of which {sum(done)} already finished", flush=True)
    return [job for job, finished in zip(jobs, done, strict=True) if not finished]


def data_notes(jobs: Sequence[Job]) -> list[str]:
    notes = dict.fromkeys(note for job in jobs for note in job.problem.source.notes)
    return [f"data: {note}" for note in notes]
