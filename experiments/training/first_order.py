"""First-order training of one run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from ..errors import RunError
from ..settings.config import Config
from ..store.checkpoints import Checkpoints
from . import constructed, processes
from .adversary import Memory, adversary_for
from .evaluate import in_pieces
from .learner import Learner, State
from .loop import Curve, require_finite, save_progress
from .orientation import oriented_start
from .origin import Origin
from .problem import Example, Problem
from .replicas import Replicas
from .validation import EarlyStopping, early_stopping_for

# A run has diverged if it ends with this many times the error that it began with.
_DIVERGED = 10


def steps_per_scan(config: Config) -> int:
    """Enough steps to hide the trips to the host, and few enough that their batches are small."""
    tokens = config.train.batch_size * config.train.tokens
    longest = config.adversary.every if config.train.adversarial else 100
    return max(1, min(longest, 2**20 // tokens, config.train.steps))


class FirstOrder:
    """A `Solver`. `report` gets the curve so far after every scan of steps."""

    def __init__(
        self,
        config: Config,
        problem: Problem,
        learner: Learner,
        checkpoints: Checkpoints,
        report: Callable[[Curve], None],
        origin: Origin | None = None,
    ) -> None:
        self._config, self._learner = config, learner
        self._checkpoints, self._report = checkpoints, report
        self._adversary = adversary_for(config, problem, learner)
        self._stopping = stopping = early_stopping_for(config, problem, learner)
        self._fitted = stopping.fitted if stopping else problem
        # A run that goes on from another draws the batches that would have followed.
        self._skipped = origin.steps if origin else 0
        self._replicas = Replicas(config)
        memory = self._adversary.empty_memory() if self._adversary else None
        (state, self._memory, self._best), self._curve = begin(
            config, self._fitted, learner, memory, checkpoints, origin, stopping
        )
        self._state = self._replicas.replicate(state)

    @property
    def is_finished(self) -> bool:
        return len(self._curve) >= self._config.train.steps

    def step(self) -> None:
        config, replicas, done = self._config, self._replicas, len(self._curve)
        count, batches = min(steps_per_scan(config), config.train.steps - done), self._batches()
        if self._adversary:
            self._memory, batches = self._adversary.attack(
                self._params(), self._memory, batches, config.seed, done
            )
        advanced = self._learner.advance(self._state, replicas.split(batches), count)
        self._state, errors = replicas.replicate(advanced)
        self._curve = np.concatenate([self._curve, np.asarray(errors)[:count]])
        require_finite(self._curve[done:], done)
        if self._stopping:
            self._best = self._stopping.better(self._best, self._params(), len(self._curve))
        self._report(self._curve)

    def save(self) -> None:
        save_progress(self._checkpoints, (self._state, self._memory, self._best), self._curve)

    def result(self) -> tuple[Any, Curve]:
        """The trained parameters and the curve. Raises a RunError if the run has diverged."""
        params, curve = self._params(), self._curve
        if not len(curve):
            return params, curve
        # The curve never sees the last update, so one more batch judges it.
        last = _judged(self._learner, params, self._batches())
        require_finite(last, len(curve))
        has_grown = last[0, 0] > _DIVERGED * max(curve[0, 0], last[0, 1])
        # A cross-entropy wants the RMSE to grow.
        if has_grown and not self._config.train.has_users_loss:
            raise RunError(
                f"diverged: the error grew from {curve[0, 0]:.3g} to {last[0, 0]:.3g}. "
                "Lower optimizer.learning_rate."
            )
        if not self._stopping:
            return params, curve
        kept = f"of step {self._best.step}" if self._best.step else "that it began with"
        print(f"the run keeps the weights {kept}, which validate best", flush=True)
        return self._best.params, curve

    def _params(self) -> Any:
        return self._learner.params(self._replicas.local(self._state))

    def _batches(self) -> Example:
        first = self._skipped + len(self._curve)
        return self._fitted.batches(self._config, first, steps_per_scan(self._config))


def _judged(learner: Learner, params: Any, batches: Example) -> Curve:
    """The curve's entry for the first batch, by the program that the evaluation needs anyway."""
    batch = jax.tree.map(lambda leaf: np.asarray(leaf)[0], batches)
    answers = in_pieces(partial(learner.predict, params), batch, batch.mu.n)
    with np.errstate(all="ignore"):
        errors = np.stack([batch.errors(guess) for guess in (answers, 0 * batch.y)])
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
    if resumed := processes.on_leader(lambda: checkpoints.resume(template)):
        leaves, curve = resumed
        if len(curve) < config.train.steps:  # A stack leaves each run at its last step.
            print(f"{checkpoints.run_name}: resuming from step {len(curve)}", flush=True)
        return jax.tree.unflatten(jax.tree.structure(template), map(jnp.asarray, leaves)), curve
    if config.train.loss == "w2" and config.train.init == "random":
        nnx.update(model, oriented_start(config, problem, learner, steps_per_scan(config)))
    if config.train.is_written:
        constructed.write_into(model, config, problem)
    return starting_at(origin.params(learner) if origin else nnx.state(model)), np.zeros((0, 2))
