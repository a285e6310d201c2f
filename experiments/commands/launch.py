"""Takes a sweep from its configs to its report, on the cluster that they name."""

import os
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np

from ..cluster import local
from ..errors import InputError
from ..jobs.execute import execute_all
from ..jobs.plan import Job, Shared, plan, preflight
from ..jobs.requirements import check_device
from ..jobs.tracking import unsent
from ..reporting import selection
from ..reporting.report import conclude
from ..settings.config import Config
from ..settings.intervals import Search
from ..store import status, view
from ..system.compilation import keep_cache
from ..training import processes
from ..training.processes import lead


def launch(configs: Sequence[Config], search: Search | None) -> int:
    """Returns the exit status. With a `search`, `configs` are one example of its trials."""
    cluster = configs[0].cluster
    keep_cache()
    if cluster.name == "slurm":
        return _submit(configs, search)
    if cluster.n_jobs > 1:  # The first process would take most of a GPU's memory.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with processes.joined(cluster):
        for config in configs:
            check_device(config)
        if cluster.n_jobs > 1 and jax.default_backend() == "tpu":
            raise InputError("A TPU serves one process at a time. Set cluster.n_jobs=1.")
        if search:
            jobs = explore(search, lambda trial: carry_out(trial, cluster.n_jobs))
        else:
            jobs = plan(configs)
            carry_out(jobs, cluster.n_jobs, lambda: status.record(jobs))
        return lead(lambda: conclude(jobs))


def dry_run(configs: Sequence[Config], search: Search | None) -> int:
    planned = plan(configs)
    _print_notes(planned)
    jobs = [job for job in planned if job.study.trains]
    if search:
        keys = ", ".join(search.space)
        print(f"{search.settings.trials} trials over {keys}. Each has runs like these:")
    titles = view.titles(jobs)
    names = [titles[job.name] for job in jobs]
    print(
        status.listing(names, status.of_jobs(jobs)) if jobs else "This experiment trains nothing."
    )
    return 0


def carry_out(
    jobs: Sequence[Job],
    n_jobs: int,
    checked: Callable[[], None] = lambda: None,
    titles: Mapping[str, str] | None = None,
) -> None:
    """Checks the jobs, calls `checked`, and carries them out on this machine.

    `titles` are those of the whole sweep, if the jobs are only a share of it.
    """
    titles = titles or view.titles(jobs)
    waiting = _announce(jobs)
    preflight(waiting)
    lead(checked)
    if n_jobs > 1 and len(waiting) > 1:
        local.run(waiting, n_jobs, titles)
        jobs = [job for job in jobs if job.done and unsent(job)]
    execute_all([job for job in jobs if job.study.trains], titles)


def explore(
    search: Search,
    carry: Callable[[Sequence[Job]], None],
    relocate: Callable[[Config], Config] = lambda config: config,
) -> list[Job]:
    """Carries out a search, and returns the jobs of all its trials."""
    tried: list[Config] = []
    shared = Shared()

    def error_of(configs: list[Config]) -> float:
        tried.extend(configs)
        lead(lambda: status.record(plan(tried, relocate, shared)))
        jobs = [job for job in plan(configs, relocate, shared) if job.study.trains]
        carry(jobs)
        models = [job for job in jobs if job.config.model["name"] not in job.config.baselines]
        # The geometric mean, so that the shallow models' large errors do not decide alone.
        return lead(lambda: float(np.log([selection.score(j) for j in models or jobs]).mean()))

    search.run(error_of)
    return plan(tried, relocate, shared)


def _submit(configs: Sequence[Config], search: Search | None) -> int:
    from ..cluster import slurm

    slurm.check(configs[0].folder)
    jax.config.update("jax_platforms", "cpu")  # A login node's GPU, if it has one, is not ours.
    jobs = plan(configs)
    if not search and all(job.done for job in jobs):
        carry_out(jobs, 1, lambda: status.record(jobs))
        return conclude(jobs)
    preflight(jobs if search else _announce(jobs), here=False)
    if not search:
        status.record(jobs)
    return slurm.run(jobs, search)


def _print_notes(jobs: Sequence[Job]) -> None:
    """Says how the data was read."""
    for note in dict.fromkeys(note for job in jobs for note in job.problem.source.notes):
        print(f"data: {note}")


def _announce(jobs: Sequence[Job]) -> list[Job]:
    """Says what there is to do, and returns the jobs that are not done."""
    _print_notes(jobs)
    done = lead(lambda: [job.done for job in jobs])
    if any(job.study.trains for job in jobs):
        print(f"runs: {len(jobs)}, of which {sum(done)} already finished", flush=True)
    return [job for job, finished in zip(jobs, done, strict=True) if not finished]
