"""Gauss–Newton on an in-context map."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax.tree_util import Partial
from jaxtyping import PRNGKeyArray

from ..arrays import default_float, jit, require_positive
from ..contexts import Sampler
from ..errors import ArgumentError
from ..maps import Example, InContextMap, at_all_atoms
from . import schedule
from .batches import Batches, Layout
from .gauss_newton import Pace, in_float64
from .refiner import Refiner
from .stepper import Stepper

Model = TypeVar("Model", bound=nnx.Module)


def refine(
    model: Model,
    target: InContextMap,
    sample: Sampler,
    *,
    key: PRNGKeyArray,
    n: int = 8,
    steps: int = 2000,
    batch_size: int = 128,
    pace: Pace | None = None,
    starts: Sequence[Model] = (),
    domain_share: float = 0,
    domain_below: float | None = None,
    compiled: bool = False,
) -> Model:
    """A copy of the model, fitted to the target by Gauss–Newton steps, as the runner does it.

    Each step fits the atoms of `batch_size` new contexts, by their masses. The result is
    the iterate with the least error on other contexts, which may be the model as it came.

    Args:
        model: An in-context map that is an NNX module. Its `nnx.Param`s are fitted.
        target: The in-context map to fit.
        sample: Draws a context, as `sample(key, n)`.
        key: Fixes the contexts.
        n: The atoms of a context. A step's cost grows with it.
        steps: Those of all the starts and legs together. It ends sooner if it has converged.
        batch_size: The contexts of a step.
        pace: How boldly to step. By default, the error so far chooses the pace of each leg.
        starts: Other models of the same kind and size, which compete with `model` at first.
        domain_share: The share of a batch that is drawn from all of Ω, and near the model's worst
            contexts, in place of the sampler's. It keeps the worst error low.
        domain_below: If given, the `domain_share` waits for a relative error below this, since it
            holds a rough model back.
        compiled: Whether the model's weights are compiled, as by `analysis.compile_kernel`. Each is
            then damped by its own effect. With a `domain_share`, the best iterate must also lower
            the worst error that a search finds.

    Returns:
        The refined model. Under `jax.enable_x64` its parameters are in float64.

    Example:
        >>> import jax
        >>> from flax import nnx
        >>> from uat_jax import Measure, MeasureTransformer, contexts, refine, targets
        >>> with jax.enable_x64(True):
        ...     model = MeasureTransformer(1, 1, depth=1, mlp_dim=4, rngs=nnx.Rngs(0))
        ...     center, sample = targets.Center(), contexts.Generated()
        ...     model = refine(model, center, sample, key=jax.random.key(0), n=4, steps=300)
        ...     print(jax.jit(model)(Measure([[-0.5], [0.25]])).round(3).tolist())
        [[-0.375], [0.375]]
    """
    require_positive(n=n, steps=steps, batch_size=batch_size)
    if not 0 <= domain_share < 1:
        raise ArgumentError(f"domain_share must lie in [0, 1), got {domain_share}.")
    model = nnx.clone(model)
    model.eval()  # Dropout is off.
    graph, params, *rest = nnx.split(model, nnx.Param, ...)
    others = [nnx.state(start, nnx.Param) for start in starts]
    if any(jax.tree.map(jnp.shape, other) != jax.tree.map(jnp.shape, params) for other in others):
        raise ArgumentError("Each of the starts must be of the model's kind and size.")
    is_float64 = default_float() == jnp.float64
    params = in_float64(params) if is_float64 else params

    def merged(params: Any) -> Any:
        return nnx.merge(graph, params, *rest, copy=True)

    def predict(params: Any, batch: Example) -> jax.Array:
        return jax.vmap(lambda example: example.answer(merged(params)))(batch)

    fitting_key, validation_key = jax.random.split(key)
    validation_keys = jax.random.split(validation_key, schedule.VALIDATION_CONTEXTS)
    validation = jit(jax.vmap(lambda key: at_all_atoms(target, sample(key, n))))(validation_keys)
    d, masked = validation.mu.d, validation.mu.times is not None
    layout = Layout.of(batch_size, n, domain_share)
    method = schedule.method(is_float64, compiled)
    refiner = Refiner(
        Stepper(merged, params),
        Batches(target, Partial(lambda key, n: sample(key, n)), d, masked, layout),
        [schedule.TRAINED, *map(str, range(len(others)))],
        steps,
        key=fitting_key,
        method=schedule.Method(dict.fromkeys(method.paces, pace)) if pace else method,
        predict=jit(predict),
        validation=jax.device_get(validation),
        domain_below=domain_below,
        guards_worst_error=compiled,
    )
    progress = refiner.init([params, *others])
    while not refiner.is_finished(progress):
        progress = refiner.step(progress)
    return merged(jax.tree.map(jnp.asarray, refiner.best(progress)))
