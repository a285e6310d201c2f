"""The entropic optimal transport map as a target."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ..arrays import einsum, require_positive
from ..maps import Outputs
from ..measure import Measure
from .base import Target


@dataclass(frozen=True)
class EntropicMap(Target):
    """The entropic transport map from μ to a reference measure ν, for the cost ‖x − y‖².

    T(x) = ∫ softmax((g(y) − ‖x − y‖²) / ε) y dν(y), with g Sinkhorn's potential on ν (Pooladian
    and Niles-Weed, arXiv 2109.12004). ν is uniform on `atoms` evenly spread points of the cube.
    The output is NaN if Sinkhorn does not converge; a larger ε cures that.
    """

    epsilon: float = 0.5
    atoms: int = 16

    def __post_init__(self) -> None:
        require_positive(epsilon=self.epsilon, atoms=self.atoms)

    def reference(self, d: int) -> Float[np.ndarray, "atoms d"]:
        """The atoms of ν: the first Halton points, centred."""
        from scipy.stats import qmc

        points = 2 * qmc.Halton(d, scramble=False).random(self.atoms) - 1
        return np.clip(points - points.mean(0), -1, 1)

    def unmasked(self, mu: Measure, x: Float[Array, "m d"]) -> Outputs:
        y = jnp.asarray(self.reference(mu.d), mu.weights.dtype)
        g = _potential(self.epsilon, _cost(mu.points, y), mu.weights)
        return einsum("ma,ad->md", jax.nn.softmax((g[None] - _cost(x, y)) / self.epsilon), y)


def _cost(x: Float[Array, "m d"], y: Float[Array, "atoms d"]) -> Float[Array, "m atoms"]:
    return ((x[:, None] - y[None]) ** 2).sum(-1)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _potential(
    epsilon: float, cost: Float[Array, "n atoms"], weights: Float[Array, " n"]
) -> Float[Array, " atoms"]:
    """Sinkhorn's potential on ν, or NaN if it does not converge."""
    # ott-jax takes seconds to import, so only the code that needs it pays.
    from ott.geometry.geometry import Geometry
    from ott.problems.linear.linear_problem import LinearProblem
    from ott.solvers.linear.sinkhorn import Sinkhorn

    solver = Sinkhorn(
        threshold=1e-5 if weights.dtype == jnp.float32 else 1e-11,
        inner_iterations=5,
        max_iterations=2000,
    )
    weights = jnp.where(weights > 1e-18, weights, 1e-18)  # ott-jax mishandles a weight of 0.
    uniform = jnp.full(cost.shape[1], 1 / cost.shape[1], weights.dtype)
    solution = solver(LinearProblem(Geometry(cost, epsilon=epsilon), weights, uniform))
    return jnp.where(solution.converged, solution.g, jnp.nan)


@_potential.defjvp
def _potential_jvp(
    epsilon: float, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # The plan's marginal on ν stays uniform. ott-jax's own derivative solves an n × n system
    # iteratively, and raises an error where the weights are very uneven.
    def marginal(g: Array, cost: Array, weights: Array) -> Array:
        return einsum("n,na->a", weights, jax.nn.softmax((g[None] - cost) / epsilon))

    g = _potential(epsilon, *primals)
    slope = jax.jacfwd(marginal)(g, *primals) + 1 / len(g)  # Adding a constant to g does nothing.
    return g, -jnp.linalg.solve(slope, jax.jvp(partial(marginal, g), primals, tangents)[1])
