"""Runs a kernel under `grad`, `jvp` and `vmap`.

A kernel has loops and branches that depend on the data. `grad` cannot go through those loops, and
`vmap` would run both branches. So the kernel brings its own derivative, and `vmap` only adds to
its batch, which is worked through in groups that fit the cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jaxtyping import Float, Real

from ..arrays import divide
from .derivatives import linear
from .kernel import Cotangents, Heads, Kernel, add_up, from_blocks, in_blocks


class Context(NamedTuple):
    """The arguments of `attend`, scaled and with padding as in `Heads`. Here they are a batch."""

    q: Float[Array, "*batch m H k"]
    k: Float[Array, "*batch n H k"]
    v: Float[Array, "*batch n H dv"]
    log_weights: Float[Array, "*batch n"] | None
    query_times: Real[Array, "*batch m"] | None
    key_times: Real[Array, "*batch n"] | None


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def apply(kernel: Kernel, contexts: Context) -> Float[Array, "batch m H dv"]:
    """Attention by a kernel. Its derivatives recompute the scores, and so keep none."""
    return _forward(kernel, contexts)[0]


@apply.defjvp
def _apply_jvp(kernel: Kernel, primals: tuple[Context], tangents: tuple[Context]) -> Any:
    out, residuals = _forward(kernel, *primals)
    push, pull = partial(_tangent, kernel), partial(_backward, kernel)
    return out, linear(push, pull, residuals, _without_times(*tangents), like=out)


def _without_times(contexts: Context) -> Context:
    return contexts._replace(query_times=None, key_times=None)


def _forward(kernel: Kernel, contexts: Context) -> tuple[Array, tuple[Any, ...]]:
    def run(contexts: Context) -> tuple[Array, Any]:
        sums, kept = in_groups(kernel.forward, _group(kernel, contexts), _heads(contexts))
        out = divide(sums.values, sums.total[..., None])
        out, saved = _by_context((out, (sums.shift, sums.total, kept)), contexts)
        return out.swapaxes(1, 2), saved

    out, saved = _batched(kernel, run)(contexts)
    return out, (contexts, out, saved)


def _tangent(kernel: Kernel, residuals: tuple[Any, ...], tangents: Context) -> Array:
    contexts = residuals[0]

    def attention(moving: Context) -> Array:
        return _forward(kernel, Context(*moving[:4], contexts.query_times, contexts.key_times))[0]

    return jax.jvp(attention, (_without_times(contexts),), (tangents,))[1]


def _backward(kernel: Kernel, residuals: tuple[Any, ...], g: Array) -> Context:
    def run(contexts: Context, out: Array, saved: Any, g: Array) -> Context:
        shift, total, kept = jax.tree.map(lambda a: jax.lax.collapse(a, 0, 2), saved)
        g, g_total = _by_head(g), -_by_head(add_up(g * out, -1))
        cotangents = Cotangents(shift, divide(g_total, total), divide(g, total[..., None]))
        arguments = _heads(contexts), kept, cotangents
        *d_qkv, dw = _by_context(
            in_groups(kernel.backward, _group(kernel, contexts), *arguments), contexts
        )
        dq, dk, dv = (d.swapaxes(1, 2) for d in d_qkv)
        return Context(dq, dk, dv, None if dw is None else add_up(dw, 1), None, None)

    return _batched(kernel, run)(*residuals, g)


def _group(kernel: Kernel, contexts: Context) -> int:
    return kernel.group(contexts.q.shape[1], contexts.k.shape[1])


def _by_head(array: Float[Array, "batch n H ..."]) -> Float[Array, "batch*H n ..."]:
    return jax.lax.collapse(array.swapaxes(1, 2), 0, 2)


def _by_context(tree: Any, contexts: Context) -> Any:
    return jax.tree.map(lambda a: a.reshape(len(contexts.q), -1, *a.shape[1:]), tree)


def _heads(contexts: Context) -> Heads:
    shared = jax.tree.map(lambda a: a.repeat(contexts.q.shape[2], 0), contexts[3:])
    return Heads(*map(_by_head, contexts[:3]), *shared)


def in_groups(function: Callable[..., Any], size: int, *arguments: Any) -> Any:
    """`function` over the leading axis, at most `size` entries at a time."""
    count = len(jax.tree.leaves(arguments)[0])
    if count <= size:
        return function(*arguments)
    # Equal groups compile once. The last is filled up with copies of the last entry.
    size = -(-count // -(-count // size))
    groups = jax.tree.map(lambda a: in_blocks(a[None], size, None)[0], arguments)
    results = jax.lax.map(lambda group: function(*group), groups)
    return jax.tree.map(lambda a: from_blocks(a[None], count)[0], results)


def _batched(kernel: Kernel, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` of a batch of contexts, in groups. `vmap` adds to that batch, also under `jvp`."""

    def call(contexts: Context, *others: Any) -> Any:
        size = max(1, _group(kernel, contexts) // contexts.q.shape[2])
        trace = jax.make_jaxpr(partial(in_groups, function, size), return_shape=True)
        program, shapes = trace(contexts, *others)
        leaves, inputs = jax.tree.flatten((contexts, *others))
        results = _call.bind(*leaves, program=program, kernel=kernel, f=function, inputs=inputs)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call


def _evaluate(*operands: Array, program: Any, **_: Any) -> list[Array]:
    return jaxpr_as_fun(program)(*operands)


def _batch(operands: Any, axes: Any, *, kernel: Kernel, f: Any, inputs: Any, **_: Any) -> Any:
    pairs = list(zip(operands, axes, strict=True))
    size = next(a.shape[axis] for a, axis in pairs if axis is not None)
    folded = [jax.lax.collapse(batching.bdim_at_front(a, axis, size), 0, 2) for a, axis in pairs]
    results = jax.tree.leaves(_batched(kernel, f)(*jax.tree.unflatten(inputs, folded)))
    return [a.reshape(size, -1, *a.shape[1:]) for a in results], [0] * len(results)


def _jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    def push(contexts: Context, others: Any, tangents: Any) -> Any:
        primals = contexts, *others
        return _without_float0(*jax.jvp(params["f"], primals, _with_float0(primals, tangents)))

    # The results come from their own call, so that a batch of tangents does not batch them.
    results = _call.bind(*primals, **params)
    tangents = _without_float0(list(primals), list(map(ad.instantiate_zeros, tangents)))
    primals, tangents = (jax.tree.unflatten(params["inputs"], a) for a in (primals, tangents))
    pushed = _batched(params["kernel"], push)(primals[0], primals[1:], tangents)
    return results, _with_float0(results, jax.tree.leaves(pushed))


def _without_float0(primals: Any, tangents: Any) -> Any:
    """An integer's tangent is of a type that JAX cannot reshape, so the integer stands in."""
    return jax.tree.map(lambda p, t: p if t.dtype == jax.dtypes.float0 else t, primals, tangents)


def _with_float0(primals: Any, tangents: Any) -> Any:
    def restore(primal: Array, tangent: Array) -> Any:
        is_float = jnp.issubdtype(primal.dtype, jnp.floating)
        return tangent if is_float else np.zeros(primal.shape, jax.dtypes.float0)

    return jax.tree.map(restore, primals, tangents)


# `custom_vmap` will not do. Its derivative recurses without end under a `vmap` of the tangents,
# and jax 0.10 drops a `custom_jvp` around it when it differentiates a `scan`.
_call = Primitive("batched_kernel")
_call.multiple_results = True
_call.def_impl(_evaluate)
_call.to_lojax = _evaluate  # type: ignore[method-assign]
_call.def_abstract_eval(lambda *_, program, **__: program.out_avals)
mlir.register_lowering(_call, mlir.lower_fun(_evaluate))
ad.primitive_jvps[_call] = _jvp
batching.primitive_batchers[_call] = _batch
