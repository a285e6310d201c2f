"""Classical predictors of a label from labelled examples, as in-context maps with no weights.

A token is (point, label), and its last `d_out` coordinates are the label. An estimator ignores
those of a query, weighs the examples by their mass, and predicts 0 from no example.

Example:
    >>> from uat_jax import Measure, estimators
    >>> examples = Measure([[1.0, 2.0], [5.0, 7.0]])
    >>> estimators.NearestNeighbours(d=2, d_out=1, neighbours=1)(examples, [[4.0, 0]]).tolist()
    [[7.0]]
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from .arrays import divide, einsum, require_positive
from .errors import ArgumentError
from .linear_fits.gram_schmidt import Regression, least_norm
from .linear_fits.lars import lasso
from .maps import Outputs, Points, Times, causal, resolve_queries
from .measure import Measure

Inputs = Float[Array, "n p"]
Labels = Float[Array, "n d_out"]
Masses = Float[Array, " n"]
Coefficients = Float[Array, "p d_out"]
Rounding = Float[Array, " p"]


class Estimator(nnx.Module):
    """The base of the estimators. A subclass defines `predict`.

    Args:
        d: The dimension of a token, its label included.
        d_out: The dimension of a label.
    """

    def __init__(self, d: int, d_out: int) -> None:
        if not 0 < d_out < d:
            raise ArgumentError(
                f"An estimator reads tokens (point, label), so it needs d > d_out > 0, and got "
                f"d = {d} and d_out = {d_out}. In an experiment, set target=in_context."
            )
        self.d, self.d_out = d, d_out

    def predict(self, x: Inputs, y: Labels, mass: Masses, queries: Float[Array, "m p"]) -> Outputs:
        """The labels of the queries, from examples whose masses sum to 1. Padding has no mass."""
        raise NotImplementedError

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        def unmasked(mu: Measure, queries: Float[Array, "m d"]) -> Outputs:
            p = self.d - self.d_out
            # Uniform weights are constants, and XLA takes 10 s to fold one argmax of 500,000.
            mass = jax.lax.optimization_barrier(mu.weights)
            return self.predict(mu.points[:, :p], mu.points[:, p:], mass, queries[:, :p])

        resolve_queries(mu, x, t, self.d)
        return causal(unmasked)(mu, x, t)


class LinearEstimator(Estimator):
    """An estimator that fits coefficients. A subclass defines `fit`.

    Args:
        d, d_out: As in `Estimator`.
        intercept: Whether to fit a constant too, by centring the points and the labels. In an
            experiment, null means that it does for a file's data, which the runner shifts.
    """

    def __init__(self, d: int, d_out: int, *, intercept: bool | None = False) -> None:
        super().__init__(d, d_out)
        self.intercept = bool(intercept)

    def fit(self, x: Inputs, y: Labels, mass: Masses, rounding: Rounding) -> Coefficients:
        """The coefficients of a map through the origin. x may be off by `rounding`, in L²(μ)."""
        raise NotImplementedError

    def predict(self, x: Inputs, y: Labels, mass: Masses, queries: Float[Array, "m p"]) -> Outputs:
        if not self.intercept:
            return einsum("mp,po->mo", queries, self.fit(x, y, mass, _rounding(x, mass)))
        # Measured from an example, so that rounding at a far mean adds no direction to the data.
        anchor = mass.argmax()
        others = jnp.where(jnp.arange(len(x)) == anchor, 0, mass)
        rounding = 2**0.5 * _rounding(x, others)  # of a difference from the anchor
        x_anchor, y_anchor = x[anchor][None], y[anchor][None]
        (x, x_mean), (y, y_mean) = _centred(x - x_anchor, mass), _centred(y - y_anchor, mass)
        coefficients = self.fit(x, y, mass, rounding)
        return y_anchor + (y_mean + einsum("mp,po->mo", queries - x_anchor - x_mean, coefficients))


class LeastSquares(LinearEstimator):
    """The coefficients of least norm among those that minimise ∫ ‖y − wᵀx‖² dμ.

    The coordinates may have any scales. One that others explain to within the rounding of the
    points counts as dependent on them.

    Args:
        d, d_out, intercept: As in `LinearEstimator`.

    Example:
        >>> from uat_jax import Measure, estimators
        >>> examples = Measure([[1.0, 3.0], [2.0, 6.0]])  # y = 3x
        >>> estimators.LeastSquares(d=2, d_out=1)(examples, [[5.0, 0.0]]).round(3).tolist()
        [[15.0]]
    """

    def fit(self, x: Inputs, y: Labels, mass: Masses, rounding: Rounding) -> Coefficients:
        return least_norm(Regression.of(_weighted(x, mass), _weighted(y, mass), rounding))


class Averaging(LinearEstimator):
    """The coefficients ∫ x yᵀ dμ, which are unbiased if the points have the identity covariance.

    Args:
        d, d_out, intercept: As in `LinearEstimator`.

    Example:
        >>> from uat_jax import Measure, estimators
        >>> examples = Measure([[1.0, 3.0], [-1.0, -3.0]])
        >>> estimators.Averaging(d=2, d_out=1)(examples, [[5.0, 0.0]]).tolist()
        [[15.0]]
    """

    def fit(self, x: Inputs, y: Labels, mass: Masses, rounding: Rounding) -> Coefficients:
        return einsum("n,np,no->po", mass, x, y)


class Lasso(LinearEstimator):
    """The coefficients that minimise ½ ∫ ‖y − wᵀx‖² dμ + penalty · ‖w‖₁, as in scikit-learn.

    They are exact, and not the end of an iteration.

    Args:
        d, d_out, intercept: As in `LinearEstimator`.
        penalty: The weight of the L¹ norm, which scikit-learn calls alpha.

    Example:
        >>> from uat_jax import Measure, estimators
        >>> examples = Measure([[1.0, 3.0], [-1.0, -3.0]])
        >>> estimators.Lasso(d=2, d_out=1, penalty=0.5)(examples, [[1.0, 0.0]]).tolist()
        [[2.5]]
    """

    def __init__(
        self, d: int, d_out: int, *, penalty: float = 0.01, intercept: bool | None = False
    ) -> None:
        super().__init__(d, d_out, intercept=intercept)
        require_positive(penalty=penalty)
        self.penalty = penalty

    def fit(self, x: Inputs, y: Labels, mass: Masses, rounding: Rounding) -> Coefficients:
        def of_label(label: Float[Array, " n"]) -> Float[Array, " p"]:
            return lasso(Regression.of(_weighted(x, mass), label[:, None], rounding), self.penalty)

        return jax.vmap(of_label, 1, 1)(_weighted(y, mass))


class NearestNeighbours(Estimator):
    """The mean label of the nearest examples, or of all if there are fewer.

    It counts atoms, so it changes when one is split. Of equally near atoms it takes the first.

    Args:
        d, d_out: As in `Estimator`.
        neighbours: How many examples to average.

    Example:
        >>> from uat_jax import Measure, estimators
        >>> examples = Measure([[0.0, 1.0], [1.0, 3.0], [9.0, 100.0]])
        >>> estimators.NearestNeighbours(d=2, d_out=1, neighbours=2)(examples, [[0.4, 0]]).tolist()
        [[2.0]]
    """

    breaks = ("splitting",)

    def __init__(self, d: int, d_out: int, *, neighbours: int = 3) -> None:
        super().__init__(d, d_out)
        require_positive(neighbours=neighbours)
        self.neighbours = neighbours

    def predict(self, x: Inputs, y: Labels, mass: Masses, queries: Float[Array, "m p"]) -> Outputs:
        squares = ((queries[:, None] - x[None]) ** 2).sum(-1)
        nearness = jnp.where(mass[None] > 0, -squares, -jnp.inf)
        nearest = jax.lax.top_k(nearness, min(self.neighbours, len(x)))[1]
        total = einsum("mk,mko->mo", mass[nearest], y[nearest])
        return divide(total, mass[nearest].sum(-1, keepdims=True))


def _centred(
    values: Float[Array, "n k"], mass: Masses
) -> tuple[Float[Array, "n k"], Float[Array, "1 k"]]:
    """The values less their mean, and that mean."""
    mean = (mass[:, None] * values).sum(0, keepdims=True)
    rest = (mass[:, None] * (values - mean)).sum(0, keepdims=True)  # the first sum's rounding
    return values - mean - rest, mean + rest


def _weighted(values: Float[Array, "n k"], mass: Masses) -> Float[Array, "n k"]:
    """Rows whose plain products are integrals against μ."""
    return jnp.where(mass > 0, jnp.sqrt(jnp.where(mass > 0, mass, 1)), 0)[:, None] * values


def _rounding(x: Inputs, mass: Masses) -> Rounding:
    """The L²(μ) norm of half a unit in the last place of each coordinate, at most."""
    rows = jax.lax.stop_gradient(_weighted(x, mass))
    largest = jnp.abs(rows).max(0)
    norms = largest * jnp.linalg.norm(divide(rows, largest[None]), axis=0)  # with no overflow
    return float(jnp.finfo(x.dtype).eps) / 2 * norms
