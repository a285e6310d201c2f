"""Proven floors: two inputs that every transformer answers alike.

If a target's answers there are δ apart, one of any transformer's two errors is at least δ/2.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from ..errors import ArgumentError
from ..maps import InContextMap
from ..measure import Measure, stack


class Twins(NamedTuple):
    """Two contexts and an atom of each, which no transformer tells apart. Or a batch of such."""

    mu: Measure
    atom: Int[Array, "*batch 2"]

    def answers(self, f: InContextMap) -> Float[Array, "*batch 2 d_out"]:
        """f(μ) at the two atoms."""
        flat = jax.tree.map(lambda a: jax.lax.collapse(a, 0, self.atom.ndim), self)
        y = jax.vmap(lambda mu, atom: f(mu)[atom])(*flat)
        return y.reshape(*self.atom.shape, -1)


def twins(d: int, n: int, masked: bool) -> dict[str, Twins]:
    """Twins of up to n ≥ 2 atoms, by the name of the law that makes them alike.

    - splitting: one atom at 0, and the same atom in n pieces.
    - queries: the first and the second of two atoms at 0.
    - order: atoms at −1 and 1, listed both ways, asked at −1.
    - clock: two atoms at the times (0, 1) or (0, ½), asked at the later one.
    - future: an atom at 0, followed by n − 1 atoms at 1 or at −1.
    """
    if n < 2:
        raise ArgumentError(f"Twins need contexts of at least 2 atoms, got {n}.")

    def context(places: list[float], times: list[float] | None = None) -> Measure:
        points = np.repeat(np.array(places, float)[:, None], d, 1)
        clock = np.array(times or [0.0] * len(places)) if masked else None
        return Measure(points, times=clock).padded(n)

    def pair(a: Measure, b: Measure, atoms: tuple[int, int]) -> Twins:
        return Twins(stack([a, b]), jnp.array(atoms))

    by_law = {
        "splitting": pair(context([0]), context([0] * n), (0, 0)),
        "queries": pair(context([0, 0]), context([0, 0]), (0, 1)),
        "order": pair(context([-1, 1]), context([1, -1]), (0, 1)),
    }
    if masked:
        steps = np.linspace(0, 1, n).tolist()
        up, down = (context([0.0] + [side] * (n - 1), steps) for side in (1, -1))
        by_law["clock"] = pair(context([0, 0], [0, 1.0]), context([0, 0], [0, 0.5]), (1, 1))
        by_law["future"] = pair(up, down, (0, 0))
    return by_law


def floor(answers: Float[Array, "*batch 2 d_out"]) -> Float[Array, "*batch"]:
    """From a target's answers at twins, the least that a transformer's larger error can be."""
    return jnp.linalg.norm(answers[..., 0, :] - answers[..., 1, :], axis=-1) / 2
