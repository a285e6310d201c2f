"""A model, its loss and its optimizer, as compiled functions of the parameters."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Float, UInt32

from uat_jax import InContextMap, Measure, WithTime
from uat_jax.arrays import default_float, einsum, jit
from uat_jax.estimators import Classifier, Estimator
from uat_jax.functional import Functional, arrays_of
from uat_jax.labels import WithoutQueryLabel
from uat_jax.packing import Packing, Stacks
from uat_jax.transport.loss import squared_w2

from ..errors import InputError
from ..settings.components import Component, builder
from ..settings.config import Config
from ..system.caching import cached
from ..user.function import UserCode, UserFunction
from .problem import DROPOUT, INIT, Example, Problem, numerics, stream

# Each length is compiled on its own, so more of them save steps' time and cost the compiler's.
_LENGTHS = 5
Outputs = Float[Array, "m d_out"]
Weights = Float[Array, " m"]
# The loss of one context. Its weights sum to 1, and at a weight of 0 both outputs are 0.
ContextLoss = Callable[[Outputs, Outputs, Weights], Float[Array, ""]]


def model_builder(
    model: Component,
    append_time: bool,
    d: int,
    d_out: int,
    saved_code: Path | None = None,
    code: UserCode | None = None,
) -> Callable[[nnx.Rngs], nnx.Module]:
    """What makes the untrained model. `saved_code` and `code` are as in `components.builder`."""
    make = builder("model", model, saved_code, code)

    def untimed(rngs: nnx.Rngs) -> nnx.Module:
        return make(d=d, d_out=d_out, rngs=rngs)

    def timed(rngs: nnx.Rngs) -> nnx.Module:
        network = make(d=d + 1, d_out=d_out, rngs=rngs)
        # An estimator would take the time for the label.
        return untimed(rngs) if isinstance(network, Estimator) else WithTime(network)

    return timed if append_time else untimed


class Recipe(NamedTuple):
    """All that a learner depends on, beside its problem.

    Attributes:
        loss: `train.loss`.
        power: The p of the loss (mean ‖model − target‖^p)^{1/p}. It is 2 for the root of the mean
            of W₂², and 1 for the mean of the user's loss.
        code: The user's, by group, as it was read to name the run.
    """

    model: Component
    optimizer: Component
    steps: int
    parts: int
    append_time: bool
    hides_label: bool
    loss: str
    power: float
    code: dict[str, UserCode]


class State(NamedTuple):
    """Only a model with `Functional.has_state` has a `key`, which seeds the next step."""

    stacks: Stacks
    optimizer: optax.OptState
    buffers: list[Array]
    key: UInt32[Array, " words"] | None


class Learner:
    """A model and an optimizer, compiled once for all the seeds."""

    def __init__(self, problem: Problem, recipe: Recipe) -> None:
        make_optimizer = builder("optimizer", recipe.optimizer, code=recipe.code.get("optimizer"))
        self.optimizer = optimizer = make_optimizer(steps=recipe.steps)
        sizes, code = (problem.d, problem.d_out), recipe.code.get("model")
        make = model_builder(recipe.model, recipe.append_time, *sizes, code=code)
        self._problem, self._recipe = problem, recipe
        self._power, self._parts = recipe.power, recipe.parts
        self._context_loss = _context_loss(recipe)

        @jit
        def start(params: Any, seed: int = 0) -> State:
            weights, buffers = functional.split(params)
            key = jax.random.key_data(stream(seed, DROPOUT)) if functional.has_state else None
            stacks = packing.pack(weights)
            return State(stacks, optimizer.init(stacks), buffers, key)

        step = partial(self.step, optimizer)

        def skip(state: State, _: Example) -> tuple[State, Float[Array, "2"]]:
            return state, jnp.zeros(2)

        def advance(state: State, batches: Example, count: Array) -> tuple[State, Array]:
            # A shorter last scan would be compiled again, so it skips steps instead.
            return jax.lax.scan(
                lambda state, item: jax.lax.cond(item[0] < count, step, skip, state, item[1]),
                state,
                (jnp.arange(len(batches.y)), batches),
            )

        self.make = make
        self.untrained = lambda seed: make(nnx.Rngs(stream(seed, INIT)))
        # Runs of a user's mixer or `_target_` have always trained every other kind of variable.
        buffers = nnx.Not(nnx.Param) if recipe.model.get("module") else nnx.BatchStat
        self.functional = functional = Functional(lambda: self.untrained(0), buffers)
        self.shapes, weights = functional.shapes, functional.split(functional.shapes)[0]
        self.parameters = sum(leaf.size for leaf in weights)
        self._packing = packing = Packing(weights)
        self.start = start
        self.params = jit(
            lambda state: functional.join(packing.unpack(state.stacks), state.buffers)
        )
        self.advance = jit(advance)
        self.predict = jit(self._predict)
        self.mean_loss = jit(self._mean_loss)
        self._apply = lambda params, *arguments: self.model(params)(*arguments)

    def model(self, params: Any) -> InContextMap:
        return self.as_asked(self.module(params))

    def as_asked(self, module: Any) -> InContextMap:
        if self._problem.classes and isinstance(module, Estimator):
            return Classifier(module)
        return WithoutQueryLabel(module) if self._recipe.hides_label else module

    def module(self, params: Any) -> Any:
        """The model as its weights are stored, which sees all of a query."""
        return self.functional.module(params)

    def perturbed(self) -> Any:
        """Fixed random weights to try the model with. Some initial ones are 0, and hide a part."""
        rng = np.random.default_rng(0)

        def moved(leaf: Array) -> Array:
            if not jnp.issubdtype(leaf.dtype, jnp.floating):
                return leaf
            noise = rng.normal(size=leaf.shape) / max([1, *leaf.shape]) ** 0.5
            return jnp.asarray(np.asarray(leaf) + noise / 2, leaf.dtype)

        weights, buffers = self.functional.split(arrays_of(self.untrained(0)))
        return self.functional.join(list(map(moved, weights)), buffers)

    @cached_property
    def network(self) -> Any:
        """The model with shapes in place of its weights, and without the wrapper that appends t."""
        model = self.module(self.shapes)
        return model.f if isinstance(model, WithTime) else model

    @property
    def with_rmse(self) -> "Learner":
        """The learner that differs from this one only in having the RMSE as its loss."""
        code = {group: files for group, files in self._recipe.code.items() if group != "loss"}
        return cached(Learner)(
            self._problem, self._recipe._replace(loss="rmse", power=2, code=code)
        )

    @cached
    def compiled(self, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        """`function(module, inputs)` as a compiled function of the parameters and the inputs."""
        return jit(lambda params, inputs: function(self.module(params), inputs))

    def argument(self, params: Any) -> Partial:
        """The model as an argument of a jitted function, which all its parameters then share."""
        return Partial(self._apply, params)

    def loss(self, params: Any, batch: Example) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """The loss and the RMSE. Our losses are norms, so their gradients do not fade."""
        return self._loss(self._predict(params, batch), batch)

    def _loss(
        self, predictions: Float[Array, "batch m d_out"], batch: Example
    ) -> tuple[Float[Array, ""], Float[Array, ""]]:
        errors = (jax.nn.softmax(predictions) if self._problem.classes else predictions) - batch.y
        if self._context_loss is None:
            return _norm(errors, batch, self._power), _norm(errors, batch, 2)
        predictions = jnp.where(batch.share[..., None] > 0, predictions, 0)
        mean = jax.vmap(self._context_loss)(predictions, batch.y, batch.share).mean()
        return mean if self._power == 1 else jnp.sqrt(mean + 1e-30), _norm(errors, batch, 2)

    def step(
        self, optimizer: optax.GradientTransformation, state: State, batch: Example
    ) -> tuple[State, Float[Array, "2"]]:
        """The next state, then the batch's RMSE before the update and the RMS of its targets."""
        if state.key is None:
            gradient, error = self.gradient(state.stacks, batch)
        else:
            differentiate = jax.grad(self._training_loss, has_aux=True)
            gradient, (error, state) = differentiate(state.stacks, state, batch)
        updates, optimizer_state = optimizer.update(gradient, state.optimizer, state.stacks)
        state = State(optax.apply_updates(state.stacks, updates), optimizer_state, *state[2:])
        return state, jnp.stack([error, _norm(batch.y, batch, 2)]).astype(default_float())

    def _training_loss(
        self, stacks: Stacks, state: State, batch: Example
    ) -> tuple[Float[Array, ""], tuple[Float[Array, ""], State]]:
        """The loss with dropout on, then the RMSE and the state with its next buffers and key."""
        key, next_key = jax.random.split(jax.random.wrap_key_data(jnp.asarray(state.key)))
        params = self.functional.join(self._packing.unpack(stacks), state.buffers)
        predictions, buffers = self.functional.train(params, key, batch, self.as_asked)
        loss, error = self._loss(predictions, batch)
        return loss, (error, state._replace(buffers=buffers, key=jax.random.key_data(next_key)))

    def gradient(self, stacks: Stacks, batch: Example) -> tuple[Stacks, Float[Array, ""]]:
        """The loss's gradient, and the RMSE. `train.parts` changes them by rounding alone."""

        def loss(stacks: Stacks, batch: Example) -> tuple[Float[Array, ""], Float[Array, ""]]:
            return self.loss(self.functional.join(self._packing.unpack(stacks), []), batch)

        if self._parts == 1:
            return jax.grad(loss, has_aux=True)(stacks, batch)
        of_part = partial(jax.value_and_grad(loss, has_aux=True), stacks)
        (losses, errors), gradients = by_size(of_part, batch, self._parts)
        # The batch's loss is the p-norm of its parts' losses, so the chain rule weighs them.
        p, ratios = self._power, losses / losses.max()
        shares = (ratios / (ratios**p).mean() ** (1 / p)) ** (p - 1) / self._parts
        if p == 1:  # The user's loss may be 0 or negative.
            shares = jnp.full(self._parts, 1 / self._parts)
        gradient = [einsum("b,bsij->sij", shares.astype(g.dtype), g) for g in gradients]
        return gradient, jnp.sqrt((errors**2).mean())

    def _mean_loss(self, params: Any, batches: Example) -> Float[Array, ""]:
        return jax.lax.map(lambda batch: self.loss(params, batch)[0], batches).mean()

    def _predict(self, params: Any, batch: Example) -> Float[Array, "batch m d_out"]:
        return jax.vmap(lambda example: example.answer(self.model(params)))(batch)


def learner_for(config: Config, problem: Problem, code: Mapping[str, UserCode]) -> Learner:
    """The learner of a run, which is that of every run with the same problem and recipe."""
    train = config.train
    power = 2 if train.loss in ("rmse", "w2") else 1
    recipe = Recipe(
        model=config.model,
        optimizer=config.optimizer,
        steps=max(1, train.steps),  # A schedule needs one.
        parts=train.parts,
        append_time=config.append_time,
        hides_label=config.hides_label,
        loss=train.loss,
        power=config.adversary.power if train.adversarial else power,
        code={group: code[group] for group in ("model", "optimizer", "loss") if group in code},
    )
    with numerics(config):
        return cached(Learner)(problem, recipe)


def _context_loss(recipe: Recipe) -> ContextLoss | None:
    """The loss of one context, unless the batch's loss is a norm of its errors."""
    if isinstance(code := recipe.code.get("loss"), UserFunction):
        return users_loss(code)
    return {"w2": w2, "cross_entropy": cross_entropy}.get(recipe.loss)


def _norm(values: Float[Array, "batch m d_out"], batch: Example, p: float) -> Float[Array, ""]:
    squares = (jnp.where(batch.share[..., None] > 0, values, 0) ** 2).sum(-1)
    if p == 2:
        return jnp.sqrt((batch.share * squares).sum(-1).mean() + 1e-30)
    unit = jax.lax.stop_gradient(squares.max()) + 1e-30  # keeps the powers in range
    mean = (batch.share * (squares / unit + 1e-30) ** (p / 2)).sum(-1).mean()
    return jnp.sqrt(unit) * (mean + 1e-30) ** (1 / p)


def by_size(function: Callable[[Example], Any], batch: Example, parts: int) -> Any:
    """`function` on equal parts of the batch, from its smallest contexts to its largest, stacked.

    Each part loses padding at the end of its contexts, which changes nothing for a map that obeys
    the padding law. The shapes of `function`'s results must not depend on the number of atoms.
    """
    n = batch.mu.n
    used = jnp.where(batch.mu.weights > 0, jnp.arange(1, n + 1)[None], 0).max(1)
    rows = jnp.argsort(used).reshape(parts, -1)
    lengths = sorted({-(-n * i // _LENGTHS) for i in range(1, _LENGTHS + 1)})

    def trimmed(length: int, part: Example) -> Any:
        cut = partial(jax.tree.map, lambda leaf: leaf[:, :length])
        at_every_atom = part.x is None and part.atoms is None
        return function(cut(part) if at_every_atom else part._replace(mu=cut(part.mu)))

    def one(rows: jax.Array) -> Any:
        shortest = (jnp.array(lengths) < used[rows].max()).sum()
        part = jax.tree.map(lambda leaf: leaf[rows], batch)
        return jax.lax.switch(shortest, [partial(trimmed, length) for length in lengths], part)

    return jax.lax.map(one, rows)


def w2(prediction: Outputs, target: Outputs, weights: Weights) -> Float[Array, ""]:
    """W₂² between the two push-forwards. The batch's loss is the root of its mean."""
    return squared_w2(Measure(prediction, weights), Measure(target, weights))


def cross_entropy(prediction: Outputs, target: Outputs, weights: Weights) -> Float[Array, ""]:
    return (weights * optax.softmax_cross_entropy(prediction, target)).sum()


def users_loss(code: UserFunction) -> ContextLoss:
    """The user's `NAME(prediction, target, weights)`, with a check of what it returns."""
    code.require_arguments("prediction", "target", "weights")

    def loss(prediction: Outputs, target: Outputs, weights: Weights) -> Float[Array, ""]:
        value = code(prediction, target, weights)
        if not isinstance(value, jax.Array) or value.shape or value.dtype.kind != "f":
            is_array = isinstance(value, jax.Array)
            got = f"{value.dtype} of shape {value.shape}" if is_array else type(value).__name__
            raise InputError(
                f"{code.name} must return one real number for a context, computed with jax.numpy, "
                f"but returned {got}. To average over the queries, return weights @ losses."
            )
        return jnp.asarray(value)

    return loss
