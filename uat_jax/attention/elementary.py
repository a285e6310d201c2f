"""The scalar functions from which the proof of Theorem 1 is built."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from ..arrays import as_float, einsum
from ..errors import ArgumentError
from ..integral import attend
from ..maps import Points, Times, resolve_queries
from ..measure import Measure


def gamma(
    mu: Measure,
    x: Points | None = None,
    t: Times | None = None,
    *,
    a: Float[ArrayLike, " d"],
    b: Float[ArrayLike, ""],
    c: Float[ArrayLike, ""],
    v: Float[ArrayLike, ""],
) -> Float[Array, "m 1"]:
    """γ(μ, x) = u(x) + v ∫ softmax(c u(x) u(y)) u(y) dμ(y), with u = ⟨a, ·⟩ + b (Eq. 14).

    Args:
        mu, x, t: The context, the queries and their times, as for every in-context map.
        a, b: The direction, [d], and the offset of u.
        c: The factor of the scores.
        v: The factor of the attention's output.

    Returns:
        γ at each query, [m, 1].

    Example:
        >>> from uat_jax import Measure, gamma
        >>> mu = Measure([[0.0], [4.0]])
        >>> gamma(mu, a=[1.0], b=0.0, c=0.0, v=-1.0).tolist()  # the query minus the mean
        [[-2.0], [2.0]]
    """
    x, t = resolve_queries(mu, x, t)
    u_x, u_y = (_project(points, a) + b for points in (x, mu.rescaled().points))
    return (u_x + v * attend(c * u_x, u_y, u_y, mu.weights, t, mu.times))[:, 0]


def laplace_transform(
    mu: Measure, a: Float[ArrayLike, " d"], c: Float[ArrayLike, "*c"]
) -> Float[Array, "*c"]:
    """L(μ)(a, c) = ∫ softmax(c ⟨a, y⟩) ⟨a, y⟩ dμ(y) (Eq. 16), for one c or an array of them.

    It is the derivative in c of log ∫ e^{c⟨a, y⟩} dμ, and determines μ (Lemma 1). Times are
    ignored: pass `mu.until(t)` for the masked measure.

    Args:
        mu: The measure.
        a: The direction, [d].
        c: The factor of the scores, of any shape.

    Returns:
        The transform at each c, in the shape of c.

    Example:
        >>> from uat_jax import Measure, laplace_transform
        >>> mu = Measure([[0.0], [4.0]])
        >>> print(laplace_transform(mu, [1.0], [-50.0, 0.0, 50.0]))  # minimum, mean and maximum
        [0. 2. 4.]
    """
    c, u_y = as_float(c), _project(mu.rescaled().points, a)
    return attend(c.reshape(-1, 1, 1), u_y, u_y, mu.weights).reshape(c.shape)


def _project(points: Float[Array, "n d"], a: Float[ArrayLike, " d"]) -> Float[Array, "n 1 1"]:
    a = jnp.atleast_1d(as_float(a))
    if a.shape != points.shape[1:]:
        raise ArgumentError(f"a must have the tokens' shape {points.shape[1:]}, got {a.shape}.")
    return einsum("nd,d->n", points, a)[:, None, None]
