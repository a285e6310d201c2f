"""Training: scans of steps on the device, with checkpoints between them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float

from ..errors import RunError
from ..settings.config import Config
from ..store.checkpoints import Checkpoints
from ..system import interrupts
from . import constructed, processes
from .adversary import Memory, adversary_for
from .early_stopping import EarlyStopping, early_stopping_for
from .evaluate import in_pieces, query_errors
from .learner import Learner, State
from .orientation import oriented_start
from .origin import Origin
from .problem import Example, Problem
from .replicas import Replicas
from .saving import Saver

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
    config: Config,
    problem: Problem,
    learner: Learner,
    checkpoints: Checkpoints,
    report: Callable[[Curve], None],
    origin: Origin | None = None,
) -> tuple[Any, Curve]:
    """The trained parameters and the curve, going on from the last checkpoint if there is one.

    `report` gets the curve so far after every scan. A signal ends training with a checkpoint.
    """
    adversary = adversary_for(config, problem, learner)
    steps, scan, replicas = config.train.steps, steps_per_scan(config), Replicas(config)
    memory = adversary.empty_memory() if adversary else None
    stopping = early_stopping_for(config, problem, learner)
    # A run that goes on from another draws the batches that would have followed.
    fitted, skipped = stopping.fitted if stopping else problem, origin.steps if origin else 0
    progress, curve = begin(config, fitted, learner, memory, checkpoints, origin, stopping)
    state, memory, best = progress
    state, saver = replicas.replicate(state), Saver(checkpoints, config.train.checkpoint_seconds)

    def advance(batches: Example, count: int) -> tuple[State, Curve]:
        after, errors = replicas.replicate(learner.advance(state, replicas.split(batches), count))
        return after, np.asarray(errors)[:count]

    with interrupts.held():
        while len(curve) < steps:
            step, count = len(curve), min(scan, steps - len(curve))
            batches = fitted.batches(config, skipped + step, scan)
            if adversary:
                params = learner.params(replicas.local(state))
                memory, batches = adversary.attack(params, memory, batches, config.seed, step)
            state, errors = advance(batches, count)
            curve = np.concatenate([curve, errors])
            require_finite(errors, step)
            if stopping:
                best = stopping.better(best, learner.params(replicas.local(state)), len(curve))
            report(curve)
            if len(curve) < steps:
                saver.after_scan((state, memory, best), curve)

        params = learner.params(replicas.local(state))
        # The curve never sees the last update, so one more batch judges it.
        last = _judged(learner, params, fitted.batches(config, skipped + steps, scan))
    require_finite(last, steps)
    has_grown = last[0, 0] > _DIVERGED * max(curve[0, 0], last[0, 1])
    if has_grown and not config.train.has_users_loss:  # A cross-entropy wants the RMSE to grow.
        raise RunError(
            f"diverged: the error grew from {curve[0, 0]:.3g} to {last[0, 0]:.3g}. "
            "Lower optimizer.learning_rate."
        )
    if stopping:
        kept = f"of step {best.step}" if best.step else "that it began with"
        print(f"the run keeps the weights {kept}, which validate best", flush=True)
    return best.params if stopping else params, curve


def _judged(learner: Learner, params: Any, batches: Example) -> Curve:
    """The curve's entry for the first batch, by the program that the evaluation needs anyway."""
    batch = jax.tree.map(lambda leaf: np.asarray(leaf)[0], batches)
    answers = in_pieces(partial(learner.predict, params), batch, batch.mu.n)
    with np.errstate(all="ignore"):
        errors = np.stack([query_errors(guess, batch) for guess in (answers, 0 * batch.y)])
        return np.sqrt((batch.share * errors**2).sum(-1).mean(-1))[None]


def begin(
    config: Config,
    problem: Problem,
    learner: Learner,
    memory: Memory | None,
    checkpoints: Checkpoints,
    origin: Origin | None,
    stopping: EarlyStopping | None,
) -> tuple[tuple[State, Any, Any], Curve]:
    """The state, the adversary's memory, the best iterate and the curve so far."""

    def starting_at(params: Any) -> tuple[State, Any, Any]:
        return learner.start(params), memory, stopping.judged(params, 0) if stopping else None

    model = learner.untrained(config.seed)
    template = starting_at(nnx.state(model))
    if resumed := processes.lead(lambda: checkpoints.resume(template)):
        leaves, curve = resumed
        if len(curve) < config.train.steps:  # A stack leaves each run at its last step.
            print(f"{checkpoints.run_name}: resuming from step {len(curve)}", flush=True)
        return jax.tree.unflatten(jax.tree.structure(template), map(jnp.asarray, leaves)), curve
    if config.train.loss == "w2" and config.train.init == "random":
        nnx.update(model, oriented_start(config, problem, learner, steps_per_scan(config)))
    if config.train.init == "construction":
        constructed.write_into(model, config, problem)
    return starting_at(origin.params(learner) if origin else nnx.state(model)), np.zeros((0, 2))


def require_finite(curve: Curve, first_step: int) -> None:
    is_finite = np.isfinite(curve).all(1)
    if is_finite.all():
        return
    (error, target_size), step = curve[is_finite.argmin()], first_step + is_finite.argmin()
    if not np.isfinite(target_size):
        raise RunError(f"the target or the data is not finite at step {step}.")
    raise RunError(f"diverged: the loss is {error} at step {step}. Lower optimizer.learning_rate.")
