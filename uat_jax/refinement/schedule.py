"""How a refinement spends its steps: which starts take each leg, at which pace, and when it ends.

No run's name holds the constants here. A release that changes one raises `REFINEMENT_VERSION` in
experiments/settings/identity.py.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .gauss_newton import Pace

BOLD, FINE, CAUTIOUS = "bold", "fine", "cautious"
TRAINED, GROWN = "trained", "grown"
VALIDATION_CONTEXTS = 512

_FINE_BELOW = 1e-2  # the relative error from which a leg would outrun float32
_LEAST_GAIN = 1.02  # of a leg that has not stalled
LONG_LEG = 100  # steps. A shorter leg may stall only because it has had no time.
ROUNDING = 80  # An error of fewer times the float type's epsilon cannot fall much further.
_HALVING_SHARE, _ALL_HALVINGS_SHARE = 0.12, 0.5  # of the steps
_LAST_LEGS = 1, 2, 4  # their lengths, in proportion


class Method(NamedTuple):
    """The paces by name, and the names of those whose steps are preconditioned."""

    paces: dict[str, Pace]
    preconditioned: tuple[str, ...] = ()


def method(is_float64: bool, is_compiled: bool = False) -> Method:
    if is_compiled:
        # Compiled weights cancel one another, so one damping for all of them either ruins the large
        # ones or holds the others still. The finer they are, the more of Marquardt's they need.
        bold = Pace(marquardt=2e-4)
        return Method({BOLD: bold, FINE: bold, CAUTIOUS: Pace(marquardt=5e-3)})
    # In float32, fine steps need decay too, or rounding would come to be most of the error.
    decay = 0.0 if is_float64 else 3e-4
    paces = {
        # Only long steps find a sharp head. They would drift to steep maps without the decay.
        BOLD: Pace(damping=0.1, longest_step=0.3, weight_decay=5e-4),
        FINE: Pace(damping=0.02, weight_decay=decay),
        CAUTIOUS: Pace(damping=10.0),
    }
    return Method(paces, preconditioned=(BOLD,))


class Leg(NamedTuple):
    """Steps whose size shrinks to 0. The best `starts` each take them, from their best weights."""

    starts: int
    steps: int


class Scan(NamedTuple):
    """The steps between two validations. They begin at `first` in a leg, and `done` in all."""

    leg: int
    first: int
    steps: int
    done: int


def legs(steps: int, starts: int) -> list[Leg]:
    """Successive halving, and then ever longer legs of the winner, with `steps` steps in all."""
    fields = [math.ceil(starts / 2**k) for k in range((starts - 1).bit_length())]
    each = steps * min(_HALVING_SHARE, _ALL_HALVINGS_SHARE / max(1, len(fields)))
    unit = (steps - each * len(fields)) / sum(_LAST_LEGS)
    lengths = [(count, each / count) for count in fields] + [(1, unit * k) for k in _LAST_LEGS]
    return [Leg(count, max(1, round(length))) for count, length in lengths]


def scans(legs: Sequence[Leg], longest: int) -> list[Scan]:
    found, done = [], 0
    for index, leg in enumerate(legs):
        firsts = range(0, leg.steps, longest)
        found += [Scan(index, at, min(longest, leg.steps - at), done + at) for at in firsts]
        done += leg.steps
    return found


def entrants(
    legs: Sequence[Leg], names: Sequence[str], errors: Float[np.ndarray, "legs starts"]
) -> list[dict[int, str]]:
    """For each leg so far, the starts that take it, and their paces.

    `errors` are each start's least before each leg. One that has stalled tries a cautious leg.
    """
    found: list[dict[int, str]] = []
    for index, (leg, now) in enumerate(zip(legs, errors, strict=False)):
        last = found[-1] if found else dict.fromkeys(range(len(now)), "")
        paces = {}
        for start in sorted(sorted(last, key=now.__getitem__)[: leg.starts]):
            usual = FINE if now[start] < _FINE_BELOW else BOLD
            if index == 0:  # Trained weights may lie near a minimum, which bold steps would leave.
                paces[start] = FINE if names[start] in (TRAINED, GROWN) else usual
            elif last[start] == usual and _has_stalled(errors[index - 1, start], now[start]):
                paces[start] = CAUTIOUS
            else:
                paces[start] = usual
        found.append(paces)
    return found


def has_ended(
    legs: Sequence[Leg], names: Sequence[str], errors: Float[np.ndarray, "legs starts"], eps: float
) -> bool:
    """Whether no leg is left, the error is at rounding, or two paces have gained nothing.

    `errors` are as in `entrants`, and `eps` is that of the model's float type.
    """
    taken = len(errors) - 1
    if taken == len(legs) or errors[-1].min() < ROUNDING * eps:
        return True
    if taken < 2 or legs[taken - 2].steps < LONG_LEG:
        return False
    was_cautious = any(CAUTIOUS in leg.values() for leg in entrants(legs, names, errors[:-1])[-2:])
    return was_cautious and bool(_has_stalled(errors[-3:-1], errors[-2:]).all())


def _has_stalled(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return _LEAST_GAIN * after >= before
