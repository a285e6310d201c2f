"""What is tried before training, so that a mistake costs seconds and not a sweep."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from uat_jax import Measure, law_violations
from uat_jax.capabilities import capabilities
from uat_jax.laws import LAWS

from ..errors import InputError, describe, warn
from ..settings.config import Config
from ..system import files, machine
from ..training import constructed, processes
from ..training.evaluate import (
    context_count,
    contexts_at_once,
    eval_sets,
    query_count,
    require_valid,
    sizes,
)
from ..training.first_order import steps_per_scan
from ..training.learner import Learner
from ..training.problem import Problem, ask, numerics
from ..training.refinement import layout_for, step_bytes
from . import suitability
from .job import Job

_MODEL_SIZES = "the model's depth, width or MLP size"
_CURVE_ROW_BYTES, _LARGEST_TRIAL = 50, 2**26
_UNLEARNABLE = {
    "order": "depends on the order of the atoms",
    "padding": "depends on atoms of weight 0, or on the number of atoms",
    "splitting": "changes when an atom is split in two",
    "scale": "depends on the total weight",
    "queries": "lets one query depend on another",
    "atoms": "answers differently at the context's own atoms",
    "future": "looks at tokens later than the query",
    "clock": "reads the values of the times",
}


def preflight(jobs: Sequence[Job], here: bool = True) -> None:
    """Raises an InputError for whatever would stop one of the jobs, the quick checks first.

    Unless they are to run `here`, it leaves out what depends on the devices or needs them.
    """
    check_settings(jobs, here)
    check_data(jobs, here)


def check_settings(jobs: Sequence[Job], here: bool = True, shares_batches: bool = True) -> int:
    """The checks that compute nothing. Returns the most bytes that a job needs `here`.

    `shares_batches` says whether a run may spread each batch over the devices.
    """
    if jobs:  # Evaluating needs it, and a broken one must cost no training.
        import uat_jax.transport.exact  # noqa: F401
    for job in jobs:
        with numerics(job.config):
            check_start(job.config, job.problem, job.learner)
            if job.parts.origin:
                job.parts.origin.check(job.settings, job.problem)
            job.study.check(job)
        if (name := job.config.target["name"]) not in job.config.study.get("targets", [name]):
            study, targets = (
                job.config.study["name"],
                " or target=".join(job.config.study["targets"]),
            )
            raise InputError(f"study={study} needs target={targets}. Or set study=lp_error.")
    for job in _one_each(jobs, lambda j: (j.config.folder, j.learner)):
        check_disk(job.config, job.learner)

    local = jobs if here else []
    for job in _one_each(
        local, lambda j: (j.config.train.batch_size, processes.device_count(j.config))
    ):
        used, size = processes.device_count(job.config), job.config.train.batch_size
        if shares_batches and size % jax.device_count():
            warn(f"train.batch_size={size} divides among {used} of {jax.device_count()} devices.")
    needed = [0]
    for job in _one_each(
        local, lambda j: (j.learner, j.config.train, j.config.eval, j.config.refine)
    ):
        with numerics(job.config):
            config = _per_device(job.config) if shares_batches else job.config
            needed.append(check_memory(config, job.problem, job.learner))
    return max(needed)


def _check_module(config: Config, problem: Problem, learner: Learner) -> None:
    """Tries the user's whole model in both of its modes, and against the laws."""
    name, breaks = config.model["module"], capabilities(learner.network).breaks
    batch, params = problem.trial_batch(8, config.train.tokens, config.queries), learner.perturbed()
    jax.eval_shape(partial(learner.step, learner.optimizer), learner.start(params), batch)
    if "order" in breaks:  # It may take no other length, and no free query.
        return
    mu = _most_spread(batch.mu)
    with jax.default_matmul_precision("highest"):
        gaps = law_violations(learner.model(params), mu, gradients=False)
    for law in gaps.keys() - {*breaks, *["clock"] * config.append_time}:
        if gaps[law] > 1e-3:
            warn(
                f"with random weights, {name} {_UNLEARNABLE[law]}, unlike a transformer. If that "
                f"is meant, put {law!r} in its attribute breaks."
            )


def check_masking(jobs: Sequence[Job]) -> None:
    """Also for finished jobs, since an earlier release trained models that ignore the mask."""
    for job in jobs:
        with numerics(job.config):
            if job.trains and "model" in job.parts.code:
                suitability.check_mask(job.config, job.problem, job.learner)


def check_data(jobs: Sequence[Job], here: bool = True) -> None:
    """The checks that draw contexts and call the target."""
    for job in _one_each(jobs, lambda j: (j.problem, j.config.train, j.config.queries)):
        with numerics(job.config):
            check_examples(job.config if here else _small(job.config), job.problem)
    for job in _one_each([j for j in jobs if j.config.model.get("module")], lambda j: j.learner):
        with numerics(job.config):
            _check_module(job.config, job.problem, job.learner)
    for job in jobs if here else []:
        with numerics(job.config):
            job.eval_sets  # noqa: B018  Setting them checks the target at every size.


def _per_device(config: Config) -> Config:
    return _with_batch(config, config.train.batch_size // processes.device_count(config))


def _small(config: Config) -> Config:
    """A login node may have little memory, and a few contexts show most mistakes."""
    return _with_batch(config, min(config.train.batch_size, 8))


def _with_batch(config: Config, size: int) -> Config:
    return config.model_copy(update={"train": config.train.model_copy(update={"batch_size": size})})


def _one_each(jobs: Sequence[Job], key: Callable[[Job], Hashable]) -> list[Job]:
    return list({key(job): job for job in jobs}.values())


def check_device(config: Config) -> None:
    try:
        backend = jax.default_backend()
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"JAX found no device; check JAX_PLATFORMS. {describe(error)}") from error
    if config.accelerator not in ("any", backend):
        raise InputError(
            f"accelerator={config.accelerator}, but JAX runs on the {backend}. Install the extra "
            "cuda or tpu and check the driver, or set accelerator=any."
        )


def check_disk(config: Config, learner: Learner) -> None:
    """Writes a file about as large as the run's largest, so that no training is lost to a limit."""
    largest = max(_state_bytes(learner), _CURVE_ROW_BYTES * config.train.steps)
    files.require_writable(config.folder / "runs", min(largest, _LARGEST_TRIAL))


def check_start(config: Config, problem: Problem, learner: Learner) -> None:
    if config.x64 and "tpu" in (config.accelerator, jax.default_backend()):
        raise InputError("A TPU has no float64. Set x64=false, or run these on a CPU or a GPU.")
    suitability.check(config, problem, learner)
    if config.train.parts > 1 and "padding" in capabilities(learner.network).breaks:
        raise InputError(
            f"train.parts drops padding, which model={config.model['name']} does not allow. "
            "Set train.parts=1."
        )
    if config.train.parts > 1 and learner.functional.has_state:
        raise InputError("A model with dropout or buffers takes whole batches. Set train.parts=1.")
    if config.train.is_written:
        constructed.check(config, problem, learner)
    if config.refines:
        layout_for(config, problem, learner)


def check_judging(config: Config, problem: Problem, learner: Learner) -> None:
    """What an evaluation without training needs."""
    suitability.check(config, problem, learner)
    _check_evaluation_memory(config, problem, learner)
    eval_sets(config, problem)  # Setting them checks the target at every size.


def check_memory(config: Config, problem: Problem, learner: Learner) -> int:
    """Refuses a run that would not fit, and returns the most bytes that it needs at once."""
    machine.require_memory(
        _state_bytes(learner), "The model with its optimizer", f"{_MODEL_SIZES}, or data.dim"
    )
    keys = f"train.tokens, train.batch_size, data.dim, or {_MODEL_SIZES}"
    drawing = machine.peak_bytes(lambda: problem.traceable_batches(config, steps_per_scan(config)))
    machine.require_memory(drawing, "Training", keys)
    needed = training = training_bytes(config, problem, learner)
    machine.require_memory(training, "Training", keys)

    if config.refines:
        tokens = layout_for(config, problem, learner).tokens
        # The second term is one context's activations in float64.
        needed = step_bytes(config, learner) + (
            2 * training * tokens // (config.train.tokens * config.train.batch_size)
        )
        machine.require_memory(
            needed, "Refinement", f"refine.batch_size, refine.tokens, {_MODEL_SIZES}"
        )
    return max(drawing, training, needed, _check_evaluation_memory(config, problem, learner))


def _state_bytes(learner: Learner) -> int:
    # The gradient, two moments, SOAP's bases and a copy of each.
    return 10 * machine.nbytes(learner.shapes)


def training_bytes(config: Config, problem: Problem, learner: Learner) -> int:
    """Those of one first-order step."""
    batch = problem.batch_shapes(config)
    gradient = jax.grad(learner.loss, has_aux=True, allow_int=True)
    return _state_bytes(learner) + machine.peak_bytes(gradient, learner.shapes, batch)


def _check_evaluation_memory(config: Config, problem: Problem, learner: Learner) -> int:
    n = max(sizes(config, problem))
    m = query_count(config.eval, problem.target, n)
    count = contexts_at_once(n, context_count(config.eval, problem, n))

    def answer(params: Any, mu: Measure) -> jax.Array:
        example = ask(problem.target, mu, jax.random.key(0), config.eval.queries, m)
        return example.answer(learner.model(params)) - example.y

    drawn = jax.eval_shape(lambda: problem.sampler(jax.random.key(0), config.train.tokens))
    mu = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((n, *leaf.shape[1:]), leaf.dtype), drawn)
    needed = count * machine.peak_bytes(answer, learner.shapes, mu)
    machine.require_memory(needed, f"Evaluating {n:,} tokens", f"eval.sizes, {_MODEL_SIZES}")
    tokens = sum(n * context_count(config.eval, problem, n) for n in sizes(config, problem))
    stored = 16 * tokens * (problem.d + problem.d_out)
    machine.require_memory(stored, "Evaluation", "eval.tokens")
    return needed + stored


def _most_spread(contexts: Any) -> Measure:
    """The context that shows a broken law best."""
    spread = np.ptp(contexts.points, axis=1).sum(-1) * (contexts.weights > 0).sum(-1)
    return jax.tree.map(lambda leaf: leaf[spread.argmax()], contexts)


def check_examples(config: Config, problem: Problem) -> None:
    """Tries the first batches, and warns of what in the user's functions cannot be learned."""
    batches = problem.batches(config, 0, steps_per_scan(config))
    require_valid(batches, "training context", problem.labelled)
    if not np.any(batches.y):
        raise InputError(
            "The target is 0 on every training context, so no error is relative to it."
        )

    suitability.warn_of_losses(config, problem)
    suitability.check_leaks(config, problem, batches)
    contexts: Any = jax.tree.map(lambda leaf: np.asarray(leaf[0]), batches.mu)
    reach = np.abs(contexts.points[contexts.weights > 0]).max(initial=0)
    functions = problem.user_functions
    if "data" in functions and reach > 1 and not problem.labelled:
        warn(
            f"{functions['data'].name} gives coordinates up to {reach:.3g}, outside Ω = "
            "[-1, 1]^d. They are used as they are, but queries=domain covers only Ω."
        )
    if "target" in functions:
        mu = _most_spread(contexts)
        for law, gap in law_violations(problem.target, mu, gradients=False).items():
            if gap > 1e-3:
                size = "to NaN" if math.isinf(gap) else f"by {gap:.1%}"
                warn(
                    f"{functions['target'].name} {_UNLEARNABLE[law]} (its output changed "
                    f"{size}). No transformer can learn that: for each of them, {LAWS[law]}."
                )
