"""Less time in the compiler, which takes longer than the arithmetic of a small run."""

import glob
import re
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import jax
from threadpoolctl import threadpool_limits

from ..errors import InputError, warn
from .files import cache_folder, require_writable

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(.*?)': ")


def one_blas_thread() -> AbstractContextManager[Any]:
    """LAPACK's sums depend on its threads, and those of several processes would fight for cores."""
    import scipy.linalg  # noqa: F401  JAX calls SciPy's LAPACK, which must be loaded to be limited.

    return threadpool_limits(1, "blas")


def keep_cache() -> None:
    """Keeps compiled programs from one command to the next, unless JAX is told otherwise."""
    _replace_damaged_entries()
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] or not settings["jax_enable_compilation_cache"]:
        return
    folder = cache_folder()
    try:
        require_writable(folder)
    except InputError:
        warn(f"cannot write to {folder}. Set JAX_COMPILATION_CACHE_DIR to compile less often.")
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _replace_damaged_entries() -> None:
    """JAX warns of a cache entry that it cannot read, compiles again, and keeps the bad entry."""
    if not isinstance(warnings.showwarning, _DropDamagedEntries):
        warnings.showwarning = _DropDamagedEntries(warnings.showwarning)
    warnings.filterwarnings("always", _UNREADABLE.pattern)


class _DropDamagedEntries:
    """Stands in for `warnings.showwarning`. JAX then stores what it has compiled again."""

    def __init__(self, show: Callable[..., None]) -> None:
        self._show = show

    def __call__(self, message: Warning | str, *details: Any, **options: Any) -> None:
        unreadable = _UNREADABLE.match(str(message))
        if not (unreadable and self._dropped(unreadable[1])):
            self._show(message, *details, **options)

    def _dropped(self, program: str) -> bool:
        # The warning names the program and not the file, so every entry of that name goes.
        folder = Path(jax.config.values["jax_compilation_cache_dir"])
        entries = list(folder.glob(f"{glob.escape(program)}-*"))
        try:
            for entry in entries:
                entry.unlink(missing_ok=True)
        except OSError:
            return False
        return bool(entries)
