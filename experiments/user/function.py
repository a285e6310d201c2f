"""A function of the user's: finding it, calling it, and explaining its failures."""

import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InputError, choices, describe
from .sources import UserSources


class UserFunction:
    """The function that `FILE.py:NAME` or `package.module:NAME` names.

    Attributes:
        sources: Its module, and the user's modules that it imports.
        name: Its name without any folder, which stays the same when the files move.
    """

    def __init__(self, key: str, spec: str, saved: Path | None = None) -> None:
        """`key` is the setting that holds `spec`, and `saved` a folder with a copy of `files`."""
        where, _, attribute = spec.rpartition(":")
        if not where or not attribute.isidentifier():
            raise InputError(f"{key}={spec} must look like FILE.py:NAME or package.module:NAME.")
        self.key, self.attribute = key, attribute
        self.sources = UserSources(key, saved)
        with self._explained():
            where, module = self.sources.load(where)
        self.name = f"{where}:{attribute}"
        if not callable(function := getattr(module, attribute, None)):
            defined = [name for name, value in vars(module).items() if inspect.isfunction(value)]
            raise InputError(f"{key}: {where} has no {attribute}. {choices(attribute, defined)}")
        self.function: Callable[..., Any] = function
        self.signature = inspect.signature(function)

    @property
    def files(self) -> dict[str, bytes]:
        return self.sources.files

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with self.running():
            return self.function(*args, **kwargs)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Makes its modules importable, and explains its failures."""
        with self._explained(), self.sources.importable():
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

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turns any failure of the user's code into a message with its file and line."""
        try:
            yield
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            paths = set(self.sources.origins.values())
            stack = traceback.extract_tb(error.__traceback__)
            frames = [frame for frame in stack if Path(frame.filename).absolute() in paths]
            place = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
            hint = ""
            if any(word in type(error).__name__ for word in ("Tracer", "Concret")):
                hint = (
                    "\nThe function runs under jax.jit: use jax.numpy in place of numpy, and "
                    "jnp.where in place of `if` and of boolean indexing."
                )
            raise InputError(f"{self.key} failed{place}. {describe(error)}{hint}") from error
