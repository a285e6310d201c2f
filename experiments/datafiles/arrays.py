"""Contexts in .npz and .npy files."""

import re
from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from .contexts import is_named_like_ids, looks_like_ids
from .tokens import Tokens, label_note

_SAVE = (
    "Save it as np.savez(file, points=...), of the shape [contexts, tokens, coordinates], with "
    "weights=... (0 for padding) and times=... if you have them."
)


def read_arrays(
    arrays: dict,
    columns: Sequence[str] | None,
    timed: bool,
    labelled: bool = False,
    label_columns: Sequence[str] | None = None,
) -> Tokens:
    """`points` [N, n, d] and `labels` [N, n, d'], with `weights` and `times` [N, n].

    Without N they are one population or series. `label_columns` are coordinates of `points`.
    """
    arrays = {name.casefold(): array for name, array in arrays.items()}
    unknown = sorted(set(arrays) - {"points", "weights", "times", "labels"})
    if "points" not in arrays:
        raise InputError(f"it holds the arrays {', '.join(arrays)}. {_SAVE}")
    points = arrays["points"]
    for name in unknown:
        if _may_matter(name, np.asarray(arrays[name]), points):
            raise InputError(f"the array {name} may hold contexts, weights or times. {_SAVE}")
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
    every = [str(i) for i in range(points.shape[-1])]
    for key, asked in (("columns", columns), ("label_columns", label_columns or None)):
        if asked is not None and (not asked or not set(asked) <= set(every)):
            raise InputError(f"data.{key} must list indices from 0 to {every[-1]}.")
    names = list(columns or (name for name in every if name not in (label_columns or ())))
    if not names or set(names) & set(label_columns or ()):
        raise InputError("data.columns and data.label_columns need coordinates of their own.")

    def picked(indices: Sequence[str]) -> np.ndarray:
        return points[..., [int(index) for index in indices]]

    shape = points.shape[:-1]
    tokens = Tokens(_numbers("points", picked(names), (*shape, len(names))), names, notes=notes)
    tokens.points = tokens.points.reshape(-1, len(names))
    labels = picked(label_columns) if label_columns else arrays.get("labels")
    if labels is not None:
        source = "data.label_columns" if label_columns else "the array labels"
        notes.append(label_note(source, labelled))
    if labelled:
        tokens.label_values = _labels(labels, shape)
        parts = range(tokens.label_values.shape[1])
        tokens.label_columns = list(label_columns or map(str, parts))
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


def _may_matter(name: str, array: np.ndarray, points: np.ndarray) -> bool:
    """Whether to ignore this array might give a wrong result that looks right."""
    if name in ("weight", "time", "lengths"):
        return True
    if array.shape != points.shape[:-1] or not array.size:
        return False
    groups = array.ndim == 1 and (is_named_like_ids(name) or looks_like_ids(array))
    return groups or bool(re.fullmatch(r"timestamps?|valid|(.*_)?masks?", name))


def _labels(labels: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
    if labels is None:
        raise InputError(
            "the target needs labels. Save them as np.savez(file, points=..., labels=...), or name "
            "coordinates of the points in data.label_columns=[...]."
        )
    d_out = labels.shape[-1] if labels.shape[:-1] == shape and labels.size else 1
    wanted = shape if labels.shape == shape else (*shape, d_out)
    return _numbers("labels", labels, wanted).reshape(-1, d_out)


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
