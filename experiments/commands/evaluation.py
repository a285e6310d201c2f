"""`uat-jax evaluate`: trained models judged on other data or at other sizes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from .. import migrations
from ..cluster import local
from ..data.dataset import History
from ..data.scaling import classes_of
from ..errors import InputError, SweepError, describe, warn
from ..jobs import loading, preflight, status
from ..jobs.job import Job, Parts, Study
from ..jobs.loading import Loader
from ..jobs.progress import Display
from ..migrations import OFF
from ..reporting.report import by_folder, report, write_results
from ..settings import identity, overrides, schema, sweep
from ..settings.components import NO_STUDY, Component, complete
from ..settings.composition import ConfigFiles
from ..settings.config import MAX_DEPTH, Config, Refine, Select, check_limits, check_run_count
from ..settings.schema import Settings, as_literal, as_text, canonical, flatten
from ..store import results
from ..store.record import find_runs, read_runs, target_label
from ..store.rundir import RunDir
from ..system import files
from ..system.caching import cached
from ..system.compilation import keep_cache
from ..training.ancestry import Ancestry, as_first_read
from ..training.problem import Problem, build_problem, numerics
from ..training.validation import Halved, halved

# Another split of the same file would judge a model on what it was trained on.
_SPLITTING = ("data.holdout", "data.split_seed")
_OF_ANOTHER_FILE = ("data", "data.path", "data.sheet", "data.equal_rows")


def evaluate(folders: Sequence[Path], arguments: Sequence[str], config_dirs: Sequence[Path]) -> int:
    """Adds the evaluations to the runs' folders and to results.csv, and draws them apart."""
    combinations = _combinations(arguments)
    records = read_runs(find_runs(folders), complete=True)
    if not records:
        raise InputError("No run here has a trained model. Finish the sweep first.")
    keep_cache()
    defaults, judge = sweep.expand([])[0].model_dump(mode="json"), Judge()
    by_name: dict[tuple[Path, str], Job] = {}
    for run in dict.fromkeys(record.run for record in records):
        files.require_writable(run.path)
        settings = migrations.with_defaults(run.config(), defaults)
        # What says where and how it was trained has no bearing on this command.
        settings |= {key: defaults[key] for key in ("logger", "cluster", "accelerator")}
        settings |= {"refine": Refine().model_dump()}
        settings["train"]["steps"] = max(1, settings["train"]["steps"])  # It may have only refined.
        for typed in combinations:
            request = _request(settings, typed, config_dirs)
            if request.loops and not request.config.model.get("looped"):
                judge.warn("eval.loops leaves out the runs that have no model.looped=true.")
                continue
            job = judge.job(run, request)
            by_name[run.path, job.name] = job
    if not (jobs := list(by_name.values())):
        raise InputError("No run here is looped. Train one with model.looped=true.")

    for job in local.announce(jobs):
        with numerics(job.config):
            preflight.check_judging(job.config, job.problem, job.learner)
    with Display(len(jobs)) as display:
        local.run_unit(jobs, results.titles(jobs), display)
    for folder, members in by_folder(jobs).items():
        _report(folder, members, arguments)
    if failures := status.failures(jobs):
        raise SweepError(failures)
    return 0


def _report(folder: Path, jobs: Sequence[Job], arguments: Sequence[str]) -> None:
    """The figures get a folder of their own, so that those of the sweep stay."""
    if done := [job for job in jobs if job.done]:
        words = re.sub(r"[^\w.=-]+", "_", "-".join(re.sub("=.*/", "=", a) for a in arguments))
        name = f"{words[:60]}-{identity.digest(sorted(job.name for job in jobs))[:6]}".lstrip("-")
        place, runs = folder / "evaluated" / name, dict.fromkeys(job.run.path for job in done)
        write_results(place, read_runs(runs))
        report(place, done)
    if (folder / "runs").is_dir():
        write_results(folder)
        print(f"all results of this folder: {folder / 'results.csv'}")


class Request(NamedTuple):
    """One way to judge one run.

    Attributes:
        config: The run's, with the overrides.
        keys: The keys that the overrides set.
        label: The name that `eval.data` gives the data, if any.
        loops: `eval.loops`, if it is set.
    """

    config: Config
    keys: list[str]
    label: str | None
    loops: int | None


def _combinations(arguments: Sequence[str]) -> list[list[Override]]:
    """Those of the overrides of `uat-jax evaluate`, which may sweep."""
    try:
        parsed = [overrides.parse(argument) for argument in arguments]
    except HydraException as error:
        raise InputError(f"Cannot read the settings. {describe(error)}") from error
    for key in (override.key_or_group for override in parsed):
        if key in _SPLITTING:
            raise InputError(
                f"{key} would put training contexts among those to judge on. Leave it out: a run's "
                "own file keeps its split, and another is judged on all that is new."
            )
        if key != "data" and not key.startswith(("data.", "eval.")):
            raise InputError(
                f"evaluate cannot change {key}. It takes data=NAME and the keys under data and "
                "eval. To train further with other settings, use train.init=RUN_FOLDER."
            )
    check_run_count(overrides.count(parsed))
    return overrides.product(parsed)


def _request(stored: dict[str, Any], typed: Sequence[Override], folders: Sequence[Path]) -> Request:
    """A run's settings under one combination. `folders` hold the user's own config files."""
    values = {override.key_or_group: override.value() for override in typed}
    keys, label = list(values), values.pop("eval.data", None)
    loops: Any = values.pop(identity.LOOPS, None)
    if loops is not None and (type(loops) is not int or not 0 < loops <= MAX_DEPTH):
        raise InputError(f"eval.loops takes a whole number from 1 to {MAX_DEPTH}, not {loops}.")
    settings = DictConfig(as_literal(stored))
    if "path" in settings.data or "function" in settings.data:
        settings.data.pop("dim", None)  # The file or the sampler says what it is.
    try:
        if values.pop("data", settings.data.name) != settings.data.name:
            selection = [override for override in typed if override.key_or_group == "data"]
            data: Any = OmegaConf.to_container(ConfigFiles(folders).compose(selection).data)
            settings.data = data | ({"dim": stored["data"]["dim"]} if "dim" in data else {})
        for key, value in values.items():
            OmegaConf.update(settings, key, value, force_add=True)
        resolved: Any = OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} has no value. Set {error.full_key}=VALUE.") from error
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(f"Cannot read the settings. {describe(error)}") from error
    config = schema.parse(Config, resolved, "")
    check_limits(config)
    if any(key.partition(".")[0] == "data" for key in keys):
        config = config.model_copy(update={"data": complete("data", config.data)})
    elif label is not None:
        raise InputError("eval.data only names other data. Choose that with data=NAME.")
    return Request(config, keys, None if label is None else str(label), loops)


class Judge:
    """Makes jobs that share their problems, and so their compiled programs."""

    def __init__(self) -> None:
        self._folders: dict[str, Path] = {}
        self._ancestries: dict[str, Ancestry] = {}
        self._loader = Loader()

    def job(self, run: RunDir, request: Request) -> Job:
        """The run's model and target come from its folder, whatever has become of your files."""
        manifest, config = run.manifest(), request.config
        settings = OFF | manifest["settings"]
        with numerics(config):
            ancestry = self._ancestry(run, config.data)
            problem, marks = self._problem_and_marks(run, request, ancestry)
            if not marks and config.select.keys:  # The other half has chosen this run.
                problem = halved(problem, config.train.tokens)
        if (problem.d, problem.d_out) != (manifest["d"], manifest["d_out"]):
            raise InputError(
                f"{run.path.name} maps {manifest['d']} coordinates to {manifest['d_out']}, but "
                f"this data needs {problem.d} to {problem.d_out}. Choose data of its dimension."
            )
        if bool(problem.classes) != bool(classes_of(run.scaling())):
            raise InputError(
                f"Of {run.path.name} and this data, only one has classes as its labels. Choose "
                "data with labels like those of training."
            )
        is_half = isinstance(problem, Halved)
        evaluation = identity.eval_settings(config.model_dump(mode="json"), is_half) | marks
        plain = {"select": Select(), "study": NO_STUDY}
        data = config.data | {"dim": problem.source.dim}
        config = config.model_copy(update=plain | {"data": data})
        by_group = {
            group: self._loader.code(group, getattr(config, group), self._saved(run, group))
            for group in ("model", "optimizer")
        }
        code = {group: files for group, files in by_group.items() if files}
        with numerics(config):
            found = loading.probe_run(config, problem, code | problem.user_functions, settings)
        loading.require_unchanged(run, found, ("target", "model", *([] if marks else ["data"])))
        if request.loops:  # The same weights fit a looped model of any depth.
            config = config.model_copy(update={"model": config.model | {"depth": request.loops}})
            evaluation[identity.LOOPS] = request.loops
        return Job(
            config=config,
            run=run,
            settings=settings,
            evaluations={identity.evaluation_name(evaluation, config.masked): evaluation},
            cases=[None],
            d=problem.d,
            typical_size=problem.source.typical_size(config.train.tokens),
            target_label=target_label(config.target, settings),
            given=config,
            parts=Parts(problem, Study(), code, None, None, ancestry),
        )

    def _problem_and_marks(
        self, run: RunDir, request: Request, ancestry: Ancestry
    ) -> tuple[Problem, dict[str, str]]:
        """The problem, and the evaluation's settings that name its data unless it is the run's."""
        config, trained = request.config, run.manifest()["settings"]
        keys = {key for key in request.keys if key.partition(".")[0] == "data"}
        has_new_code = keys & {"data", "data.function", "data._target_"}

        def problem_of(is_judged: bool) -> Problem:
            """A file that `is_judged` holds out all that is unseen. Any other is split again."""
            code = self._saved(run, "target"), None if has_new_code else self._saved(run, "data")
            numbers = config.x64, config.precision
            history = self._history(ancestry, run.scaling() or {}, is_judged)
            data = config.data if is_judged and keys else as_first_read(run, config.data)
            return self._problem(config.target, data, config.masked, *numbers, *code, history)

        with suppress(InputError):  # Other data need not be enough to train on.
            if _is_trained_on(trained, config.data, problem := problem_of(is_judged=False)):
                return problem, {}
        if "data.contents" in trained and keys and keys.isdisjoint(_OF_ANOTHER_FILE):
            raise InputError(
                f"Read in another way, the file of {run.path.name} loses its split, and the errors "
                "would include the training contexts. Name another file with data.path=FILE."
            )
        problem = problem_of(is_judged=True)
        if not keys and problem.source.contents is None:
            return problem, {}
        if not keys and not ancestry.ends_with(problem.source):
            raise InputError(
                f"{config.data.get('path', 'The data')} has changed since {run.path.name} was "
                "trained. Restore it, or name it with data.path=FILE to judge on what is new."
            )
        ancestry.require_known(problem.source)
        if run.scaling() and problem.source.scaling is None:
            self.warn(
                f"data={config.data['name']} is taken to be in the model's units. The file of "
                "training was scaled into them, as each run's scaling.json records."
            )
        return problem, _marks(config, request, problem)

    @cached
    def warn(self, text: str) -> None:
        """Once for all the runs."""
        warn(text)

    def _ancestry(self, run: RunDir, data: Component) -> Ancestry:
        """Runs that have seen the same get the same one, and so can share their problem."""
        settings, train = run.manifest()["settings"], run.config()["train"]
        seen = settings.get("data.contents"), settings.get("train.init"), train.get("keep_unseen")
        if (key := canonical(*seen, data)) not in self._ancestries:
            self._ancestries[key] = Ancestry([run], data)
        return self._ancestries[key]

    @cached
    def _history(self, ancestry: Ancestry, units: Settings, is_judged: bool) -> History:
        # Split as for training, the run's own file knows only what came before the run.
        seen = ancestry.fingerprints if is_judged else ancestry.fingerprints[:-1]
        return History(seen, units, is_judged)

    def _saved(self, run: RunDir, group: str) -> Path:
        """A copy of the run's code for this group. Runs with the same code get the same copy."""
        digest = run.manifest()["settings"].get(f"{group}.source")
        return self._folders.setdefault(f"{group} {digest}", run.path / "source" / group)

    @cached
    def _problem(
        self,
        target: Component,
        data: Component,
        masked: bool,
        x64: bool,
        precision: str,
        target_code: Path,
        data_code: Path | None,
        history: History,
    ) -> Problem:
        """`x64` and `precision` are in force already, and only tell the results apart."""
        return build_problem(
            target, data, masked, target_code, saved_code=data_code, history=history
        )


def _is_trained_on(trained: Settings, data: Component, problem: Problem) -> bool:
    if problem.source.contents is not None:
        return problem.source.contents == trained.get("data.contents")
    ours = flatten(data | {"dim": problem.source.dim}, "data.")
    if code := problem.source.code:
        ours |= {"data.function": code.name, "data.source": identity.source_digest(code)}
    theirs = {key: value for key, value in trained.items() if key.startswith("data.")}
    return all(theirs.get(key) == value for key, value in ours.items())


def _marks(config: Config, request: Request, problem: Problem) -> dict[str, str]:
    """The data's name, and a digest that tells it from other data of that name."""
    data, code = config.data, problem.source.code
    name = Path(data["path"]).name if "path" in data else code.name if code else data["name"]
    typed = _typed_values(data, request.keys)
    digest = problem.source.contents or identity.digest(
        {key: value for key, value in data.items() if key != "function"},
        (code.name, identity.source_digest(code)) if code else None,
    )
    return {"eval.data": request.label or ", ".join([name, *typed]), "eval.data_digest": digest}


def _typed_values(data: Component, keys: Sequence[str]) -> list[str]:
    values: dict[str, Any] = flatten(data, "data.")
    shown = [key for key in sorted(keys) if key not in ("data.path", "data.function")]
    return [f"{key.removeprefix('data.')}={as_text(values[key])}" for key in shown if key in values]
