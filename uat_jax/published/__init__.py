"""Known results, reproduced with this library and set beside values that owe nothing to it.

The tolerances assume float64, so call these under `jax.enable_x64`.

Example:
    >>> import jax
    >>> from uat_jax import published
    >>> with jax.enable_x64(True):
    ...     outcome = published.clustering()
    >>> [(comparison.quantity, comparison.within) for comparison in outcome.comparisons]
    [('clustering, β = 1', True), ('clustering, β = 4', True)]
"""

from .clustering import clustering
from .comparison import Comparison, Outcome, Point
from .gaussian import gaussian
from .lipschitz import lipschitz, lipschitz_search
from .regression import gradient_step
from .variance import variance
from .wasserstein import wasserstein_rates

__all__ = [
    "Comparison",
    "Outcome",
    "Point",
    "clustering",
    "gaussian",
    "gradient_step",
    "lipschitz",
    "lipschitz_search",
    "variance",
    "wasserstein_rates",
]
