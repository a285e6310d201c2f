"""Equiangular tokens that cluster on the sphere (Geshkovski et al.; Rigollet, arXiv 2512.01868)."""

from functools import partial

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from ..analysis import flow
from ..measure import Measure
from .comparison import Outcome, curve, furthest, head, require_float64, solve_ode

TOKENS = 32
_BETAS = (1.0, 4.0)
_STEP, _STEPS = 1 / 32, 512


def clustering() -> Outcome:
    """Every pair's cosine at every step, from orthogonal tokens, against the scalar equation."""
    require_float64()
    times, pairs = _STEP * np.arange(_STEPS + 1), np.triu_indices(TOKENS, 1)
    outcome, path = Outcome([], []), jax.jit(_path)
    for beta in _BETAS:
        theirs = solve_ode(partial(_cosine_slope, beta), np.zeros(1), times)
        x = np.asarray(path(beta))
        ours = (x @ x.swapaxes(1, 2))[:, *pairs]
        name = f"clustering, β = {beta:g}"
        outcome.comparisons.append(
            furthest(name, "Geshkovski et al.", theirs, ours, _STEP**4, "h⁴")
        )
        shown = slice(0, _STEPS // 2 + 1, 4)  # After that the tokens have met.
        drawn = times[shown], theirs[shown, 0], ours[shown].mean(1)
        outcome.points.extend(curve("clustering", f"β = {beta:g}", *drawn))
    return outcome


def _cosine_slope(beta: float, rho: np.ndarray) -> np.ndarray:
    others = TOKENS - 1
    mass = np.exp(beta) + others * np.exp(beta * rho)
    return 2 * np.exp(beta * rho) * (1 - rho) * (others * rho + 1) / mass


def _path(beta: Array) -> Float[Array, "steps n n"]:
    identity = np.eye(TOKENS)
    layer = head(beta * TOKENS**0.5 * identity, identity, identity)  # Γ divides by √k.

    def velocity(mu: Measure) -> Float[Array, "n n"]:
        pull = layer.displacement(mu)
        return pull - (pull * mu.points).sum(1, keepdims=True) * mu.points

    return flow(velocity, Measure(identity), _STEP, _STEPS)
