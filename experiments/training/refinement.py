"""A run's refinement: `uat_jax`'s, with the run's settings, data and checkpoints."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx

from uat_jax.capabilities import capabilities
from uat_jax.functional import arrays_of
from uat_jax.maps import Example
from uat_jax.refinement import grow, schedule, spread
from uat_jax.refinement.batches import Batches, Layout
from uat_jax.refinement.refiner import Progress, Refiner
from uat_jax.refinement.stepper import Stepper

from ..errors import InputError
from ..settings.config import Config, Queries
from ..store.checkpoints import Checkpoints
from ..system import machine
from ..system.caching import cached
from . import processes
from .evaluate import in_pieces
from .first_order import steps_per_scan
from .learner import Learner
from .loop import Curve, save_progress
from .problem import REFINEMENT, Problem, ask, stream
from .validation import training_parts

_DOMAIN_SHARE, _DOMAIN_TOKENS = 0.75, 8
_FREE_QUERIES = 2  # of a context, under queries=domain. Each costs as much as an atom.
_MOST_FULL_TOKENS = 64
_MOST_LANES = 64
_LANE_BYTES = 2**29  # for a lane's batches and activations, which are both held to a fixed size


class Refinement:
    """One run's refinement, which `GaussNewton` advances after `begin` or `resume`.

    Attributes:
        curve, borrowed_seconds: Those of first-order training. The seconds count only if another
            run took them.
        report: Gets the log so far after every scan of steps.
    """

    def __init__(
        self, config: Config, problem: Problem, learner: Learner, checkpoints: Checkpoints
    ) -> None:
        self._config, self._learner, self._checkpoints = config, learner, checkpoints
        self.curve, self.borrowed_seconds = np.zeros((config.train.steps, 2)), np.zeros(())
        self.progress: Progress
        self.report: Callable[[pd.DataFrame], None] = lambda log: None
        layout = layout_for(config, problem, learner)
        tokens = config.refine.tokens or min(config.train.tokens, _MOST_FULL_TOKENS)
        full = layout._replace(from_domain=0, tokens=tokens)
        self.refiner = Refiner(
            stepper_for(learner),
            batches_for(problem, layout, config.queries),
            start_names(config, learner),
            config.refine.steps or config.train.steps,
            key=stream(config.seed, REFINEMENT),
            method=schedule.method(config.x64, config.train.init == "compiled"),
            predict=lambda params, examples: in_pieces(
                partial(learner.predict, params), examples, examples.mu.n
            ),
            validation=validation_examples(config, problem),
            domain_below=config.refine.domain_below,
            full_batches=batches_for(problem, full, config.queries)
            if tokens > layout.tokens
            else None,
            guards_worst_error=config.train.init == "compiled",
        )

    def begin(self, params: Any, curve: Curve, borrowed_seconds: float, shallow: Any) -> None:
        """Validates the starts, and saves them so that nothing need be trained again.

        `params` are those after first-order training, and `shallow` is the model to grow, if any.
        """
        self.curve, self.borrowed_seconds = curve, np.array(borrowed_seconds, float)
        starts = [
            params if name == schedule.TRAINED else self._new_start(name, shallow)
            for name in self.refiner.starts
        ]
        self.adopt(self.refiner.init(starts))
        processes.on_leader(self.save)

    def resume(self) -> bool:
        if not processes.on_leader(self._checkpoints.last_step):
            return False
        zeros = jax.tree.map(jnp.zeros_like, self._learner.shapes)
        template = (
            self.curve,
            self.borrowed_seconds,
            self.refiner.init([zeros] * len(self.refiner.starts)),
        )
        if not (resumed := processes.on_leader(lambda: self._checkpoints.resume(template))):
            return False
        saved = jax.tree.unflatten(jax.tree.structure(template), resumed[0])
        self.curve, self.borrowed_seconds, self.progress = saved
        run, step = self._checkpoints.run_name, self.log().step.iloc[-1]
        if step and not self.is_finished:  # A stack leaves each run at its last step.
            print(f"{run}: resuming refinement from step {step}", flush=True)
        return True

    @property
    def is_finished(self) -> bool:
        return self.refiner.is_finished(self.progress)

    def adopt(self, progress: Progress) -> None:
        """All processes take the leader's, or their rounding could end their legs apart."""
        self.progress = processes.on_leader(lambda: jax.device_get(progress))

    def save(self) -> None:
        # A checkpoint is named by the length of its curve, which cannot be empty.
        steps = np.zeros((max(1, self.log().step.iloc[-1]), 1), bool)
        save_progress(self._checkpoints, (self.curve, self.borrowed_seconds, self.progress), steps)

    def log(self) -> pd.DataFrame:
        """As refinement.csv holds it."""
        return pd.DataFrame(self.refiner.log(self.progress))

    def params(self) -> Any:
        return jax.tree.map(jnp.asarray, self.refiner.best(self.progress))

    def _new_start(self, name: str, shallow: Any) -> Any:
        number = self._config.refine.starts if name == schedule.GROWN else int(name)
        # Steps count up from 0 in this stream, so the starts count down from its end.
        key = jax.random.fold_in(stream(self._config.seed, REFINEMENT), 2**31 - 1 - number)
        model = spread(self._learner.make(rngs := nnx.Rngs(key)), rngs)
        return arrays_of(grow(shallow, model) if name == schedule.GROWN else model)


class GaussNewton:
    """A `Solver` of one refinement, or of several of one learner. `lanes` starts move at once."""

    def __init__(self, refinements: Sequence[Refinement], lanes: int) -> None:
        self._refinements = refinements
        self._lanes = min(lanes, sum(len(one.refiner.starts) for one in refinements))

    @property
    def is_finished(self) -> bool:
        return all(one.is_finished for one in self._refinements)

    def step(self) -> None:
        live = [one for one in self._refinements if not one.is_finished]
        # Only runs at the same step can share a program, so those behind catch up first.
        behind = min(one.progress.scans_taken for one in live)
        plans = {
            one: one.refiner.plan(one.progress)
            for one in live
            if one.progress.scans_taken == behind
        }
        moves = [move for plan in plans.values() for move in plan.moves.values()]
        moved = iter(live[0].refiner.stepper.advance(moves, self._lanes))
        for one, plan in plans.items():
            one.adopt(one.refiner.record(one.progress, plan, [next(moved) for _ in plan.moves]))
            one.report(one.log())

    def save(self) -> None:
        for one in self._refinements:
            one.save()


def start_names(config: Config, learner: Learner) -> list[str]:
    """`config` is a job's, so planning has settled its `first_order`."""
    is_trained = config.refine.first_order or config.train.init != "random"
    trained = [schedule.TRAINED] if is_trained else []
    if config.grows:  # No new start would catch up with it before the halving.
        return [*trained, schedule.GROWN]
    # A new start would never have seen the dropout, nor have gathered running statistics.
    if is_trained and (config.keeps_start or learner.functional.has_state):
        return trained
    return [*trained, *map(str, range(config.refine.starts))]


def lanes(config: Config, learner: Learner) -> int:
    """How many starts take their steps as one program."""
    if not config.cluster.stacks_on(jax.default_backend()):
        return 1
    return max(
        1,
        min(_MOST_LANES, machine.device_bytes() // (4 * step_bytes(config, learner) + _LANE_BYTES)),
    )


def step_bytes(config: Config, learner: Learner) -> int:
    """Copies of the Jacobian and of its Gram matrix, in float64."""
    rows = config.refine.batch_size
    return 3 * 8 * rows * (learner.parameters + min(rows, learner.parameters))


def domain_share(config: Config, problem: Problem, learner: Learner) -> float:
    """The share of a batch that comes from all of Ω, unless that would be another problem."""
    fault = None
    for group, f in (("target", problem.target), ("model", learner.network)):
        if set(capabilities(f).breaks) - {"clock"}:
            fault = f"the {group} is no function of the measure"
    if config.data["name"] != "generated":
        fault = f"that needs data=generated, not data={config.data['name']}"
    if (share := config.refine.domain_share) is None:
        return 0.0 if fault else _DOMAIN_SHARE
    if fault and share:
        raise InputError(f"refine.domain_share makes up contexts, but {fault}. Set it to 0.")
    return share


def layout_for(config: Config, problem: Problem, learner: Learner) -> Layout:
    """`config` is a job's, so planning has settled its `domain_share`."""
    settings, share = config.refine, config.refine.domain_share or 0.0
    tokens = settings.tokens or config.train.tokens
    if share and not settings.tokens:
        tokens = min(tokens, _DOMAIN_TOKENS)
    is_positional = any(
        "order" in capabilities(f).breaks for f in (learner.network, problem.target)
    )
    if is_positional and tokens != config.train.tokens:
        raise InputError("The model or the target depends on position. Leave refine.tokens null.")
    return Layout.of(max(1, settings.batch_size // problem.d_out), tokens, share)


@cached
def stepper_for(learner: Learner) -> Stepper:
    return Stepper(learner.model, learner.shapes, learner.functional.is_weight)


@cached
def batches_for(problem: Problem, layout: Layout, queries: Queries) -> Batches:
    m = layout.tokens if queries == "atoms" else min(_FREE_QUERIES, layout.tokens)
    asking = partial(ask, problem.target, queries=queries, m=m)
    sampler = training_parts(problem)[0].sampler
    return Batches(problem.target, sampler, problem.d, problem.masked, layout, asking)


def validation_examples(config: Config, problem: Problem) -> Example:
    """Examples like those of training, which no run trains on or reports."""
    # No setting can be a negative seed, so no run draws these batches.
    config = config.model_copy(update={"seed": -1})
    scan = steps_per_scan(config)
    steps = math.ceil(schedule.VALIDATION_CONTEXTS / config.train.batch_size)
    validating = training_parts(problem)[1]
    scans = [validating.batches(config, first, scan) for first in range(0, steps, scan)]
    return jax.tree.map(lambda *leaves: np.concatenate(np.concatenate(leaves)[:steps]), *scans)
