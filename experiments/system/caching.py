"""Results that the runs of a sweep share, such as compiled programs and test contexts."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def cached(function: _Function) -> _Function:
    """Keeps each result on the first argument, its owner, with the other arguments as the key.

    So a result is freed with its owner. Settings count by their values, and objects by identity.
    JAX's float type is not in the key: a problem or learner has one, and `jit` traces for each.
    """

    @wraps(function, updated=())
    def lookup(owner: Any, *arguments: Any) -> Any:
        results = vars(owner).setdefault("_cached", {})
        key = function, _hashable(arguments)
        if key not in results:
            results[key] = function(owner, *arguments)
        return results[key]

    return cast(_Function, lookup)


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    return type(value), value  # 1, 1.0 and True are equal, but are different settings.
