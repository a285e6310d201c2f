"""A batch of mixed sizes, computed in parts that leave most of the padding out."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from .problem import Example

# Each length is compiled on its own, so more of them save steps' time and cost the compiler's.
_LENGTHS = 5


def by_size(function: Callable[[Example], Any], batch: Example, parts: int) -> Any:
    """`function` on equal parts of the batch, from its smallest contexts to its largest, stacked.

    Each part loses padding at the end of its contexts, which changes nothing for a map that obeys
    the padding law. The shapes of `function`'s results must not depend on the number of atoms.
    """
    n = batch.mu.n
    used = jnp.where(batch.mu.weights > 0, jnp.arange(1, n + 1)[None], 0).max(1)
    rows = jnp.argsort(used).reshape(parts, -1)
    lengths = sorted({-(-n * i // _LENGTHS) for i in range(1, _LENGTHS + 1)})

    def trimmed(length: int, part: Example) -> Any:
        cut = partial(jax.tree.map, lambda leaf: leaf[:, :length])
        at_every_atom = part.x is None and part.atoms is None
        return function(cut(part) if at_every_atom else part._replace(mu=cut(part.mu)))

    def one(rows: jax.Array) -> Any:
        shortest = (jnp.array(lengths) < used[rows].max()).sum()
        part = jax.tree.map(lambda leaf: leaf[rows], batch)
        return jax.lax.switch(shortest, [partial(trimmed, length) for length in lengths], part)

    return jax.lax.map(one, rows)
