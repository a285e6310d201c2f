"""Training: scans of steps on the device, with checkpoints between them."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from jaxtyping import Float

from uat_jax import InContextMap
from uat_jax.arrays import default_float

from .checkpoints import Checkpoints
from .compilation import jit
from .config import Config, build
from .errors import RunError
from .packing import Packing, Stacks
from .problem import INIT, Example, Problem, stream

# Per step: the batch's RMSE before the update, and the RMS of its targets.
Curve = Float[np.ndarray, "steps 2"]

# A run has diverged if it ends with this many times the error that it began with.
_DIVERGED = 10


class State(NamedTuple):
    stacks: Stacks
    optimizer: optax.OptState


def steps_per_scan(config: Config) -> int:
    """Enough steps to hide the trips to the host, and few enough that their batches are small."""
    tokens = config.train.batch_size * config.train.tokens
    return max(1, min(100, 2**20 // tokens, config.train.steps))


class Learner:
    """A model and an optimizer, compiled once for all the seeds."""

    def __init__(self, config: Config, problem: Problem) -> None:
        optimizer = build("optimizer", config.optimizer, steps=config.train.steps)

        def model(seed: int | Array) -> nnx.Module:
            rngs = nnx.Rngs(stream(seed, INIT))
            return build("model", config.model, d=problem.d, d_out=problem.d_out, rngs=rngs)

        @jit
        def start(params: Any) -> State:
            stacks = packing.pack(params)
            return State(stacks, optimizer.init(stacks))

        def step(state: State, batch: Example) -> tuple[State, Float[Array, "2"]]:
            error, gradient = jax.value_and_grad(
                lambda stacks: self.loss(packing.unpack(stacks), batch)
            )(state.stacks)
            updates, optimizer_state = optimizer.update(gradient, state.optimizer, state.stacks)
            state = State(optax.apply_updates(state.stacks, updates), optimizer_state)
            return state, jnp.stack([error, _rms(batch.y, batch)]).astype(default_float())

        def skip(state: State, _: Example) -> tuple[State, Float[Array, "2"]]:
            return state, jnp.zeros(2)

        def advance(state: State, batches: Example, count: Array) -> tuple[State, Array]:
            # A shorter last scan would be compiled again, so it skips steps instead.
            return jax.lax.scan(
                lambda state, item: jax.lax.cond(item[0] < count, step, skip, state, item[1]),
                state,
                (jnp.arange(len(batches.y)), batches),
            )

        self.graph, self.shapes = nnx.split(nnx.eval_shape(lambda: model(0)))
        packing = Packing(self.shapes)
        self.init = lambda seed: start(nnx.state(model(seed)))
        self.params = jit(lambda state: packing.unpack(state.stacks))
        self.advance = jit(advance)
        self.predict = jit(self._predict)

    def model(self, params: Any) -> InContextMap:
        return nnx.merge(self.graph, params)

    def loss(self, params: Any, batch: Example) -> Float[Array, ""]:
        """The RMSE. Unlike the MSE's, its gradient does not fade as the error falls."""
        return _rms(self._predict(params, batch) - batch.y, batch)

    def _predict(self, params: Any, batch: Example) -> Float[Array, "batch m d_out"]:
        return jax.vmap(lambda example: example.answer(self.model(params)))(batch)


def _rms(values: Float[Array, "batch m d_out"], batch: Example) -> Float[Array, ""]:
    values = jnp.where(batch.share[..., None] > 0, values, 0)
    return jnp.sqrt((batch.share * (values**2).sum(-1)).sum(-1).mean() + 1e-30)


def train(
    config: Config,
    problem: Problem,
    learner: Learner,
    checkpoints: Checkpoints,
    report: Callable[[Curve], None],
) -> tuple[Any, Curve]:
    """The trained parameters and the curve, going on from the last checkpoint if there is one.

    `report` gets the curve so far after every scan.
    """
    steps, scan = config.train.steps, steps_per_scan(config)
    state, curve = learner.init(config.seed), np.zeros((0, 2))
    if resumed := checkpoints.resume(state):
        state, curve = resumed
        print(f"resuming from step {len(curve)}", flush=True)

    saved_at = time.monotonic()
    while len(curve) < steps:
        count = min(scan, steps - len(curve))
        state, errors = learner.advance(state, problem.batches(config, len(curve), scan), count)
        curve = np.concatenate([curve, np.asarray(errors)[:count]])
        _require_finite(curve[-count:], len(curve) - count)
        report(curve)
        if len(curve) < steps and time.monotonic() - saved_at >= config.train.checkpoint_seconds:
            checkpoints.save_progress(state, curve)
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
