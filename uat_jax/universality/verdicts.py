"""What every check returns."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, is_dataclass
from decimal import Decimal
from typing import Any, ClassVar, Literal

import numpy as np
from jaxtyping import Float

from ..attention.kernels import Custom, Kernel, innermost
from ..errors import ArgumentError

# Python refuses to turn an integer of more than 4,300 digits into text, or back.
_LARGEST_JSON_INTEGER = 10**4000


class CannotCheck(ArgumentError):
    """What a check was given has a fault, which the message names."""


@dataclass(frozen=True, eq=False)
class Witness:
    """Two inputs at which a condition fails, and what happens there."""

    first: Float[np.ndarray, "..."]
    second: Float[np.ndarray, "..."]
    explanation: str

    def __str__(self) -> str:
        first, second = (
            " ".join(np.array2string(a, precision=4, threshold=64, separator=", ").split())
            for a in (self.first, self.second)
        )
        return f"witness: {self.explanation}\n    first:  {first}\n    second: {second}"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Verdict(ABC):
    """Whether one condition holds. The conditions are sufficient, and not necessary.

    Attributes:
        met: Whether it holds, which is also the verdict's truth value.
        evidence: "exact" for a proof by computation, "numerical" for trials in float64.
        witness: Inputs that show a failure.
        notes: What limits the verdict.
    """

    subject: ClassVar[str]
    outcomes: ClassVar[tuple[str, str]] = (
        "the sufficient condition is not met",
        "the sufficient condition is met",
    )

    met: bool
    evidence: Literal["exact", "numerical"]
    witness: Witness | None = None
    notes: tuple[str, ...] = ()

    @property
    def outcome(self) -> str:
        """The verdict in words."""
        return self.outcomes[self.met]

    @property
    def basis(self) -> str:
        return "exact" if self.evidence == "exact" else "numerical evidence"

    def details(self) -> list[str]:
        """The lines below the outcome: the findings, the witness and the notes."""
        witness = [] if self.witness is None else [str(self.witness)]
        return [*self.findings(), *witness, *(f"note: {note}" for note in self.notes)]

    @abstractmethod
    def findings(self) -> list[str]:
        """The lines that say what was found."""

    def as_dict(self) -> dict[str, Any]:
        """The verdict as data for `json.dumps`. A number that is not finite becomes None."""
        return {"check": self.subject, "verdict": self.outcome, **_plain(self)}

    def __bool__(self) -> bool:
        return self.met

    def __repr__(self) -> str:
        return "\n  ".join([f"{self.subject}: {self.outcome} ({self.basis})", *self.details()])


def count(number: int) -> str:
    """A group's order, short enough to read."""
    return f"{number:,}" if number < 10**12 else f"{Decimal(number):.3e}"


def reduction_notes(analytic: bool | None, kernel: Kernel | None = None) -> tuple[str, ...]:
    """Says so if Theorem 2, that pairs of inputs suffice, may not apply.

    `kernel` is the one that is not known to be analytic. Without one, the mixer itself is not.
    """
    if analytic:
        return ()
    if analytic is None:
        return (
            "The two-sample reduction does not apply unless the mixer is analytic in its "
            f"parameters, which cannot be checked. {_how_to_vouch(kernel)}",
        )
    return (
        "The two-sample reduction does not apply: the mixer is not analytic in its parameters, "
        "so a result on pairs says nothing of larger sets, and random draws may miss good weights.",
    )


def _how_to_vouch(kernel: Kernel | None) -> str:
    if kernel is None:
        return "If it is, set analytic = True in the mixer's class."
    inner = innermost(kernel)
    if not isinstance(inner, Custom):
        return f"If your kernel is, set analytic = True in the class {type(inner).__name__}."
    arguments = "log_kernel, is_log=True" if inner.is_log else "kernel"
    return (
        f"If your kernel is, say so with uat_jax.attention.kernels.Custom({arguments}, "
        "analytic=True)."
    )


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, int) and value > _LARGEST_JSON_INTEGER:
        return f"{Decimal(value):f}"
    return value
