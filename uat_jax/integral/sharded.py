"""One context over several devices."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import AxisType, Mesh, PartitionSpec
from jaxtyping import Float

from ..errors import ArgumentError
from .driver import Context


@dataclass(frozen=True)
class Sharded:
    """A `method` that splits the tokens along one axis of a mesh.

    Each device gathers the keys and values, which are linear in the tokens, and answers its own
    share of the queries with `method`.

    Attributes:
        mesh: The devices, with axes of the type `jax.sharding.AxisType.Auto`.
        axis: The name of the mesh's axis that the tokens are split along.
        method: The method of `attend` on each device.

    Example:
        >>> import jax.numpy as jnp
        >>> from uat_jax import Sharded, attend
        >>> q = k = jnp.zeros((2, 1, 1))
        >>> v = jnp.array([4.0, 8.0]).reshape(2, 1, 1)
        >>> print(attend(q, k, v, method=Sharded.over_all_devices()).ravel())  # the mean of v
        [6. 6.]
    """

    mesh: Mesh
    axis: str = "tokens"
    method: str = "auto"

    def __post_init__(self) -> None:
        if self.axis not in self.mesh.axis_names:
            raise ArgumentError(
                f"The mesh has no axis {self.axis!r}: pass one of {self.mesh.axis_names}."
            )
        if set(self.mesh.axis_types) != {AxisType.Auto}:
            raise ArgumentError("Make the mesh with axis_types=(jax.sharding.AxisType.Auto, ...).")
        if self.method not in ("auto", "dense", "blocked", "fused", "scalar"):
            raise ArgumentError(
                f"method must be auto, dense, blocked, fused or scalar, got {self.method!r}."
            )

    @classmethod
    def over_all_devices(cls) -> Self:
        return cls(jax.make_mesh((jax.device_count(),), ("tokens",), axis_types=(AxisType.Auto,)))

    def map(self, attend: Callable[[Context], Array], context: Context) -> Float[Array, "m H dv"]:
        devices, m, n = self.mesh.shape[self.axis], len(context.q), len(context.k)

        def even(array: Array) -> Array:
            return jnp.pad(
                array, [(0, -len(array) % devices), *[(0, 0)] * (array.ndim - 1)], "edge"
            )

        def on_device(share: Context) -> Array:
            k, v, log_weights, key_times = jax.tree.map(
                lambda a: jax.lax.all_gather(a, self.axis, tiled=True)[:n],
                (share.k, share.v, share.log_weights, share.key_times),
            )
            return attend(Context(share.q, k, v, log_weights, share.query_times, key_times))

        tokens = PartitionSpec(self.axis)
        split = jax.shard_map(
            on_device, mesh=self.mesh, in_specs=tokens, out_specs=tokens, check_vma=False
        )
        return split(jax.tree.map(even, context))[:m]
