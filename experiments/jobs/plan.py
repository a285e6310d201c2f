"""From configs to jobs: each run's name, and the work that it shares with the others."""

import copy
import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import jax

from ..data.dataset import Dataset
from ..settings import identity
from ..settings.components import build, user_code
from ..settings.config import OFF, Config, canonical, flatten, hashed
from ..store.rundir import RunDir
from ..studies import Study
from ..training.adversary import Adversary
from ..training.evaluate import Exam, exams, sizes
from ..training.learner import Learner, loss_power
from ..training.problem import Problem, numerics
from ..training.selection_data import Half, validation_exam
from ..user import arguments
from ..user.function import UserFunction
from .preflight import preflight as preflight

# Raise it when a release changes the numbers that the same settings give.
NUMERICS = 1

_TRAINING = {"seed", "masked", "queries", "x64", "precision", "append_time"}
_TRAINING |= {"target", "data", "model", "optimizer", "train"}
_COSMETIC = ("target.label", "target.default_dim", "train.checkpoint_seconds")

_Value = TypeVar("_Value")


def digest(*settings: Any) -> str:
    return hashlib.sha256(canonical(*settings).encode()).hexdigest()[:12]


def _source_digest(code: UserFunction) -> str:
    return digest({name: hashlib.sha256(text).hexdigest() for name, text in code.files.items()})


class Shared(dict[str, Any]):
    """Things that are made once for all the runs with the same settings."""

    def once(self, make: Callable[[], _Value], *settings: Any) -> _Value:
        if (key := canonical(*settings)) not in self:
            self[key] = make()
        return self[key]


@dataclass(frozen=True)
class Job:
    """One training run and its evaluations.

    `asked` are the sweep's configs that lead to it, and `cases` their cases. On a cluster, `config`
    names copies of the user's files, while `asked` still names the originals.
    """

    config: Config
    problem: Problem
    shared: Shared
    cases: list[str | None] = field(default_factory=list)
    asked: list[Config] = field(default_factory=list)

    @cached_property
    def given(self) -> Config:
        """The config that names the run and is stored with it, wherever the job is carried out."""
        return _with_dim(self.asked[0], self.d) if self.asked else self.config

    @cached_property
    def d(self) -> int:
        return self.problem.d

    @cached_property
    def code(self) -> dict[str, UserFunction]:
        """All of the user's code that affects training, by the group that names it.

        That is the components' own, and the functions that the problem's target and data load.
        """
        found = {group: self._code_of(group) for group in ("target", "data", "model", "optimizer")}
        return {group: code for group, code in found.items() if code} | self.problem.code

    @property
    def study_code(self) -> UserFunction | None:
        return self._code_of("study")

    def _code_of(self, group: str) -> Any:
        component = getattr(self.config, group)
        return self.shared.once(partial(user_code, group, component), "code", group, component)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Everything that affects training, under dotted keys, with digests of the user's files."""
        train = self.config.train
        used = {"adversary": train.adversarial, "construction": train.init == "construction"}
        sections = _TRAINING | {name for name, on in used.items() if on}
        settings = flatten(self.given.model_dump(mode="json", include=sections))
        settings = {key: value for key, value in settings.items() if key not in _COSMETIC}
        self._finish_importing()
        for group, code in self.code.items():
            settings |= {f"{group}.function": code.name, f"{group}.source": _source_digest(code)}
            settings |= {
                f"{group}.{k}": part.name for k, part in getattr(code, "parts", {}).items()
            }
        if self.problem.source.contents is not None:
            settings["data.contents"] = self.problem.source.contents
        return settings | {"numerics": NUMERICS}

    def _finish_importing(self) -> None:
        """Lets the user's code import all that it will, so that its files can name the run."""
        if not self.study.trains:
            return
        # Building the problem has called the target and the sampler already.
        if {"model", "optimizer"} & self.code.keys():
            # The checks before training report a failure, and say more about it.
            with numerics(self.config), suppress(Exception), ExitStack() as stack:
                if isinstance(model := self.code.get("model"), UserFunction):
                    stack.enter_context(model.running())
                batches = jax.eval_shape(lambda: self.problem.traceable_batches(self.config, 1))
                jax.eval_shape(jax.vmap(self.learner.loss, (None, 0)), self.learner.shapes, batches)
        for code in self.code.values():
            for function in arguments.functions(code):
                function.sources.seal()

    @cached_property
    def evaluations(self) -> dict[str, dict[str, Any]]:
        """The settings of the standard evaluation and then the study's, by their files' names."""
        standard = flatten({"eval": self.config.eval.model_dump(mode="json")})
        standard |= identity.setting("eval", identity.of_errors(self.config.eval))
        if isinstance(self.problem.source, Half):
            standard["eval.held_out"] = "half"
        if type(self.study) is Study:
            return {digest(standard): standard}
        study = standard | flatten({"study": self.given.study})
        if "version" not in self.config.study:  # A user's study may have a setting of that name.
            study |= identity.setting("study", self.study.version)
        if code := self.study_code:
            study["study.source"] = _source_digest(code)
        return {digest(standard): standard, digest(study): study}

    @property
    def all_settings(self) -> dict[str, Any]:
        """Those of its training, its evaluation and its study."""
        return self.settings | [*self.evaluations.values()][-1]

    @property
    def validation(self) -> str | None:
        """The name of the run's errors on validation contexts, if a selection needs them."""
        selecting = self.config.select.keys and self.study.trains
        return next(iter(self.evaluations)) if selecting else None

    @property
    def name(self) -> str:
        """Tells the job from the others of its run."""
        return f"{self.run.path.name}-{[*self.evaluations][-1]}"

    @cached_property
    def findings(self) -> list[dict[str, Any]]:
        """The content of the evaluations, once the job is done."""
        return [self.run.evaluation(name) for name in self.evaluations if self.study.trains]

    @property
    def study(self) -> Study:
        return self.shared.once(partial(build, "study", self.config.study), self.config.study)

    @cached_property
    def run(self) -> RunDir:
        settings = hashed(self.settings)
        depth = f"-depth{settings['model.depth']}" if "model.depth" in settings else ""
        name = f"{settings['target.name']}-{settings['model.name']}{depth}-seed{settings['seed']}"
        name = re.sub(r"[^\w.-]", "_", name)[:100]
        return RunDir(self.config.folder / "runs" / f"{name}-{digest(settings)}")

    @property
    def done(self) -> bool:
        if not self.study.trains:
            return True
        return self.run.holds(self.evaluations, self.validation)

    def tuned(self) -> Self:
        """The job without its selected settings, so that the winners share a figure."""
        kept, covers = ("model.name", "model.depth", *OFF), self.config.select.covers
        settings = {k: v for k, v in self.settings.items() if k in kept or not covers(k)}
        other = copy.copy(self)
        vars(other).update(run=self.run, settings=settings)
        return other

    @property
    def target_label(self) -> str:
        target = self.config.target
        code = self.code.get("target") if "function" in target else None
        return str(target.get("label") or (code.attribute if code else target["name"]))

    @cached_property
    def typical_size(self) -> int:
        """The evaluated size that stands for the training size."""
        return self.problem.source.typical_size(self.config.train.tokens)

    @property
    def learner(self) -> Learner:
        c = self.config
        key = id(self.problem), c.model, c.optimizer, c.train.steps, c.append_time, loss_power(c)
        make = partial(Learner, c, self.problem, self.code)
        return self.shared.once(make, "learner", *key, c.train.parts)

    @property
    def adversary(self) -> Adversary | None:
        c = self.config
        if not c.train.adversarial:
            return None
        key = id(self.learner), c.adversary, c.queries, c.train
        return self.shared.once(lambda: Adversary(c, self.problem, self.learner), "adversary", *key)

    @property
    def exams(self) -> list[Exam]:
        key = id(self.problem), self.config.eval, sizes(self.config, self.problem)
        return self.shared.once(lambda: list(exams(self.config, self.problem)), "exams", *key)

    @property
    def validation_exam(self) -> Exam:
        key = id(self.problem), self.config.eval, self.typical_size
        return self.shared.once(lambda: validation_exam(self.config, self.problem), "choose", *key)


def plan(
    configs: Sequence[Config],
    relocate: Callable[[Config], Config] = lambda config: config,
    shared: Shared | None = None,
) -> list[Job]:
    """A job for each distinct run and evaluation. Reads the user's files, and writes nothing.

    `relocate` points a config to copies of those files. `shared` is the work of an earlier plan.
    """
    shared = Shared() if shared is None else shared
    jobs: dict[tuple[Any, ...], Job] = {}
    for asked in configs:
        config = relocate(asked)
        with numerics(config):
            target = {k: v for k, v in config.target.items() if f"target.{k}" not in _COSMETIC}
            key = target, config.data, config.masked, config.x64, config.precision
            problem = shared.once(partial(Problem, config), "problem", *key)
            if config.select.keys and isinstance(problem.source, Dataset):
                problem = shared.once(partial(_halved, problem), "halved", *key)
        job = Job(_with_dim(config, problem.d), problem, shared, [config.case], [asked])
        if (first := jobs.setdefault((job.run.path, *job.evaluations), job)) is not job:
            first.cases.append(config.case)
            first.asked.append(asked)
    return list(jobs.values())


def _with_dim(config: Config, d: int) -> Config:
    return config.model_copy(update={"data": config.data | {"dim": d}})


def _halved(problem: Any) -> Problem:
    halved = copy.copy(problem)
    halved.source = Half(problem.source, reported=True)
    return halved
