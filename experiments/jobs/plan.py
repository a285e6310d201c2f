"""From configs to jobs: each run's name, and the work that it shares with the others."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import jax

from ..data import Source
from ..data.dataset import History
from ..errors import InputError
from ..models import is_ours
from ..settings import identity
from ..settings.components import Component, build, user_code
from ..settings.config import Config, Refine
from ..store.record import target_label
from ..store.revisions import Probe, Revisions, with_revisions
from ..store.rundir import RunDir
from ..system.caching import cached
from ..training.ancestry import Ancestry
from ..training.learner import Learner, learner_for
from ..training.origin import Origin, read_origin
from ..training.problem import Problem, build_problem, numerics
from ..training.processes import on_leader
from ..training.refinement import domain_share
from ..training.validation import Halved, halved
from ..user import arguments
from ..user.arguments import UserCode
from ..user.function import UserFunction
from . import obstacles, probes
from .job import NO_STUDY, Job, Study

Relocate = Callable[[Config], Config]


class _NotRefinable(Exception):
    """Why a default refinement does not apply."""


def plan(
    configs: Sequence[Config], relocate: Relocate | None = None, known: Sequence[Probe] = ()
) -> list[Job]:
    """A job for each distinct run and evaluation. Reads the user's files, and writes nothing."""
    return Planner(relocate, known).plan(configs)


class Planner:
    """Makes jobs that share what they can. It reads each of the user's files only once."""

    def __init__(self, relocate: Relocate | None = None, known: Sequence[Probe] = ()) -> None:
        """`relocate` points a config to copies of the user's files.

        `known` are the probes of the user's functions, if another process has planned these jobs.
        """
        self._relocate, self._known = relocate, known
        self.notes: list[str] = []
        self._own_code_obstacles: dict[tuple[Problem, Learner], str | None] = {}

    def plan(self, configs: Sequence[Config]) -> list[Job]:
        """A default refinement serves every run or none, so that their errors compare."""
        try:
            if reason := obstacles.of_comparison([c for c in configs if c.refines_by_default]):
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

    def _note(self, text: str) -> None:
        if (line := f"note: {text}") not in self.notes:
            self.notes.append(line)
            print(line, flush=True)

    def _jobs(self, configs: Sequence[Config]) -> list[Job]:
        jobs: dict[tuple[Any, ...], Job] = {}
        for config in configs:
            with numerics(config):
                job = self._job(config)
            first = jobs.setdefault((job.run.path, *job.evaluations), job)
            first.cases.append(config.case)
            # Another machine must not decide anew whether the run is refined.
            first.asked.append(config.model_copy(update={"refine": job.config.refine}))
        return list(jobs.values())

    def _job(self, asked: Config) -> Job:
        config = self._relocate(asked) if self._relocate else asked
        target = {k: v for k, v in config.target.items() if f"target.{k}" not in identity.COSMETIC}
        origin = self._origin(config.train.origin) if config.train.origin else None
        ancestry = self._ancestry(config.train.ancestors, config.data)
        numbers = config.x64, config.precision
        problem = self._problem(target, config.data, config.masked, *numbers, ancestry)
        if config.select.keys:
            problem = halved(problem, config.train.tokens)
        if problem.labelled and self._study(config.study).makes_contexts:
            self._note(
                f"study={config.study['name']} is left out: it makes contexts of its own, and the "
                "data has no labels for those."
            )
            config, asked = (c.model_copy(update={"study": NO_STUDY}) for c in (config, asked))
        config, given = _for_source(config, problem.source), _for_source(asked, problem.source)

        groups = ("target", "data", "model", "optimizer")
        by_group = {group: self._code(group, getattr(config, group)) for group in groups}
        code = {group: files for group, files in by_group.items() if files}
        code |= problem.user_functions
        if config.train.has_users_loss:
            code["loss"] = self._loss(config.train.loss)
        study, study_code = self._study(config.study), self._code("study", config.study)
        if study.trains:
            _finish_importing(config, problem, code)
        settled = {"refine": self._refinement(config, problem, code) if study.trains else Refine()}
        config, given = config.model_copy(update=settled), given.model_copy(update=settled)

        stored = given.model_dump(mode="json")
        contents = problem.source.contents
        settings = identity.run_settings(stored, code, contents, origin.name if origin else None)
        found = probes.of_run(config, problem, code, settings) if study.trains else {}
        found = {group: self._revisions(config.folder).numbered(p) for group, p in found.items()}
        settings = with_revisions(settings, found)
        for group in (group for group, probe in found.items() if probe["revision"]):
            self._note(f"your {group} gives other values than in the folder's first runs of it.")
        standard = identity.eval_settings(stored, halved=isinstance(problem, Halved))
        evaluations = [standard]
        if type(study) is not Study:
            evaluations.append(
                standard | identity.study_settings(stored, study.version, study_code)
            )
        return Job(
            config=config,
            run=RunDir(config.folder / "runs" / identity.run_name(settings)),
            settings=settings,
            evaluations={identity.evaluation_name(e, config.masked): e for e in evaluations},
            cases=[],
            d=problem.d,
            typical_size=problem.source.typical_size(config.train.tokens),
            target_label=target_label(config.target, settings),
            code_names={group: files.name for group, files in code.items()},
            trains=study.trains,
            probes=found,
            given=given,
            asked=[],
            problem=problem,
            study=study,
            code=code,
            study_code=study_code,
            shallower=self._job(_shallower(asked)) if config.grows else None,
            origin=origin,
            ancestry=ancestry,
        )

    def _refinement(self, config: Config, problem: Problem, code: dict[str, UserCode]) -> Refine:
        """The run's refinement, with nothing left for a later planner to decide."""
        refine = config.refine
        if not config.refines:
            return refine
        learner = learner_for(config, problem, code)
        reason = obstacles.of_run(config, learner) or obstacles.of_data(problem)
        if not reason and ("model" in code or "target" in code):
            if (problem, learner) not in self._own_code_obstacles:  # Tracing the code is slow.
                found = obstacles.of_own_code(config, problem, learner)
                self._own_code_obstacles[problem, learner] = found
            reason = self._own_code_obstacles[problem, learner]
        if reason and refine.required:
            raise InputError(f"refine={refine.name} does not apply: {reason}, or set refine=none.")
        if reason:
            raise _NotRefinable(reason)

        if config.grows:
            shallow = learner_for(_shallower(config), problem, code)
            if reason := obstacles.of_growth(shallow, learner):
                if refine.required:
                    raise InputError(f"refine.grow_from: {reason} Or set refine.grow_from=null.")
                self._note(f"no start of model={config.model['name']} is grown. {reason}")
                refine = refine.model_copy(update={"grow_from": None})
        share = domain_share(config, problem, learner)
        return refine.model_copy(update={"required": True, "domain_share": share})

    @cached
    def _problem(
        self,
        target: Component,
        data: Component,
        masked: bool,
        x64: bool,
        precision: str,
        ancestry: Ancestry,
    ) -> Problem:
        with jax.enable_x64(x64), jax.default_matmul_precision(precision):
            history = History(ancestry.fingerprints, ancestry.scaling, may_rescale=True)
            problem = build_problem(target, data, masked, history=history)
        ancestry.require_known(problem.source)
        return problem

    @cached
    def _ancestry(self, paths: Sequence[Path], data: Component) -> Ancestry:
        # The run in train.init has been read by now, so only the other can be at fault.
        return Ancestry([read_origin(path, "train.keep_unseen").run for path in paths], data)

    @cached
    def _revisions(self, folder: Path) -> Revisions:
        def stored() -> list[Probe]:
            runs = map(RunDir, sorted(folder.glob("runs/*")))
            return [probe for run in runs for probe in run.probes().values()]

        return Revisions([*self._known, *on_leader(stored)])

    @cached
    def _code(self, group: str, component: Component) -> UserCode | None:
        return user_code(group, component)

    @cached
    def _origin(self, path: Path) -> Origin:
        return read_origin(path)

    @cached
    def _loss(self, spec: str) -> UserFunction:
        return UserFunction("train.loss", spec)

    @cached
    def _study(self, component: Component) -> Study:
        return build("study", component)


def _shallower(config: Config) -> Config:
    return config.model_copy(update={"model": config.model | {"depth": config.refine.grow_from}})


def _for_source(config: Config, source: Source) -> Config:
    """The config with what only its data can settle."""
    model = config.model
    if is_ours(model) and model.get("intercept", False) is None:
        model = model | {"intercept": source.scaling is not None}
    return config.model_copy(update={"data": config.data | {"dim": source.dim}, "model": model})


def _finish_importing(config: Config, problem: Problem, code: dict[str, UserCode]) -> None:
    """Lets the user's code import all that it will, so that its files can name the run."""
    # Building the problem has called the target and the sampler already.
    if code.keys() & {"model", "optimizer", "loss"}:
        # The checks before training report a failure, and say more about it.
        with suppress(Exception), ExitStack() as stack:
            if isinstance(model := code.get("model"), UserFunction):
                stack.enter_context(model.running())
            learner = learner_for(config, problem, code)
            batches = jax.eval_shape(lambda: problem.traceable_batches(config, 1))
            jax.eval_shape(jax.vmap(learner.loss, (None, 0)), learner.shapes, batches)
    for files in code.values():
        for function in arguments.functions(files):
            function.sources.seal()
