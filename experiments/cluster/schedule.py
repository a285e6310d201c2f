"""The order of a sweep's work: which runs train as one stack, and which process takes which."""

import math
import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import jax

from ..errors import InputError
from ..jobs import execute, preflight
from ..jobs.job import Job
from ..settings.schema import canonical
from ..store import results
from ..system import machine
from ..training import processes, stacked
from ..training.learner import Learner
from ..training.problem import numerics
from ..training.validation import stops_early

# What one process carries out together: the jobs of a run, or of a stack of runs.
Unit = list[Job]

_SHORT = 1000  # steps. If no more are left, an early report would only delay the whole one.
# Beyond this process's own memory and a run's arrays, for the compiler and its programs.
_WORKER_BYTES = 3 * 2**29
_MOST_PER_DEVICE = 64


def by_run(jobs: Sequence[Job]) -> list[Unit]:
    """The jobs of one run stay together: in two processes, one would only wait."""
    runs: dict[Path, Unit] = defaultdict(list)
    for job in jobs:
        runs[job.run.path].append(job)
    return list(runs.values())


def seed_ranks(jobs: Sequence[Job]) -> dict[str, int]:
    """By each job's name, its place among the jobs that differ from it only in the seed."""
    settings = results.alike(jobs, lambda *_: True)
    return {job.name: rank for _, seeds in settings for rank, job in enumerate(seeds)}


def units_of(
    jobs: Sequence[Job], waiting: Sequence[Job], devices: int, workers: int = 1
) -> list[Unit]:
    """The waiting jobs, with the first seed of every setting first. Each worker has `devices`."""
    units, stackable = [], defaultdict(list)
    for run in by_run(waiting):
        if is_stackable(run[0]):
            stackable[stack_key(run[0])].append(run)
        else:
            units.append(run)
    fair_share = math.ceil(sum(map(len, stackable.values())) / workers)
    for runs in stackable.values():
        units += stacks_of(runs, devices, fair_share)
    ranks, places = seed_ranks(jobs), {job: place for place, job in enumerate(jobs)}
    return sorted(units, key=lambda unit: min((ranks[job.name], places[job]) for job in unit))


class Schedule:
    """Says which unit a worker takes next, and when the first seed of every setting has ended."""

    def __init__(self, jobs: Sequence[Job], units: Sequence[Unit]) -> None:
        ranks = seed_ranks(jobs)
        self.units, self._ranks = units, [min(ranks[job.name] for job in unit) for unit in units]
        unit_of = {job.run.path: index for index, unit in enumerate(units) for job in unit}
        # The unit whose model each unit's refinement grows, if that has yet to be trained.
        self._parents = [
            unit_of.get(unit[0].shallower.run.path) if unit[0].shallower else None for unit in units
        ]
        self.free, self._unended = set(range(len(units))), set(range(len(units)))
        self._compiled: dict[Hashable, set[Learner]] = defaultdict(set)

    def take(self, worker: Hashable) -> int:
        """One of the `free` units."""
        compiled, parents = self._compiled[worker], set(self._parents)

        def urgency(index: int) -> tuple[Any, ...]:
            learner = self.units[index][0].learner
            would_wait = self._parents[index] in self._unended
            # Long work first, so that the last runs are short and no process idles at the end.
            length = index in parents, learner.parameters
            return not would_wait, -self._ranks[index], learner in compiled, *length, -index

        self.free.remove(index := max(self.free, key=urgency))
        compiled.add(self.units[index][0].learner)
        return index

    def end(self, index: int) -> bool:
        """Whether this was the last of the first seeds, with enough left for an early report."""
        self._unended.remove(index)
        steps = sum(
            job.config.train.steps or job.config.refine.steps or 0
            for i in self._unended
            for job in self.units[i]
        )
        is_last = self._ranks[index] == 0 and all(self._ranks[i] for i in self._unended)
        return is_last and steps > _SHORT


def worker_count(n_jobs: int | str, units: int, run_bytes: int) -> int:
    """How many processes work at once."""
    if isinstance(n_jobs, int):
        return min(n_jobs, units)
    if jax.default_backend() != "cpu" or jax.device_count() > 1:
        return 1
    each = machine.own_bytes() + _WORKER_BYTES + run_bytes
    return max(1, min(machine.cores(), units, machine.free_bytes() // each))


def one_for_each_gpu(jobs: Sequence[Job]) -> int:
    """As many processes as GPUs, or one if the runs have use for all the GPUs together."""
    count = min(jax.local_device_count(), len(by_run(jobs)))
    is_sharded = any(job.config.model.get("method") == "sharded" for job in jobs)
    if count < 2 or is_sharded or processes.several():
        return 1
    try:
        preflight.check_settings(jobs, shares_batches=False)
    except InputError:  # A batch that is too large for one GPU may fit in all.
        return 1
    return count


def gpu_variables(number: int, gpus: int) -> dict[str, str]:
    """Gives a worker its own GPU, or a share of one if there are more workers than GPUs."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:gpus] if visible else [str(index) for index in range(gpus)]
    return {"CUDA_VISIBLE_DEVICES": names[number % len(names)].strip()}


def stack_key(job: Job) -> tuple[Any, ...]:
    """Equal for runs that one program can train."""
    free = {f"optimizer.{name}" for name in stacked.free_numbers(job.config)}
    fixed = {k: "free" if k in free else v for k, v in job.settings.items() if k != "seed"}
    return job.problem, canonical(fixed)


def is_stackable(job: Job) -> bool:
    """Whether the run has training left, and can do it in a stack."""
    config = job.config
    if not config.cluster.stacks_on(jax.default_backend()) or processes.several():
        return False
    # These need the host between steps, a conditional, or all the devices.
    is_plain = not (
        config.train.adversarial
        or stops_early(job.problem)
        or config.train.parts > 1
        or config.model.get("method") == "sharded"
    )
    return is_plain and (execute.needs_first_order(job) or execute.needs_refinement(job))


def stacks_of(runs: Sequence[list[Job]], devices: int, most: int) -> list[list[Job]]:
    """The jobs of runs with one `key`, in as few stacks of at `most` runs as the memory allows."""
    job = runs[0][0]
    if (size := job.config.cluster.stack) == "auto":
        with numerics(job.config):
            needed = preflight.training_bytes(job.config, job.problem, job.learner)
        size = devices * max(1, min(_MOST_PER_DEVICE, machine.device_bytes() // (2 * needed)))
    size = math.ceil(len(runs) / math.ceil(len(runs) / min(size, most)))
    return [[j for run in runs[i : i + size] for j in run] for i in range(0, len(runs), size)]
