"""From configs to jobs: each run's name, and the work that it shares with the others."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from . import checks
from .config import Config, canonical, flatten, own_code
from .evaluate import Exam, exams, sizes
from .problem import Problem, numerics
from .rundir import RunDir
from .train import Learner
from .usercode import UserFunction

# Raise it when a release changes the numbers that the same settings give.
NUMERICS = 1

_TRAINING = {"seed", "masked", "queries", "x64", "precision"}
_TRAINING |= {"target", "data", "model", "optimizer", "train"}
_COSMETIC = ("target.label", "target.default_dim", "train.checkpoint_seconds")

_Value = TypeVar("_Value")


def digest(*settings: Any) -> str:
    return hashlib.sha256(canonical(*settings).encode()).hexdigest()[:12]


class _Shared(dict[str, Any]):
    """Things that are made once for all the runs with the same settings."""

    def once(self, make: Callable[[], _Value], *settings: Any) -> _Value:
        if (key := canonical(*settings)) not in self:
            self[key] = make()
        return self[key]


@dataclass(frozen=True)
class Job:
    """One training run and one evaluation of it."""

    config: Config
    problem: Problem
    _shared: _Shared

    @cached_property
    def code(self) -> dict[str, UserFunction]:
        """The user's functions and components, by the group that names them."""
        found = {}
        for group in ("target", "data", "model", "optimizer"):
            component = getattr(self.config, group)
            found[group] = self._shared.once(partial(own_code, group, component), group, component)
        return {group: code for group, code in found.items() if code} | self.problem.code

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Everything that affects training, under dotted keys, with digests of the user's files."""
        settings = flatten(self.config.model_dump(mode="json", include=_TRAINING))
        settings = {key: value for key, value in settings.items() if key not in _COSMETIC}
        for group, code in self.code.items():
            sources = {name: hashlib.sha256(text).hexdigest() for name, text in code.files.items()}
            settings |= {f"{group}.function": code.name, f"{group}.source": digest(sources)}
        if self.problem.source.contents is not None:
            settings["data.contents"] = self.problem.source.contents
        return settings | {"numerics": NUMERICS}

    @cached_property
    def eval_settings(self) -> dict[str, Any]:
        return flatten({"eval": self.config.eval.model_dump(mode="json")})

    @cached_property
    def run(self) -> RunDir:
        settings = self.settings
        if "data.contents" in settings:  # It says all, wherever and however the file was saved.
            kept = ("data.name", "data.source", "data.contents")
            settings = {k: v for k, v in settings.items() if k in kept or not k.startswith("data.")}
        depth = f"-depth{settings['model.depth']}" if "model.depth" in settings else ""
        name = f"{settings['target.name']}-{settings['model.name']}{depth}-seed{settings['seed']}"
        name = re.sub(r"[^\w.-]", "_", name)[:100]
        return RunDir(self.output_dir / "runs" / f"{name}-{digest(settings)}")

    @property
    def output_dir(self) -> Path:
        return Path(self.config.output_dir).expanduser()

    @property
    def evaluation(self) -> str:
        """The name of this job's evaluation in the run's folder."""
        return digest(self.eval_settings)

    @property
    def done(self) -> bool:
        return self.run.finished and self.evaluation in self.run.evaluations()

    @property
    def typical_size(self) -> int:
        """The evaluated size that stands for the training size."""
        return self.problem.source.typical_size(self.config.train.tokens)

    @property
    def learner(self) -> Learner:
        c = self.config
        key = id(self.problem), c.model, c.optimizer, c.train.steps
        return self._shared.once(lambda: Learner(c, self.problem), "learner", *key)

    @property
    def exams(self) -> list[Exam]:
        key = id(self.problem), self.config.eval, sizes(self.config, self.problem)
        return self._shared.once(lambda: list(exams(self.config, self.problem)), "exams", *key)


def plan(configs: Sequence[Config]) -> list[Job]:
    """A job for each distinct run and evaluation. Reads the user's files, and writes nothing."""
    shared = _Shared()
    jobs: dict[tuple[Path, str], Job] = {}
    for config in configs:
        checks.check_device(config)
        checks.check_limits(config)
        with numerics(config):
            target = {k: v for k, v in config.target.items() if f"target.{k}" not in _COSMETIC}
            key = target, config.data, config.masked, config.x64, config.precision
            problem = shared.once(partial(Problem, config), "problem", *key)
        config = config.model_copy(update={"data": config.data | {"dim": problem.d}})
        job = Job(config, problem, shared)
        jobs.setdefault((job.run.path, job.evaluation), job)
    return list(jobs.values())


def preflight(jobs: Sequence[Job]) -> None:
    """Raises an InputError for whatever would stop one of the jobs, the quick checks first."""
    for job in jobs:
        with numerics(job.config):
            job.learner  # noqa: B018  Building it checks the model's settings.
    for job in _one_each(jobs, lambda j: (id(j.learner), j.config.train, j.config.eval)):
        with numerics(job.config):
            checks.check_memory(job.config, job.problem, job.learner)
    for job in _one_each(jobs, lambda j: (id(j.problem), j.config.train, j.config.queries)):
        with numerics(job.config):
            checks.check_examples(job.config, job.problem)
    for job in jobs:
        with numerics(job.config):
            job.exams  # noqa: B018  Setting them checks the target at every size.


def _one_each(jobs: Sequence[Job], key: Callable[[Job], Any]) -> list[Job]:
    return list({canonical(key(job)): job for job in jobs}.values())
