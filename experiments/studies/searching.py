"""A worst-case search that doubles its length until that gains little."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PRNGKeyArray

from uat_jax.analysis.search import Found, Proposal, Search, State, evaluator
from uat_jax.analysis.space import Coordinates, Probe, SearchSpace
from uat_jax.arrays import jit

from ..errors import warn
from ..jobs.job import Job
from ..system.caching import cached
from ..training.learner import Learner
from ..training.problem import Problem
from .base import study_key

_MOST_DOUBLINGS = 3
_SETTLED_GAIN = 1.1
# A precise model errs most at very light atoms, but asking there hides other models' peaks.
# So each round searches once with each of these shares of light queries.
_LIGHT_QUERIES = 0.0, 0.75


class Outcome(NamedTuple):
    """The worst place found, and the steps that each start took."""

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
    job: Job, params: Any, space: SearchSpace, starts: int, steps: int, known: Probe | None
) -> Outcome:
    """The first round has `steps` steps, and a `known` place is one of its starts."""
    try:
        return _in_rounds(job, params, space, starts, steps, known, use_gradient=True)
    except (jax.errors.JaxRuntimeError, ValueError):  # as from a solver in the derivative
        warn("the target's gradient failed, so the worst-case search goes on without it.")
        return _in_rounds(job, params, space, starts, steps, known, use_gradient=False)


def _in_rounds(
    job: Job,
    params: Any,
    space: SearchSpace,
    starts: int,
    steps: int,
    known: Probe | None,
    use_gradient: bool,
) -> Outcome:
    begin, propose, accept = _compiled_steps(space, starts)
    evaluate = _compiled_evaluator(job.learner, job.problem, space)

    def search(this: _Round, first: Coordinates | None) -> Found:
        initial = space.extremes()
        if first is not None:
            initial = jax.tree.map(lambda a, rest: jnp.concatenate([a[None], rest]), first, initial)
        state = begin(this, initial)
        for i in range(this.steps):
            proposal = propose(this, state, i)
            state = accept(this, state, proposal, evaluate(params, proposal.z, use_gradient), i)
        best = jax.device_get(state.best)
        return jax.tree.map(lambda leaf: leaf[best.error.argmax()], best)

    shares = _LIGHT_QUERIES if space.queries == "atoms" else _LIGHT_QUERIES[:1]
    keys = iter(jax.random.split(study_key(job), len(shares) * (_MOST_DOUBLINGS + 1)))
    place, error, taken = None if known is None else space.encode(known), jnp.zeros(()), 0
    for doubling in range(_MOST_DOUBLINGS + 1):
        length, before = steps * 2 ** max(doubling - 1, 0), error
        for share in shares:  # Each begins with the best so far, and so cannot end below it.
            error, place, probe = search(_Round(next(keys), length, share), place)
            taken += length
        if doubling and float(error) <= _SETTLED_GAIN * float(before):
            return Outcome(probe, taken, True, use_gradient)
    return Outcome(probe, taken, False, use_gradient)


@cache
def _compiled_steps(space: SearchSpace, starts: int) -> tuple[Callable, Callable, Callable]:
    """These take longer to compile than a model does, so all the models share them."""

    def method(this: _Round) -> Search:
        return Search(replace(space, light_queries=this.light_queries), starts, this.steps)

    def begin(this: _Round, initial: Coordinates) -> State:
        return method(this).begin(this.key, initial)

    def propose(this: _Round, state: State, i: Array) -> Proposal:
        return method(this).propose(state, this.key, i)

    def accept(this: _Round, state: State, proposal: Proposal, answer: Any, i: Array) -> State:
        return method(this).accept(state, proposal, answer, i)

    return jit(begin), jit(propose), jit(accept)


@cached
def _compiled_evaluator(learner: Learner, problem: Problem, space: SearchSpace) -> Callable:
    def evaluate(params: Any, z: Coordinates, use_gradient: bool) -> Any:
        def target(*arguments: Any) -> Any:
            given = arguments if use_gradient else jax.lax.stop_gradient(arguments)
            return problem.target(*given)

        return jax.vmap(evaluator(learner.model(params), target, space))(z)

    return jit(evaluate, (2,))
