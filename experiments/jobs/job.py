"""A job, which is a run that can be trained and measured, and the study that measures it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from ..figures import Exhibit
from ..settings import identity
from ..settings.config import Config
from ..settings.identity import Probe
from ..store.record import Record
from ..store.results import View
from ..training import evaluate, validation
from ..training.ancestry import Ancestry, Origin
from ..training.evaluate import EvalSet, Row
from ..training.learner import Learner, learner_for
from ..training.problem import Problem
from ..user.function import UserCode

Table = list[dict[str, Any]]


class Parts(NamedTuple):
    """What a config names, built. It cannot be sent to another process.

    Attributes:
        code: All of the user's code that affects training, by the group that names it.
        origin: The run that `train.init` names, if any.
        ancestry: The files that the model has seen before this job.
    """

    problem: Problem
    study: "Study"
    code: dict[str, UserCode]
    study_code: UserCode | None
    origin: Origin | None
    ancestry: Ancestry

    def identify(self, config: Config) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        """The settings of the run, and those of its evaluations by name."""
        stored, origin = config.model_dump(mode="json"), self.origin.name if self.origin else None
        settings = identity.run_settings(stored, self.code, self.problem.source.contents, origin)
        found = [identity.eval_settings(stored, isinstance(self.problem, validation.Halved))]
        if type(self.study) is not Study or config.study.get("figures"):
            own = identity.study_settings(stored, self.study.version, self.study_code)
            found.append(found[0] | own)
        return settings, {identity.evaluation_name(one, config.masked): one for one in found}


@dataclass(frozen=True, eq=False, kw_only=True)
class Job(Record):
    """A record with the means to carry it out.

    Attributes:
        given: The config that is stored with the run. On a cluster it names the user's files, while
            `config` names their copies.
        probes: The values of the user's functions on fixed inputs, by group.
        shallower: The job whose trained model this one grows, if any.
    """

    config: Config
    given: Config
    parts: Parts
    probes: dict[str, Probe] = field(default_factory=dict)
    shallower: "Job | None" = None

    def __getstate__(self) -> dict[str, Any]:
        """Another process gets the job without its parts, which `Loader.restore` adds."""
        return vars(self) | {"parts": None, "_cached": {}}

    @property
    def problem(self) -> Problem:
        return self.parts.problem

    @property
    def study(self) -> "Study":
        return self.parts.study

    @property
    def learner(self) -> Learner:
        return learner_for(self.config, self.problem, self.parts.code)

    @property
    def eval_sets(self) -> list[EvalSet]:
        """The unseen contexts of each evaluated size, with the target's answers."""
        return evaluate.eval_sets(self.config, self.problem)

    @property
    def validation_set(self) -> EvalSet:
        return validation.validation_set(self.problem, self.config.eval, self.typical_size)


class Findings(NamedTuple):
    """Rows for results.csv, and tables by name. The run's folder keeps both."""

    rows: Sequence[Row]
    tables: dict[str, Table]


class Study:
    """What an experiment measures and draws beyond the standard errors. This one adds nothing.

    A subclass is chosen by `study._target_`, and its arguments are the other keys under `study`.
    Its curves are `Chart`s under `study.figures`, and `exhibits` makes whatever is no such curve.

    Attributes:
        shown: The settings, or their first letters, that one of `exhibits` holds several values
            of. Any other setting that is swept gets exhibits of its own.
        makes_contexts: Whether it asks the target about contexts or queries of its own making. Such
            a study does not apply to a target that is the data's labels.
        shuffles: Whether those contexts have no order, which rules out a positional model.
        trains: If false, nothing is trained or measured, and `exhibits` does all the work.
        sees_only_the_map: Whether its findings depend on the model's answers alone. A model that is
            a copy of a shallower one then takes that one's findings.
        stacks: Whether it has a `measure_stack` that is worth calling on an accelerator.
        version: Raise it when a correction changes what `measure` gives. Finished runs are then
            measured again without training, and tables show only the newest version.

    Example:
        >>> import jax
        >>> from experiments.figures import Exhibit
        >>> from experiments.studies import Findings, Study
        >>> class LargestWeight(Study):
        ...     def measure(self, job, params):
        ...         largest = max(abs(leaf).max() for leaf in jax.tree.leaves(params))
        ...         return Findings([], {"weights": [{"value": largest}]})
        ...
        ...     def exhibits(self, view):
        ...         yield Exhibit("weights", "The largest weight.", view.summary("weights"))
        >>> LargestWeight().measure(None, {"w": jax.numpy.array([1, -3])}).tables
        {'weights': [{'value': Array(3, dtype=int32)}]}
    """

    shown: ClassVar[tuple[str, ...]] = ("masked", "model.")
    makes_contexts: ClassVar[bool] = False
    shuffles: ClassVar[bool] = False
    trains: ClassVar[bool] = True
    sees_only_the_map: ClassVar[bool] = False
    stacks: ClassVar[bool] = False
    version: ClassVar[int] = 1

    def __init__(self) -> None:
        pass

    def __init_subclass__(cls) -> None:
        """What a parent says of its own `measure` need not hold for another."""
        for flag in ("sees_only_the_map", "stacks"):
            if "measure" in vars(cls) and flag not in vars(cls):
                setattr(cls, flag, False)

    def check(self, job: Job) -> None:
        """Raises an InputError, before anything trains, for a job that cannot be measured."""

    def measure(self, job: Job, params: Any) -> Findings:
        """Measures the trained model, which is `job.learner.model(params)`."""
        return Findings([], {})

    def measure_stack(self, jobs: Sequence[Job], params: Sequence[Any]) -> list[Findings]:
        """`measure` for each of some runs whose models differ only in their weights."""
        return [self.measure(*pair) for pair in zip(jobs, params, strict=True)]

    def exhibits(self, view: View) -> Iterator[Exhibit]:
        """Figures and tables, from the findings alone."""
        yield from ()

    def separates(self, key: str) -> bool:
        """Whether each value of this setting gets figures of its own."""
        return not key.startswith(self.shown)
