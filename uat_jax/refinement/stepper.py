"""A model's Gauss–Newton steps, as compiled functions of one vector of weights."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from ..arrays import float64, jit
from ..maps import Example, InContextMap
from . import gauss_newton
from .gauss_newton import Pace, State, in_float64
from .preconditioner import Preconditioner, Sides

Position = Float[np.ndarray, " parameters"]

# The most tokens whose activations are held at once.
_TOKENS_AT_ONCE = 4096
_STEPS_PER_UPDATE = 20  # of the preconditioner


class Move(NamedTuple):
    """`count` steps from `first` on, of a schedule of `steps`. Step i takes the batch i."""

    state: State
    batches: Example
    pace: Pace
    is_preconditioned: bool
    first: int
    count: int  # type: ignore[assignment]
    steps: int


class Moved(NamedTuple):
    """The state after a move, and each example's squared error before its step."""

    state: State
    squares: Float[np.ndarray, "steps examples"]


class Stepper:
    """The state is in float64 whatever the model's float type, so it stays on the host.

    A residual is the RMSE of one output over all the queries of a context. Its gradient costs what
    that of a single query does, and it points to where the context errs.

    Args:
        model: Makes the map of some parameters.
        shapes: The parameters' shapes and float types.
        is_fitted: For each of their leaves, whether steps may change it. By default they all may.
    """

    def __init__(
        self, model: Callable[[Any], InContextMap], shapes: Any, is_fitted: Sequence[bool] = ()
    ) -> None:
        self.model, self._shapes = model, shapes
        self._is_fitted = None
        if not all(is_fitted):
            self._is_fitted = jax.tree.unflatten(jax.tree.structure(shapes), is_fitted)
        self.scan = jit(self._scan)
        self.stacked_scan = jit(jax.vmap(self._scan, (Move(0, 0, 0, None, None, None, None),)))  # type: ignore[arg-type]

    def position(self, params: Any) -> Position:
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(params)], dtype=float)

    def params(self, position: Position) -> Any:
        """The parameters, rounded to the model's float type."""
        shapes, structure = jax.tree.flatten(self._shapes)
        parts = np.split(position, np.cumsum([shape.size for shape in shapes])[:-1])
        pairs = zip(parts, shapes, strict=True)
        leaves = [part.reshape(like.shape).astype(like.dtype) for part, like in pairs]
        return jax.tree.unflatten(structure, leaves)

    def advance(self, moves: Sequence[Move], lanes: int = 1) -> list[Moved]:
        """Makes the moves, `lanes` at a time as one program. That fills an accelerator."""
        with float64():
            if jax.default_backend() == "tpu":  # It has no float64, so its host takes the steps.
                moves, lanes = jax.device_get(moves), 1
            if lanes == 1:
                return list(map(self._advance_alone, moves))
            # These choose shapes, branches and loops, so the lanes must agree in them.
            groups: dict[tuple[Any, ...], list[int]] = {}
            for i, move in enumerate(moves):
                groups.setdefault((move.batches.mu.points.shape, *move[3:]), []).append(i)
            moved: dict[int, Moved] = {}
            for group in groups.values():
                for part in (group[i : i + lanes] for i in range(0, len(group), lanes)):
                    stack = self._advance_stack([moves[i] for i in part], lanes)
                    moved |= dict(zip(part, stack, strict=True))
            return [moved[i] for i in range(len(moves))]

    def _advance_alone(self, move: Move) -> Moved:
        return jax.device_get(self.scan(move))

    def _advance_stack(self, moves: list[Move], lanes: int) -> list[Moved]:
        # Copies fill the spare lanes, since a narrower stack would be compiled again.
        own = [moves[lane % len(moves)][:3] for lane in range(lanes)]
        state, batches, pace = jax.tree.map(lambda *leaves: jnp.array(leaves), *own)
        stack = moves[0]._replace(state=state, batches=batches, pace=pace)
        moved = jax.device_get(self.stacked_scan(stack))
        return [jax.tree.map(itemgetter(lane), moved) for lane in range(len(moves))]

    def _scan(self, move: Move) -> Moved:
        zeros = jax.tree.map(lambda like: jnp.zeros(like.shape, float), self._shapes)
        unravel, batches = ravel_pytree(zeros)[1], in_float64(move.batches)
        pace, preconditioner = move.pace, Preconditioner(zeros)
        at_once = max(1, _TOKENS_AT_ONCE // batches.mu.n)
        if self._is_fitted is not None:
            decays = ravel_pytree(jax.tree.map(jnp.full_like, zeros, self._is_fitted))[0]
            pace = pace._replace(weight_decay=pace.weight_decay * decays)

        def residual(params: Any, example: Example) -> Float[Array, " d_out"]:
            if self._is_fitted is not None:
                params = jax.tree.map(_held_unless, self._is_fitted, params, self._shapes)
            share = example.share[:, None]
            errors = jnp.where(share > 0, example.answer(self.model(params)) - example.y, 0)
            return jnp.sqrt((share * errors**2).sum(0))

        def step(i: Array, carry: tuple[State, Sides, Array]) -> tuple[State, Sides, Array]:
            state, sides, squares = carry
            batch = jax.tree.map(itemgetter(i), batches)
            r, jacobian = gauss_newton.linearize(residual, unravel(state.position), batch, at_once)
            progress = (move.first + i) / move.steps
            take = partial(gauss_newton.step, state, r.ravel(), jacobian, pace, progress)

            def preconditioned() -> tuple[State, Sides]:
                update = partial(preconditioner.update, sides, jacobian)
                new = jax.lax.cond(i % _STEPS_PER_UPDATE == 0, update, lambda: sides)
                return take(partial(preconditioner.apply, new)), new

            after = jax.lax.cond(move.is_preconditioned, preconditioned, lambda: (take(), sides))
            return after[0], after[1], squares.at[i].set((r**2).mean(1))

        start = move.state, preconditioner.init(), jnp.zeros(batches.y.shape[:2])
        state, _, squares = jax.lax.fori_loop(0, move.count, step, start)
        return Moved(state, squares)


def _held_unless(is_fitted: bool, leaf: Array, like: Any) -> Array:
    if is_fitted:
        return leaf
    is_float = jnp.issubdtype(like.dtype, jnp.floating)
    return jax.lax.stop_gradient(leaf if is_float else leaf.astype(like.dtype))


def at_rest(position: Any) -> State:
    """Of one position, or of a stack of them."""
    return State(position, np.zeros_like(position), np.zeros(position.shape[:-1]))  # type: ignore[arg-type]
