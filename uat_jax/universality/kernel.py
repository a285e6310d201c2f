"""The limit condition on a kernel."""

from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Bool, Float

from ..arrays import require_positive
from ..attention.kernels import KernelLike, checked, invalid_value
from .verdicts import Verdict, Witness, reduction_notes

# Steps of √2 up to 2¹⁶: a ratio with a limit has settled, and t² still rounds to less than 1e-5.
_SCALES = 2.0 ** np.arange(-4, 16.5, 0.5)
_DRAWS = 32
_GROWTH, _SWING = 1e-3, 2
# A kernel that leaves float64's range was this far from 1, in its logarithm, one step before.
_OUT_OF_RANGE = 50


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class KernelReport(Verdict):
    """The result of `check_kernel`.

    Attributes:
        triples: The number of triples (x, y₁, y₂) tried.
        diverging: The share of the draws of W_K under which the ratio diverged, at the worst one.
        analytic: Whether the kernel is analytic; None if that is not known.
    """

    subject = "kernel"

    triples: int
    diverging: float
    analytic: bool | None

    def findings(self) -> list[str]:
        return [
            f"at the worst of {self.triples} triples, κ(x, t W y₁) / κ(x, t W y₂) tends to 0 or ∞ "
            f"for {self.diverging:.0%} of {_DRAWS} draws of W"
        ]


def check_kernel(
    kernel: KernelLike, d: int = 2, *, triples: int = 32, seed: int = 0
) -> KernelReport:
    """Whether κ(x, t W y₁) / κ(x, t W y₂) tends to 0 or ∞, for x ≠ 0, y₁ ≠ y₂ and almost every W.

    If so, one layer of its attention distinguishes tokens, for the group S_n.

    Args:
        kernel: One of `kernels`, or a function of two vectors.
        d: The size of the vectors.
        triples: How many (x, y₁, y₂) to try. In turn, y₂ is −y₁, 2y₁, 0 or independent.
    """
    require_positive(d=d, triples=triples)
    rng = np.random.default_rng(seed)
    x, first, second = rng.normal(size=(3, triples, d))
    for start, factor in enumerate((-1, 2, 0)):
        second[start::4] = factor * first[start::4]
    matrices = rng.normal(size=(_DRAWS, d, d)) / d**0.5
    keys = np.einsum("t,wij,pcj->pcwti", _SCALES, matrices, np.stack([first, second]))
    queries = np.broadcast_to(x[:, None, None], keys.shape)

    with jax.enable_x64(True):
        kernel = checked(kernel, d)
        logs = jax.jit(jax.vmap(kernel.log))(queries.reshape(-1, d), keys.reshape(-1, d))
        logs = np.asarray(logs).reshape(keys.shape[:-1])
        finite = np.logical_and.accumulate(np.isfinite(logs), axis=-1)
        last = np.maximum(finite.sum(-1, keepdims=True) - 1, 0)
        extreme = finite[..., :1] & (abs(np.take_along_axis(logs, last, -1)) > _OUT_OF_RANGE)
        broken = ~finite & ~extreme  # Not by overflow or underflow, so the kernel is at fault.
        for index in map(tuple, np.argwhere(broken & np.isnan(logs))[:1]):
            raise invalid_value(kernel, queries[index], keys[index])

    vanishes = np.asarray(broken.any((0, -1)))
    shares = (_diverges(logs, finite[0] & finite[1]) & ~vanishes).mean(1)
    worst = int(shares.argmin())
    # Draws close to the exceptional ones start to diverge too late to be seen.
    met, witness = bool(shares[worst] >= 0.75), None
    if not met:
        why = "the kernel is 0 at some t" if vanishes[worst].any() else "the ratio does not diverge"
        where = f"with these as y₁ and y₂, and x = {x[worst].round(4).tolist()}"
        witness = Witness(first[worst], second[worst], f"{where}, {why}")
    return KernelReport(
        met=met,
        evidence="numerical",
        witness=witness,
        notes=reduction_notes(kernel.analytic),
        triples=triples,
        diverging=float(shares[worst]),
        analytic=kernel.analytic,
    )


def _diverges(
    logs: Float[np.ndarray, "2 *cases t"], usable: Bool[np.ndarray, "*cases t"]
) -> Bool[np.ndarray, "*cases"]:
    """Whether |log ratio| still grew in each of the last four steps that float64 can follow."""
    gaps = abs(np.subtract(*np.where(usable, logs, 0)))
    steps = np.maximum(usable.sum(-1, keepdims=True) + np.arange(-5, 0), 0)
    changes = np.diff(np.take_along_axis(gaps, steps, -1))
    # A kernel that underflows early may be caught as at² − bt passes through 0.
    swings = ~usable[..., -1] & (abs(changes).max(-1) > _SWING)
    return (changes.min(-1) > _GROWTH) | swings
