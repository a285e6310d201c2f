"""The versions of evaluations. A corrected metric is measured again, and nothing trains again.

A version above 1 is among an evaluation's settings, and so gives it another name.
"""

from collections.abc import Mapping
from typing import Any

from .config import Eval, canonical

KEYS = ("eval._version_", "study._version_")


def of_errors(settings: Eval) -> int:
    """The standard errors' version. Raise it for just the settings that a correction reaches."""
    # Version 1 took Sinkhorn's word for distances that were too small for it to resolve.
    return 2 if settings.w2_method == "sinkhorn" else 1


def setting(section: str, version: int) -> dict[str, int]:
    return {} if version == 1 else {f"{section}._version_": version}


def of(settings: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(settings.get(key, 1) for key in KEYS)


def without(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in KEYS}


def newest(evaluations: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """A run's evaluations by name, without those that a later version has replaced."""
    oldest_first = sorted(evaluations, key=lambda name: of(evaluations[name]["settings"]))
    latest = {canonical(without(evaluations[name]["settings"])): name for name in oldest_first}
    return {name: evaluations[name] for name in evaluations if name in latest.values()}
