"""What an in-context map declares of itself."""

from typing import Any, NamedTuple


class Capabilities(NamedTuple):
    """A map declares these as attributes. One that does not, such as a function, has the defaults.

    Attributes:
        breaks: The names in `laws.LAWS` that it breaks by design.
        linear_time: Whether it answers at all the atoms of a masked context in one pass.
        n: The number of tokens, if it takes only one.
    """

    breaks: tuple[str, ...] = ()
    linear_time: bool = False
    n: int | None = None


def capabilities(f: Any) -> Capabilities:
    """Those of a map or of a mixer."""
    defaults = Capabilities._field_defaults.items()
    return Capabilities._make(getattr(f, name, default) for name, default in defaults)
