"""Takes a sweep from its configs to its report, on the cluster that they name."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax

from ..cluster import local, snapshot
from ..errors import InputError
from ..jobs import tracking
from ..jobs.job import Job
from ..jobs.plan import Planner, plan
from ..jobs.preflight import check_device, check_masking, preflight
from ..reporting.report import Conclusion, conclude, report_early
from ..settings.config import Config
from ..settings.intervals import Search
from ..store import status
from ..store.status import plan_listing, plan_of
from ..system.compilation import keep_cache
from ..training import processes
from .memo import Memo


def launch(
    configs: Sequence[Config], search: Search | None, memo: Memo | None = None
) -> Conclusion:
    """With a `search`, `configs` are one example of its trials."""
    cluster = configs[0].cluster
    keep_cache()
    tracking.try_online_again()
    if cluster.name == "slurm":
        return _submit(configs, search)
    with _devices(configs):
        if search:
            jobs = local.explore(search, cluster.n_jobs)
        else:
            jobs = _plan(configs, memo)[0]
            early_report = partial(report_early, jobs)
            local.run(jobs, cluster.n_jobs, partial(status.record, jobs), early_report)
        conclusion = processes.on_leader(lambda: conclude(jobs))
    # wandb may still lack a run, and processes that share runs must all take the same way.
    is_settled = not (conclusion.failures or cluster.coordinator)
    if memo and is_settled and all(config.logger.name == "none" for config in configs):
        memo.note_answer(f"{local.tally(jobs, len(jobs))}\n{conclusion.printed}")
    return conclusion


@contextmanager
def _devices(configs: Sequence[Config]) -> Iterator[None]:
    """Joins the other hosts, if any, and checks that the devices are those that were asked for."""
    cluster = configs[0].cluster
    if cluster.n_jobs != 1 and not cluster.coordinator:
        # Before JAX starts, or this process would take most of the memory of its workers' GPUs.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with processes.joined(cluster):
        for config in configs:
            check_device(config)
        if cluster.n_jobs not in (1, "auto") and jax.default_backend() == "tpu":
            raise InputError("A TPU serves one process at a time. Set cluster.n_jobs=1.")
        yield


def _plan(configs: Sequence[Config], memo: Memo | None) -> tuple[list[Job], dict[str, Any]]:
    planner = Planner()
    jobs = planner.plan(configs)
    summary = plan_of(jobs, [*planner.notes, *local.data_notes(jobs)])
    # Another run's folder, and whatever the user's code reads, are checked anew each time.
    if memo and not any(job.config.train.ancestors or job.code for job in jobs):
        memo.note_plan(summary, snapshot.inputs(jobs))
    return jobs, summary


def dry_run(configs: Sequence[Config], search: Search | None, memo: Memo | None = None) -> None:
    jobs, summary = _plan(configs, None if search else memo)
    for line in local.data_notes(jobs):
        print(line)
    check_masking(jobs)
    for job in jobs:
        if job.origin:
            job.origin.check(job.settings, job.problem)
    if search:
        keys = ", ".join(search.space)
        print(f"{search.settings.trials} trials over {keys}. Each has runs like these:")
    print(plan_listing(summary))


def _submit(configs: Sequence[Config], search: Search | None) -> Conclusion:
    from ..cluster import slurm

    slurm.check(configs[0].folder)
    jobs = plan(configs)
    if search or not all(job.done for job in jobs):
        slurm.check_plugin(configs[0].cluster)
    if search:
        preflight(jobs, here=False)
    elif all(job.done for job in jobs):
        local.run(jobs, 1, lambda: status.record(jobs))
        return conclude(jobs)
    else:
        preflight(local.announce(jobs), here=False)
        status.record(jobs)
    return slurm.run(jobs, search)
