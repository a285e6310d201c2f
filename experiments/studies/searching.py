"""The search for the worst error, in rounds that double until it settles.

Several models of one shape can be searched as one program, which fills an accelerator.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PRNGKeyArray

from uat_jax import Measure
from uat_jax.analysis.search import Found, Proposal, Search, State, evaluator
from uat_jax.analysis.space import Coordinates, Probe, SearchSpace
from uat_jax.arrays import jit

from ..errors import warn
from ..system.caching import cached
from ..training.learner import Learner
from ..training.problem import STUDY, Problem, stream

_MOST_DOUBLINGS = 3
_SETTLED_GAIN = 1.1
# A precise model errs most at very light atoms, but asking there hides other models' peaks.
# So each round searches once with each of these shares of light queries.
_LIGHT_QUERIES = 0.0, 0.75


class Task(NamedTuple):
    """What is searched, and how. `steps` are those of the first round.

    Attributes:
        learner: That of the models. None stands for the map that always answers 0.
    """

    problem: Problem
    learner: Learner | None
    space: SearchSpace
    starts: int
    steps: int
    seed: int


class Outcome(NamedTuple):
    """The worst place found, and the steps that each start took."""

    error: float
    probe: Probe
    steps: int
    settled: bool
    used_gradient: bool


class _Round(NamedTuple):
    """What differs between rounds. It is traced, so that one compilation serves them all."""

    key: PRNGKeyArray
    steps: int
    light_queries: float


def search_until_settled(
    task: Task, params: Sequence[Any], known: Sequence[Probe | None]
) -> list[Outcome]:
    """For the parameters of each model. Its `known` place is one of its starts."""
    try:
        return _in_rounds(task, params, known, use_gradient=True)
    except (jax.errors.JaxRuntimeError, ValueError):  # as from a solver in the derivative
        warn("the target's gradient failed, so the worst-case search goes on without it.")
        return _in_rounds(task, params, known, use_gradient=False)


def _in_rounds(
    task: Task, params: Sequence[Any], known: Sequence[Probe | None], use_gradient: bool
) -> list[Outcome]:
    shares = _LIGHT_QUERIES if task.space.queries == "atoms" else _LIGHT_QUERIES[:1]
    keys = iter(jax.random.split(stream(task.seed, STUDY), len(shares) * (_MOST_DOUBLINGS + 1)))
    places = [None if probe is None else task.space.encode(probe) for probe in known]
    outcomes: dict[int, Outcome] = {}
    taken = 0
    for doubling in range(_MOST_DOUBLINGS + 1):
        length = task.steps * 2 ** max(doubling - 1, 0)
        for share in shares:  # Each begins with the best so far, and so cannot end below it.
            found = _search(task, params, _Round(next(keys), length, share), places, use_gradient)
            places, taken = [one.z for one in found], taken + length
        for i, (error, _, probe) in enumerate(found):
            # A model that has settled keeps its outcome, as it would if it were searched alone.
            if not (before := outcomes.get(i)) or not before.settled:
                settled = before is not None and float(error) <= _SETTLED_GAIN * before.error
                outcomes[i] = Outcome(float(error), probe, taken, settled, use_gradient)
        if all(outcome.settled for outcome in outcomes.values()):
            break
    return list(outcomes.values())


def _search(
    task: Task,
    params: Sequence[Any],
    this: _Round,
    firsts: Sequence[Coordinates | None],
    use_gradient: bool,
) -> list[Found]:
    """One round: the best that it finds for each model."""
    is_stack = len(params) > 1
    begin, propose, accept = _compiled_steps(task.space, task.starts, is_stack)
    evaluate = _compiled_evaluator(task.problem, task.learner, task.space, is_stack)
    extremes = task.space.extremes()

    def initial(first: Coordinates | None) -> Coordinates:
        if first is None:
            return extremes
        return jax.tree.map(lambda a, rest: jnp.concatenate([a[None], rest]), first, extremes)

    # Leaves are handed to a compiled function faster than a model's tree is.
    lanes = [
        (jax.tree.leaves(p), begin(this, initial(z))) for p, z in zip(params, firsts, strict=True)
    ]
    leaves, state = jax.tree.map(lambda *a: jnp.stack(a), *lanes) if is_stack else lanes[0]
    leaves = jax.device_put(leaves)
    for i in range(this.steps):
        proposal = propose(this, state, i)
        state = accept(this, state, proposal, evaluate(leaves, proposal.z, use_gradient), i)
    best = jax.device_get(state.best)
    each = [jax.tree.map(itemgetter(i), best) for i in range(len(params))] if is_stack else [best]
    return [jax.tree.map(itemgetter(one.error.argmax()), one) for one in each]


@cache
def _compiled_steps(
    space: SearchSpace, starts: int, is_stack: bool
) -> tuple[Callable, Callable, Callable]:
    """These take longer to compile than a model does, so all the models share them."""

    def method(this: _Round) -> Search:
        return Search(replace(space, light_queries=this.light_queries), starts, this.steps)

    def begin(this: _Round, initial: Coordinates) -> State:
        return method(this).begin(this.key, initial)

    def propose(this: _Round, state: State, i: Array) -> Proposal:
        return method(this).propose(state, this.key, i)

    def accept(this: _Round, state: State, proposal: Proposal, answer: Any, i: Array) -> State:
        return method(this).accept(state, proposal, answer, i)

    if not is_stack:
        return jit(begin), jit(propose), jit(accept)
    stacked = jax.vmap(propose, (None, 0, None)), jax.vmap(accept, (None, 0, 0, 0, None))
    return jit(begin), jit(stacked[0]), jit(stacked[1])


@cached
def _compiled_evaluator(
    problem: Problem, learner: Learner | None, space: SearchSpace, is_stack: bool
) -> Callable:
    def zero(mu: Measure, x: Any = None, t: Any = None) -> Array:
        return jnp.zeros((1, problem.d_out))

    def evaluate(leaves: list[Array], z: Coordinates, use_gradient: bool) -> Any:
        def target(*arguments: Any) -> Any:
            given = arguments if use_gradient else jax.lax.stop_gradient(arguments)
            return problem.target(*given)

        def of_model(leaves: list[Array], z: Coordinates) -> Any:
            if learner is None:
                return jax.vmap(evaluator(zero, target, space))(z)
            params = jax.tree.unflatten(jax.tree.structure(learner.shapes), leaves)
            return jax.vmap(evaluator(learner.model(params), target, space))(z)

        return (jax.vmap(of_model) if is_stack else of_model)(leaves, z)

    return jit(evaluate, (2,))
