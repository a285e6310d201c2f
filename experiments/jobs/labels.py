"""Refuses what a task with labels cannot mean, and finds queries that carry their answer."""

import numpy as np

from uat_jax.estimators import Estimator

from ..errors import InputError, warn
from ..labelled import InContext
from ..settings.config import Config
from ..training.learner import Learner
from ..training.problem import Example, Problem

# Above this correlation with one coordinate, copying it has a relative RMSE below 0.1.
_NEARLY_A_COPY = 0.995
_A_COPY = 1 - 1e-6  # It may be in other units, and rounded.
_ENOUGH_QUERIES = 30


def check(config: Config, problem: Problem, learner: Learner) -> None:
    if isinstance(learner.network, Estimator) and not isinstance(problem.target, InContext):
        raise InputError(
            f"model={config.model['name']} predicts from labelled examples. Set target=in_context, "
            "or leave this model out."
        )
    if not problem.labelled:
        return
    conflicts = {
        "queries=atoms and eval.queries=atoms": "domain" in (config.queries, config.eval.queries),
        "train.adversarial=false": config.train.adversarial,
        "train.init=random": config.train.init == "construction",
    }
    for remedy, conflicting in conflicts.items():
        if conflicting:
            raise InputError(
                f"target={config.target['name']} has labels only at the data's own tokens, and "
                f"none for a context or query that is made up. Set {remedy}."
            )


def warn_of_losses(config: Config, problem: Problem) -> None:
    """What a file's labels mean to a loss that is no norm of the errors."""
    if "labels" not in (problem.source.scaling or {}):
        return
    if config.train.has_users_loss:
        warn(
            "your loss gets the file's labels scaled to the mean 0 and the variance 1. If it needs "
            "classes, recover them as target > 0."
        )
    if config.train.loss != "w2":
        return
    print("note: judge train.loss=w2 by w2_output. The other metrics pair each row with its label.")
    size = max(problem.source.sizes([1], config.eval.max_own_size))
    if config.train.tokens < size or min(config.eval.sizes) < problem.source.typical_size(size):
        warn(
            "a context of fewer rows than its cloud holds unrelated parts of the two clouds, which "
            f"adds noise to W₂. Set train.tokens={size} 'eval.sizes=[{size}]'."
        )


def check_leaks(config: Config, problem: Problem, batches: Example) -> None:
    """Refuses a file's column that only repeats the label. `batches` are the first of training."""
    is_users = "target" in problem.user_functions and problem.d > problem.d_out
    if not (problem.labelled or (is_users and not config.hides_label)):
        return
    coordinate, correlation = _closest_coordinate(batches)
    if correlation < _NEARLY_A_COPY:
        return
    scaling = problem.source.scaling
    name = (
        f"the column {scaling['columns'][coordinate]!r}" if scaling else f"coordinate {coordinate}"
    )
    if scaling and problem.labelled and correlation > _A_COPY and not config.data.get("columns"):
        raise InputError(
            f"The label is a copy of {name}, so each query would carry its answer. Name the "
            "coordinates in data.columns=[...], with that column only if this is meant."
        )
    remedy = "If that is a label, make it the last coordinate, and set target.hides_label=true"
    if problem.labelled:
        remedy = f"Leave it out of {'data.columns' if scaling else 'the points'}"
    warn(f"the answer is nearly a copy of {name}, so each query carries it. {remedy}.")


def _closest_coordinate(batches: Example) -> tuple[int, float]:
    """The coordinate of the queries that correlates most with an answer, and how much."""
    is_asked = np.asarray(batches.share) > 0
    x = np.asarray(batches.mu.points if batches.x is None else batches.x, float)[is_asked]
    y = np.asarray(batches.y, float)[is_asked]
    if len(x) < _ENOUGH_QUERIES:
        return 0, 0.0
    with np.errstate(all="ignore"):  # A constant has no correlation.
        correlations = np.corrcoef(x, y, rowvar=False)[: x.shape[1], x.shape[1] :]
    strongest = np.nan_to_num(np.abs(correlations)).max(1)
    return int(strongest.argmax()), float(strongest.max())
