"""The user's own Python: finding it, importing it in isolation, and keeping a copy."""

import ast
import importlib
import importlib.util
import inspect
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import InputError, choices, describe

_OURS = Path(__file__).resolve().parent


class UserFunction:
    """The function that `FILE.py:NAME` or `package.module:NAME` names.

    Its modules are in `sys.modules` only while it runs, so that two runs can each hold their own
    version of a file.

    Attributes:
        files: The source of its module and of the user's modules that it imports, by their
            paths relative to the folder that they are imported from.
        name: Its name without any folder, which stays the same when the files move.
    """

    def __init__(self, key: str, spec: str, saved: Path | None = None) -> None:
        """`key` is the setting that holds `spec`, and `saved` a folder with a copy of `files`."""
        where, _, attribute = spec.rpartition(":")
        if not where or not attribute.isidentifier():
            raise InputError(f"{key}={spec} must look like FILE.py:NAME or package.module:NAME.")
        self.key, self.attribute = key, attribute
        self.files: dict[str, bytes] = {}
        self._modules: dict[str, types.ModuleType] = {}
        self._roots = [saved or Path.cwd()]
        self._hidden: set[str] = set()
        with self._explained():
            if where.endswith(".py"):
                path = saved / Path(where).name if saved else Path(where).expanduser().resolve()
                where, module = path.name, self._run_file(path)
            else:
                module = self._import(where)
        self.name = f"{where}:{attribute}"
        if not callable(function := getattr(module, attribute, None)):
            defined = [name for name, value in vars(module).items() if inspect.isfunction(value)]
            raise InputError(f"{key}: {where} has no {attribute}. {choices(attribute, defined)}")
        self.function: Callable[..., Any] = function
        self.signature = inspect.signature(function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with self.running():
            return self.function(*args, **kwargs)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Makes its modules importable, and explains its failures."""
        with self._explained(), self._importable():
            yield

    def check_call(self, positional: list[str], args: Mapping[str, Any]) -> None:
        """Refuses keyword arguments that the function does not take, or lacks."""
        try:
            self.signature.bind_partial(*positional, **args)  # names a misspelt one first
            self.signature.bind(*positional, **args)
        except TypeError as error:
            raise InputError(
                f"{self.key}: cannot call {self.attribute}{self.signature} with "
                f"({', '.join([*positional, *args])}): {error}. Further arguments are set as "
                f"{self.key.replace('function', 'args')}.NAME=VALUE."
            ) from error

    def require_arguments(self, *names: str) -> None:
        """The same for a function that is given no settings."""
        try:
            self.signature.bind(*names)
        except TypeError as error:
            raise InputError(
                f"{self.key}: cannot call {self.attribute}{self.signature}: {error}. Define it as "
                f"{self.attribute}({', '.join(names)}), with defaults for any further arguments."
            ) from error

    def _run_file(self, path: Path) -> types.ModuleType:
        if not path.is_file():
            raise InputError(f"{self.key}: there is no file {path}.")
        self._roots.insert(0, path.parent)
        self._collect(path.parent, path.name)
        self._hide_collected()
        # Under a name of its own, so that a file called random.py or jax.py hides nothing.
        module = types.ModuleType(f"_user_{path.stem}")
        module.__file__ = str(path)
        self._hidden.add(module.__name__)
        self._modules[module.__name__] = module
        with self._importable():
            exec(compile(self.files[path.name], str(path), "exec"), vars(module))
        return module

    def _import(self, name: str) -> types.ModuleType:
        self._follow(name, self._roots)
        if self.files:
            self._hide_collected()
        elif (spec := importlib.util.find_spec(top := name.partition(".")[0])) and spec.origin:
            # Installed: keep a copy of this package's files alone, and import it as usual.
            folder = Path(spec.origin).parents[bool(spec.submodule_search_locations)]
            self._follow(name, [folder], top)
        with self._importable():
            return importlib.import_module(name)

    def _hide_collected(self) -> None:
        tops = {Path(name).parts[0].removesuffix(".py") for name in self.files}
        self._hidden |= tops - sys.stdlib_module_names

    def _follow(self, module: str, roots: list[Path], within: str | None = None) -> None:
        """Collects the files that importing `module` runs, if they are the user's."""
        parts = module.split(".")
        if parts[0] in ("", "uat_jax") or within not in (None, parts[0]):
            return
        for root in roots:
            stems = ["/".join(parts[: i + 1]) for i in range(len(parts))]
            names = [stem + end for stem in stems for end in (".py", "/__init__.py")]
            if found := [name for name in names if (root / name).is_file()]:
                for name in found:
                    if name not in self.files and _OURS not in (root / name).resolve().parents:
                        self._collect(root, name, within)
                return

    def _collect(self, root: Path, name: str, within: str | None = None) -> None:
        self.files[name] = (root / name).read_bytes()
        roots = [root] if within else self._roots
        for node in ast.walk(ast.parse(self.files[name], str(root / name))):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._follow(alias.name, roots, within)
            elif isinstance(node, ast.ImportFrom):
                package = Path(name).parts[: -node.level] if node.level else ()
                for alias in node.names:
                    parts = filter(None, (*package, node.module, alias.name))
                    self._follow(".".join(parts), roots, within)

    @contextmanager
    def _importable(self) -> Iterator[None]:
        def take() -> dict[str, types.ModuleType]:
            names = [name for name in sys.modules if name.partition(".")[0] in self._hidden]
            return {name: sys.modules.pop(name) for name in names}

        others, path, no_bytecode = take(), list(sys.path), sys.dont_write_bytecode
        sys.modules.update(self._modules)
        sys.path[:0] = map(str, self._roots)
        # Cached bytecode misses an edit within the same second, and would litter run folders.
        sys.dont_write_bytecode = True
        importlib.invalidate_caches()
        try:
            yield
        finally:
            self._modules = take()
            sys.modules.update(others)
            sys.path[:], sys.dont_write_bytecode = path, no_bytecode

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turns any failure of the user's code into a message with its file and line."""
        try:
            yield
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            own = {str(root / name) for root in self._roots for name in self.files}
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in own]
            place = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
            hint = ""
            if any(word in type(error).__name__ for word in ("Tracer", "Concret")):
                hint = (
                    "\nThe function runs under jax.jit: use jax.numpy in place of numpy, and "
                    "jnp.where in place of `if` and of boolean indexing."
                )
            raise InputError(f"{self.key} failed{place}. {describe(error)}{hint}") from error
