"""The conditions on the token-wise family."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from ..arrays import einsum, float64, require_positive
from ..layers.feedforward import ACTIVATIONS
from .verdicts import CannotCheck, Verdict, Witness

Family = Callable[[Any, Float[Array, "m d"]], Float[Array, "m d"]]
Member = Callable[[Float[np.ndarray, "m d"]], Any]

_TOLERANCE = 1e-8
_MAX_PARAMETERS = 2000
_LINES, _STEPS, _ZOOMS = 8, 192, 4


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FeedForwardReport(Verdict):
    """The result of `check_feedforward`.

    Attributes:
        closed: Whether W h(A · − b) is in the family whenever h is.
        non_affine: Whether some member is not affine.
        lipschitz: Whether some member is Lipschitz: a non-affine one, if there are any.
    """

    subject = "feed-forward family"

    closed: bool
    non_affine: bool
    lipschitz: bool

    def findings(self) -> list[str]:
        conditions = {
            "closed under affine maps": self.closed,
            "non-affine": self.non_affine,
            "Lipschitz": self.lipschitz,
        }
        return [
            "; ".join(f"{name}: {'yes' if holds else 'no'}" for name, holds in conditions.items())
        ]


def check_feedforward(
    family: str | Callable[[Array], Array] | nnx.Module, d: int = 2, *, seed: int = 0
) -> FeedForwardReport:
    """Whether a family is closed under affine maps and holds a non-affine Lipschitz function.

    Args:
        family: An activation σ, by name or as a function, for the networks W σ(A x + b). Or a
            small NNX module from [m, d] to [m, d], for what its parameters can make of it.
        d: The dimension of the tokens.
    """
    require_positive(d=d)
    rng = np.random.default_rng(seed)
    with float64():
        h, shapes = _parametrize(family, d)
        leaves, tree = jax.tree.flatten(shapes)
        leaves = [rng.normal(size=leaf.shape) / d**0.5 for leaf in leaves]
        params = jax.tree.unflatten(tree, leaves)
        if (shape := jax.eval_shape(h, params, np.zeros((3, d))).shape) != (3, d):
            raise CannotCheck(
                f"The family must map [m, {d}] to [m, {d}], but 3 tokens gave {shape}."
            )
        # W σ(A x + b) absorbs affine maps by its form.
        closure = _not_closed(h, params, d, rng) if isinstance(family, nnx.Module) else None

        # One good member is enough, and it may need a part switched off, such as a gate.
        evaluate, curved = jax.jit(h), []
        members = [
            jax.tree.unflatten(tree, [leaf * (i != off) for i, leaf in enumerate(leaves)])
            for off in range(-1, len(leaves))
        ]
        if not isinstance(family, nnx.Module):  # σ(u + 1) − σ(u) grows more slowly than σ.
            w, a, _ = params
            members.insert(1, (w[:, :1] * np.array([[1, -1]]), a[[0, 0]], np.array([1.0, 0])))
        for member in members:
            if _is_affine(partial(evaluate, member), d, rng) is None:
                curved.append(_not_lipschitz(partial(evaluate, member), d, rng))
                if curved[-1] is None:
                    break
        other = curved[-1] if curved else _is_affine(partial(evaluate, params), d, rng)
    return FeedForwardReport(
        met=closure is None and other is None,
        evidence="numerical",
        witness=closure or other,
        closed=closure is None,
        non_affine=bool(curved),
        lipschitz=not curved or curved[-1] is None,
    )


def _parametrize(family: Any, d: int) -> tuple[Family, Any]:
    if isinstance(family, nnx.Module):
        graph, params, *rest = nnx.split(family, nnx.Param, ...)
        return lambda params, x: nnx.merge(graph, params, *rest)(x), params
    activation = ACTIVATIONS.get(family) if isinstance(family, str) else family
    if not callable(activation) or isinstance(activation, type):
        raise CannotCheck(
            f"Give an activation function, a built NNX module, or one of {', '.join(ACTIVATIONS)}; "
            f"got {family!r}."
        )

    def network(params: tuple[Array, Array, Array], x: Array) -> Array:
        w, a, b = params
        return einsum("ih,mh->mi", w, activation(einsum("hi,mi->mh", a, x) + b[None]))

    return network, (np.zeros((d, 2)), np.zeros((2, d)), np.zeros(2))


def _not_closed(h: Family, params: Any, d: int, rng: np.random.Generator) -> Witness | None:
    """In a closed family, some change of the parameters matches each small affine change of h."""
    flat, unravel = ravel_pytree(params)
    if len(flat) > _MAX_PARAMETERS:
        raise CannotCheck(
            f"The module has {len(flat)} parameters. Check a narrower one of the same kind, with "
            f"at most {_MAX_PARAMETERS}."
        )
    x = 3 * rng.normal(size=(3 * len(flat) + 64, d))
    w, a, b = rng.normal(size=(d, d)), rng.normal(size=(d, d)), rng.normal(size=(1, d))

    def moved(steps: Array) -> Array:
        y = h(unravel(flat + steps[1:]), steps[0] * (x @ a - b) + x)
        return (y + steps[0] * y @ w).ravel()

    slopes = np.asarray(jax.jit(jax.jacfwd(moved))(jnp.zeros(1 + len(flat))))
    if not np.isfinite(slopes).all():
        raise CannotCheck("The module or its gradient is not finite. Guard its roots and ratios.")
    wanted, available = slopes[:, 0], slopes[:, 1:]
    misfit = np.abs(available @ np.linalg.lstsq(available, wanted, rcond=1e-14)[0] - wanted)
    if misfit.max() <= _TOLERANCE * np.abs(wanted).max():
        return None
    point = x[misfit.argmax() // d]
    why = "no change of the parameters follows an affine map that moves the first toward the second"
    return Witness(point, point + point @ a - b[0], why)


def _is_affine(h: Member, d: int, rng: np.random.Generator) -> Witness | None:
    first, second = rng.normal(size=(2, 512, d)) * np.geomspace(0.1, 100, 512)[:, None]
    values = np.asarray(h(np.concatenate([first, second, (first + second) / 2]))).reshape(3, -1)
    if np.isnan(values.reshape(3, 512, d)[:, :256]).any():  # Farther out it may be an overflow.
        raise CannotCheck(
            "The feed-forward function is NaN at some tokens. Define it on all of them."
        )
    if not np.isfinite(values).all():
        return None
    if np.abs(values[0] + values[1] - 2 * values[2]).max() > 1e-12 * np.abs(values).max():
        return None
    why = "at the midpoint of any two tokens, such as these, h gives the mean of their values"
    return Witness(first[200], second[200], why)


def _not_lipschitz(h: Member, d: int, rng: np.random.Generator) -> Witness | None:
    """Zooms in on the steepest part of long lines. Neither zoom nor length may add slope."""
    ends = rng.normal(size=(2, _LINES, d))
    start, stop = np.concatenate([10 * ends, 1e4 * ends], 1)
    lines, steepest, segments = np.arange(2 * _LINES), [], []
    for _ in range(_ZOOMS + 1):
        points = np.linspace(start, stop, _STEPS + 1, axis=1)
        values = np.asarray(h(points.reshape(-1, d))).reshape(points.shape)
        with np.errstate(all="ignore"):
            # Unlike a sum of squares, hypot holds values of any size.
            rise, run = (np.hypot.reduce(abs(np.diff(a, axis=1)), -1) for a in (values, points))
            slopes = np.where(np.isfinite(rise), rise / run, np.inf)
        steepest.append(slopes.max(1))
        at = slopes.argmax(1)
        segments.append((points[lines, at], points[lines, at + 1]))
        start, stop = (points[lines, np.clip(at + step, 0, _STEPS)] for step in (-1, 2))
    near, far = steepest[-1].reshape(2, _LINES).max(1)
    if np.isfinite(near + far) and far <= 10 * near and near <= 2 * steepest[-2][:_LINES].max():
        return None
    line = steepest[-1].argmax()
    along = np.array(steepest)[:, line]
    zoom = (along >= along[-1] / 2).argmax()  # The widest segment that shows it.
    why = f"between these tokens the slope is {along[zoom]:.3g}, and it grows without bound"
    return Witness(segments[zoom][0][line], segments[zoom][1][line], why)
