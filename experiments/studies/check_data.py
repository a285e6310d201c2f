"""Token distinguishability on all the sequences of a user's file."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from uat_jax.attention.mixer import MixerFactory
from uat_jax.universality import DistinguishabilityReport, check_distinguishability
from uat_jax.universality.distinguish import TooFewInputs
from uat_jax.universality.stacks import Inputs

from ..data.dataset import Dataset
from ..errors import InputError


def check_data(
    mixer: MixerFactory, source: Dataset, length: int | None, **settings: Any
) -> tuple[list[DistinguishabilityReport], list[str]]:
    """A report for each length in the file, or for the mixer's `length` alone, and notes."""
    sequences = _by_length(source)
    notes = ["The file's tokens are in the order of its rows, and scaled into Ω as for training."]
    if (weights := source.tokens.weights) is not None and np.ptp(weights[weights > 0]):
        notes.append("The file's weights are left out: the condition is about sequences.")
    if length is not None and length not in sequences:
        raise InputError(
            f"The model takes {length} tokens, but the file's contexts have "
            f"{', '.join(map(str, sorted(sequences)[:8]))}. Set train.tokens, or the mask's size, "
            "to one of these."
        )
    if len(sequences) > 1:
        notes.append("Contexts of different lengths are not compared: the theorem fixes n.")
    reports, skipped = [], []
    for n, named in sorted(sequences.items()):
        data = np.stack(list(named.values()))
        try:
            if length in (None, n):
                report = check_distinguishability(mixer, data, **settings)
                reports.append(_with_labels(report, list(named)))
            else:
                skipped.append(f"{len(data)} of {n} tokens, for the model takes {length}.")
        except TooFewInputs as error:
            skipped.append(f"{len(data)} of {n} tokens: {error}")
    if not reports:
        raise InputError(f"Nothing in the file can be compared. Its contexts: {skipped[0]}")
    return reports, notes + [f"Contexts not checked: {reason}" for reason in skipped]


def _by_length(source: Dataset) -> dict[int, dict[str, Inputs]]:
    tokens = source.tokens
    if tokens.contexts is None:
        raise InputError(
            "The file is one population, so it has no sequences to tell apart. Add a context "
            "column, or save the points as [contexts, tokens, coordinates]."
        )
    rows = defaultdict(list)
    for row, context in enumerate(tokens.contexts):
        if tokens.weights is None or tokens.weights[row] > 0:
            rows[tokens.labels[context]].append(row)
    points = (tokens.points - source.scaling["center"]) / source.scaling["radius"]
    by_length: dict[int, dict[str, Inputs]] = defaultdict(dict)
    for label, indices in rows.items():
        by_length[len(indices)][label] = points[indices]
    return by_length


def _with_labels(report: DistinguishabilityReport, labels: list[str]) -> DistinguishabilityReport:
    """Names the witness's contexts as the file does."""
    if report.witness is None:
        return report
    explanation = re.sub(
        r"data\[(\d+)\]", lambda m: f"context {labels[int(m[1])]!r}", report.witness.explanation
    )
    return replace(report, witness=replace(report.witness, explanation=explanation))
