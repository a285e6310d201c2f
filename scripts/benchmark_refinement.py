"""A Gauss–Newton step beside its matrix products, and the time to an error beside other solvers.

    .venv/bin/pip install torch optimistix
    taskset -c 0 .venv/bin/python scripts/benchmark_refinement.py [step] [solvers]

`step` times a step of masked models of depth 4. Its floor is the time that the arithmetic of all
its matrix products would take at the speed of one large product.

`solvers` fits causal `standardize` at depth 4, with 8 tokens, from one set of `spread` weights. A
time is that to the first iterate whose relative RMSE on unseen contexts is below the error, without
compilation and validation. Each solver has `--seconds`. Ours draws its own batches, on the clock.
Adam gets fresh batches for free, and its rate falls to 0 over the time. The other two get float64
and fixed contexts: 256 for Levenberg–Marquardt, and 512 for L-BFGS.
"""

import argparse
import itertools
import math
import time
from collections.abc import Callable, Generator, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.extend.core import jaxprs_in_params
from jax.flatten_util import ravel_pytree

from experiments.jobs.job import Job
from experiments.jobs.plan import plan
from experiments.settings import sweep
from experiments.system.compilation import one_blas_thread
from experiments.training.refinement import batches_for, layout_for, stepper_for
from uat_jax.arrays import jit
from uat_jax.functional import arrays_of
from uat_jax.maps import Example
from uat_jax.refinement import schedule, spread
from uat_jax.refinement.gauss_newton import in_float64, linearize
from uat_jax.refinement.refiner import Refiner
from uat_jax.refinement.stepper import Move, at_rest

ERRORS = 1e-2, 1e-3, 1e-4
KEY = jax.random.key(0)
# After some work: the seconds that it took, and the error then.
Trace = Generator[tuple[float, float], None, None]


def job_for(*overrides: str) -> Job:
    fixed = "+exp=causal", "model.depth=4", "seed=0", "baselines=[]", "refine.domain_share=0"
    return plan(sweep.expand([*fixed, "train.tokens=8", *overrides]))[0]


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start, result


def fastest(function: Callable[..., Any], *arguments: Any) -> float:
    return min(timed(function, *arguments)[0] for _ in range(5))


def products(jaxpr: Any, branch: int) -> Iterator[Any]:
    """The matrix products of a step. Of a nested conditional, only those that most steps take."""
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            yield equation
        elif equation.primitive.name == "cond":
            yield from products(equation.params["branches"][branch].jaxpr, 0)
        else:
            for inner in jaxprs_in_params(equation.params):
                yield from products(inner, branch)


def peak_seconds(equation: Any, seconds_per_product: dict[str, float]) -> float:
    left, (summed, _) = equation.invars[0].aval, equation.params["dimension_numbers"][0]
    count = equation.outvars[0].aval.size * math.prod(left.shape[axis] for axis in summed)
    return count * seconds_per_product[left.dtype.name]


def step_table() -> None:
    print("| target | parameters | pace | step: ms | floor: ms | ratio |")
    print("|---" * 6 + "|")
    with jax.enable_x64(True):
        squares = {name: jnp.ones((1024, 1024), name) for name in ("float32", "float64")}
        rates = {name: fastest(jit(jnp.matmul), a, a) / 1024**3 for name, a in squares.items()}
    for target in ("standardize", "whiten"):
        job, method = job_for(f"target={target}"), schedule.method(is_float64=False)
        stepper, layout = stepper_for(job.learner), layout_for(job.config, job.problem, job.learner)
        batches = batches_for(job.problem, layout, "atoms").draw(KEY, 0, None, False)[0]
        state = at_rest(stepper.position(arrays_of(start_of(job))))
        for pace in (schedule.BOLD, schedule.FINE):
            is_bold = pace in method.preconditioned
            move = Move(state, batches, method.paces[pace], is_bold, 0, layout.steps, 1000)
            step = fastest(stepper.advance, [move]) / layout.steps
            with jax.enable_x64(True):
                found = products(stepper.scan.trace(move).jaxpr.jaxpr, is_bold)
            floor = sum(peak_seconds(equation, rates) for equation in found)
            cells = f"{1e3 * floor:.2f} | {step / floor:.1f}"
            sizes = f"`{target}` | {job.learner.parameters:,}"
            print(f"| {sizes} | `{pace}` | {1e3 * step:.2f} | {cells} |", flush=True)


def start_of(job: Job) -> Any:
    return spread(job.learner.untrained(0), nnx.Rngs(1))


def contexts(job: Job, first: int, count: int) -> Example:
    """`count` training batches, as one."""
    batches = job.problem.batches(job.config, first, count)
    return jax.tree.map(lambda leaf: np.concatenate(np.asarray(leaf)), batches)


def rel_rmse(answers: Any, examples: Example) -> float:
    squares = (examples.share * examples.errors(guess) ** 2 for guess in (answers, 0 * examples.y))
    errors, sizes = map(np.sum, squares)
    return math.sqrt(errors / sizes)


def ours(job: Job, unseen: Example) -> Trace:
    refiner = Refiner(
        stepper_for(job.learner),
        batches_for(job.problem, layout_for(job.config, job.problem, job.learner), "atoms"),
        ["0"],
        2000,
        key=KEY,
        method=schedule.method(is_float64=False),
        predict=job.learner.predict,
        validation=unseen,
    )
    progress = refiner.init([arrays_of(start_of(job))])
    refiner.step(progress)
    while not refiner.is_finished(progress):
        seconds, progress = timed(refiner.step, progress)
        yield seconds, progress.least().min()


def levenberg_marquardt(job: Job, unseen: Example) -> Trace:
    import equinox
    import lineax
    import optimistix

    def of_context(params: Any, example: Example) -> Any:
        errors = example.answer(job.learner.model(params)) - example.y
        return jnp.sqrt(example.share)[:, None] * errors

    # Its own Jacobian would take all contexts through the model for each parameter.
    @jax.custom_jvp
    def residuals(position: Any) -> Any:
        return jax.vmap(partial(of_context, unravel(position)))(batch).ravel()

    @residuals.defjvp
    def by_context(primals: Any, tangents: Any) -> Any:
        r, jacobian = linearize(of_context, unravel(primals[0]), batch)
        return r.ravel(), jacobian @ tangents[0]

    def problem(position: Any, _: None) -> Any:
        return residuals(position), None

    solver = optimistix.LevenbergMarquardt(
        1e-14, 1e-14, linear_solver=lineax.Normal(lineax.Cholesky())
    )
    batch, params = contexts(job, 0, 8), arrays_of(start_of(job))
    with jax.enable_x64(True):
        batch, (position, unravel) = in_float64(batch), ravel_pytree(in_float64(params))
        shapes, tags = jax.eval_shape(problem, position, None), frozenset()
        state = solver.init(problem, position, None, {}, *shapes, tags)
        step = equinox.filter_jit(
            lambda y, state: solver.step(problem, y, None, {}, state, tags)[:2]
        )
        step(*step(position, state))
        while True:
            seconds, (position, state) = timed(step, position, state)
            answers = job.learner.predict(unravel(position), in_float64(unseen))
            yield seconds, rel_rmse(answers, unseen)


def pytorch(job: Job, unseen: Example, name: str, most_seconds: float) -> Trace:
    import torch
    from benchmark_training import TorchTransformer, as_tensors

    torch.set_num_threads(1)
    dtype = torch.float32 if name == "Adam" else torch.float64
    model, spent = TorchTransformer(start_of(job)).to(dtype), 0.0
    optimizer: Any = torch.optim.Adam(model.parameters(), betas=(0.9, 0.99), fused=True)
    if name != "Adam":
        tolerances = {"tolerance_grad": 0, "tolerance_change": 0}
        optimizer = torch.optim.LBFGS(
            model.parameters(), max_iter=100, line_search_fn="strong_wolfe", **tolerances
        )

    def tensors(examples: Example) -> list[Any]:
        return [tensor.to(dtype) for tensor in as_tensors(examples)]

    def loss(x: Any, bias: Any, y: Any, share: Any) -> Any:
        optimizer.zero_grad()
        value = (share * ((model(x, bias) - y) ** 2).sum(-1)).sum(-1).mean().sqrt()
        value.backward()
        return value

    def adam_steps(first: int, batches: list[Any]) -> None:
        for i in range(100):
            optimizer.param_groups[0]["lr"] = 1e-2 * min(
                (first + i) / 200, 1 - spent / most_seconds
            )
            loss(*map(itemgetter(i), batches))
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()

    fixed = tensors(contexts(job, 0, 16))
    for first in itertools.count(0, 100):
        if name == "Adam":
            seconds = timed(
                adam_steps, first, tensors(job.problem.batches(job.config, first, 100))
            )[0]
        else:
            seconds = timed(lambda: float(optimizer.step(partial(loss, *fixed)).detach()))[0]
        spent += seconds
        with torch.no_grad():
            error = rel_rmse(model(*tensors(unseen)[:2]).numpy(), unseen)
        yield seconds, error


def solver_table(most_seconds: float) -> None:
    job = job_for("refine.first_order=true")
    unseen = contexts(job, 10**6, 16)
    solvers = {
        "uat-jax": ours(job, unseen),
        "optimistix, Levenberg–Marquardt": levenberg_marquardt(job, unseen),
        "PyTorch, Adam": pytorch(job, unseen, "Adam", most_seconds),
        "PyTorch, L-BFGS": pytorch(job, unseen, "L-BFGS", most_seconds),
    }
    print(f"| solver | s to {' | '.join(f'{e:.0e}' for e in ERRORS)} | least error | in s |")
    print("|---" * (3 + len(ERRORS)) + "|")
    for name, trace in solvers.items():
        total, least, reached = 0.0, math.inf, {}
        for seconds, error in trace:
            total, least = total + seconds, min(least, error)
            reached = {e: f"{total:.1f}" for e in ERRORS if error < e} | reached
            if total > most_seconds:
                break
        trace.close()
        cells = " | ".join(reached.get(error, "not reached") for error in ERRORS)
        print(f"| {name} | {cells} | {least:.1e} | {total:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=["step", "solvers"])
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    with one_blas_thread():
        if "step" in options.tables:
            step_table()
        if "solvers" in options.tables:
            solver_table(options.seconds)


if __name__ == "__main__":
    main()
