"""Trains, evaluates and plots. Everything with a side effect lives here, and not in `uat_jax`.

Imports within this package are relative, since it is also installed as `uat_jax_experiments`.
"""

from importlib import import_module
from typing import Any

# Each export's module, imported on first use: JAX is slow to import, and `--help` should not wait.
_EXPORTS = {
    "run_sweep": ".commands.api",
    "read_results": ".commands.api",
    "plot": ".commands.plotting",
    "load": ".commands.loading",
    "InputError": ".errors",
    "SweepError": ".errors",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name], __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
