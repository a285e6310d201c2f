"""Gives a function its own derivatives in both modes.

`jax.custom_vjp` rules out forward mode, and `jax.custom_jvp` gets reverse mode by transposing a
tangent, which keeps every score. So a tangent here is a linear map that brings its own transpose.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

# (where the derivative is taken, a tangent or a cotangent) ↦ its image. All are pytrees.
Derivative = Callable[[Any, Any], Any]


def linear(push: Derivative, pull: Derivative, point: Any, tangents: Any, like: Array) -> Array:
    """`push(point, tangents)`, which is shaped `like` that array, and has the transpose `pull`."""
    fixed, point_structure = jax.tree.flatten(point)
    moving, structure = jax.tree.flatten(tangents)

    def flat_push(fixed: list[Array], moving: list[Array]) -> Array:
        point = jax.tree.unflatten(point_structure, fixed[1:])
        return push(point, jax.tree.unflatten(structure, moving))

    def flat_pull(fixed: list[Array], cotangent: Array) -> list[Array]:
        return jax.tree.leaves(pull(jax.tree.unflatten(point_structure, fixed[1:]), cotangent))

    return _linear.bind(like, *fixed, *moving, push=flat_push, pull=flat_pull, count=1 + len(fixed))


# The primitive's first `count` operands are the point, and the very first has the result's type.


def _evaluate(*operands: Array, push: Derivative, pull: Derivative, count: int) -> Array:
    return push(list(operands[:count]), list(operands[count:]))


def _transpose(cotangent: Any, *operands: Any, push: Any, pull: Any, count: int) -> list[Any]:
    pulled = pull(list(operands[:count]), ad.instantiate_zeros(cotangent))
    pairs = zip(operands[count:], pulled, strict=True)
    return [None] * count + [g if ad.is_undefined_primal(a) else None for a, g in pairs]


def _jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    tangents = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(partial(_evaluate, **params), tuple(primals), tangents)


def _batch(operands: Any, axes: Any, *, push: Any, pull: Any, count: int) -> tuple[Array, int]:
    pairs = list(zip(operands, axes, strict=True))
    size = next(a.shape[axis] for a, axis in pairs if axis is not None)
    # The point keeps its axes, so that a Jacobian does not copy it for each direction.
    leading = [batching.bdim_at_front(a, axis, size) for a, axis in [pairs[0], *pairs[count:]]]
    in_axes = [0, *axes[1:count]], 0
    maps = {"push": jax.vmap(push, in_axes), "pull": jax.vmap(pull, in_axes)}
    return _linear.bind(leading[0], *operands[1:count], *leading[1:], **maps, count=count), 0


_linear = Primitive("linear_with_transpose")
_linear.def_impl(_evaluate)
_linear.def_abstract_eval(lambda like, *_, **__: like)
mlir.register_lowering(_linear, mlir.lower_fun(_evaluate, multiple_results=False))
ad.primitive_transposes[_linear] = _transpose
ad.primitive_jvps[_linear] = _jvp
batching.primitive_batchers[_linear] = _batch
