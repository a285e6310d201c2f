"""The √n growth of self-attention's Lipschitz constant (Castin, Ablin, Peyré, arXiv 2312.14820).

On a line, a sharp head sends every positive query to the largest token. Moving that token by δ
then moves all n outputs by δ, and the context by δ/√n in W₂: the constant is √n.
"""

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Float, PRNGKeyArray

from ..analysis import fit_rate, local_lipschitz
from ..attention import MeasureAttention
from ..measure import Measure
from .comparison import (
    CLOSED_FORM,
    ROUNDING,
    Comparison,
    Outcome,
    curve,
    furthest,
    head,
    require_float64,
)

_SOURCE = "Castin, Ablin, Peyré"
_SHARPNESS = 160.0  # The other tokens' weights are at most e^{−40}: less than rounding.
_SIZES = 2 ** np.arange(1, 7)
_RADIUS = 0.1  # Within it, no token at −1 can come near the one at 1.


def lipschitz() -> Outcome:
    """The spectral norm of the Jacobian of all n outputs in all n tokens."""
    require_float64()

    @jax.jit
    def jacobian(mu: Measure) -> Float[Array, "n n"]:
        slopes = jax.jacrev(lambda x: _sharp().displacement(mu.replace(points=x)))(mu.points)
        return slopes[:, 0, :, 0]

    norms = np.array(
        [np.linalg.norm(np.asarray(jacobian(_outlier(int(n), 0.5)))[:n, :n], 2) for n in _SIZES]
    )
    roots, exponent = np.sqrt(_SIZES), fit_rate(_SIZES, norms).exponent
    allowed = ROUNDING * _SHARPNESS  # A derivative multiplies the rounding by the sharpness.
    return Outcome(
        [
            furthest("Lipschitz / √n", CLOSED_FORM, 1, norms / roots, allowed, "rounding"),
            Comparison("Lipschitz, exponent", _SOURCE, 0.5, exponent, allowed, "rounding"),
        ],
        curve("lipschitz", "Jacobian", _SIZES, roots, norms),
    )


def lipschitz_search(key: PRNGKeyArray, starts: int, steps: int) -> Outcome:
    """`local_lipschitz`, a lower bound, where the true constant is √n."""
    require_float64()
    sizes, layer = _SIZES[1::2], _sharp()
    # At a query near 0 the tokens tie, and the constant is of the order of the sharpness.
    at_one = Partial(lambda mu, x: layer.displacement(mu, 0 * x + 1))
    steepest = [
        local_lipschitz(
            at_one, _outlier(n, -1), key=key, radius=_RADIUS, starts=starts, steps=steps
        )
        for n in sizes
    ]
    constants, roots = np.array([result.constant for result in steepest]), np.sqrt(sizes)
    allowed = ROUNDING / (_RADIUS / 10) ** 2  # A secant divides the rounding by the least W₂².
    return Outcome(
        [
            furthest(
                "searched / √n", _SOURCE, 1, constants / roots, allowed, "rounding", at_most=True
            )
        ],
        curve("lipschitz", "search", sizes, roots, constants),
    )


def _sharp() -> MeasureAttention:
    return head(np.array([[_SHARPNESS]]), np.ones((1, 1)), np.ones((1, 1)))


def _outlier(n: int, others: float) -> Measure:
    """One token at 1 and n − 1 at `others`, padded so that one program serves every n."""
    places = np.arange(_SIZES[-1])
    return Measure(np.where(places == 0, 1.0, others)[:, None], places < n)
