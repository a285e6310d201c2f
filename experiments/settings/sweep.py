"""From a command line to the settings of every run in its sweep.

Hydra composes the files and parses the overrides. The sweep is expanded here, and not by Hydra's
multirun, so that every run is known and checked before the first one trains.
"""

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from ..errors import InputError, choices
from .components import GROUPS, setting_names
from .config import Config, Select, validate
from .flat import canonical, flatten
from .limits import check_limits, check_run_count
from .overrides import count, parse, product, quote
from .schema import unknown_setting

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "_conf" if (_PACKAGE / "_conf").is_dir() else _PACKAGE.with_name("conf")

_COMPOSED = ("hydra.searchpath", "hydra.sweeper.params", "hydra.mode")


def _per_budget(smoke: Any, default: Any, paper: Any, *, _root_: DictConfig) -> Any:
    name = OmegaConf.select(_root_, "budget.name")
    return {"smoke": smoke, "paper": paper}.get(name, default)


OmegaConf.register_new_resolver("per_budget", _per_budget, replace=True)


def options(group: str, folders: Sequence[Path] = ()) -> list[str]:
    """The names that `group=NAME` can take."""
    return sorted(path.stem for top in (CONF, *folders) for path in (top / group).glob("*.yaml"))


def expand(arguments: Sequence[str], folders: Sequence[Path] = ()) -> list[Config]:
    """The runs that the overrides ask for, each model followed by its baselines.

    `folders` hold the user's own config files, laid out like `conf/`.
    """
    _check_folders(folders)
    try:
        configs = _configs([parse(argument) for argument in arguments], tuple(folders))
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} has no value. Set {error.full_key}=VALUE.") from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        raise InputError(f"Cannot read the settings. {' '.join(lines[:4])}") from error
    if not configs:
        raise InputError("These cases need times, so there is nothing to run. Set masked=true.")
    if len({canonical(config.cluster) for config in configs}) > 1:
        raise InputError("One command runs on one cluster. Give each cluster key a single value.")
    if keys := {key for config in configs for key in config.select.keys}:
        require_settings(keys, {name for c in configs for name in flatten(c.model_dump())})
    return list({canonical(config): config for config in configs}.values())


def require_settings(keys: Iterable[str], known: Collection[str]) -> None:
    """Refuses a key to select that is neither among the `known` ones nor a section of them."""
    for key in keys:
        if any(map(Select(keys=(key,)).covers, known)):
            continue
        if full := sorted(name for name in known if name.endswith(f".{key}")):
            remedy = f"Did you mean {' or '.join(full)}?"
        else:
            near = [name for name in known if name.startswith(key.partition(".")[0])]
            remedy = choices(key, near) if near else "Give a full key, such as model.depth."
        raise InputError(f"There is no setting {key} to select. {remedy}")


def intervals(arguments: Sequence[str]) -> dict[str, Any]:
    """The keys that are given as `interval(low,high)`, which a search fills in."""
    try:
        values = {o.key_or_group: o.value() for o in map(parse, arguments)}
    except HydraException:
        return {}  # `expand` says what is wrong.
    return {key: value for key, value in values.items() if isinstance(value, IntervalSweep)}


def _configs(arguments: list[Override], folders: tuple[Path, ...]) -> list[Config]:
    check_run_count(count(arguments))
    combinations = product(arguments)
    check_run_count(len(combinations) * _run_count(combinations[0], folders))
    keys = _TypedKeys(arguments, folders)
    configs = [config for typed in combinations for config in _runs(typed, keys, folders)]
    keys.require_all_used()
    return configs


def _run_count(typed: list[Override], folders: tuple[Path, ...]) -> int:
    """The runs of the experiment's own sweep and its cases, without the baselines."""
    given = {override.key_or_group for override in typed}
    swept = _overrides(_compose(typed, folders).hydra.sweeper.params or {}, given)
    total = 0
    for case in product([o for o in swept if o.key_or_group == "case"]):
        composed = _compose([*case, *typed], folders)
        params = (composed.get("cases") or {}).get(composed.case) or {}
        total += count([*swept, *case, *_overrides(params, given)])
    return total


class _TypedKeys:
    """Where a sweep holds several models, targets or the like, a key goes to those that have it."""

    def __init__(self, arguments: list[Override], folders: tuple[Path, ...]) -> None:
        self._folders = folders
        self._typed = {override.key_or_group for override in arguments}
        self._swept = {o.key_or_group for o in arguments if o.is_sweep_override()}
        self._used: set[str] = set()
        self._passed_over: dict[str, set[str]] = {}  # each with the keys that were there

    def settings(self, chosen: list[Override], typed: list[Override]) -> dict[str, Any]:
        """One run's settings. `chosen` are the values from the experiment's own sweep."""
        settings = _resolve(_compose([*chosen, *typed], self._folders))
        absent = set()
        for group in {*self._swept, *(o.key_or_group for o in chosen)}.intersection(GROUPS):
            for key in (key for key in self._typed if key.startswith(f"{group}.")):
                names = setting_names(group, settings[group])
                if key.split(".")[1] in names:
                    self._used.add(key)
                else:
                    absent.add(key)
                    self._passed_over.setdefault(key, set()).update(f"{group}.{n}" for n in names)
        if not absent:
            return settings
        # Composed again, since another section may refer to the key.
        kept = [override for override in typed if override.key_or_group not in absent]
        return _resolve(_compose([*chosen, *kept], self._folders))

    def require_all_used(self) -> None:
        for key, known in self._passed_over.items():
            if key not in self._used:
                raise InputError(unknown_setting(key, known))


def _runs(typed: list[Override], keys: _TypedKeys, folders: tuple[Path, ...]) -> Iterator[Config]:
    given = {override.key_or_group for override in typed}
    params = _compose(typed, folders).hydra.sweeper.params or {}
    for swept in product(_overrides(params, given)):
        for chosen in _cases(swept, typed, folders):
            settings = keys.settings(chosen, typed)
            if "model.depth" not in given and "depth" not in _model(settings["model"], folders):
                settings["model"].pop("depth", None)  # The experiment's depths are not for it.
            require_settings(_sectionless(settings), flatten(settings))
            config = validate(settings)
            check_limits(config)
            yield config
            for name in config.baselines:
                if name != config.model["name"]:
                    baseline = _resolve(_compose([parse(f"model={name}")], folders))["model"]
                    yield validate(settings | {"model": baseline})


def _sectionless(settings: Mapping[str, Any]) -> list[str]:
    """The keys to select that begin with no section's name, and so are in no run of the sweep."""
    keys = flatten(settings).get("select.keys")
    keys = keys if isinstance(keys, list) else []  # `validate` says what is wrong.
    return [key for key in map(str, keys) if key.partition(".")[0] not in settings]


def _overrides(params: Mapping[Any, Any], given: set[str]) -> list[Override]:
    return [parse(f"{key}={value}") for key, value in params.items() if key not in given]


def _cases(
    swept: list[Override], typed: list[Override], folders: tuple[Path, ...]
) -> Iterator[list[Override]]:
    """`swept` with each setting of its case, if the experiment has cases."""
    composed = _compose([*swept, *typed], folders)
    cases, given = composed.get("cases") or {}, {o.key_or_group for o in typed}
    if composed.case is None:
        yield swept
        return
    if composed.case not in cases:
        raise InputError(f"There is no case {composed.case}. {choices(str(composed.case), cases)}")
    params = cases[composed.case]
    if params.get("masked") is True and "masked" in given and not composed.masked:
        return  # The case has no meaning without times.
    for chosen in product(_overrides(params, given)):
        # A case's keys for generated data pass the user's own data by.
        groups = [o for o in (*swept, *chosen, *typed) if options(o.key_or_group, folders)]
        data = _compose(groups, folders).data
        absent = {o.key_or_group for o in chosen if o.key_or_group.startswith("data.")}
        absent -= {f"data.{key}" for key in data}
        yield [*swept, *(o for o in chosen if o.key_or_group not in absent)]


def _model(model: dict[str, Any], folders: tuple[Path, ...]) -> Any:
    """The model's settings as its own file has them."""
    if model.get("name") not in options("model", folders):
        return model
    return _compose([parse(f"model={model['name']}")], folders).model


def _resolve(composed: DictConfig) -> dict[str, Any]:
    keys = [str(key) for key in composed if key not in ("hydra", "cases")]
    settings = OmegaConf.masked_copy(composed, keys)
    return OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)  # type: ignore[return-value]


def _compose(overrides: list[Override], folders: tuple[Path, ...]) -> DictConfig:
    """The files that the overrides select, with the overrides' values set in them."""
    selections, values = [], []
    for override in overrides:
        key = override.key_or_group
        if known := options(key, folders):
            name = override.value()
            if isinstance(name, str):
                selections.append(f"{'+' if key == 'exp' else ''}{key}={quote(name)}")
                continue
            raise InputError(f"{key} takes the name of a file. {choices(str(name), known)}")
        if key.startswith(_COMPOSED) or override.is_delete():
            selections.append(str(override.input_line))
        elif key.startswith("hydra"):
            raise InputError(f"{key} has no effect here. To place the results, set output_dir.")
        else:
            values.append(override)
    composed = copy.deepcopy(_compose_files(tuple(selections), folders))
    for override in values:
        # Any key may be added: `validate` refuses those that mean nothing.
        OmegaConf.update(composed, override.key_or_group, override.value(), force_add=True)
    return composed


def _compose_files(selections: tuple[str, ...], folders: tuple[Path, ...]) -> DictConfig:
    if folders or any(s.lstrip("+").startswith("hydra.searchpath") for s in selections):
        return _read_files(selections, folders)  # The user's files may change between calls.
    return _read_packaged_files(selections, folders)


def _read_files(selections: tuple[str, ...], folders: tuple[Path, ...]) -> DictConfig:
    search = ",".join(quote(f"file://{folder.resolve()}") for folder in folders)
    overrides = [*([f"hydra.searchpath=[{search}]"] if folders else []), *selections]
    try:
        with hydra.initialize_config_dir(str(CONF.resolve()), version_base="1.3"):
            composed = hydra.compose("config", overrides, return_hydra_config=True)
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if not group:
            raise
        raise InputError(
            f"There is no {group} named {name}. {choices(name, options(group, folders))}"
        ) from error
    if "exp" in composed:
        raise InputError(
            f"exp/{composed.hydra.runtime.choices.exp}.yaml must start with the line "
            "'# @package _global_'. Without it, its settings land under the key exp."
        )
    return composed


_read_packaged_files = cache(_read_files)


def _check_folders(folders: Sequence[Path]) -> None:
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"--config-dir {folder} is not a folder.")
        if folder.resolve() == CONF.resolve():
            continue
        for path in folder.glob("*/*.y*ml"):
            if path.suffix == ".yml":
                raise InputError(f"Hydra reads only .yaml files: rename {path}.")
            if (CONF / path.relative_to(folder)).exists():
                raise InputError(f"{path} has the name of a built-in file, which wins. Rename it.")
