"""Contexts in .npz and .npy files."""

from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from .tokens import Tokens


def read_arrays(arrays: dict, columns: Sequence[str] | None, timed: bool) -> Tokens:
    """`points` [N, n, d] with `weights` and `times` [N, n]; without N, one population or series."""
    arrays = {name.casefold(): array for name, array in arrays.items()}
    unknown = sorted(set(arrays) - {"points", "weights", "times"})
    if "points" not in arrays or {"weight", "time"} & set(unknown):
        raise InputError(
            f"it holds the arrays {', '.join(arrays)}. Save it as np.savez(file, points=...), "
            "with weights=... and times=... if you have them."
        )
    points = arrays["points"]
    if points.ndim not in (2, 3) or points.size == 0:
        raise InputError(
            f"points has the shape {points.shape}. It must be [contexts, tokens, coordinates], or "
            "[tokens, coordinates] for one population or series."
        )
    notes = [f"ignored the array {name}" for name in unknown]
    if points.ndim == 2:
        notes.append(
            f"read points {points.shape} as one population or series of {len(points)} tokens; "
            f"for {len(points)} contexts on a line, save points[..., None]"
        )
    names = [str(i) for i in range(points.shape[-1])]
    if columns is not None:
        if not columns or not set(columns) <= set(names):
            raise InputError(f"data.columns must list indices from 0 to {names[-1]}.")
        points, names = points[..., [int(c) for c in columns]], list(columns)

    shape = points.shape[:-1]
    tokens = Tokens(_numbers("points", points, points.shape).reshape(-1, len(names)), names)
    tokens.notes = notes
    if "weights" in arrays:
        tokens.weights = _numbers("weights", arrays["weights"], shape).ravel()
        _refuse("weights", arrays["weights"], arrays["weights"] < 0, "Weights cannot be negative.")
    if timed and "times" in arrays:
        times = arrays["times"]
        if times.dtype.kind in "mM":
            _refuse("times", times, np.isnat(times), "Every token needs a time.")
            times = times.astype(np.int64)
        _numbers("times", times, shape)
        # Integers are shifted first: nanoseconds since 1970 do not fit a float64.
        times = times - times.min() if times.dtype.kind in "iu" and times.itemsize == 8 else times
        tokens.times = times.astype(np.float64).ravel()
    if points.ndim == 3:
        tokens.contexts = np.repeat(np.arange(shape[0]), shape[1])
        tokens.labels = [str(i) for i in range(shape[0])]
    return tokens


def _numbers(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape != shape or array.dtype.kind not in "biuf":
        raise InputError(
            f"{name} must be real numbers of the shape {shape}, but is {array.dtype} {array.shape}."
        )
    remedy = "Replace it; to pad a context, use finite values and a weight of 0."
    _refuse(name, array, ~np.isfinite(array), remedy)
    return array.astype(np.float64)


def _refuse(name: str, array: np.ndarray, bad: np.ndarray, remedy: str) -> None:
    if bad.any():
        raise InputError(f"{name}{np.argwhere(bad)[0].tolist()} is {array[bad][0]}. {remedy}")
