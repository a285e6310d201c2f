"""Data-parallel training: each device holds the whole model, and a share of every batch."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..errors import InputError
from ..settings.config import Config
from . import processes


def device_count(config: Config) -> int:
    """How many devices share a batch: all, or as many as its size allows."""
    size, available = config.train.batch_size, jax.device_count()
    splits_tokens = config.model.get("method") == "sharded"
    if not processes.several():
        return 1 if splits_tokens else max(k for k in range(1, available + 1) if size % k == 0)
    if splits_tokens:
        raise InputError("model.method=sharded needs a single process. Set model.method=auto.")
    if size % available:
        raise InputError(
            f"{available} devices cannot share a batch of {size} evenly. "
            f"Set train.batch_size to a multiple of {available}."
        )
    return available


class Replicas:
    """Moves arrays between this process's first device and all, if there are several."""

    def __init__(self, config: Config) -> None:
        count = device_count(config)
        self._mesh = Mesh(np.array(jax.devices()[:count]), ("batch",)) if count > 1 else None

    def replicate(self, tree: Any) -> Any:
        return self._place(tree, PartitionSpec())

    def split(self, batches: Any) -> Any:
        """Shares out arrays [steps, batch, ...], which every process has drawn alike."""
        return self._place(batches, PartitionSpec(None, "batch"))

    def local(self, tree: Any) -> Any:
        """Ordinary arrays in place of replicated ones."""
        if self._mesh is None:
            return tree
        return jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf)), tree)

    def _place(self, tree: Any, spec: PartitionSpec) -> Any:
        if self._mesh is None:
            return tree
        sharding = NamedSharding(self._mesh, spec)

        def place(leaf: jax.Array) -> jax.Array:
            if sharding.is_fully_addressable or not leaf.is_fully_addressable:
                return jax.device_put(leaf, sharding)
            return jax.make_array_from_callback(leaf.shape, sharding, np.asarray(leaf).__getitem__)

        return jax.tree.map(place, tree)
