"""Whether a run can be refined, and how its steps are divided."""

import math
from typing import NamedTuple

import jax

from uat_jax.refinement import Pace

from ..settings.config import Config
from ..training.learner import Learner

# Bold steps win where the error can become small, and fine ones then finish lowest. Cautious steps
# win where it cannot.
PACES = {
    "bold": Pace(damping=0.05, momentum=0.9),
    "fine": Pace(damping=0.005, momentum=0.93, longest_step=0.05),
    "cautious": Pace(damping=10.0, momentum=0.9),
    "still": Pace(longest_step=0.0),
}
TRAINED, GROWN, BEST = "trained", "grown", "best"
_FLOAT32_DECAY = 3e-5

# The rounds of a refinement, and each one's share of its steps.
STARTS, PACING, DESCENT, FINISH = range(4)
_SHARES = {STARTS: 0.3, PACING: 0.15, DESCENT: 0.18, FINISH: 0.37}


class Leg(NamedTuple):
    """One whole schedule of Gauss–Newton steps.

    Attributes:
        start: `TRAINED`, `GROWN`, the number of a new start, or `BEST`: the best iterate when the
            round began.
        pace: A key of `PACES`, or `BEST`, which follows from the round `PACING`.
    """

    round: int
    start: str | int
    pace: str
    steps: int


def pace_named(name: str, config: Config) -> Pace:
    """In float32 the weights decay, or rounding would come to be most of the error."""
    return PACES[name]._replace(weight_decay=0.0 if config.x64 else _FLOAT32_DECAY)


def obstacle(config: Config, learner: Learner) -> str | None:
    """Why the run cannot be refined, with the remedy, or None."""
    if config.train.adversarial:
        return "train.adversarial=true has a loss that is no sum of squares. Set it to false"
    if config.train.loss != "rmse":
        return f"train.loss={config.train.loss} is no sum of squares. Set train.loss=rmse"
    if learner.parameters > config.refine.max_parameters:
        return (
            f"the model has {learner.parameters:,} parameters, and refine.max_parameters is "
            f"{config.refine.max_parameters:,}. Raise that"
        )
    if (device := _device(config)) not in ("cpu", "gpu"):
        return f"it needs float64, which a {device.upper()} lacks. Use a CPU or a GPU"
    return None


def _device(config: Config) -> str:
    return jax.default_backend() if config.accelerator == "any" else config.accelerator


def total_steps(config: Config, parameters: int) -> int:
    """The steps of all the legs together, before rounding."""
    settings = config.refine
    steps: float = settings.steps or config.train.steps
    # A step's cost is about proportional to the parameters.
    if settings.reference_parameters:
        steps *= settings.reference_parameters / parameters
    elif "depth" not in config.model:
        steps *= max(1, settings.baseline_parameters / parameters)
    return math.ceil(steps)


def legs(config: Config, parameters: int) -> list[Leg]:
    starts: list[tuple[str | int, str]] = [(TRAINED, "bold")]
    starts += [(GROWN, "bold")] * config.grows
    starts += [(number, "bold") for number in range(config.refine.starts)]
    rounds: dict[int, list[tuple[str | int, str]]] = {
        STARTS: starts,
        PACING: [(BEST, pace) for pace in ("bold", "cautious")],
        DESCENT: [(BEST, BEST)],
        FINISH: [(BEST, BEST)],
    }
    total = total_steps(config, parameters)
    # The grown model is validated as it is, so that the run cannot end above the shallower one.
    return [Leg(STARTS, GROWN, "still", 1)] * config.grows + [
        Leg(number, start, pace, max(1, round(_SHARES[number] * total / len(entries))))
        for number, entries in rounds.items()
        for start, pace in entries
    ]
