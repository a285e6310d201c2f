"""The target of the Set Transformer's max regression."""

from dataclasses import dataclass

import jax.numpy as jnp

from ..layers.pooling import maximum
from ..maps import Outputs, Points, Times, resolve_queries
from ..measure import Measure


@dataclass(frozen=True)
class Maximum:
    """Each coordinate's maximum over the support of μ_t, whatever the query.

    It obeys every law, and still lies outside the theorems: an atom of vanishing weight moves it,
    so it is not continuous in μ. It is continuous on the sets of at most n equal atoms.
    """

    linear_time = True

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        x, t = resolve_queries(mu, x, t)
        return jnp.broadcast_to(maximum(mu, t), x.shape)
