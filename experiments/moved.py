"""The modules that an earlier release had under other names, which still import by those."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each old name, and the modules that hold its contents today.
MOVED = {
    "adversary": ["training.adversary"],
    "checker": ["studies.mixer_checks"],
    "checkpoints": ["store.checkpoints"],
    "checks": ["jobs.requirements", "settings.limits"],
    "cluster.queue": ["store.queue"],
    "cluster.settings": ["settings.cluster"],
    "compilation": ["system.compilation"],
    "components": ["settings.components"],
    "config": ["settings.config", "settings.flat", "settings.identity"],
    "constructed": ["training.constructed"],
    "dataset": ["data.dataset"],
    "evaluate": ["training.evaluate"],
    "execute": ["jobs.execute"],
    "files": ["system.files"],
    "interrupts": ["system.interrupts"],
    "launch": ["commands.launch", "cluster.local"],
    "learner": ["training.learner"],
    "loading": ["commands.loading"],
    "maskfile": ["datafiles.masks"],
    "masks": ["user.mask"],
    "memory": ["system.memory"],
    "packing": ["training.packing"],
    "page": ["reporting.page"],
    "plan": ["jobs.plan", "jobs.job", "jobs.preflight", "settings.identity"],
    "positions": ["jobs.positions"],
    "preflight": ["jobs.preflight"],
    "problem": ["training.problem"],
    "processes": ["training.processes"],
    "provenance": ["system.provenance"],
    "rebuild": ["commands.rebuild"],
    "replicas": ["training.replicas"],
    "report": ["reporting.report"],
    "reproduce": ["commands.reproduce"],
    "results": ["store.results", "store.grouping"],
    "rundir": ["store.rundir"],
    "schema": ["settings.schema"],
    "search": ["settings.intervals"],
    "selection": ["reporting.selection"],
    "status": ["store.status"],
    "sweep": ["settings.sweep"],
    "tracking": ["jobs.tracking"],
    "train": ["training.train"],
    "trimming": ["training.trimming"],
    "usercode": ["user.function"],
    "userfiles": ["user.arguments"],
    "validation": ["training.selection_data"],
    "view": ["store.view", "store.grouping"],
}


class MovedModules:
    """An import hook. A module that was moved whole is the same object under both names."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        package, _, old_name = name.partition(".")
        is_moved = package == __package__ and old_name in MOVED
        return ModuleSpec(name, self) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        new_names = MOVED[module.__name__.partition(".")[2]]
        successors = [import_module(f".{name}", __package__) for name in new_names]
        if len(successors) == 1:
            sys.modules[module.__name__] = successors[0]
            return
        for successor in reversed(successors):
            vars(module).update({k: v for k, v in vars(successor).items() if k[0] != "_"})
