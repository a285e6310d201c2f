"""The user's attention mask: a file, or a function of the length."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from .function import UserFunction

if TYPE_CHECKING:
    from uat_jax.attention.patterns import Pattern

_LINKS = "links.json"


class UserMask:
    """The patterns that `FILE`, `FILE.py:NAME` or `package.module:NAME` gives.

    Attributes:
        patterns: One for each layer, used in turn.
        files: The user's files, and the links found in them. A run is loaded from the links, so
            it does not need whatever else a function has read.
        name, attribute: As for a `UserFunction`.
    """

    def __init__(self, key: str, spec: str, saved: Path | None = None, *, n: int) -> None:
        """A function is called with `n`. A file has a length of its own."""
        # These import JAX, for which a misspelt key should not wait.
        from uat_jax.attention.patterns import Pattern, as_patterns
        from uat_jax.errors import ArgumentError

        from ..datafiles.masks import MAX_BYTES, read_mask

        path = Path(spec).expanduser()
        self.name = self.attribute = path.name
        self.files: dict[str, bytes] = {}
        if saved:
            stored = json.loads((saved / _LINKS).read_bytes())
            self.patterns = tuple(Pattern(*layer) for layer in stored)
            return
        if path.suffix == ".py" or (":" in path.name and not path.is_file()):
            code = UserFunction(key, spec)
            self.name, self.attribute, originals = code.name, code.attribute, code.files
            self.patterns = _evaluate(code, n)
        else:
            try:
                with path.open("rb") as file:
                    originals = {path.name: file.read(MAX_BYTES + 1)}
            except OSError as error:
                raise InputError(f"Cannot read {path}: {error.strerror}. Check {key}.") from error
            try:
                self.patterns = as_patterns(read_mask(originals[path.name]))
            except (ArgumentError, InputError) as error:
                raise InputError(f"{key}={spec}: {error}") from error
        links = [[p.n, *(side.tolist() for side in p.links)] for p in self.patterns]
        self.files = {f"original/{name}": content for name, content in originals.items()}
        self.files[_LINKS] = json.dumps(links).encode()


def _evaluate(code: UserFunction, n: int) -> tuple["Pattern", ...]:
    from uat_jax.attention.patterns import as_patterns
    from uat_jax.errors import ArgumentError

    code.require_arguments("n")
    masks = [code(n) for _ in range(4)]
    try:
        patterns, *again = map(as_patterns, masks)
    except ArgumentError as error:
        raise InputError(f"{code.key}={code.name}: {error}") from error
    if any(other != patterns for other in again):
        raise InputError(
            f"{code.key}={code.name} gives another mask at every call. Seed its random numbers "
            "inside the function."
        )
    if patterns[0].n != n:
        raise InputError(
            f"{code.key}={code.name} gave a mask of {patterns[0].n} tokens for n = {n}. Return "
            f"[n, n], or set train.tokens={patterns[0].n}."
        )
    return patterns
