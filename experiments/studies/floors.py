"""The error below which a model cannot get on a target on sequences."""

from typing import Any, NamedTuple

import numpy as np

from uat_jax import MeasureAttention, MeasureTransformer
from uat_jax.attention import (
    BiasAttention,
    CircularConvolution,
    KernelAttention,
    Linformer,
    PositionalEncoding,
    SkyFormer,
    SparseAttention,
    SparseBiasAttention,
)
from uat_jax.attention.patterns import PatternLike
from uat_jax.targets import Equivariant, FarthestToken, OppositeToken
from uat_jax.targets.sequences import symmetry_floor
from uat_jax.universality import Group
from uat_jax.universality.pattern import pattern_group

from ..data import Sequences
from ..jobs.job import Job
from ..sequence_targets import SequenceTarget
from ..system.caching import cached
from .base import typical_eval_set

SAMPLES = 32_768
STANDARD_ERRORS = 3


class Bound(NamedTuple):
    """A floor of the true error, and how far below it a measured error may fall by chance."""

    value: float
    noise: float
    method: str

    @property
    def drawn(self) -> float:
        return max(self.value - self.noise, 0)


def structure(job: Job) -> tuple[Group, PatternLike | None] | None:
    """The model's group, and its pattern if it is sparse. None if neither is certain."""
    model = job.learner.network
    if not isinstance(model, MeasureTransformer):
        return None
    mixers: list[Any] = [block.attention for block in model.blocks]
    kinds, n = {type(mixer) for mixer in mixers}, job.typical_size
    if kinds <= {MeasureAttention, KernelAttention, SkyFormer, BiasAttention}:
        return Group.symmetric(n), None
    if kinds == {Linformer} or PositionalEncoding in kinds:
        return Group.trivial(n), None
    if kinds == {CircularConvolution}:
        return Group.cyclic(n), [mixer.pattern for mixer in mixers]
    if kinds <= {SparseAttention, SparseBiasAttention}:
        used = [mixer.pattern for mixer in mixers]
        return pattern_group(used), used
    return None


def bound(job: Job) -> Bound | None:
    """The floor of the root mean square error, if one is known for this run."""
    target, source = job.problem.target, job.problem.source
    # Both proofs need independent tokens, and a mask would break the symmetry.
    if job.config.masked or not isinstance(source, Sequences):
        return None
    if not isinstance(target, SequenceTarget) or (known := structure(job)) is None:
        return None
    group, pattern = known
    points = np.asarray(typical_eval_set(job).judged.mu.points, np.float64)
    if isinstance(target.map, Equivariant):
        return _symmetry(target.map, group, points.shape)
    blocks = job.learner.network.blocks
    # A convolution knows the order of what it reads, so it confuses no two tokens.
    knows_order = isinstance(blocks[0].attention, CircularConvolution)
    if pattern is None or (knows_order and isinstance(target.map, OppositeToken)):
        return None
    return _reach(target.map, pattern, len(blocks), points)


def _reach(
    target: FarthestToken | OppositeToken, pattern: PatternLike, depth: int, points: np.ndarray
) -> Bound:
    value = target.floor(depth, points.shape[-1] / 3, pattern)
    squares = np.square(target.unseen(depth, pattern) @ points).sum(-1).mean(-1)
    # One sequence shows no spread, and then nothing is promised.
    error = squares.std() / len(squares) ** 0.5 / (2 * value or 1) if len(squares) > 1 else value
    return Bound(value, STANDARD_ERRORS * error, "exact")


@cached
def _symmetry(target: Equivariant, group: Group, shape: tuple[int, ...]) -> Bound:
    if all(g in target.group for g in group.generators):
        return Bound(0, 0, "exact")
    inputs = np.random.default_rng(0).uniform(-1, 1, (SAMPLES, *shape[1:]))
    value, error = symmetry_floor(target, group, inputs)
    # The estimate's own noise, and that of an error measured on shape[0] sequences.
    noise = STANDARD_ERRORS * error * (1 + SAMPLES / shape[0]) ** 0.5
    return Bound(value, noise, f"{SAMPLES} samples")
