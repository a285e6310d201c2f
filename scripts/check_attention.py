"""Every attention method on the default device, against `dense` in float64 on the CPU.

    python scripts/check_attention.py TOKENS

It prints JSON for check_accelerator.py. An error is the largest over the output and the three
gradients, each relative to its largest value, with a mask and without.
"""

import json
import sys
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uat_jax import attend
from uat_jax.integral import fused
from uat_jax.integral.attend import METHODS


def both_passes(method: str, masked: bool, weights: Any, g: Any, q: Any, k: Any, v: Any) -> Any:
    """A batch of queries shares its keys."""
    times = np.arange(len(k)) if masked else None
    one = partial(attend, weights=weights, query_times=times, key_times=times, method=method)
    out, pull = jax.vjp(jax.vmap(one, (0, None, None)), q, k, v)
    return out, *pull(g)


dense_passes = jax.jit(partial(both_passes, "dense"), static_argnums=0)


def error_of(method: str, tokens: int, size: int, dtype: Any) -> float:
    rng = np.random.default_rng(0)
    shapes = 2 * [(2, tokens, 2, size)] + 2 * [(tokens, 2, size)]
    arrays = [rng.normal(size=shape).astype(dtype) for shape in shapes]
    weights = rng.uniform(0.5, 2, tokens).astype(dtype)
    errors = []
    for masked in (False, True):
        found = jax.jit(partial(both_passes, method, masked))(weights, *arrays)
        found = [np.asarray(array).astype(float) for array in found]
        with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
            widened = jax.tree.map(lambda array: array.astype(float), (weights, *arrays))
            exact = jax.device_get(dense_passes(masked, *widened))
        errors += [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(found, exact, strict=True)]
    return float(np.max(errors))


def main() -> None:
    tokens, backend = int(sys.argv[1]), jax.default_backend()
    can_fuse = backend == "cpu" and not fused.obstacle()
    cases = [
        (f"`{method}`", method, 1 if method == "scalar" else 16, np.float32, 1e-4)
        for method in METHODS
        if method != "fused" or can_fuse
    ]
    half = "`auto` in bfloat16"
    rows = []
    for name, method, size, dtype, allowed in [*cases, (half, "auto", 16, jnp.bfloat16, 3e-2)]:
        try:
            rows.append([name, error_of(method, tokens, size, dtype), allowed])
        except Exception as error:
            rows.append([name, f"{type(error).__name__}: {error}", allowed])
    hardware = f"{jax.device_count()} × {jax.devices()[0].device_kind}, jax {jax.__version__}"
    print(json.dumps({"backend": backend, "hardware": hardware, "rows": rows}))


if __name__ == "__main__":
    main()
