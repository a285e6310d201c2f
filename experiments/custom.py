"""`target=custom`: the user's function as an in-context map."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from uat_jax import Measure, causal
from uat_jax.arrays import as_float
from uat_jax.maps import Outputs, Points, Times, resolve_queries

from .errors import InputError
from .user.function import UserFunction


class CustomTarget:
    """`NAME(mu, x, **args)` applied to μ_t, or `NAME(mu, x, t, **args)` called as it is."""

    def __init__(
        self, function: str, args: dict[str, Any] | None = None, saved_code: Path | None = None
    ) -> None:
        self.code = UserFunction("target.function", function, saved_code)
        self.args = args or {}
        third = list(self.code.signature.parameters.values())[2:3]
        # By name: any other third argument may be a setting that the user forgot to give.
        self.takes_times = any(
            p.name in {"t", "time", "times"} - set(self.args)
            and (p.default is None or p.default is p.empty)
            for p in third
        )
        self.code.check_call(["mu", "x", "t"] if self.takes_times else ["mu", "x"], self.args)

    def __call__(self, mu: Measure, x: Points | None = None, t: Times | None = None) -> Outputs:
        if not self.takes_times:
            return causal(self._checked)(mu, x, t)
        return self._checked(mu, *resolve_queries(mu, x, t))

    def _checked(self, mu: Measure, x: jax.Array, *t: jax.Array | None) -> Outputs:
        y = self.code(mu, x, *t, **self.args)
        is_array = isinstance(y, jax.Array | np.ndarray)
        if not is_array or y.ndim != 2 or len(y) != len(x) or y.size == 0 or y.dtype.kind == "c":
            got = f"{y.dtype} of shape {y.shape}" if is_array else f"a {type(y).__name__}"
            raise InputError(
                f"{self.code.name} must return a real array [m, d_out], one row for each query. "
                f"For x of shape {x.shape} it returned {got}. For one number per query, return "
                "y[:, None]; for one row for all, jnp.broadcast_to(y, (len(x), d_out))."
            )
        return as_float(y)
