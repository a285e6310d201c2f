"""`train.init=construction`: the proof's sum of products, fitted to a run's target."""

import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from uat_jax.analysis import SumOfProducts, compile_products, fit_products
from uat_jax.analysis.construction import require_room
from uat_jax.errors import ArgumentError

from ..errors import InputError, RunError
from ..settings.config import Config
from ..system.compilation import jit
from .learner import Learner
from .problem import CONSTRUCTION, Example, Problem, ask, stream

if TYPE_CHECKING:
    from ..jobs.plan import Job

_QUERIES = 4  # per context: other contexts tell a fit more than other queries do


def check(config: Config, problem: Problem, learner: Learner) -> None:
    model: Any = learner.model(learner.shapes)
    try:
        require_room(model, problem.d, problem.d_out, config.model.get("depth", 1))
    except ArgumentError as error:
        remedy = "Set baselines=[]" if config.model["name"] in config.baselines else "Change it"
        raise InputError(
            f"model={config.model['name']}: {error} {remedy}, or set train.init=random."
        ) from error


def write_into(model: Any, job: "Job") -> None:
    compile_products(products(job), scale=job.config.construction.scale, model=model)


def products(job: "Job") -> SumOfProducts:
    """The best of several fits, with one factor for each of the model's layers."""
    config, problem, settings = job.config, job.problem, job.config.construction
    depth = config.model["depth"]
    factors = max(t for t in range(1, settings.factors + 1) if depth % t == 0)
    fit_key, data_key = jax.random.split(stream(config.seed, CONSTRUCTION))

    def draw(key: jax.Array) -> Example:
        def one(keys: jax.Array) -> Example:
            mu = problem.sampler(keys[0], config.train.tokens)
            example = ask(problem.target, mu, keys[1], config.queries, _QUERIES)
            if example.x is not None:
                return example
            atoms = jnp.arange(mu.n) if example.atoms is None else example.atoms
            t = None if mu.times is None else mu.times[atoms]
            return example._replace(x=mu.points[atoms], t=t)

        return jax.vmap(one)(jax.random.split(key, (settings.contexts, 2)))

    def fit() -> SumOfProducts:
        e, fits = job.shared.once(lambda: jit(draw), "draw", *data)(data_key), []
        for key in jax.random.split(fit_key, settings.starts):
            start = SumOfProducts.random(key, problem.d, problem.d_out, depth // factors, factors)
            fits.append(fit_products(start, e.mu, e.x, e.t, e.y, e.share, settings.steps))
        if not (finite := [fit for fit in fits if math.isfinite(fit[1])]):
            raise RunError("no sum of products has a finite error. Check the target's scale.")
        return min(finite, key=lambda fit: float(fit[1]))[0]

    data = id(problem), config.train.tokens, config.queries, settings.contexts
    return job.shared.once(fit, "products", *data, config.seed, depth, settings)
