"""Which Python files are the user's own, and a watch on those that run."""

import os
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

_OURS = Path(__file__).resolve().parents[1]

# Even a checkout of one of these is a library: it cannot be imported twice in one process.
_LIBRARIES = {"uat_jax", "uat_jax_experiments", "jax", "jaxlib", "flax", "optax", "ott", "orbax"}
_LIBRARIES |= {"numpy", "scipy", "__main__", "__mp_main__", *sys.stdlib_module_names}

_watcher: ContextVar[Callable[[Path], None] | None] = ContextVar("watcher", default=None)


def is_users(file: str | Path) -> bool:
    """Whether a file is Python source that is neither ours nor installed."""
    folder, name = os.path.split(file)  # pathlib is too slow for every imported module.
    return name.endswith(".py") and _is_users_folder(folder)


@cache
def _is_users_folder(name: str) -> bool:
    folder = Path(name).resolve()
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages()]
    libraries += [str(_OURS), str(_OURS.with_name("uat_jax"))]
    if {"site-packages", "dist-packages"} & set(folder.parts):
        return False
    if any(folder.is_relative_to(Path(library).resolve()) for library in libraries):
        return False
    # `pip install --target` leaves a record of each package beside it.
    return not any(_was_installed(package) for package in (folder, *folder.parents))


@cache
def _was_installed(package: Path) -> bool:
    records = package.parent.glob("*.dist-info/RECORD") if package.name else ()
    return any(f"\n{package.name}/" in f"\n{record.read_text()}" for record in records)


def loaded_packages() -> set[str]:
    """The top-level names of the user's modules that are imported."""
    names = set()
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")  # A lazy module must not wake.
        if isinstance(file, str) and is_users(file):
            names.add(name.partition(".")[0])
    return names - _LIBRARIES


def import_path(file: Path) -> str | None:
    """The path, such as package/module.py, by which an import that is under way found the file."""
    for name, module in list(sys.modules.items()):
        if getattr(module, "__dict__", {}).get("__file__") == str(file):
            stem = name.replace(".", "/")
            for path in (f"{stem}.py", f"{stem}/__init__.py"):
                if file.as_posix().endswith(f"/{path}"):
                    return path
    return None


def is_library(path: str) -> bool:
    return Path(path).parts[0].removesuffix(".py") in _LIBRARIES


@contextmanager
def watched(notice: Callable[[Path], None]) -> Iterator[None]:
    """Calls `notice` before each of the user's files runs, by whatever means it was found."""
    _install_hook()
    token = _watcher.set(notice)
    try:
        yield
    finally:
        _watcher.reset(token)


@cache
def _install_hook() -> None:
    """An audit hook cannot be removed, so there is one for the whole process."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" and (notice := _watcher.get()):
            code = arguments[0]
            is_module = isinstance(code, types.CodeType) and code.co_name == "<module>"
            if is_module and is_users(code.co_filename) and Path(code.co_filename).is_file():
                notice(Path(code.co_filename))

    sys.addaudithook(hook)


class CopyFinder:
    """Finds modules in a run's copy first, whatever the user's code puts on `sys.path`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.names = {path.name.removesuffix(".py") for path in folder.glob("*")} - _LIBRARIES

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(self.folder)]) if name in self.names else None
