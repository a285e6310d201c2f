"""The variance of attention on n samples of N(0, 1)."""

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, PRNGKeyArray

from ..errors import ArgumentError
from ..integral import attend
from .comparison import CLOSED_FORM, ERRORS, Outcome, curve, furthest, require_float64

# The limit is off by a term of order 1/n, which at this size is small beside the tolerance.
TOKENS = 4096
_SCORES = np.linspace(0, 1, 9)


def variance(key: PRNGKeyArray, samples: int) -> Outcome:
    """n · variance against its limit (1 + t²) e^{t²}, for the score t·y and the value y."""
    require_float64()
    if samples < 2:
        raise ArgumentError(f"A variance needs at least 2 samples, got {samples}.")

    def average(key: PRNGKeyArray) -> Float[Array, " t"]:
        y = jax.random.normal(key, (TOKENS, 1, 1))
        return attend(_SCORES[:, None, None], y, y)[:, 0, 0]

    averages = jax.jit(lambda key: jax.lax.map(average, jax.random.split(key, samples)))(key)
    ours = TOKENS * np.asarray(averages).var(0, ddof=1)
    theirs = (1 + _SCORES**2) * np.exp(_SCORES**2)
    # The errors come from the known value, so that a wrong variance cannot widen its tolerance.
    errors = theirs * (2 / (samples - 1)) ** 0.5
    comparisons = [
        furthest(f"n · variance, t = {t:g}", CLOSED_FORM, known, measured, ERRORS * error, "4 SE")
        for t, known, measured, error in np.column_stack([_SCORES, theirs, ours, errors])[::4]
    ]
    return Outcome(comparisons, curve("variance", "attention", _SCORES, theirs, ours, errors))
