"""From configs to jobs: each run's name, and whether it can be refined."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from flax import nnx

from uat_jax.errors import ArgumentError
from uat_jax.refinement import grow
from uat_jax.refinement.gauss_newton import in_float64

from ..data.dataset import Dataset
from ..errors import InputError, describe
from ..models import is_ours
from ..settings import identity
from ..settings.components import NO_STUDY
from ..settings.config import Config, Refine, without_first_order
from ..settings.identity import Probe, Revisions
from ..settings.schema import canonical
from ..store.record import target_label
from ..store.rundir import RunDir
from ..system.caching import cached
from ..training.learner import Learner, learner_for
from ..training.problem import Example, Problem, numerics
from ..training.processes import on_leader
from ..training.refinement import domain_share
from ..user.function import UserCode
from . import loading
from .job import Job
from .loading import Loader, Relocate


class _NotRefinable(Exception):
    """Why a default refinement does not apply."""


def plan(configs: Sequence[Config]) -> list[Job]:
    """A job for each distinct run and evaluation. Reads the user's files, and writes nothing."""
    return Planner().plan(configs)


class Planner:
    """Plans one sweep, or the trials of one search."""

    def __init__(self, relocate: Relocate | None = None) -> None:
        self._relocate, self._loader = relocate, Loader()
        self._own_code_obstacles: dict[tuple[Problem, Learner], str | None] = {}

    def plan(self, configs: Sequence[Config]) -> list[Job]:
        """A default refinement serves every run or none, so that their errors compare."""
        try:
            if reason := _comparison_obstacle([c for c in configs if c.refines_by_default]):
                raise _NotRefinable(reason)
            jobs = self._jobs(configs)
        except _NotRefinable as reason:
            self._note(f"this sweep is not refined, since {reason} to refine it.")
            jobs = self._jobs(
                [config.without_default_refinement(str(reason)) for config in configs]
            )
        planned = {job.run.path for job in jobs}
        for parent in (job.shallower for job in jobs):
            if parent and parent.run.path not in planned and not parent.run.finished:
                depth = parent.config.model["depth"]
                self._note(
                    f"refine.grow_from also trains depth {depth}, which is not counted here."
                )
        return jobs

    @cached
    def _note(self, text: str) -> None:
        print(f"note: {text}", flush=True)

    def _jobs(self, configs: Sequence[Config]) -> list[Job]:
        jobs: dict[tuple[Any, ...], Job] = {}
        for config in configs:
            with numerics(config):
                located = self._relocate(config) if self._relocate else config
                if config.only_for_classes and not self._loader.problem(located).classes:
                    continue
                job = self._job(config)
            jobs.setdefault((job.run.path, *job.evaluations), job).cases.append(config.case)
        return list(jobs.values())

    def _job(self, asked: Config) -> Job:
        config = self._relocate(asked) if self._relocate else asked
        problem = self._loader.problem(config)
        if problem.labelled and self._loader.study(config.study).makes_contexts:
            self._note(
                f"study={config.study['name']} is left out: it makes contexts of its own, and the "
                "data has no labels for those."
            )
            config, asked = (c.model_copy(update={"study": NO_STUDY}) for c in (config, asked))
        config, given = _for_problem(config, problem), _for_problem(asked, problem)

        parts = self._loader.parts(config, problem)
        trains = parts.study.trains
        settled = {"refine": self._refinement(config, problem, parts.code) if trains else Refine()}
        config, given = config.model_copy(update=settled), given.model_copy(update=settled)
        if not config.refine.first_order:
            # Beyond one dimension, refinement has use for the time that this saves.
            config, given = (without_first_order(c, min(problem.d, 2)) for c in (config, given))

        settings, evaluations = parts.identify(given)
        found = loading.probe_run(config, problem, parts.code, settings) if trains else {}
        found = {group: self._revisions(config.folder).numbered(p) for group, p in found.items()}
        settings = identity.with_revisions(settings, found)
        for group in (group for group, probe in found.items() if probe["revision"]):
            self._note(f"your {group} gives other values than in the folder's first runs of it.")
        return Job(
            run=RunDir(config.folder / "runs" / identity.run_name(settings)),
            settings=settings,
            evaluations=evaluations,
            cases=[],
            d=problem.d,
            typical_size=problem.source.typical_size(config.train.tokens),
            target_label=target_label(config.target, settings),
            trains=trains,
            select=config.select,
            error_figures=config.error_figures,
            study_settings=config.study,
            charts=config.charts,
            config=config,
            given=given,
            parts=parts,
            probes=found,
            shallower=self._job(_shallower(asked)) if config.grows else None,
        )

    def _refinement(self, config: Config, problem: Problem, code: dict[str, UserCode]) -> Refine:
        """The run's refinement, with nothing left for a later planner to decide."""
        refine = config.refine
        if not config.refines:
            return refine
        learner = learner_for(config, problem, code)
        reason = _data_obstacle(problem) or _run_obstacle(config, learner)
        if not reason and ("model" in code or "target" in code):
            if (problem, learner) not in self._own_code_obstacles:  # Tracing the code is slow.
                found = _own_code_obstacle(config, problem, learner)
                self._own_code_obstacles[problem, learner] = found
            reason = self._own_code_obstacles[problem, learner]
        if reason and refine.required:
            raise InputError(f"refine={refine.name} does not apply: {reason}, or set refine=none.")
        if reason:
            raise _NotRefinable(reason)

        if config.grows:
            shallow = learner_for(_shallower(config), problem, code)
            if reason := _growth_obstacle(shallow, learner):
                if refine.required:
                    raise InputError(f"refine.grow_from: {reason} Or set refine.grow_from=null.")
                self._note(f"no start of model={config.model['name']} is grown. {reason}")
                refine = refine.model_copy(update={"grow_from": None})
        first_order = refine.first_order
        if first_order == "auto":
            first_order = _needs_first_order(config, problem, learner)
        if not (first_order or refine.starts or config.train.init != "random"):
            raise InputError("refine.first_order=false leaves no start. Raise refine.starts.")
        settled: dict[str, Any] = {
            "first_order": first_order,
            "domain_share": domain_share(config, problem, learner),
        }
        if config.train.init == "compiled":  # Such weights must not lose their worst error.
            settled["domain_below"] = None
        return refine.model_copy(update={"required": True} | settled)

    @cached
    def _revisions(self, folder: Path) -> Revisions:
        def stored() -> list[Probe]:
            runs = map(RunDir, sorted(folder.glob("runs/*")))
            return [probe for run in runs for probe in run.probes().values()]

        return Revisions(on_leader(stored))


def _needs_first_order(config: Config, problem: Problem, learner: Learner) -> bool:
    """New starts beat it, unless it brings given weights, dropout, or all of a file's contexts."""
    return (
        config.train.init != "random"
        or not config.refine.starts
        or learner.functional.has_state
        or isinstance(problem.source, Dataset)
    )


def _shallower(config: Config) -> Config:
    return config.model_copy(update={"model": config.model | {"depth": config.refine.grow_from}})


def _for_problem(config: Config, problem: Problem) -> Config:
    """The config with what only its data can settle."""
    model, train, source = config.model, config.train, problem.source
    if train.loss == "auto":
        train = train.model_copy(update={"loss": "cross_entropy" if problem.classes else "rmse"})
    if is_ours(model) and model.get("intercept", False) is None:
        model = model | {"intercept": source.scaling is not None}
    data = config.data | {"dim": source.dim}
    return config.model_copy(update={"data": data, "model": model, "train": train})


def _run_obstacle(config: Config, learner: Learner) -> str | None:
    if config.train.adversarial:
        return "train.adversarial=true has a loss that is no sum of squares. Set it to false"
    if config.train.loss != "rmse":
        return f"train.loss={config.train.loss} is no sum of squares. Set train.loss=rmse"
    if learner.parameters > config.refine.max_parameters:
        return (
            f"a model has {learner.parameters:,} parameters, and refine.max_parameters is "
            f"{config.refine.max_parameters:,}. Raise that"
        )
    return None


def _data_obstacle(problem: Problem) -> str | None:
    if problem.classes:
        return "its labels are classes. Give them as numbers"
    return "it follows no curriculum. Set data.curriculum=null" if problem.curriculum else None


def _own_code_obstacle(config: Config, problem: Problem, learner: Learner) -> str | None:
    """A user's model or target may work in float32 alone."""

    def use(params: Any, batch: Example) -> Any:
        params, batch = in_float64((params, batch))
        answers = batch.y
        if not problem.labelled:
            answers = jax.vmap(lambda example: example.answer(problem.target))(batch)
        return answers, jax.grad(learner.loss, has_aux=True, allow_int=True)(params, batch)

    batch = problem.batch_shapes(config)
    try:
        with jax.enable_x64(True):
            jax.eval_shape(use, learner.shapes, batch)
    except Exception as error:
        return f"your code fails in float64 ({describe(error)}). Let it follow its inputs' type"
    return None


@cached
def _growth_obstacle(shallow: Learner, deep: Learner) -> str | None:
    try:
        nnx.eval_shape(lambda: grow(shallow.untrained(0), deep.untrained(0)))
    except ArgumentError as error:
        return str(error)
    return None


def _comparison_obstacle(configs: Sequence[Config]) -> str | None:
    """A new start owes nothing to first-order training, so its settings would all tie."""
    first_order: dict[str | None, set[str]] = {}
    for config in configs:
        # A run with an origin has no new starts, and its baselines begin at random.
        init = "random" if config.train.origin else config.train.init
        settings = config.optimizer, init, config.train.batch_size
        first_order.setdefault(config.case, set()).add(canonical(*settings))
    if any(len(settings) > 1 for settings in first_order.values()):
        return (
            "it compares ways of first-order training, which refinement would hide. "
            "Set refine=gauss_newton refine.starts=0"
        )
    return None
