"""Linear regression in context by one gradient step (von Oswald et al., arXiv 2212.07677).

A task has w ~ N(0, I), and tokens (a, ⟨w, a⟩) with a uniform on [−½, ½]^d. One step of size η from
0, on half the mean squared error of n tokens, gives the estimate η S w, with S their mean of a aᵀ.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from ..arrays import einsum
from ..errors import ArgumentError
from ..maps import InContextMap
from ..measure import Measure
from .comparison import CLOSED_FORM, ERRORS, Comparison, require_float64, standard_error

_VARIANCE, _KURTOSIS = 1 / 12, 9 / 5  # of a coordinate of a
_TASKS_AT_ONCE = 4096


def linear_task(key: PRNGKeyArray, n: int, d: int) -> Measure:
    """n tokens of one task, each of dimension d + 1."""
    input_key, weight_key = jax.random.split(key)
    a = jax.random.uniform(input_key, (n, d), float, -0.5, 0.5)
    y = einsum("nd,d->n", a, jax.random.normal(weight_key, (d,)))
    return Measure(jnp.column_stack([a, y]))


def best_step(n: int, d: int) -> tuple[float, float]:
    """The best η and its mean squared error, σ² E tr (I − ηS)², with σ² = 1/12."""
    spread = (n + d + _KURTOSIS - 2) / n  # E tr S² = d σ⁴ · spread
    return 1 / (_VARIANCE * spread), d * _VARIANCE * (1 - 1 / spread)


def gradient_step(
    model: InContextMap, n: int, d: int, *, seed: int, tasks: int, fitted_on: int
) -> list[Comparison]:
    """Whether a trained map has the best step's error, its size, and its predictions.

    Args:
        tasks: Fresh tasks to judge on, with one query each, whose label is 0.
        fitted_on: The map should be as precise as a least-squares fit to this many tasks.
    """
    require_float64()
    if tasks < 2 or fitted_on < 1:
        raise ArgumentError(f"Pass tasks >= 2 and fitted_on >= 1, got {tasks} and {fitted_on}.")
    rng, predict, pieces = np.random.default_rng(seed), jax.jit(jax.vmap(model)), []
    for start in range(0, tasks, _TASKS_AT_ONCE):
        # These are drawn without `linear_task`, so that a mistake in the training data shows.
        a = rng.uniform(-0.5, 0.5, (min(_TASKS_AT_ONCE, tasks - start), n + 1, d))
        y = np.einsum("tnd,td->tn", a, rng.normal(size=(len(a), d)))
        tokens = np.concatenate([a, y[..., None]], -1)
        tokens[:, n, d] = 0
        answers = np.asarray(predict(Measure(tokens[:, :n]), tokens[:, n:]))[:, 0, 0]
        unit_step = np.einsum("tn,tnd,td->t", y[:, :n], a[:, :n], a[:, n]) / n
        pieces.append(np.stack([answers, unit_step, y[:, n]]))
    ours, unit_step, truth = np.concatenate(pieces, 1)

    size, loss = best_step(n, d)
    step = size * unit_step
    # This comes from the gradient step's errors, so that a bad model cannot widen its tolerance.
    noise = ERRORS * float(standard_error(np.square(step - truth)))
    # Each fitted number adds loss/fitted_on to the squared distance, and a d × d matrix has d².
    each = (loss / (d * _VARIANCE - loss) / fitted_on) ** 0.5
    error = np.square(ours - truth).mean()
    slope = ours @ unit_step / (unit_step @ unit_step)
    distance = float(np.linalg.norm(ours - step) / np.linalg.norm(step))
    return [
        Comparison("linear attention, MSE", CLOSED_FORM, loss, error, noise, "4 SE"),
        Comparison(
            "its step size", CLOSED_FORM, size, slope, ERRORS * each * size, "4 SE of a fit"
        ),
        Comparison("its distance to the step", "von Oswald et al.", 0, distance, d * each, "a fit"),
    ]
