"""Less time in the compiler, which takes longer than the arithmetic of a small run."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from .errors import InputError, warn
from .files import require_writable


def jit(function: Callable[..., Any], static_argnums: tuple[int, ...] = ()) -> Any:
    """`jax.jit` for an outermost function."""
    # On the CPU this level compiles in half the time, and our programs run no slower.
    level = "xla_backend_optimization_level"
    ours = jax.default_backend() == "cpu" and level not in os.environ.get("XLA_FLAGS", "")
    options = {level: 1} if ours else None
    return jax.jit(function, static_argnums=static_argnums, compiler_options=options)


def keep_cache() -> None:
    """Keeps compiled programs from one command to the next, unless JAX is told otherwise."""
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] or not settings["jax_enable_compilation_cache"]:
        return
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "uat-jax"
    try:
        require_writable(folder)
    except InputError:
        warn(f"cannot write to {folder}. Set JAX_COMPILATION_CACHE_DIR to compile less often.")
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
