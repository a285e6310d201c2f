"""What tables, figures and `status` know of a run and its evaluations."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from ..settings.config import Config
from ..settings.flat import Settings
from ..settings.identity import OFF
from .revisions import Probe
from .rundir import RunDir


@dataclass(frozen=True, eq=False, kw_only=True)
class Record:
    """One run, with its standard evaluation and at most one study's. It runs no code.

    Attributes:
        settings: What affects training, under dotted keys.
        evaluations: The settings of the standard evaluation, then the study's, by file name.
        cases: The cases of the experiment that the run serves.
        typical_size: The evaluated size that stands for the training size.
        code_names: The names of the user's functions, by the group that has them.
        probes: Their values on fixed inputs, by group.
        trains: False if the study needs no trained model, so that the run has no folder.
        loaded: The content of the evaluations, if it has been read already.
    """

    config: Config
    run: RunDir
    settings: dict[str, Any]
    evaluations: dict[str, dict[str, Any]]
    cases: list[str | None]
    d: int
    typical_size: int
    target_label: str
    code_names: dict[str, str]
    probes: dict[str, Probe] = field(default_factory=dict)
    trains: bool = True
    loaded: Sequence[dict[str, Any]] = ()

    @property
    def name(self) -> str:
        """Tells the record from the others of its run."""
        return f"{self.run.path.name}-{[*self.evaluations][-1]}"

    @property
    def all_settings(self) -> dict[str, Any]:
        """Those of its training, its evaluation and its study."""
        return self.settings | [*self.evaluations.values()][-1]

    @property
    def validation(self) -> str | None:
        """The name of the run's errors on validation contexts, if a selection needs them."""
        return next(iter(self.evaluations)) if self.config.select.keys and self.trains else None

    @property
    def done(self) -> bool:
        unread = () if self.loaded else self.evaluations
        return not self.trains or self.run.holds(unread, self.validation)

    @cached_property
    def findings(self) -> list[dict[str, Any]]:
        """The content of the evaluations, once they are done."""
        if self.loaded or not self.trains:
            return list(self.loaded)
        return [self.run.evaluation(name) for name in self.evaluations]

    @cached_property
    def parameters(self) -> int:
        return self.run.manifest()["parameters"]

    def tuned(self) -> Self:
        """The record without its selected settings, so that the winners share a figure."""
        kept, is_selected = ("model.name", "model.depth", *OFF), self.config.select.covers
        settings = {k: v for k, v in self.settings.items() if k in kept or not is_selected(k)}
        return replace(self, settings=settings)


def target_label(target: Settings, run_settings: Settings) -> str:
    """The target's name in figures: `target.label`, or else its function's, or else its own."""
    if target.get("label"):
        return str(target["label"])
    if "function" in target and "target.source" in run_settings:
        return run_settings["target.function"].rpartition(":")[2]
    return str(target["name"])
