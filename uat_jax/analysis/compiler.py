"""Writes a linear target into the weights of a theorem-size transformer. Nothing is trained.

A token is (x, u, p, w), and each of the last three has d' entries. In each block, heads whose
queries and keys are 0 average u into p. The MLP then adds ψ(x) p to the sum w, writes the next
features φ(x) into u, and clears p. A head reads a function of the input tokens alone, so the same
weights serve any number of tokens, masked or not.
"""

from bisect import bisect_left
from functools import cache

import numpy as np
from flax import nnx

from ..arrays import default_float, require_positive
from ..errors import ArgumentError
from ..maps import InContextMap
from ..transformer import MeasureTransformer
from .certificate import MOST_DIMENSIONS, certify
from .construction import write_weights
from .factorization import Factorization, Factorizer
from .kernels import Kernel

_CLEARING_UNITS = 4  # for each head: silu(z) − silu(−z) is z, for u and for p
# By the dimension, the hidden units for each head that a tolerance tries, and the default.
_SIZES = {1: (16, 24, 32, 48, 64, 96, 128), 2: (64, 128, 256, 512, 768), 3: (256, 512, 1024)}
_DEFAULT_SIZE = {1: 64, 2: 512, 3: 1024}
_MOST_LAYERS = 128
# The rounding to plan for, in units of the float type's epsilon. In float64 that is nearer to the
# worst case, which `certify` counts.
_ROUNDING = {"float32": 1, "float64": 100}


def compile_kernel(
    target: InContextMap,
    d: int = 1,
    depth: int | None = None,
    mlp_dim: int | None = None,
    *,
    tolerance: float | None = None,
) -> MeasureTransformer:
    """A transformer of the theorem size that approximates a target which is linear in μ.

    Its weights are in JAX's default float type, and are chosen for that type's rounding.

    Args:
        target: An in-context map ∫ K(x, y) dμ(y).
        d: The dimension of the tokens: 1, 2 or 3.
        depth: The number of layers. Give either this or a tolerance.
        mlp_dim: The hidden units of each MLP. With a depth, it is by default 64, 512 or 1,024 for
            each output, by the dimension. With a tolerance, it is the least that is found to do.
        tolerance: The largest error allowed, for which the least depth is sought. In float64 and
            for d up to 2, `certify` confirms it. Otherwise it holds for an estimate on a grid.

    Raises:
        ValueError: If the target is not linear in μ, or the tolerance is out of reach.

    Example:
        >>> import jax
        >>> from uat_jax import Measure, analysis, targets
        >>> with jax.enable_x64(True):
        ...     cdf, mu = targets.SmoothedCDF(), Measure([[-0.5], [0.1], [0.9]], times=[0, 1, 2])
        ...     model = analysis.compile_kernel(cdf, d=1, depth=12)
        ...     print(model.width, abs(jax.jit(model)(mu) - cdf(mu)).max() < 1e-4)
        4 True
    """
    if (depth is None) == (tolerance is None):
        raise ArgumentError("Give either a depth or a tolerance.")
    given = {"depth": depth, "mlp_dim": mlp_dim, "tolerance": tolerance}
    require_positive(**{name: value for name, value in given.items() if value is not None})
    kernel, dtype = Kernel(target, d), default_float()
    heads, least = kernel.d_out, (_CLEARING_UNITS + 2) * kernel.d_out
    if mlp_dim is not None and mlp_dim < least:
        raise ArgumentError(f"This target needs an mlp_dim of {least} or more, got {mlp_dim}.")
    factorizer = Factorizer(kernel, _ROUNDING[dtype.name] * float(np.finfo(dtype).eps))

    @cache
    def factorized(depth: int, mlp_dim: int) -> Factorization:
        return factorizer(depth, (mlp_dim // heads - _CLEARING_UNITS) // 2)

    if tolerance is None:
        assert depth is not None
        mlp_dim = mlp_dim or heads * _DEFAULT_SIZE[d]
        return _written(factorized(depth, mlp_dim), mlp_dim)

    sizes = [mlp_dim] if mlp_dim else [heads * size for size in _SIZES[d]]
    can_certify = dtype == np.float64 and d <= MOST_DIMENSIONS

    def is_promising(depth: int, size: int = sizes[-1]) -> bool:
        return factorized(depth, size).error <= tolerance

    # The error stops falling at some depth, and then rises a little with each layer's rounding.
    depths = [2**power for power in range(_MOST_LAYERS.bit_length())]
    deepest = next(filter(is_promising, depths), None)
    if deepest is None:
        reached, at = min((factorized(depth, sizes[-1]).error, depth) for depth in depths)
        raise _out_of_reach(tolerance, reached, at, sizes[-1])
    shallowest = bisect_left(range(deepest + 1), True, deepest // 2 + 1, key=is_promising)
    bounds = []
    for depth in (shallowest + round(more * max(1, shallowest / 12)) for more in range(5)):
        for size in (size for size in sizes if is_promising(depth, size)):
            model = _written(factorized(depth, size), size)
            if not can_certify or (upper := certify(model, target, d).upper) <= tolerance:
                return model
            bounds.append((upper, depth, size))
    raise _out_of_reach(tolerance, *min(bounds))


def _out_of_reach(tolerance: float, reached: float, depth: int, mlp_dim: int) -> ArgumentError:
    remedy = "raise mlp_dim" if default_float() == np.float64 else "set jax_enable_x64"
    return ArgumentError(
        f"A tolerance of {tolerance:g} is out of reach. The least error was about {reached:.1g}, "
        f"at depth {depth} with {mlp_dim} hidden units. Raise the tolerance, or {remedy}."
    )


def _written(found: Factorization, mlp_dim: int) -> MeasureTransformer:
    (d, heads), depth = found.first.shape, len(found.scales)
    model = MeasureTransformer(d, heads, depth, mlp_dim=mlp_dim, rngs=nnx.Rngs(0))
    x, u, p, w = np.split(np.eye(model.width), d + heads * np.arange(3))
    write_weights(model.lift, kernel=x + found.first @ u, bias=0)
    write_weights(model.readout, kernel=w.T, bias=0)
    for layer, (block, h) in enumerate(zip(model.blocks, found.scales, strict=True)):
        write_weights(block.attention, query=0, key=0, value=u[:, None], out=p[..., None])
        # What the sums of the pairs write. The heads' pairs share that work.
        of_x = found.alone @ w if layer == depth - 1 else found.features[:, layer] @ u
        cleared = np.concatenate([u, -u, p, -p])
        reads, biases, writes = [cleared], [np.zeros(len(cleared))], [-cleared]
        for head in range(heads):
            for sign in (1, -1):
                reads.append(found.slopes @ x + sign * h * p[head])
                biases.append(found.shifts)
                times_p = sign * found.products[:, layer, head] @ w / h
                writes.append((of_x[:-1] / heads + times_p) / 2)
        spare = mlp_dim - sum(map(len, reads))
        rows = (np.pad(np.concatenate(part), ((0, spare), (0, 0))) for part in (reads, writes))
        first, second = block.mlp.layers  # type: ignore[union-attr]
        write_weights(first, kernel=next(rows).T, bias=np.pad(np.concatenate(biases), (0, spare)))
        write_weights(second, kernel=next(rows), bias=of_x[-1])
    return model
