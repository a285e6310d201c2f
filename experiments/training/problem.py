"""A problem is the contexts and the target. It makes the examples to train and judge on."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Float, Int, PRNGKeyArray

from uat_jax import InContextMap, Measure, hide_labels
from uat_jax.arrays import float64, jit
from uat_jax.capabilities import capabilities
from uat_jax.errors import ArgumentError
from uat_jax.labels import rename_classes
from uat_jax.maps import Example, at_all_atoms

from ..data import Sampled, Source
from ..data.scaling import classes_of
from ..errors import InputError
from ..labelled import InContext, LabelTask
from ..settings.components import Component, build, takes
from ..settings.config import Config, Queries
from ..user.function import UserFunction

# Separate streams of random numbers, so that no seed trains on what is evaluated.
INIT, TRAIN, EVAL, ADVERSARY, CONSTRUCTION, STUDY, REFINEMENT, DROPOUT = range(8)


def stream(seed: int | Array, purpose: int) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(seed), purpose)


@contextmanager
def numerics(config: Config) -> Iterator[None]:
    """JAX's float type and matrix precision, as the config has them."""
    floats = float64() if config.x64 else jax.enable_x64(False)
    with floats, jax.default_matmul_precision(config.precision):
        yield


def ask(target: InContextMap, mu: Measure, key: PRNGKeyArray, queries: Queries, m: int) -> Example:
    """An example with m queries. Unless they are all of mu's atoms, they are drawn at random."""
    if isinstance(target, LabelTask):
        return _ask_for_labels(target, mu, key, m)
    if queries == "atoms" and m >= mu.n:
        return at_all_atoms(target, mu)
    atom_key, point_key = jax.random.split(key)
    atoms = _evenly_spaced(mu.probabilities, atom_key, m)
    t = None if mu.times is None else mu.times[atoms]  # so that every query sees some mass
    share = jnp.full(m, 1 / m, mu.weights.dtype)
    if queries == "atoms":
        return Example(mu, target(mu, mu.points[atoms], t), share, atoms=atoms)
    x = jax.random.uniform(point_key, (m, mu.d), mu.points.dtype, -1, 1)
    return Example(mu, target(mu, x, t), share, x, t)


def _ask_for_labels(task: LabelTask, labelled: Measure, key: PRNGKeyArray, m: int) -> Example:
    split_key, query_key = jax.random.split(key)
    if isinstance(task, InContext):
        if task.renames:
            labelled = rename_classes(labelled, task.label_dim, jax.random.fold_in(key, 2))
        mu, x, t, y, share = hide_labels(labelled, task.label_dim, split_key)
        example = Example(mu, y, share, x, t)
    else:
        points, y = jnp.split(labelled.points, [labelled.d - task.label_dim], axis=1)
        share = labelled.probabilities
        example = Example(
            labelled.replace(points=points), jnp.where(share[:, None] > 0, y, 0), share
        )
    return example if m >= len(share) else example.at(_evenly_spaced(share, query_key, m))


def _evenly_spaced(share: Float[Array, " n"], key: PRNGKeyArray, m: int) -> Int[Array, " m"]:
    """m indices, evenly spaced in mass: unbiased like independent draws, and far less noisy."""
    mass = jnp.cumsum(share)
    ticks = (jnp.arange(m) + jax.random.uniform(key, minval=1e-3, maxval=1 - 1e-3)) / m
    return jnp.searchsorted(mass, mass[-1] * ticks)


class Problem:
    """A source of contexts and a target, shared by the runs that have the same ones.

    Attributes:
        labelled: Whether the answers are the data's labels, so that `target` cannot be called.
        classes: Their names, if the labels are classes.
        d, d_out: The dimensions of a model's tokens and of its outputs.
    """

    def __init__(self, source: Source, target: InContextMap, masked: bool) -> None:
        self.source, self.target, self.masked = source, target, masked
        # As an argument of a jitted function, like `Learner.argument`.
        self.argument = Partial(partial(self.target))
        self.sampler = self.source.sampler()
        self.curriculum = source.curriculum if isinstance(source, Sampled) else None
        self.sampler_at_step = (
            Partial(self.curriculum) if self.curriculum else Partial(_at_any_step, self.sampler)
        )
        self.labelled = isinstance(target, LabelTask)
        self.classes = target.classes if isinstance(target, LabelTask) else ()
        self.d = source.dim + (target.label_dim if isinstance(target, InContext) else 0)
        self.answers = jit(jax.vmap(lambda example: example.answer(self.target)))
        self._draw = jit(partial(_draw, self.target), static_argnums=(3, 4, 5, 6))
        self.ask_each = jit(partial(_ask_each, self.target), static_argnums=(0, 1))
        self.d_out = target.label_dim if isinstance(target, LabelTask) else self._output_dim()

    def _output_dim(self) -> int:
        # Any length will do, unless the target takes only one.
        n = capabilities(self.target).n or 7
        try:
            return jax.eval_shape(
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
        return self._draw(self.sampler_at_step, config.seed, first, *_static(config, count))

    def trial_batch(self, size: int, tokens: int, queries: Queries) -> Example:
        """A fixed batch on the host, to try a model on."""
        batches = self._draw(self.sampler_at_step, 0, 0, 1, size, tokens, queries)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[0], batches)

    def traceable_batches(self, config: Config, count: int) -> Example:
        """`batches` from step 0, for use inside another JAX transformation."""
        return _draw(self.target, self.sampler_at_step, config.seed, 0, *_static(config, count))

    def batch_shapes(self, config: Config) -> Example:
        return jax.eval_shape(partial(self.traceable_batch, self.sampler_at_step, config, 0, 0))

    def traceable_batch(
        self, sampler: Partial, config: Config, seed: int | Array, step: int | Array
    ) -> Example:
        """One step's batch for any seed. `sampler` is `sampler_at_step`, as an argument."""
        batches = _draw(self.target, sampler, seed, step, *_static(config, 1))
        return jax.tree.map(lambda leaf: leaf[0], batches)


def build_problem(
    target: Component, data: Component, masked: bool, saved: Path | None = None, **supplied: Any
) -> Problem:
    """`saved` is a run's copy of the user's target, and `supplied` are for the data's source."""
    labelled = takes("target", target, "label_dim")
    source = build("data", data, masked=masked, labelled=labelled, **supplied)
    label_dim = getattr(source, "label_dim", 0)  # A user's source need not know of labels.
    labels = {"label_dim": label_dim, "class_names": classes_of(source.scaling)}
    return Problem(source, build("target", target, saved_code=saved, **labels), masked)


def _at_any_step(sample: Partial, key: PRNGKeyArray, n: int, step: Array) -> Measure:
    return sample(key, n)


def _static(config: Config, count: int) -> tuple[int, int, int, Queries]:
    return count, config.train.batch_size, config.train.tokens, config.queries


def _draw(
    target: InContextMap,
    sample: Partial,
    seed: int | Array,
    first: int | Array,
    count: int,
    batch_size: int,
    tokens: int,
    queries: Queries,
) -> Example:
    def example(step: Array, keys: PRNGKeyArray) -> Example:
        mu = sample(keys[0], tokens, step)
        return ask(target, mu, keys[1], queries, mu.n)

    def batch(step: Array) -> Example:
        key = jax.random.fold_in(stream(seed, TRAIN), step)
        return jax.vmap(partial(example, step))(jax.random.split(key, (batch_size, 2)))

    return jax.lax.map(batch, first + jnp.arange(count))


def _ask_each(
    target: InContextMap, queries: Queries, m: int, batch: tuple[Measure, Array]
) -> Example:
    """`ask` over a batch of contexts and the data of their keys."""
    keys = jax.random.wrap_key_data(batch[1])
    return jax.vmap(lambda mu, key: ask(target, mu, key, queries, m))(batch[0], keys)
