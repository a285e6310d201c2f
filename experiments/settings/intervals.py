"""A search with Optuna over the keys that the command line gives as intervals.

Nothing of Optuna's is stored. Its sampler is seeded, so the same command proposes the same trials,
and finds their errors in the run folders.
"""

import importlib.util
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import sweep
from .config import Config, require_selectable
from .flat import flatten
from .limits import check_run_count
from .overrides import quote

_WHY_NOT_REFINED = "it is a search. Set refine=gauss_newton"


class Search:
    """Each trial is the whole sweep, with one value for each interval."""

    def __init__(self, arguments: Sequence[str], folders: Sequence[Path]) -> None:
        self.arguments, self.folders = list(arguments), list(folders)
        self.space, self._noted = sweep.intervals(arguments), False
        if unknown := [k for k in self.space if k.partition(".")[0] not in Config.model_fields]:
            sweep.require_settings(unknown, flatten(sweep.expand([])[0].model_dump()))
        require_selectable(self.space)
        for key, span in self.space.items():
            if span.start >= span.end or ("log" in span.tags and span.start <= 0):
                raise InputError(f"{key} needs an interval from low to high, above 0 if it is log.")
        if importlib.util.find_spec("optuna") is None:
            raise InputError(
                "A search over an interval needs Optuna. Install uat-jax[optuna], or set "
                "UAT_JAX_EXTRAS=optuna for scripts/run."
            )
        self.at({key: span.end for key, span in self.space.items()})  # Both ends must be allowed.
        self.lowest = self.at({key: span.start for key, span in self.space.items()})
        values = flatten(self.lowest[0].model_dump())
        for key, span in self.space.items():
            if type(values.get(key)) is int:  # Hydra reads interval(1,8) as real numbers.
                span.start, span.end = int(span.start), int(span.end)
        if len(folders_named := {config.output_dir for config in self.lowest}) == 1:
            # Each trial reads the settings again, and ${now:…} must not give it another folder.
            place = folders_named.pop().replace("${", r"\${")
            if any("${" in argument for argument in arguments) or folders:
                self.arguments.append(f"output_dir={quote(place)}")
        self.settings = self.lowest[0].select
        check_run_count(self.settings.trials * len(self.lowest))

    def at(self, values: Mapping[str, float]) -> list[Config]:
        """The sweep of one trial. The searched keys are among those that it selects."""
        fixed = [f"{key}={value!r}" for key, value in values.items()]
        asked = sweep.expand([*self.arguments, *fixed], self.folders)
        # Trials must compare, and a default refinement might apply to only some of them.
        if any(config.refines_by_default for config in asked) and not self._noted:
            self._noted = True
            print(f"note: this sweep is not refined, since {_WHY_NOT_REFINED} to refine it.")
        configs = [config.without_default_refinement(_WHY_NOT_REFINED) for config in asked]
        selects = [c.select.model_copy(update={"keys": (*c.select.keys, *values)}) for c in configs]
        return [c.model_copy(update={"select": s}) for c, s in zip(configs, selects, strict=True)]

    def run(self, error_of: Callable[[list[Config]], float]) -> None:
        """Proposes `select.trials` sweeps in turn. NaN is the error of one that failed."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        trials = self.settings.trials
        at_random = min(10, max(2, trials // 3))
        sampler = optuna.samplers.TPESampler(n_startup_trials=at_random, seed=self.settings.seed)
        study = optuna.create_study(sampler=sampler)
        for number in range(1, trials + 1):
            trial = study.ask()
            values = {key: _suggest(trial, key, span) for key, span in self.space.items()}
            shown = " ".join(f"{key}={value}" for key, value in values.items())
            print(f"trial {number} of {trials}: {shown}", flush=True)
            error = error_of(self.at(values))
            # Optuna would forget a failed trial, and try its neighbourhood again.
            study.tell(trial, math.inf if math.isnan(error) else error)


def _suggest(trial: Any, key: str, span: Any) -> float:
    if isinstance(span.start, int):
        return trial.suggest_int(key, span.start, span.end, log="log" in span.tags)
    value = trial.suggest_float(key, span.start, span.end, log="log" in span.tags)
    # Rounded, so that the last bits of another machine's arithmetic name no other run.
    digits = 3 - math.floor(math.log10(min(span.end - span.start, abs(value) or 1)))
    return min(max(round(value, digits), span.start), span.end)
