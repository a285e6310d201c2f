"""A trained multi-head attention layer as Γ, so that it acts on measures.

Γ is linear in the tokens. Biases become one more column of its matrices, which multiplies a
coordinate that is always 1.

Example:
    >>> from uat_jax import Measure, pretrained
    >>> zero, one = [[0.0]], [[1.0]]
    >>> layer = pretrained.from_matrices(zero, zero, one, one, heads=1, out_bias=[10.0])
    >>> layer(Measure([[0.0], [4.0]])).tolist()  # the mean plus the bias
    [[12.0], [12.0]]
"""

from collections.abc import Collection, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx, traverse_util
from flax.core import meta, unfreeze
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from .arrays import as_float, require_positive
from .attention import MeasureAttention
from .errors import ArgumentError
from .maps import Outputs, Points, Times, resolve_queries
from .measure import Measure

_ROLES = ("query", "key", "value", "out")

_SEPARATE_INPUTS = (
    "Its keys or values have another dimension than its queries (kdim, vdim), while Γ takes them "
    "all from one space. Load a self-attention layer."
)
_EXTRA_TOKEN = (
    "It attends to one learned key and value beside the context's, whose share depends on the "
    "number of tokens, and a measure has none. Load a layer built with add_bias_kv=False."
)
_NORMALISED = (
    "It normalises its queries and keys, which are linear in Γ. Load a layer built with "
    "normalize_qk=False."
)
_UNREPRESENTABLE = {
    "k_proj_weight": _SEPARATE_INPUTS,
    "bias_k": _EXTRA_TOKEN,
    "query_ln.scale": _NORMALISED,
}


class LoadedAttention(nnx.Module):
    """A standard attention layer as an in-context map, on its own d coordinates.

    A query that sees no mass gets nothing from attention, not even the output's bias.

    Attributes:
        gamma: Γ itself, which takes the tokens `with_constant` and keeps their constant.
        residual: Whether a call gives x + attention, or attention alone as the original does.
    """

    def __init__(self, gamma: MeasureAttention, residual: bool = False) -> None:
        self.gamma, self.residual, self.d = gamma, residual, gamma.d - 1

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        moved = self.displacement(mu, x, t)
        return resolve_queries(mu, x, t)[0] + moved if self.residual else moved

    def displacement(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        """Attention alone, without the residual."""
        x, t = resolve_queries(mu, x, t, self.d)
        context = mu.replace(points=with_constant(mu.points))
        return self.gamma.displacement(context, with_constant(x), t)[:, :-1]


def with_constant(points: Float[ArrayLike, "*n d"]) -> Float[Array, "*n d+1"]:
    """The points with a last coordinate of 1."""
    points = as_float(points)
    return jnp.concatenate([points, jnp.ones_like(points[..., :1])], -1)


def from_matrices(
    query: Float[ArrayLike, "H*k d"],
    key: Float[ArrayLike, "G*k d"],
    value: Float[ArrayLike, "G*dv d"],
    out: Float[ArrayLike, "d H*dv"],
    *,
    heads: int,
    query_bias: Float[ArrayLike, " H*k"] | None = None,
    key_bias: Float[ArrayLike, " G*k"] | None = None,
    value_bias: Float[ArrayLike, " G*dv"] | None = None,
    out_bias: Float[ArrayLike, " d"] | None = None,
    scale: float | None = None,
    residual: bool = False,
) -> LoadedAttention:
    """The layer of four `torch.nn.Linear` maps, each [outputs, inputs], with the heads in turn.

    Args:
        heads: H. If `key` and `value` hold G < H heads, each serves H / G neighbouring ones.
        scale: The factor of the scores ⟨q, k⟩; 1/√k by default.
        residual: Whether the map adds its query to the attention.
    """
    given = zip(
        _ROLES, (query, key, value, out), (query_bias, key_bias, value_bias, out_bias), strict=True
    )
    q, k, v, w = (_affine(role, matrix, bias) for role, matrix, bias in given)
    dtype, d = np.result_type(q, k, v, w), q.shape[1] - 1
    key_dim, value_dim, groups = _head_sizes(q[:, :-1], k[:, :-1], v[:, :-1], w[:, :-1], heads)
    if scale is not None:
        q = q.astype(dtype) * float(scale * key_dim**0.5)
    k, v = (a.reshape(groups, -1, d + 1).repeat(heads // groups, 0) for a in (k, v))

    # One more value reads the constant. Its average is 1, so it carries the output's bias.
    values = np.zeros((heads, value_dim + 1, d + 1), dtype)
    values[:, :-1], values[0, -1, -1] = v, 1
    outs = np.zeros((heads, d + 1, value_dim + 1), dtype)
    outs[:, :-1, :-1] = w[:, :-1].reshape(d, heads, value_dim).swapaxes(0, 1)
    outs[0, :-1, -1] = w[:, -1]

    gamma = nnx.eval_shape(
        lambda: MeasureAttention(d + 1, heads, key_dim, value_dim + 1, rngs=nnx.Rngs(0))
    )
    for role, array in zip(_ROLES, (q.reshape(heads, -1, d + 1), k, values, outs), strict=True):
        setattr(gamma, role, nnx.Param(as_float(array.astype(dtype))))
    return LoadedAttention(gamma, residual)


def from_torch(
    state: Mapping[str, Any], *, heads: int, scale: float | None = None, residual: bool = False
) -> LoadedAttention:
    """The layer of a `torch.nn.MultiheadAttention`'s state dict, of arrays or tensors.

    A state dict does not show `add_zero_attn`, which Γ cannot represent.
    """
    if not isinstance(state, Mapping):
        raise TypeError(f"Got a {type(state).__name__}. Pass the layer's state_dict().")
    state = {name: array for name, array in state.items() if array is not None}
    _check_names(state, ("in_proj_weight", "out_proj.weight"), ("in_proj_bias", "out_proj.bias"))
    packed = _floats("in_proj_weight", state["in_proj_weight"])
    if packed.ndim != 2 or len(packed) != 3 * packed.shape[1]:
        raise ArgumentError(
            f"in_proj_weight must be [3d, d], got {packed.shape}. Transpose weights that are "
            "[inputs, outputs], as GPT-2's are, and out_proj.weight with them."
        )
    q, k, v = np.split(_affine("in_proj", packed, state.get("in_proj_bias")), 3)
    return from_matrices(
        query=q[:, :-1],
        key=k[:, :-1],
        value=v[:, :-1],
        out=state["out_proj.weight"],
        heads=heads,
        query_bias=q[:, -1],
        key_bias=k[:, -1],
        value_bias=v[:, -1],
        out_bias=state.get("out_proj.bias"),
        scale=scale,
        residual=residual,
    )


def from_flax(
    layer: nnx.MultiHeadAttention | Mapping[str, Any], *, residual: bool = False
) -> LoadedAttention:
    """The layer of an `nnx.MultiHeadAttention`, or of the parameters of it or of Linen's."""
    state = _flax_parameters(layer)
    _check_names(state, [f"{r}.kernel" for r in _ROLES], [f"{r}.bias" for r in _ROLES])
    state = {name: _floats(name, array) for name, array in state.items()}
    q, k, v, w = kernels = [state[f"{role}.kernel"] for role in _ROLES]
    if any(kernel.ndim != 3 for kernel in kernels) or (
        (k.shape[2], v.shape[1], w.shape[:2]) != (q.shape[2], k.shape[1], (q.shape[1], v.shape[2]))
    ):
        raise ArgumentError(
            "The kernels must be query [d, H, k], key [d, G, k], value [d, G, dv] and out "
            f"[H, dv, d], got {', '.join(str(kernel.shape) for kernel in kernels)}. Pass one "
            "layer, not a stack; for flat matrices, use from_matrices."
        )
    biases: dict[str, Any] = {}
    for role, shape in zip(
        _ROLES, (q.shape[1:], k.shape[1:], v.shape[1:], w.shape[2:]), strict=True
    ):
        if (bias := state.get(f"{role}.bias")) is not None:
            _check_bias(role, bias, shape)
            biases[f"{role}_bias"] = bias.ravel()
    q, k, v = (kernel.reshape(len(kernel), -1).T for kernel in (q, k, v))
    out = w.reshape(-1, w.shape[2]).T
    return from_matrices(q, k, v, out, heads=len(w), residual=residual, **biases)


def _flax_parameters(layer: Any) -> dict[str, Any]:
    """The arrays, under dotted names."""
    if isinstance(layer, nnx.MultiHeadAttention):
        if (
            layer.attention_fn is not nnx.dot_product_attention
            or type(layer).__call__ is not nnx.MultiHeadAttention.__call__
        ):
            raise ArgumentError(
                "This layer has an attention_fn or a __call__ of its own, which its weights do "
                "not show. If that is still softmax attention, pass nnx.state(layer, nnx.Param)."
            )
        layer = nnx.state(layer, nnx.Param)
    if isinstance(layer, nnx.State):
        layer = nnx.to_pure_dict(layer)
    if not isinstance(layer, Mapping):
        raise TypeError(
            f"Got a {type(layer).__name__}. Pass an nnx.MultiHeadAttention, or the dictionary of "
            "a Linen attention layer's parameters."
        )
    tree = meta.unbox(unfreeze(layer.get("params", layer)))
    return {".".join(map(str, path)): a for path, a in traverse_util.flatten_dict(tree).items()}


def _check_names(state: Collection[str], needed: Collection[str], biases: Collection[str]) -> None:
    """A weight that is left over takes part in the layer somehow, so it cannot be ignored."""
    for name, reason in _UNREPRESENTABLE.items():
        if name in state:
            raise ArgumentError(f"Γ cannot represent a layer with {name}. {reason}")
    if missing := [name for name in needed if name not in state]:
        raise ArgumentError(
            f"There is no {missing[0]} among {sorted(state)[:6]}. Pass the attention layer's "
            "weights alone, with no prefix; under other names, pass them to from_matrices."
        )
    if unknown := sorted(set(state) - {*needed, *biases}):
        raise ArgumentError(
            f"Γ has no place for {', '.join(unknown[:6])}. Remove them if the attention does not "
            "use them; otherwise Γ cannot represent this layer."
        )


def _head_sizes(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, w: np.ndarray, heads: int
) -> tuple[int, int, int]:
    """The sizes of a key and of a value, and the number of heads that `k` and `v` hold."""
    if not isinstance(heads, int | np.integer):
        raise TypeError(f"heads must be a whole number, got {heads!r}.")
    require_positive(heads=heads)
    shapes = f"query {q.shape}, key {k.shape}, value {v.shape} and out {w.shape}"
    if not q.shape[1] == k.shape[1] == v.shape[1] == len(w):
        raise ArgumentError(
            f"As [outputs, inputs], {shapes} do not read and write tokens of one dimension, as Γ "
            "does. Transpose them if they are [inputs, outputs]; otherwise load a self-attention "
            "layer whose output has the dimension of its input."
        )
    if len(q) % heads or w.shape[1] % heads:
        raise ArgumentError(
            f"{heads} heads do not divide {len(q)} queries' and {w.shape[1]} values' coordinates. "
            "Pass the number of heads that the layer was built with."
        )
    key_dim, value_dim = len(q) // heads, w.shape[1] // heads
    groups, rest = divmod(len(k), key_dim)
    if rest or heads % groups or len(v) != groups * value_dim:
        raise ArgumentError(
            f"With {heads} heads, {shapes} do not fit: key and value must hold G heads of "
            f"{key_dim} and {value_dim} rows, for a G that divides {heads}. Check heads, and the "
            "order of the matrices."
        )
    return key_dim, value_dim, groups


def _affine(name: str, matrix: Any, bias: Any) -> Float[np.ndarray, "outputs inputs+1"]:
    """The matrix with its bias as a last column."""
    matrix = _floats(name, matrix)
    if matrix.ndim != 2 or not matrix.size:
        raise ArgumentError(f"{name} must be a matrix [outputs, inputs], got {matrix.shape}.")
    bias = np.zeros_like(matrix[:, 0]) if bias is None else _floats(f"The bias of {name}", bias)
    _check_bias(name, bias, matrix.shape[:1])
    return np.column_stack([matrix, bias])


def _check_bias(name: str, bias: np.ndarray, shape: tuple[int, ...]) -> None:
    if bias.shape != shape:
        raise ArgumentError(
            f"The bias of {name} must have one entry per output, {shape}, got {bias.shape}. "
            "Check that it is this matrix's, and that the matrix is not transposed."
        )


def _floats(name: str, array: Any) -> np.ndarray:
    """In float32 at least, which holds every half-precision number exactly."""
    if hasattr(array, "detach"):  # A tensor, whose bfloat16 NumPy cannot read.
        array = array.detach().cpu()
        array = array.float() if array.is_floating_point() and array.element_size() == 2 else array
    array = np.asarray(array)
    if not jnp.issubdtype(array.dtype, jnp.floating) or array.itemsize < 2:
        raise ArgumentError(
            f"{name} is {array.dtype}, and may be quantised. Pass its values as floats of 16 bits "
            "or more."
        )
    array = array.astype(np.float32) if array.itemsize < 4 else array
    if not np.isfinite(array).all():
        raise ArgumentError(f"{name} holds NaN or an infinity. Load another checkpoint.")
    return array
