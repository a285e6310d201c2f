"""Refuses, before training, what a model or target that depends on position cannot mean."""

from typing import Any

import numpy as np

from uat_jax import WithTime

from .config import Config
from .data import FileData
from .errors import InputError
from .evaluate import sizes
from .learner import Learner
from .problem import Problem
from .train import steps_per_scan

# These ask the model about contexts or queries of their own making.
_PROBING_STUDIES = ("worst_case", "limits", "continuity", "mean_field", "construction")


def network(learner: Learner) -> Any:
    """The model with shapes in place of its weights, and without the wrapper that appends t."""
    model = learner.model(learner.shapes)
    return model.f if isinstance(model, WithTime) else model


def check(config: Config, problem: Problem, learner: Learner) -> None:
    mixers = [
        getattr(block, "attention", None) for block in getattr(network(learner), "blocks", ())
    ]
    maps: dict[str, list[Any]] = {"model": mixers, "target": [problem.target]}
    for group, parts in maps.items():
        lengths = {
            part.n
            for part in parts
            if hasattr(part, "n") and "order" in getattr(part, "breaks", ())
        }
        for n in lengths:
            if fault := _fault(config, problem, n):
                name = getattr(config, group)["name"]
                raise InputError(f"{group}={name} depends on position, {fault}")


def _fault(config: Config, problem: Problem, n: int) -> str | None:
    if "domain" in (config.queries, config.eval.queries):
        return "and a free query has none. Set queries=atoms and eval.queries=atoms."
    if config.train.adversarial or config.train.init != "random":
        return "so it needs train.adversarial=false and train.init=random."
    if isinstance(problem.source, FileData):
        return (
            f"but data={config.data['name']} shuffles the tokens of each context. Set "
            "data=sequences, or give your sequences through data=custom."
        )
    if config.train.tokens != n or problem.source.typical_size(n) != n:
        return f"and takes exactly {n} tokens. Set train.tokens={n}, and leave data.n as it is."
    weights = np.asarray(problem.batches(config, 0, steps_per_scan(config)).mu.weights)
    if (weights != weights[..., :1]).any():
        return (
            f"but data={config.data['name']} has uneven weights or lengths. Set data=sequences "
            "and leave data.min_tokens null, or choose a kernel family."
        )
    if sizes(config, problem) != [n]:
        return f"and takes exactly {n} tokens. Set eval.sizes=[{n}]."
    if (study := config.study["name"]) in _PROBING_STUDIES:
        return f"but study={study} makes up contexts and queries. Set study=lp_error."
    return None
