"""Adversarial training: finds the model's worst contexts, and mixes them into its batches."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PRNGKeyArray

from uat_jax.analysis.search import search
from uat_jax.analysis.space import Coordinates, Probe, SearchSpace
from uat_jax.arrays import jit

from ..settings.config import Config, Queries, Replay
from ..system.caching import cached
from .learner import Learner
from .problem import ADVERSARY, Example, Problem, ask, stream

_FOCUS = 0.5  # the found query's share of a replayed context's error


class Memory(NamedTuple):
    """What the last searches found, newest first, and where the next one's best starts begin."""

    probes: Probe
    leads: Coordinates


class Adversary:
    """`attack(params, memory, batches, seed, step)` gives the next memory and the mixed batches."""

    def __init__(
        self, learner: Learner, problem: Problem, settings: Replay, tokens: int, queries: Queries
    ) -> None:
        self._settings, self._problem, self._learner = settings, problem, learner
        n = jax.eval_shape(lambda sample: sample(jax.random.key(0), tokens), problem.sampler).n
        self._space = SearchSpace(problem.d, n, problem.masked, queries)
        self.attack, self.empty_memory = jit(self._attack), jit(self._empty_memory)

    def _empty_memory(self) -> Memory:
        """The extreme contexts, over and over."""
        z, starts = self._space.extremes(), self._settings.starts
        probes = jax.vmap(self._space.decode)(z)[0]
        return Memory(_cycle(probes, self._settings.memory * starts), _cycle(z, starts // 2))

    def _search(self, params: Any, key: PRNGKeyArray, memory: Memory) -> Memory:
        starts, steps = self._settings.starts, self._settings.steps
        maps = self._learner.model(params), self._problem.target
        results = search(*maps, self._space, key, starts, steps, memory.leads, select=False)
        probes = jax.tree.map(
            lambda a, old: jnp.concatenate([a, old])[: len(old)], results.probe, memory.probes
        )
        best = jnp.argsort(-results.error)[: starts // 2]
        return Memory(probes, jax.tree.map(lambda a: a[best], results.z))

    def _attack(
        self, params: Any, memory: Memory, batches: Example, seed: Array, step: Array
    ) -> tuple[Memory, Example]:
        settings, (steps, size) = self._settings, batches.y.shape[:2]
        search_key, key = jax.random.split(jax.random.fold_in(stream(seed, ADVERSARY), step))
        due = step % settings.every < steps  # There may be several scans to a search.
        memory = jax.lax.cond(due, partial(self._search, params, search_key), lambda m: m, memory)

        def replay(keys: PRNGKeyArray) -> Example:
            row = jax.random.randint(keys[0], (), 0, len(memory.probes.x))
            probe = jax.tree.map(lambda a: a[row], memory.probes)
            return self._example(_on_clock(probe, batches.mu.times), keys[1])

        count = max(1, int(settings.share * size))
        replayed = jax.lax.map(jax.vmap(replay), jax.random.split(key, (steps, count, 2)))
        return memory, jax.tree.map(
            lambda a, b: a.at[:, :count].set(b.astype(a.dtype)), batches, replayed
        )

    def _example(self, probe: Probe, key: PRNGKeyArray) -> Example:
        """The found query first, and the usual ones beside it."""
        target, mu = self._problem.target, probe.mu
        usual = ask(target, mu, key, self._space.queries, mu.n)  # type: ignore[arg-type]
        share = ((1 - _FOCUS) * usual.share).at[0].add(_FOCUS)
        if usual.x is None:  # The found query is the first atom.
            return usual._replace(share=share)
        x, t = usual.x.at[:1].set(probe.x), usual.t
        t = None if t is None else t.at[: (mu.n + 1) // 2].set(jnp.asarray(probe.t)[0])
        return Example(mu, target(mu, x, t), share, x, t)


def adversary_for(config: Config, problem: Problem, learner: Learner) -> Adversary | None:
    if not config.train.adversarial:
        return None
    return cached(Adversary)(
        learner, problem, config.adversary, config.train.tokens, config.queries
    )


def _cycle(batch: Any, count: int) -> Any:
    return jax.tree.map(lambda a: a[jnp.arange(count) % len(a)], batch)


def _on_clock(probe: Probe, like: Array | None) -> Probe:
    """Ranks in place of the times, if the data's times are whole numbers."""
    times = probe.mu.times
    if like is None or times is None or probe.t is None or like.dtype.kind == "f":
        return probe
    ranks, t = ((times[None] <= s[:, None]).sum(1) for s in (times, probe.t))
    return Probe(probe.mu.replace(times=ranks), probe.x, t)
