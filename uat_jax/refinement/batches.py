"""What Gauss–Newton fits: examples from a sampler and from all of Ω."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Bool, Float, PRNGKeyArray

from ..analysis.search import search
from ..analysis.space import Coordinates, SearchSpace
from ..arrays import jit
from ..maps import Example, InContextMap, at_all_atoms
from ..measure import Measure

# Draws the queries of a context, and gives the example.
Ask = Callable[[Measure, PRNGKeyArray], Example]

_HARD_SHARE = 0.25  # of the contexts from all of Ω: those that are near a hard one
_HARD_CONTEXTS = 512
_LIGHT_QUERIES = 0.75
_SEARCH_STARTS, _SEARCH_STEPS = 64, 200


class Layout(NamedTuple):
    """The shape of the batches between two validations.

    Attributes:
        examples: Those of a step.
        from_domain: Those of them that may come from all of Ω, in place of the sampler's.
    """

    steps: int
    examples: int
    from_domain: int
    tokens: int

    @classmethod
    def of(cls, examples: int, tokens: int, domain_share: float) -> Self:
        from_domain = round(domain_share * examples)
        steps = max(1, min(100, 2**20 // (examples * tokens)))
        return cls(steps, examples, from_domain, tokens)


class Batches:
    """Each batch is a function of a key, the step and the hard contexts.

    Args:
        sample: Draws a context, as `sample(key, n)`.
        ask: By default, the queries are all the atoms.
    """

    def __init__(
        self,
        target: InContextMap,
        sample: Partial,
        d: int,
        masked: bool,
        layout: Layout,
        ask: Ask | None = None,
    ) -> None:
        self.layout, self._target, self._sample = layout, target, sample
        self._ask = ask or (lambda mu, key: at_all_atoms(target, mu))
        # An atom of next to no weight is a query that may lie anywhere.
        self._space = space = SearchSpace(
            d, layout.tokens, masked, "atoms", heavy_query=False, light_queries=_LIGHT_QUERIES
        )
        self._compiled_draw = jit(self._draw)
        self._anywhere = jit(lambda key: jax.vmap(space.draw)(space.noise(key, _HARD_CONTEXTS)))

    def first_hard(self, key: PRNGKeyArray) -> Coordinates | None:
        """Random contexts, which stand for the hard ones until a model has been tried."""
        return self._anywhere(key) if self.layout.from_domain else None

    def draw(
        self, key: PRNGKeyArray, first: int, hard: Coordinates | None, uses_domain: bool
    ) -> tuple[Example, Coordinates | None]:
        """The batches from the step `first` on, and where in Ω their first examples lie."""
        return self._compiled_draw(self._sample, key, first, hard, uses_domain)

    def hardest(
        self, places: Coordinates, squares: Float[np.ndarray, "steps examples"]
    ) -> Coordinates:
        """Those of the batches' contexts from all of Ω that have the largest errors."""
        squares = squares[:, : self.layout.from_domain]
        rows = np.resize(np.argsort(-squares, axis=None, kind="stable"), _HARD_CONTEXTS)
        where = np.unravel_index(rows, squares.shape)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[where], places)

    def worst_error(self, model: InContextMap, key: PRNGKeyArray) -> Float[Array, ""]:
        """The largest that a search finds in all of Ω."""
        space = replace(self._space, queries="domain")
        return search(model, self._target, space, key, _SEARCH_STARTS, _SEARCH_STEPS).error.max()

    def _draw(
        self,
        sample: Partial,
        key: PRNGKeyArray,
        first: int,
        hard: Coordinates | None,
        uses_domain: Bool[Array, ""],
    ) -> tuple[Example, Coordinates | None]:
        layout, space = self.layout, self._space

        def from_data(keys: PRNGKeyArray) -> Example:
            return self._ask(sample(keys[0], layout.tokens), keys[1])

        def batch(step: Array) -> tuple[Example, Coordinates | None]:
            data_key, domain_key = jax.random.split(jax.random.fold_in(key, step))
            data = jax.vmap(from_data)(jax.random.split(data_key, (layout.examples, 2)))
            if hard is None:
                return data, None
            places = _places(space, hard, space.noise(domain_key, layout.from_domain), step)

            def with_domain() -> Example:
                domain = jax.vmap(partial(self._from_domain, data))(places)
                return jax.tree.map(lambda new, old: old.at[: len(new)].set(new), domain, data)

            return jax.lax.cond(uses_domain, with_domain, lambda: data), places

        return jax.lax.map(batch, first + jnp.arange(layout.steps))

    def _from_domain(self, like: Example, place: Coordinates) -> Example:
        """As many atoms are asked as the batch `like` has queries, and all count alike."""
        mu, m = self._space.decode(place)[0].mu, like.y.shape[1]
        is_present = (mu.weights > 0)[:m].astype(mu.weights.dtype)
        x, t = None, None
        if like.x is not None:
            x, t = mu.points[:m], None if mu.times is None else mu.times[:m]
        example = Example(mu, like.y[0], is_present / is_present.sum(), x, t)
        return example._replace(y=example.answer(self._target))


def _places(space: SearchSpace, hard: Coordinates, noise: Array, step: Array) -> Coordinates:
    """A step's contexts from all of Ω: some near the hard ones, and the others new."""
    count = round(_HARD_SHARE * len(noise))
    rows = (step * count + jnp.arange(count)) % _HARD_CONTEXTS
    near = jax.vmap(space.mutate)(jax.tree.map(lambda leaf: leaf[rows], hard), noise[:count])
    new = jax.vmap(space.draw)(noise[count:])
    # An early query would see few atoms, and the draws have enough small contexts as it is.
    return _joined(near, new._replace(times=new.times.at[:, :2].set(1)))


def _joined(first: Any, second: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.concatenate([a, b]), first, second)
