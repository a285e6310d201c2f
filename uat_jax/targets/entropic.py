"""The entropic optimal transport map as a target."""

from dataclasses import dataclass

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
        # ott-jax takes seconds to import, so only the code that needs it pays.
        from ott.geometry.geometry import Geometry
        from ott.problems.linear.linear_problem import LinearProblem
        from ott.solvers.linear.sinkhorn import Sinkhorn

        y = jnp.asarray(self.reference(mu.d), mu.weights.dtype)

        def cost(points: Float[Array, "m d"]) -> Float[Array, "m atoms"]:
            return ((points[:, None] - y[None]) ** 2).sum(-1)

        # ott-jax's gradients are NaN at a weight of exactly 0.
        weights = jnp.where(mu.weights > 1e-18, mu.weights, 1e-18)
        solver = Sinkhorn(
            threshold=1e-5 if y.dtype == jnp.float32 else 1e-11,
            inner_iterations=5,
            max_iterations=2000,
        )
        uniform = jnp.full(self.atoms, 1 / self.atoms, y.dtype)
        geometry = Geometry(cost(mu.points), epsilon=self.epsilon)
        solution = solver(LinearProblem(geometry, weights, uniform))
        plan = jax.nn.softmax((solution.g[None] - cost(x)) / self.epsilon)
        return jnp.where(solution.converged, einsum("ma,ad->md", plan, y), jnp.nan)
