"""Failures that are reported in a sentence, without a traceback."""

import difflib
import sys
from collections.abc import Iterable
from pathlib import Path


class InputError(ValueError):
    """Something that the user can mend. The message names the cause and the remedy."""


class DamagedFile(InputError):
    """A file that we wrote no longer holds what it should."""

    def __init__(self, path: Path, remedy: str) -> None:
        super().__init__(path, remedy)

    def __str__(self) -> str:
        path, remedy = self.args
        return f"{path} is damaged. {remedy}"


class RunError(RuntimeError):
    """One run cannot give a result. It is recorded as failed, and the others go on."""


def choices(word: str, options: Iterable[str]) -> str:
    """A sentence that offers the options, led by the one that `word` may be a misspelling of."""
    options = sorted(options)
    close = difflib.get_close_matches(word, options, n=1)
    guess = f"Did you mean {close[0]}? " if close else ""
    return f"{guess}Choose from: {', '.join(options)}."


def describe(error: BaseException) -> str:
    """An exception's type and first line."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)
