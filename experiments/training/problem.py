"""A problem is the contexts and the target. It makes the examples to train and judge on."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Float, Int, PRNGKeyArray, Real

from uat_jax import InContextMap, Measure
from uat_jax.capabilities import capabilities
from uat_jax.errors import ArgumentError

from ..data import Source
from ..errors import InputError
from ..settings.config import Config, Queries
from ..system.compilation import jit
from ..user.function import UserFunction

# Separate streams of random numbers, so that no seed trains on what is evaluated.
INIT, TRAIN, EVAL, ADVERSARY, CONSTRUCTION, STUDY, REFINEMENT = range(7)


def stream(seed: int | Array, purpose: int) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(seed), purpose)


@contextmanager
def numerics(config: Config) -> Iterator[None]:
    """JAX's float type and matrix precision, as the config has them."""
    with jax.enable_x64(config.x64), jax.default_matmul_precision(config.precision):
        yield


class Example(NamedTuple):
    """A context, its queries, the target's answers, and each query's share of the error.

    The queries are the points `x` at the times `t`, or else the context's `atoms`, or else all of
    its atoms. Any leading axes are a batch.
    """

    mu: Measure
    y: Float[Array, "m d_out"]
    share: Float[Array, " m"]
    x: Float[Array, "m d"] | None = None
    t: Real[Array, " m"] | None = None
    atoms: Int[Array, " m"] | None = None

    def answer(self, f: InContextMap) -> Float[Array, "m d_out"]:
        """What a map gives at the queries."""
        if self.x is not None:
            return f(self.mu, self.x, self.t)
        return f(self.mu) if self.atoms is None else f(self.mu)[self.atoms]


def ask(target: InContextMap, mu: Measure, key: PRNGKeyArray, queries: Queries, m: int) -> Example:
    """An example with m queries. Unless they are all of mu's atoms, they are drawn at random."""
    if queries == "atoms" and m >= mu.n:
        share = mu.probabilities
        # The target need not be defined at padding.
        return Example(mu, jnp.where(share[:, None] > 0, target(mu), 0), share)
    atom_key, point_key = jax.random.split(key)
    # Evenly spaced in mass: unbiased like independent draws, and far less noisy.
    mass = jnp.cumsum(mu.probabilities)
    ticks = (jnp.arange(m) + jax.random.uniform(atom_key, minval=1e-3, maxval=1 - 1e-3)) / m
    atoms = jnp.searchsorted(mass, mass[-1] * ticks)
    t = None if mu.times is None else mu.times[atoms]  # so that every query sees some mass
    share = jnp.full(m, 1 / m, mu.weights.dtype)
    if queries == "atoms":
        return Example(mu, target(mu, mu.points[atoms], t), share, atoms=atoms)
    x = jax.random.uniform(point_key, (m, mu.d), mu.points.dtype, -1, 1)
    return Example(mu, target(mu, x, t), share, x, t)


class Problem:
    """A source of contexts and a target, shared by the runs that have the same ones."""

    def __init__(self, source: Source, target: InContextMap, masked: bool) -> None:
        self.source, self.target, self.masked = source, target, masked
        # As an argument of a jitted function, like `Learner.argument`.
        self.argument = Partial(partial(self.target))
        self.sampler = self.source.sampler()
        self.d = self.source.dim
        self.answers = jit(jax.vmap(lambda example: example.answer(self.target)))
        self._draw = jit(partial(_draw, self.target), static_argnums=(3, 4, 5, 6))
        self.ask_each = jit(partial(_ask_each, self.target), static_argnums=(0, 1))
        n = capabilities(target).n or 7  # Any length will do, unless the target takes only one.
        try:
            self.d_out: int = jax.eval_shape(
                lambda sample: self.target(sample(jax.random.key(0), n)), self.sampler
            ).shape[1]
        except ArgumentError as error:
            raise InputError(f"{error} Change data.dim, the data or the target.") from error

    @property
    def user_functions(self) -> dict[str, UserFunction]:
        """What `target.function` and `data.function` name, by group."""
        loaded = {"target": getattr(self.target, "code", None), "data": self.source.code}
        return {group: code for group, code in loaded.items() if isinstance(code, UserFunction)}

    def batches(self, config: Config, first: int | Array, count: int) -> Example:
        """The batches of `count` steps from `first` on, each a function of the seed and step."""
        return self._draw(self.sampler, config.seed, first, *_static(config, count))

    def traceable_batches(self, config: Config, count: int) -> Example:
        """`batches` from step 0, for use inside another JAX transformation."""
        return _draw(self.target, self.sampler, config.seed, 0, *_static(config, count))


def _static(config: Config, count: int) -> tuple[int, int, int, Queries]:
    return count, config.train.batch_size, config.train.tokens, config.queries


def _draw(
    target: InContextMap,
    sample: Partial,
    seed: int,
    first: int,
    count: int,
    batch_size: int,
    tokens: int,
    queries: Queries,
) -> Example:
    def example(keys: PRNGKeyArray) -> Example:
        mu = sample(keys[0], tokens)
        return ask(target, mu, keys[1], queries, mu.n)

    def batch(step: Array) -> Example:
        key = jax.random.fold_in(stream(seed, TRAIN), step)
        return jax.vmap(example)(jax.random.split(key, (batch_size, 2)))

    return jax.lax.map(batch, first + jnp.arange(count))


def _ask_each(
    target: InContextMap, queries: Queries, m: int, batch: tuple[Measure, Array]
) -> Example:
    """`ask` over a batch of contexts and the data of their keys."""
    keys = jax.random.wrap_key_data(batch[1])
    return jax.vmap(lambda mu, key: ask(target, mu, key, queries, m))(batch[0], keys)
