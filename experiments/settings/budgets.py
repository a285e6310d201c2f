"""Lets Hydra read config files at a budget.

A file holds its default settings, and may have a `smoke` and a `paper` block of overrides. The
budget's block is merged into its own file before Hydra composes the files, so a block never wins
over a later file or over the command line.
"""

import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..errors import InputError, describe

BLOCKS = ("smoke", "paper")

# Hydra passes a plugin no arguments. This is empty while another program's Hydra runs ours.
_search_path: ContextVar[Sequence[str]] = ContextVar("search_path", default=())


def compose_at_budget(folders: Sequence[Path], arguments: Sequence[str], budget: str) -> DictConfig:
    """Composes config.yaml under Hydra's `arguments`. The first folder to have a file gives it."""
    scheme = _BudgetFolder.scheme()
    with _separate_hydra([f"{scheme}://{budget}:{folder.resolve()}" for folder in folders]):
        return hydra.compose("config", list(arguments), return_hydra_config=True)


@contextmanager
def _separate_hydra(search_path: Sequence[str]) -> Iterator[None]:
    """Hydra's state is global, so that of a program which uses Hydra itself is put aside."""
    Plugins.instance().register(_BudgetFolder)
    Plugins.instance().register(_SearchPath)
    store = ConfigStore.instance()
    saved_hydra = GlobalHydra.instance().hydra
    saved_version = copy.copy(VersionBase.instance())
    saved_configs = store.repo
    token = _search_path.set(search_path)
    try:
        GlobalHydra.instance().clear()
        # Hydra would take a stored config as the schema of our file with the same name.
        store.repo = {"hydra": saved_configs["hydra"]}
        hydra.initialize(config_path=None, job_name=JobRuntime().get("name"), version_base="1.3")
        yield
    finally:
        _search_path.reset(token)
        store.repo = saved_configs
        VersionBase.set_instance(saved_version)
        GlobalHydra.instance().hydra = saved_hydra


class _SearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for path in reversed(_search_path.get()):
            search_path.prepend("uat-jax", path)


class _BudgetFolder(ConfigSource):
    """The YAML files of a folder, as they are at one budget: `uat-jax://BUDGET:FOLDER`."""

    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, path)
        self.budget, _, folder = self.path.partition(":")
        self.folder = Path(folder)

    @staticmethod
    def scheme() -> str:
        return "uat-jax"

    def load_config(self, config_path: str) -> ConfigResult:
        file = self._file(config_path)
        settings = OmegaConf.load(file)
        if isinstance(settings, DictConfig):
            try:
                _apply_block(settings, self.budget)
            except OmegaConfBaseException as error:
                raise InputError(
                    f"Lay the {self.budget} block of {file} out like the rest of that file. "
                    f"{describe(error)}"
                ) from error
        header = re.match(r"\s*#\s*@package +(\S+)", file.read_text("utf-8-sig"))
        package = header[1] if header else None
        return ConfigResult(self.provider, self.full_path(), settings, {"package": package})

    def available(self) -> bool:
        return self.folder.is_dir()

    def is_group(self, config_path: str) -> bool:
        return (self.folder / config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path).is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        names = set()
        for path in (self.folder / config_path).iterdir():
            if path.is_dir() and results_filter != ObjectType.CONFIG:
                names.add(path.name)
            elif path.suffix == ".yaml" and results_filter != ObjectType.GROUP:
                names.add(path.stem)
        return sorted(names)

    def _file(self, config_path: str) -> Path:
        return self.folder / f"{config_path.removesuffix('.yaml')}.yaml"


def _apply_block(settings: DictConfig, budget: str) -> None:
    """Takes the blocks out of a file's settings, and merges the budget's block into the rest."""
    # A plain value is no block: a component of the user's may have an argument named `paper`.
    blocks = {
        name: block
        for name, block in settings.items_ex(resolve=False, keys=BLOCKS)
        if block is None or isinstance(block, DictConfig)
    }
    for name in blocks:
        del settings[name]
    settings.merge_with(blocks.get(budget) or {})


def _per_budget(smoke: Any, default: Any, paper: Any, *, _root_: DictConfig) -> Any:
    """`${per_budget:A,B,C}`, which the user's files may hold in place of blocks."""
    name = OmegaConf.select(_root_, "budget.name")
    return {"smoke": smoke, "paper": paper}.get(name, default)


OmegaConf.register_new_resolver("per_budget", _per_budget, replace=True)
