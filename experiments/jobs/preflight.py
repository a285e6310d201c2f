"""The checks of a whole sweep, each made once for the jobs that share it."""

from collections.abc import Callable, Hashable, Sequence

import jax

from ..errors import warn
from ..settings.config import Config
from ..training import replicas
from ..training.problem import numerics
from . import causality, requirements
from .job import Job


def preflight(jobs: Sequence[Job], here: bool = True) -> None:
    """Raises an InputError for whatever would stop one of the jobs, the quick checks first.

    Unless they are to run `here`, it leaves out what depends on the devices or needs them.
    """
    check_settings(jobs, here)
    check_data(jobs, here)


def check_settings(jobs: Sequence[Job], here: bool = True, shares_batches: bool = True) -> int:
    """The checks that compute nothing. Returns the most bytes that a job needs `here`.

    `shares_batches` says whether a run may spread each batch over the devices.
    """
    if jobs:
        requirements.check_libraries()
    for job in jobs:
        with numerics(job.config):
            requirements.check_start(job.config, job.problem, job.learner)
            if job.origin:
                job.origin.check(job.settings, job.problem)
            job.study.check(job)
    for job in _one_each(jobs, lambda j: (j.config.folder, j.learner)):
        requirements.check_disk(job.config, job.learner)

    local = jobs if here else []
    for job in _one_each(
        local, lambda j: (j.config.train.batch_size, replicas.device_count(j.config))
    ):
        used, size = replicas.device_count(job.config), job.config.train.batch_size
        if shares_batches and size % jax.device_count():
            warn(f"train.batch_size={size} divides among {used} of {jax.device_count()} devices.")
    needed = [0]
    for job in _one_each(
        local, lambda j: (j.learner, j.config.train, j.config.eval, j.config.refine)
    ):
        with numerics(job.config):
            config = _per_device(job.config) if shares_batches else job.config
            needed.append(requirements.check_memory(config, job.problem, job.learner))
    return max(needed)


def check_masking(jobs: Sequence[Job]) -> None:
    """Also for finished jobs, since an earlier release trained models that ignore the mask."""
    for job in jobs:
        with numerics(job.config):
            if job.trains and "model" in job.code:
                causality.check(job.config, job.problem, job.learner)


def check_data(jobs: Sequence[Job], here: bool = True) -> None:
    """The checks that draw contexts and call the target."""
    for job in _one_each(jobs, lambda j: (j.problem, j.config.train, j.config.queries)):
        with numerics(job.config):
            requirements.check_examples(job.config if here else _small(job.config), job.problem)
    for job in jobs if here else []:
        with numerics(job.config):
            job.exams  # noqa: B018  Setting them checks the target at every size.


def _per_device(config: Config) -> Config:
    return _with_batch(config, config.train.batch_size // replicas.device_count(config))


def _small(config: Config) -> Config:
    """A login node may have little memory, and a few contexts show most mistakes."""
    return _with_batch(config, min(config.train.batch_size, 8))


def _with_batch(config: Config, size: int) -> Config:
    return config.model_copy(update={"train": config.train.model_copy(update={"batch_size": size})})


def _one_each(jobs: Sequence[Job], key: Callable[[Job], Hashable]) -> list[Job]:
    return list({key(job): job for job in jobs}.values())
