"""The laws that every transformer on measures obeys, as a numerical check of any map.

A limit of transformers obeys them too, so a target that breaks one cannot be learned.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .errors import ArgumentError
from .maps import InContextMap
from .measure import Measure

LAWS = {
    "order": "the order of the atoms is irrelevant",
    "padding": "an atom of weight 0 changes nothing",
    "splitting": "splitting an atom in two changes nothing",
    "scale": "only the ratios of the weights matter",
    "queries": "each query is answered on its own",
    "atoms": "f(mu) equals f(mu, mu.points, mu.times)",
    "gradients": "gradients are finite",
    "future": "nothing later than a query's time matters",
    "clock": "only the order of the times matters",
}


class _Call(NamedTuple):
    mu: Measure
    x: Any
    t: Any


def law_violations(
    f: InContextMap, mu: Measure, *, seed: int = 0, gradients: bool = True
) -> dict[str, float]:
    """How far f is from each of the `LAWS` at the context mu, relative to its largest output.

    A law that holds gives a rounding error, and a value that is not finite gives infinity. The
    last two laws are tried only if mu has times. This is evidence at one context, not a proof.

    Args:
        f: A map that `jax.jit` can trace.
        mu: One concrete context, best with several distinct atoms.
        seed: Fixes the queries and the perturbations.
        gradients: Whether to differentiate f in the atoms, the weights and the queries.

    Returns:
        The violation of each law that was tried, by the law's name.

    Example:
        >>> from uat_jax import Measure, law_violations, targets
        >>> mu = Measure([[0.1], [0.7], [-0.4]])
        >>> violations = law_violations(targets.TokenCount(), mu)
        >>> [law for law, size in violations.items() if size > 1e-5]
        ['splitting']
    """
    rng = np.random.default_rng(seed)
    points, weights = np.asarray(mu.points), np.asarray(mu.probabilities)
    n, timed = mu.n, mu.times is not None
    times = np.asarray(mu.times if timed else np.zeros(n))
    present = np.flatnonzero(weights)
    x, t = points[rng.choice(present, 8)], times[rng.choice(present, 8)]
    x = (x + 0.1 * rng.uniform(-1, 1, x.shape)).astype(x.dtype)

    def call(points: Any, weights: Any, times: Any, x: Any, t: Any) -> _Call:
        context = Measure(points, weights, times if timed else None)
        return _Call(context, jnp.asarray(x), jnp.asarray(t) if timed else None)

    @jax.jit
    def evaluate(args: _Call) -> jax.Array:
        return f(*args)

    base = call(points, weights, times, x, t)
    expected = np.asarray(evaluate(base))

    def gap(actual: Any, wanted: Any = expected) -> float:
        return _gap(actual, wanted, expected)

    order, twice = rng.permutation(n), np.r_[:n, rng.choice(present, 2, replace=True)]
    far = np.concatenate([points, rng.uniform(2, 5, (2, mu.d)).astype(points.dtype)])
    shares = (weights / np.bincount(twice))[twice]
    # Other queries around the same first one, which then moves to the end.
    others = np.concatenate([-x[1:], x[:1]]), np.roll(t, -1)
    violations = {
        "order": gap(evaluate(call(points[order], weights[order], times[order], x, t))),
        "padding": gap(evaluate(call(far, np.r_[weights, 0, 0], times[twice], x, t))),
        "splitting": gap(evaluate(call(points[twice], shares, times[twice], x, t))),
        "scale": gap(evaluate(call(points, 8 * weights, times, x, t))),
        "queries": gap(evaluate(call(points, weights, times, *others))[-1], expected[0]),
        "atoms": gap(*jax.jit(lambda mu: (f(mu), f(mu, mu.points, mu.times)))(base.mu)),
    }
    if gradients:
        padded = call(far, np.r_[weights, 0, 0], times[twice], x, t)

        def total(points: jax.Array, weights: jax.Array, x: jax.Array) -> jax.Array:
            return f(padded.mu.replace(points=points, weights=weights), x, padded.t).sum()

        slopes = jax.jit(jax.grad(total, (0, 1, 2)))(padded.mu.points, padded.mu.weights, padded.x)
        violations["gradients"] = 0.0 if all(np.isfinite(s).all() for s in slopes) else np.inf
    if timed:
        now = np.sort(times[present])[(len(present) - 1) // 2]
        later, earlier = times > now, np.minimum(t, now)
        moved = np.where(later[:, None], 0.3 - points, points), np.where(later, 3, 1) * weights
        violations["future"] = gap(
            evaluate(call(*moved, times, x, earlier)),
            evaluate(call(points, weights, times, x, earlier)),
        )
        ticks = np.unique(times)
        clock = 1 + np.cumsum(rng.uniform(0.1, 1, len(ticks)))
        warped = [clock[np.searchsorted(ticks, s)] for s in (times, t)]
        violations["clock"] = gap(evaluate(call(points, weights, warped[0], x, warped[1])))
    return violations


def causality_violations(f: InContextMap, mu: Measure, *, seed: int = 0) -> dict[str, float]:
    """How far f is from Theorem 2's two conditions at mu, relative to its largest output.

    "causality" (Eq. 20) is f(μ, x, t) = f(μ_t, x, t). "identifiability" (Eq. 21) is
    f(μ_t, x, t) = f(μ_t, x, t') whenever μ_t = μ_t', which holds for every t' > t once the later
    atoms are gone. Both are tried at up to 16 of mu's times. This is evidence, not a proof.

    Args:
        f: A map that `jax.jit` can trace, called as `f(mu, x, t)`.
        mu: One concrete context, with mass at two or more times.
        seed: Fixes the queries.

    Returns:
        The violations of "causality" and "identifiability", by these names.

    Example:
        >>> from uat_jax import Measure, causality_violations, targets
        >>> mu = Measure([[0.1], [0.7], [-0.4]], times=[0, 1, 2])
        >>> causality_violations(targets.Center(), mu)["causality"] < 1e-5
        True
        >>> def ignores_times(mu, x, t):
        ...     return targets.Center()(mu.spatial(), x)
        >>> causality_violations(ignores_times, mu)["causality"] > 0.1
        True
    """
    times = np.unique(
        np.asarray(mu.times)[np.asarray(mu.weights) > 0] if mu.times is not None else []
    )
    if len(times) < 2:
        raise ArgumentError("The context needs mass at two or more times: Measure(..., times=...).")
    rng = np.random.default_rng(seed)
    x = jnp.asarray(rng.uniform(-1, 1, (4, mu.d)), mu.points.dtype)
    evaluate = jax.jit(lambda mu, t: f(mu, x, jnp.full(len(x), t)))
    earlier = rng.permutation(len(times) - 1)[:16]
    # Normalised on both sides, so that a map that reads the total weight is not blamed here.
    mu, answers = mu.normalized(), []
    for t, following in zip(times[earlier], times[earlier + 1], strict=True):
        past = mu.until(t)
        calls = (mu, t), (past, t), (past, following), (past, times[-1])
        answers.append([evaluate(*call) for call in calls])
    whole, cut, *later = np.asarray(answers).swapaxes(0, 1)
    return {"causality": _gap(whole, cut, whole), "identifiability": _gap(later, cut, whole)}


def _gap(actual: Any, wanted: Any, outputs: Any) -> float:
    difference = np.abs(np.asarray(actual) - np.asarray(wanted)).max()
    difference /= float(np.abs(outputs).max()) or 1.0
    return float(difference) if np.isfinite(difference) else np.inf
