"""`wasserstein`: checks the arguments and hands them to a solver."""

import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray

from ..arrays import concrete, require_positive
from ..errors import ArgumentError
from ..measure import Measure

METHODS = ("auto", "exact", "sinkhorn", "sliced")
_EXACT_PAIRS = 4096**2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Distance:
    """The result of `wasserstein`.

    Attributes:
        value: W_p itself, and not its p-th power.
        converged: Whether the value has the accuracy that its method promises.
        method: "exact", "sinkhorn" or "sliced".

    Example:
        >>> from uat_jax import Measure, wasserstein
        >>> distance = wasserstein(Measure([[0.0, 0.0]]), Measure([[3.0, 4.0]]))
        >>> print(distance.value, distance.converged, distance.method)
        5.0 True exact
    """

    value: Float[Array, ""]
    converged: Bool[Array, ""]
    method: str = field(metadata={"static": True})


def wasserstein(
    mu: Measure,
    nu: Measure,
    p: float = 2,
    method: str = "auto",
    *,
    max_iterations: int | None = None,
    directions: int = 256,
    key: PRNGKeyArray | None = None,
) -> Distance:
    """The p-Wasserstein distance between two measures, normalised and without their times.

    Args:
        mu, nu: Measures of one dimension, with any weights and padding.
        p: The order, 1 or more.
        method: "exact" solves the linear program in float64 on the host, and has no gradient.
            "sinkhorn" is differentiable, and within 5% of it where it has `converged`.
            "sliced" is differentiable, and another, smaller distance. "auto" is "exact" on a
            line or up to 4,096² pairs of atoms, and otherwise "sinkhorn".
        max_iterations: The limit of the simplex method, or of Sinkhorn at each of its scales.
        directions, key: The number of random directions of "sliced", and their seed.

    Returns:
        A `Distance`. Check its `converged` before using its `value`.

    Example:
        >>> from uat_jax import Measure, wasserstein
        >>> mu, nu = Measure([[0.0]]), Measure([[0.0], [4.0]], weights=[3, 1])
        >>> print(wasserstein(mu, nu, p=1).value)  # A quarter of the mass moves by 4.
        1.0
        >>> print(wasserstein(mu, nu, p=2).value)
        2.0
    """
    if method not in METHODS:
        raise ArgumentError(f"Unknown method {method!r}. Choose from {', '.join(METHODS)}.")
    if not 1 <= p < math.inf:
        raise ArgumentError(f"p must be finite and at least 1, got {p}.")
    if not (isinstance(mu, Measure) and isinstance(nu, Measure)):
        raise TypeError("wasserstein takes two Measures: wrap each cloud as Measure(points).")
    if mu.points.ndim != 2 or nu.points.ndim != 2 or mu.d != nu.d:
        raise ArgumentError(
            f"The measures must have the shapes [n, d] and [m, d], got {mu.points.shape} and "
            f"{nu.points.shape}. For batches, use jax.vmap."
        )
    for weights in (concrete(mu.weights), concrete(nu.weights)):
        if weights is not None and not weights.any():
            raise ArgumentError("A measure has no mass: give at least one atom a positive weight.")
    if max_iterations is not None:
        require_positive(max_iterations=max_iterations)
    if method == "auto":
        method = "exact" if mu.d == 1 or mu.n * nu.n <= _EXACT_PAIRS else "sinkhorn"

    # POT and ott-jax take seconds to import, so only the method in use pays.
    mu, nu = mu.spatial(), nu.spatial()
    if method == "exact":
        from .exact import exact

        value, converged = exact(mu, nu, p, max_iterations or 10**8)
    elif method == "sinkhorn":
        from .differentiable import sinkhorn

        value, converged = sinkhorn(mu, nu, p, max_iterations or 20_000)
    else:
        from .sliced import sliced_with_check

        require_positive(directions=directions)
        key = jax.random.key(0) if key is None else key
        value, converged = sliced_with_check(mu, nu, p, directions, key)
    value = jnp.where((mu.weights > 0).any() & (nu.weights > 0).any(), value, jnp.nan)
    return Distance(value, converged & jnp.isfinite(value), method)
