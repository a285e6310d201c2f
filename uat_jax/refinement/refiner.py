"""Takes some starts through the legs of a refinement, and keeps the best iterate."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, PRNGKeyArray

from ..analysis.space import Coordinates
from ..arrays import default_float, jit
from ..maps import Example
from . import schedule
from .batches import Batches
from .gauss_newton import State
from .stepper import Move, Moved, Position, Stepper, at_rest


class Progress(NamedTuple):
    """All that a refinement needs to go on.

    Attributes:
        states: Each start's, in the leg under way.
        best: Each start's best iterate.
        hard: The contexts that the leg trains near, if it trains on all of Ω.
        errors: Each start's validation error at first, then after each scan that it has taken.
            All others are NaN.
        worst: The first start's worst error, if that counts too.
    """

    states: State
    best: Float[np.ndarray, "starts parameters"]
    hard: Coordinates | None
    errors: Float[np.ndarray, "scans+1 starts"]
    worst: Float[np.ndarray, ""] | None = None

    @property
    def scans_taken(self) -> int:
        return int((~np.isnan(self.errors[1:])).any(1).sum())

    def least(self, scans: int | None = None) -> Float[np.ndarray, " starts"]:
        """Each start's least error, in so many scans or else in all."""
        return np.nanmin(self.errors[: None if scans is None else scans + 1], axis=0)


class Plan(NamedTuple):
    """The next scan: each start's move, and where in Ω the batches' first examples lie."""

    moves: dict[int, Move]
    places: Coordinates | None


class Refiner:
    """A solver: `init` gives its progress, and `step` advances that until it `is_finished`.

    A step is `plan`, the stepper's moves, and `record`. Several refiners can so move together.

    Args:
        starts: Their names.
        steps: Those of all the starts together.
        key: Fixes the batches.
        predict: Gives the answers of some parameters to a batch of examples.
        validation: The examples that choose the best iterate.
        domain_below: The validation error from which the batches come from all of Ω too. With
            None they always do. Their large errors would hold a rough model back.
        full_batches: Those of a rough model's cautious leg, if `batches` have fewer tokens than
            the validation does. The best fit of a model that cannot be exact depends on them.
        guards_worst_error: Whether a search for the worst error counts too, if the batches come
            from all of Ω. An iterate's validation error is then raised to credit it with only the
            lesser of its two gains on the first start.
    """

    def __init__(
        self,
        stepper: Stepper,
        batches: Batches,
        starts: Sequence[str],
        steps: int,
        *,
        key: PRNGKeyArray,
        method: schedule.Method,
        predict: Callable[[Any, Example], Float[ArrayLike, "contexts m d_out"]],
        validation: Example,
        domain_below: float | None = None,
        full_batches: Batches | None = None,
        guards_worst_error: bool = False,
    ) -> None:
        self.stepper, self.starts, self._batches, self._key = stepper, starts, batches, key
        self._method, self._predict, self._validation = method, predict, validation
        self._domain_below, self._full_batches = domain_below or np.inf, full_batches
        self._legs = schedule.legs(steps, len(starts))
        self._scans = schedule.scans(self._legs, batches.layout.steps)
        firsts = [index for index, scan in enumerate(self._scans) if scan.first == 0]
        self._scans_before_leg = [*firsts, len(self._scans)]
        self.steps = sum(leg.starts * leg.steps for leg in self._legs)
        self._eps = float(np.finfo(default_float()).eps)
        self._guards_worst_error = guards_worst_error and batches.layout.from_domain > 0
        self._worst = jit(lambda params: batches.worst_error(stepper.model(params), key))

    def init(self, params: Sequence[Any]) -> Progress:
        """`params` are those of each start."""
        positions = np.stack([self.stepper.position(one) for one in params])
        errors = np.full((len(self._scans) + 1, len(positions)), np.nan)
        errors[0] = [self._error(position) for position in positions]
        worst = np.asarray(self._worst(params[0])) if self._guards_worst_error else None
        hard = self._batches.first_hard(self._key)
        return Progress(at_rest(positions), positions, hard, errors, worst)

    def is_finished(self, progress: Progress) -> bool:
        if progress.scans_taken not in self._scans_before_leg:
            return False
        by_leg = self._by_leg(progress)
        # A leg may reach rounding in the mean before any has attended to the worst error.
        owes_domain = self._batches.layout.from_domain > 0 and not self._uses_domain(by_leg[-2:][0])
        return schedule.has_ended(self._legs, self.starts, by_leg, 0 if owes_domain else self._eps)

    def step(self, progress: Progress) -> Progress:
        """Takes the steps up to the next validation, and validates."""
        plan = self.plan(progress)
        return self.record(progress, plan, self.stepper.advance(list(plan.moves.values())))

    def plan(self, progress: Progress) -> Plan:
        scan, by_leg = self._scans[progress.scans_taken], self._by_leg(progress)
        uses_domain = self._uses_domain(by_leg[-1])
        paces = schedule.entrants(self._legs, self.starts, by_leg)[-1]
        if self._full_batches and not uses_domain and schedule.CAUTIOUS in paces.values():
            batches, places = self._full_batches.draw(self._key, scan.done, None, False)
        else:
            batches, places = self._batches.draw(self._key, scan.done, progress.hard, uses_domain)
        states = progress.states if scan.first else at_rest(progress.best)
        steps = scan.first, scan.steps, self._legs[scan.leg].steps
        moves = {
            start: Move(
                State(*(part[start] for part in states)),
                batches,
                self._method.paces[pace],
                pace in self._method.preconditioned,
                *steps,
            )
            for start, pace in paces.items()
        }
        return Plan(moves, places if uses_domain else None)

    def record(self, progress: Progress, plan: Plan, results: Sequence[Moved]) -> Progress:
        """Validates where the plan's moves have led."""
        row, least = progress.scans_taken + 1, progress.least()
        states, best, errors = jax.tree.map(
            np.array, (progress.states, progress.best, progress.errors)
        )
        moved = dict(zip(plan.moves, results, strict=True))
        for start, (state, _) in moved.items():
            for whole, part in zip(states, state, strict=True):
                whole[start] = part
            errors[row, start] = self._guarded_error(np.asarray(state.position), progress)
            if errors[row, start] < least[start]:
                best[start] = state.position
        hard = progress.hard
        # An iterate within a leg is noisy, and its worst contexts say little about the leg's end.
        if plan.places is not None and row in self._scans_before_leg:
            hard = self._batches.hardest(plan.places, moved[int(np.nanargmin(errors[row]))].squares)
        return Progress(states, best, hard, errors, progress.worst)

    def best(self, progress: Progress) -> Any:
        """The parameters with the least validation error so far."""
        return self.stepper.params(progress.best[progress.least().argmin()])

    def log(self, progress: Progress) -> list[dict[str, Any]]:
        """A row for each validation so far. `step` counts the steps of all the starts."""
        rows = [
            (0, 0, name, "none", progress.errors[0, start])
            for start, name in enumerate(self.starts)
        ]
        entrants, step = schedule.entrants(self._legs, self.starts, self._by_leg(progress)), 0
        for scan, errors in zip(
            self._scans[: progress.scans_taken], progress.errors[1:], strict=False
        ):
            for start, pace in entrants[scan.leg].items():
                step += scan.steps
                rows.append((step, scan.leg + 1, self.starts[start], pace, errors[start]))
        columns = "step", "leg", "start", "pace", "validation"
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def _uses_domain(self, errors: Float[np.ndarray, " starts"]) -> bool:
        """Whether a leg that begins at these errors does."""
        return bool(errors.min() <= self._domain_below)

    def _by_leg(self, progress: Progress) -> Float[np.ndarray, "legs starts"]:
        """Each start's least error before each leg so far."""
        taken = progress.scans_taken
        return np.stack([progress.least(n) for n in self._scans_before_leg if n <= taken])

    def _guarded_error(self, position: Position, progress: Progress) -> float:
        error = self._error(position)
        if progress.worst is None or not 0 < progress.worst < np.inf:
            return error
        ratio = float(self._worst(self.stepper.params(position)) / progress.worst)
        # A NaN would mark the scan as not yet taken.
        return max(error, np.nan_to_num(progress.errors[0, 0] * ratio, nan=np.inf))

    def _error(self, position: Position) -> float:
        """The relative RMSE on the validation examples, in the model's own float type."""
        examples = self._validation
        with np.errstate(all="ignore"):
            errors = examples.errors(self._predict(self.stepper.params(position), examples))
            sizes = examples.errors(np.zeros(examples.y.shape))
            # A target of 0 has no size to be relative to.
            unit = (examples.share * sizes**2).sum() or 1
            ratio = np.sqrt((examples.share * errors**2).sum() / unit)
        return float(ratio) if np.isfinite(ratio) else np.inf
