"""Lemma 1: the transform L determines the measure."""

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from ..arrays import require_positive
from ..errors import ArgumentError
from ..measure import Measure


def recover_measure(
    a: Float[ArrayLike, "k d"],
    c: Float[ArrayLike, " l"],
    values: Float[ArrayLike, "k l"],
    atoms: int,
    *,
    starts: int = 20,
    seed: int = 0,
) -> tuple[Measure, float]:
    """The measure of so many atoms in Ω whose `laplace_transform` is nearest to `values`.

    Also returns the largest difference that is left. This is least squares from random starts, in
    float64. The problem is badly conditioned: a few atoms need values that are good to many digits.

    Args:
        a, c: The directions and the scalars at which L(μ)(a, c) is known.
    """
    from scipy.optimize import least_squares  # slow to import
    from scipy.special import softmax

    a, c, values = (np.asarray(array, np.float64) for array in (a, c, values))
    require_positive(atoms=atoms, starts=starts)
    if a.ndim != 2 or c.ndim != 1 or values.shape != (len(a), len(c)):
        raise ArgumentError(
            f"Pass a [k, d], c [l] and values [k, l]; got {a.shape}, {c.shape} and {values.shape}."
        )
    if values.size < atoms * (a.shape[1] + 1) or np.linalg.matrix_rank(a) < a.shape[1]:
        raise ArgumentError(f"Too few values or directions for {atoms} atoms: pass more a and c.")

    def residuals(theta: np.ndarray) -> np.ndarray:
        rows = theta.reshape(atoms, -1)
        u = (a @ rows[:, 1:].T)[:, None]
        return ((softmax(c[:, None] * u + rows[:, 0], axis=-1) * u).sum(-1) - values).ravel()

    rng, bound = np.random.default_rng(seed), np.tile([30, *[1] * a.shape[1]], atoms)
    best = None
    for _ in range(starts):
        guess = rng.uniform(-1, 1, len(bound))
        fit = least_squares(
            residuals, guess, bounds=(-bound, bound), ftol=1e-14, xtol=1e-14, gtol=1e-14
        )
        best = fit if best is None or fit.cost < best.cost else best
        if np.abs(best.fun).max() < 1e-11:
            break
    assert best is not None
    rows = best.x.reshape(atoms, -1)
    return Measure(rows[:, 1:], softmax(rows[:, 0])), float(np.abs(best.fun).max())
