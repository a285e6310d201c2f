"""Refuses a model of the user's that reads what the mask hides. It would score far too well."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from ..errors import InputError
from ..models import is_ours
from ..settings.config import Config, Queries
from ..system.caching import cached
from ..training.learner import Learner
from ..training.problem import Example, Problem

_CONTEXTS = 16
_ROUNDING = 1e-4  # relative to the largest answer


def check(config: Config, problem: Problem, learner: Learner) -> None:
    model = config.model
    if not config.masked or (is_ours(model) and not model.get("mixer")):
        return
    if _looks_ahead(learner, problem, config.train.tokens, config.queries):
        key = "mixer" if model.get("mixer") else "_target_"
        raise InputError(
            f"model.{key}={model[key]} ignores the mask: with random weights, its answers depend "
            "on tokens later than the query, so its errors would mean nothing. Let a query at the "
            "time t read only mu.until(t), as the mixer in docs/your-own-problem.md does."
        )


@cached
def _looks_ahead(learner: Learner, problem: Problem, tokens: int, queries: Queries) -> bool:
    """Whether some answer changes with the tokens and the queries that come after it."""
    batch, params = problem.trial_batch(_CONTEXTS, tokens, queries), learner.perturbed()
    changed, is_earlier = _with_another_future(batch)
    with jax.default_matmul_precision("highest"):  # Coarser rounding would pass the threshold.
        before, after = (
            np.nan_to_num(learner.predict(params, one))[is_earlier] for one in (batch, changed)
        )
    return bool(np.abs(after - before).max() > _ROUNDING * np.abs(before).max())


def _with_another_future(batch: Any) -> tuple[Example, Bool[np.ndarray, "contexts m"]]:
    """Moves all that is later than one query of each context. Also gives the other queries."""
    mu, rng = batch.mu, np.random.default_rng(0)
    asked = mu.times if batch.t is None else batch.t
    now = [rng.choice(t[share > 0]) for t, share in zip(asked, batch.share, strict=True)]
    is_later, is_asked_later = (times > np.array(now)[:, None] for times in (mu.times, asked))

    def moved(points: np.ndarray, where: np.ndarray) -> np.ndarray:
        others = rng.uniform(-1, 1, points.shape).astype(points.dtype)
        return np.where(where[..., None], others, points)

    changed = batch._replace(mu=mu.replace(points=moved(mu.points, is_later)))
    if batch.x is not None:
        changed = changed._replace(x=moved(batch.x, is_asked_later))
    return changed, ~is_asked_later & (batch.share > 0)
