"""Training: scans of steps on the device, with checkpoints between them."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from flax import nnx
from jaxtyping import Float

from . import constructed
from .checkpoints import Checkpoints
from .config import Config
from .errors import RunError

if TYPE_CHECKING:
    from .plan import Job

# Per step: the batch's RMSE before the update, and the RMS of its targets.
Curve = Float[np.ndarray, "steps 2"]

# A run has diverged if it ends with this many times the error that it began with.
_DIVERGED = 10


def steps_per_scan(config: Config) -> int:
    """Enough steps to hide the trips to the host, and few enough that their batches are small."""
    tokens = config.train.batch_size * config.train.tokens
    longest = config.adversary.every if config.train.adversarial else 100
    return max(1, min(longest, 2**20 // tokens, config.train.steps))


def train(
    job: "Job", checkpoints: Checkpoints, report: Callable[[Curve], None]
) -> tuple[Any, Curve]:
    """The trained parameters and the curve, going on from the last checkpoint if there is one.

    `report` gets the curve so far after every scan.
    """
    config, problem, learner, adversary = job.config, job.problem, job.learner, job.adversary
    steps, scan = config.train.steps, steps_per_scan(config)
    model = learner.untrained(config.seed)
    if config.train.init == "construction":
        constructed.write_into(model, job)
    state, curve = learner.start(nnx.state(model)), np.zeros((0, 2))
    memory = adversary.empty_memory() if adversary else None
    if resumed := checkpoints.resume((state, memory)):
        (state, memory), curve = resumed
        print(f"resuming from step {len(curve)}", flush=True)

    saved_at = time.monotonic()
    while len(curve) < steps:
        step, count = len(curve), min(scan, steps - len(curve))
        batches = problem.batches(config, step, scan)
        if adversary:
            memory, batches = adversary.attack(
                learner.params(state), memory, batches, config.seed, step
            )
        state, errors = learner.advance(state, batches, count)
        curve = np.concatenate([curve, np.asarray(errors)[:count]])
        _require_finite(curve[-count:], step)
        report(curve)
        if len(curve) < steps and time.monotonic() - saved_at >= config.train.checkpoint_seconds:
            checkpoints.save_progress((state, memory), curve)
            saved_at = time.monotonic()

    # The curve never sees the last update, so one more batch judges it.
    last = np.asarray(learner.advance(state, problem.batches(config, steps, scan), 1)[1])[:1]
    _require_finite(last, steps)
    if last[0, 0] > _DIVERGED * max(curve[0, 0], last[0, 1]):
        raise RunError(
            f"diverged: the error grew from {curve[0, 0]:.3g} to {last[0, 0]:.3g}. "
            "Lower optimizer.learning_rate."
        )
    return learner.params(state), curve


def _require_finite(curve: Curve, first: int) -> None:
    for i in np.flatnonzero(~np.isfinite(curve).all(1))[:1]:
        if not np.isfinite(curve[i, 1]):
            raise RunError(f"the target or the data is not finite at step {first + i}.")
        raise RunError(
            f"diverged: the loss is {curve[i, 0]} at step {first + i}. "
            "Lower optimizer.learning_rate."
        )
