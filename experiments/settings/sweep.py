"""From a command line to the settings of every run in its sweep.

Hydra composes the files and parses the overrides. The sweep is expanded here, and not by Hydra's
multirun, so that every run is known and checked before the first one trains.
"""

import difflib
import importlib.util
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from ..errors import InputError, choices, warn
from ..migrations import REMOVED
from ..system.caching import cached
from ..system.files import require_local
from .chart import OTHER_COLUMNS, column_of
from .components import GROUPS, setting_names, takes
from .composition import ConfigFiles
from .config import Config, Select, check_limits, check_run_count, require_selectable, validate
from .overrides import count, parse, product, quote, unglobbed
from .schema import canonical, flatten, unknown_setting

_WHY_NOT_REFINED = "it is a search. Set refine=gauss_newton"


def expand(arguments: Sequence[str], folders: Sequence[Path] = ()) -> list[Config]:
    """The runs that the overrides ask for, each model followed by its baselines.

    `folders` hold the user's own config files, laid out like `conf/`.
    """
    files = ConfigFiles(folders)
    try:
        configs = _Sweep([parse(argument) for argument in arguments], files).configs()
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} has no value. Set {error.full_key}=VALUE.") from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        if "HydraConfig" in str(error):
            lines = ["${hydra:…} is not offered here. A relative path starts in this folder."]
        raise InputError(f"Cannot read the settings. {' '.join(lines[:4])}") from error
    if not configs:
        raise InputError("These cases need times, so there is nothing to run. Set masked=true.")
    if len({canonical(config.cluster) for config in configs}) > 1:
        raise InputError("One command runs on one cluster. Give each cluster key a single value.")
    if keys := {key for config in configs for key in config.select.keys}:
        require_settings(keys, {name for c in configs for name in flatten(c.model_dump())})
    _require_columns(configs)
    distinct = {canonical(config): config for config in configs}
    return list(distinct.values())


def _require_columns(configs: Sequence[Config]) -> None:
    """Refuses a misspelt key in a figure, which is only drawn after the training."""
    charts = {f"figures.{k}": chart for config in configs for k, chart in config.charts.items()}
    if not charts:
        return
    keys = {key for config in configs for key in flatten(config.model_dump(exclude={"figures"}))}
    known = {*keys, *map(column_of, keys), *OTHER_COLUMNS}
    for name, chart in charts.items():
        for key in () if chart.study_table else chart.keys:  # A table has columns of its own.
            if key not in known and not _may_be_measured(key):
                close = difflib.get_close_matches(key, known, n=1, cutoff=0.4)
                remedy = f"Did you mean {close[0]}?" if close else "Give a full key."
                raise InputError(f"{name} refers to {key}, which is no setting. {remedy}")


def _may_be_measured(key: str) -> bool:
    """Whether a key can be `TABLE.COLUMN` of a study, which no section of the settings is."""
    return "." in key and not difflib.get_close_matches(key.partition(".")[0], Config.model_fields)


def require_settings(keys: Iterable[str], known: Collection[str]) -> None:
    """Refuses a key to select that is neither among the `known` ones nor a section of them."""
    for key in keys:
        selection = Select(keys=(key,))
        if any(selection.covers(name) for name in known):
            continue
        if full_keys := sorted(name for name in known if name.endswith(f".{key}")):
            remedy = f"Did you mean {' or '.join(full_keys)}?"
        elif neighbours := [name for name in known if name.startswith(key.partition(".")[0])]:
            remedy = choices(key, neighbours)
        else:
            remedy = "Give a full key, such as model.depth."
        raise InputError(f"There is no setting {key} to select. {remedy}")


def intervals(arguments: Sequence[str]) -> dict[str, Any]:
    """The keys that are given as `interval(low,high)`, which a search fills in."""
    try:
        values = {o.key_or_group: o.value() for o in map(parse, arguments)}
    except HydraException:
        return {}  # `expand` says what is wrong.
    return {key: value for key, value in values.items() if isinstance(value, IntervalSweep)}


class _Sweep:
    """Three nested sweeps: the command line's, the experiment's, and its case's.

    `typed` is one combination of the command line's values, and `chosen` one of the other two's.
    The command line wins over a case, and a case over its experiment.
    """

    def __init__(self, arguments: list[Override], files: ConfigFiles) -> None:
        self.arguments = [unglobbed(o, files.options(o.key_or_group)) for o in arguments]
        self.files = files
        self.typed_keys = _keys(arguments)
        # Typed keys of components: those that some run took, and those that some run lacked,
        # each with the keys that the run had.
        self.accepted_keys: set[str] = set()
        self.skipped_keys: dict[str, set[str]] = {}
        self._resolved: dict[str, Any] = {}  # OmegaConf's cache, so that ${now:…} is one moment

    def configs(self) -> list[Config]:
        for key in self.typed_keys.intersection(REMOVED):
            raise InputError(f"{key} is gone, since all models get the same steps. Leave it out.")
        check_run_count(count(self.arguments))
        combinations = product(self.arguments)
        check_run_count(len(combinations) * self._run_count(combinations[0]))
        configs: list[Config] = []
        for typed in combinations:
            for swept in product(self._experiment_sweep(typed)):
                for chosen in self._with_case(swept, typed):
                    configs += self._model_and_baselines(self._settings(chosen, typed))
        for key, known in self.skipped_keys.items():
            if key not in self.accepted_keys:
                raise InputError(unknown_setting(key, known))
        typed_for_refinement = sorted(key for key in self.typed_keys if key.startswith("refine."))
        if typed_for_refinement and not any(config.refines for config in configs):
            warn(f"{typed_for_refinement[0]} has no effect without refine=gauss_newton.")
        if "model.rope_scale" in self.typed_keys and not any(c.model.get("rope") for c in configs):
            warn("model.rope_scale has no effect without model.rope=true.")
        return configs

    def _run_count(self, typed: list[Override]) -> int:
        """The runs of the experiment's sweep and its cases, without the baselines."""
        swept = self._experiment_sweep(typed)
        total = 0
        for case in product([o for o in swept if o.key_or_group == "case"]):
            params = self._case_params(self.files.compose([*case, *typed]))
            total += count([*swept, *case, *self._overrides(params)])
        return total

    def _experiment_sweep(self, typed: list[Override]) -> list[Override]:
        return self._overrides(self.files.compose(typed).hydra.sweeper.params or {})

    def _overrides(self, params: Mapping[Any, Any]) -> list[Override]:
        """A file's keys to sweep, without those that the command line sets."""
        keys = [key for key in params if key not in self.typed_keys]
        return [unglobbed(parse(f"{k}={params[k]}"), self.files.options(k)) for k in keys]

    def _case_params(self, composed: DictConfig) -> dict[Any, Any]:
        """The keys that the run's case sweeps."""
        if composed.case is None:
            return {}
        cases = composed.get("cases") or {}
        if composed.case not in cases:
            remedy = choices(str(composed.case), cases)
            raise InputError(f"There is no case {composed.case}. {remedy}")
        params = dict(cases[composed.case] or {})
        params.pop("unless", None)
        if "seed" in params and "budget.seeds" in self.typed_keys:
            params["seed"] = composed.budget.seeds
        return params

    def _is_left_out(self, composed: DictConfig) -> bool:
        """Whether the command line sets a key of the case's `unless`, and names no case."""
        if composed.case is None or "case" in self.typed_keys:
            return False
        keys = (composed.cases[composed.case] or {}).get("unless", ())
        return not self.typed_keys.isdisjoint(keys)

    def _with_case(self, swept: list[Override], typed: list[Override]) -> Iterator[list[Override]]:
        """`swept` with each combination of its case's values."""
        composed = self.files.compose([*swept, *typed])
        params = self._case_params(composed)
        if self._is_left_out(composed):
            return
        if not params:
            yield swept
            return
        if params.get("masked") is True and "masked" in self.typed_keys and not composed.masked:
            return  # The case has no meaning without times.
        for values in product(self._overrides(params)):
            # A case's keys for generated data are dropped for data that has no such key.
            groups = [o for o in (*swept, *values, *typed) if self.files.options(o.key_or_group)]
            known = self.files.compose(groups).data
            of_data = {key for key in _keys(values) if key.startswith("data.")}
            unknown = {key for key in of_data if key.split(".")[1] not in set(known)}
            yield [*swept, *_without(values, unknown)]

    def _settings(self, chosen: list[Override], typed: list[Override]) -> dict[str, Any]:
        """One run's settings."""
        settings = self._resolve([*chosen, *typed])
        if skipped := self._keys_to_skip(settings, chosen):
            # Composed again, since another section may refer to the key.
            settings = self._resolve([*chosen, *_without(typed, skipped)])
        if "model.depth" not in self.typed_keys and not self._has_depth(settings["model"]):
            settings["model"].pop("depth", None)  # The experiment's depths are not for this model.
        return settings

    def _resolve(self, overrides: list[Override]) -> dict[str, Any]:
        composed = self.files.compose(overrides)
        OmegaConf.get_cache(composed).update(self._resolved)
        sections = {str(key): composed[key] for key in composed if key not in ("hydra", "cases")}
        for key in filter(lambda key: OmegaConf.is_config(sections[key]), sections):
            sections[key] = OmegaConf.to_container(
                sections[key], resolve=True, throw_on_missing=True
            )
        self._resolved = OmegaConf.get_cache(composed)
        model = sections.get("model")
        if isinstance(model, dict) and model.get("name") == "custom" and model.get("module"):
            # The transformer's sizes would say nothing of it. Those that were typed are refused.
            unused = self._model_keys("custom") - {"name", "module"}
            typed = self.typed_keys & _keys(overrides)
            kept = {k: v for k, v in model.items() if k not in unused or f"model.{k}" in typed}
            sections["model"] = {"args": {}} | kept | {"_target_": "experiments.custom.CustomModel"}
        return sections

    def _keys_to_skip(self, settings: dict[str, Any], chosen: list[Override]) -> set[str]:
        """Of several swept models, targets or the like, a typed key goes to those that have it."""
        swept_keys = _keys(o for o in self.arguments if o.is_sweep_override()) | _keys(chosen)
        skipped = set()
        for key in self.typed_keys:
            group, *path = key.split(".")
            if not path or group not in GROUPS or group not in swept_keys:
                continue
            names = setting_names(group, settings[group])
            if path[0] in names:
                self.accepted_keys.add(key)
            else:
                skipped.add(key)
                self.skipped_keys.setdefault(key, set()).update(f"{group}.{n}" for n in names)
        return skipped

    def _has_depth(self, model: dict[str, Any]) -> bool:
        """Whether the model's own file has a depth."""
        if model.get("name") in self.files.options("model"):
            return "depth" in self._model_keys(model["name"])
        return "depth" in model

    @cached
    def _model_keys(self, name: str) -> set[Any]:
        return set(self.files.compose([parse(f"model={name}")]).model)

    @cached
    def _baseline(self, name: str, budget: str) -> dict[str, Any]:
        selection = [parse(f"model={name}"), parse(f"budget.name={budget}")]
        return self._resolve(selection)["model"]

    def _with_steps_settled(self, settings: dict[str, Any], factor: int) -> dict[str, Any]:
        """Multiplies the steps by `budget.factor`, and keeps a first-order stage that was set."""
        train, refine = dict(settings["train"]), dict(settings["refine"])
        for section in (train, refine):
            if factor > 1 and section.get("steps"):
                section["steps"] = factor * int(section["steps"])
        if refine.get("first_order") == "auto" and self._sets_first_order(settings):
            refine["first_order"] = True
        if refine.get("first_order") is False and self._has_own_optimizer(settings):
            self._warn("refine.first_order=false leaves the optimizer unused.")
        return settings | {"train": train, "refine": refine}

    def _sets_first_order(self, settings: dict[str, Any]) -> bool:
        """Whether the user has chosen or compares something that only first-order training has."""
        swept = _keys(o for o in self.arguments if o.is_sweep_override())
        is_typed = "train.batch_size" in self.typed_keys or "train.steps" in swept
        return is_typed or self._has_own_optimizer(settings)

    def _has_own_optimizer(self, settings: dict[str, Any]) -> bool:
        return settings["optimizer"] != self._default_optimizer()

    @cached
    def _default_optimizer(self) -> dict[str, Any]:
        return self._resolve([])["optimizer"]

    @cached
    def _warn(self, text: str) -> None:
        warn(text)

    def _model_and_baselines(self, settings: dict[str, Any]) -> Iterator[Config]:
        require_settings(_selected_keys_of_no_section(settings), flatten(settings))
        config = validate(settings)
        if (settled := self._with_steps_settled(settings, config.budget.factor)) != settings:
            settings, config = settled, validate(settled)
        check_limits(config)
        require_local(config.output_dir)
        baselines = _baselines(config)
        settings = settings | {"baselines": list(baselines)}
        yield config.model_copy(update={"baselines": tuple(baselines)})
        for name, only_for_classes in baselines.items():
            if name != config.model["name"]:
                baseline = self._baseline(name, config.budget.name)
                train = settings["train"]
                if config.train.origin:  # Its weights fit one model alone, but its split binds all.
                    train = train | {"init": "random", "keep_unseen": config.train.init}
                own = {"model": baseline, "train": train, "only_for_classes": only_for_classes}
                yield validate(settings | own)


def _baselines(config: Config) -> dict[str, bool]:
    """Their names, each with whether it serves only classes. `auto` gives a labelled file's."""
    names = {name: False for name in config.baselines if name != "auto"}
    is_labelled_file = "path" in config.data and takes("target", config.target, "label_dim")
    if "auto" in config.baselines and is_labelled_file:
        names["mlp"] = False  # Weights can learn a single table with no context.
        for name in ("nearest_neighbours", "logistic") * (config.target["name"] == "in_context"):
            names.setdefault(name, True)
    return names


def _keys(overrides: Iterable[Override]) -> set[str]:
    return {override.key_or_group for override in overrides}


def _without(overrides: list[Override], keys: set[str]) -> list[Override]:
    return [override for override in overrides if override.key_or_group not in keys]


def _selected_keys_of_no_section(settings: Mapping[str, Any]) -> list[str]:
    """The keys to select that begin with no section's name, and so are in no run of the sweep."""
    keys = flatten(settings).get("select.keys")
    if not isinstance(keys, list):
        return []  # `validate` says what is wrong.
    return [key for key in map(str, keys) if key.partition(".")[0] not in settings]


class Search:
    """A search with Optuna. Each trial is the whole sweep, with one value for each interval.

    Nothing of Optuna's is stored. Its sampler is seeded, so the same command proposes the same
    trials, and finds their errors in the run folders.
    """

    def __init__(self, arguments: Sequence[str], folders: Sequence[Path]) -> None:
        self.arguments, self.folders = list(arguments), list(folders)
        self.space, self._noted = intervals(arguments), False
        if unknown := [k for k in self.space if k.partition(".")[0] not in Config.model_fields]:
            require_settings(unknown, flatten(expand([])[0].model_dump()))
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
        asked = expand([*self.arguments, *fixed], self.folders)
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
