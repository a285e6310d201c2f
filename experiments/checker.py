"""Every check that applies to a model's mixer, and what they add up to."""

import math
from dataclasses import dataclass, field
from typing import Any

from flax import nnx

from uat_jax import MeasureAttention, MeasureTransformer
from uat_jax.attention import KernelAttention, SparseAttention, kernels
from uat_jax.attention.mixer import MixerFactory, build_mixer
from uat_jax.attention.patterns import Pattern
from uat_jax.universality import (
    DistinguishabilityReport,
    EquivarianceReport,
    Group,
    KernelReport,
    PatternReport,
    Verdict,
    check_distinguishability,
    check_equivariance,
    check_kernel,
    check_pattern,
    symmetry_group,
)
from uat_jax.universality.verdicts import count

from .errors import InputError
from .models import FamilyTransformer

MET, PAIRS_ONLY, NOT_MET = "met", "met on pairs only", "not met"


def mixer_of(model: Any, name: str) -> MixerFactory:
    if isinstance(model, FamilyTransformer):
        return model.mixer
    if isinstance(model, MeasureTransformer) and all(
        type(block.attention) is MeasureAttention for block in model.blocks
    ):
        return MeasureAttention
    raise InputError(
        f"model={name} has no mixer to check. Choose an attention family, or give your own as "
        "model=custom model.mixer=FILE.py:NAME."
    )


def group_name(group: Group) -> str:
    n, order = group.n, group.order
    if order == 1:
        return "trivial"
    if order == math.factorial(n):
        return f"S_{n}"
    usual = {f"D_{n}": Group.dihedral, f"C_{n}": Group.cyclic}
    for name, make in usual.items():
        other = make(n)
        if order <= 2 * n and all(g in group for g in other.generators) and order == other.order:
            return name
    if order == 2 and range(n)[::-1] in group:
        return "reflection"
    return f"order {count(order)}"


@dataclass
class MixerChecks:
    """The checks of one mixer. Those that do not apply to it are None."""

    group: Group
    patterns: tuple[Pattern, ...] = ()
    pattern: PatternReport | None = None
    kernel: KernelReport | None = None
    pairs: DistinguishabilityReport | None = None
    equivariance: EquivarianceReport | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def verdicts(self) -> list[Verdict]:
        found = (self.pattern, self.kernel, self.pairs, self.equivariance)
        return [verdict for verdict in found if verdict is not None]

    def conclusion(self) -> tuple[str, int | None, str]:
        """Whether it distinguishes tokens, with how many layers, and on what basis."""
        if self.pattern is not None and not self.pattern:
            return NOT_MET, None, "exact"
        if self.equivariance is not None and not self.equivariance:
            return NOT_MET, None, "numerical"
        if self.pattern and self.kernel:
            return MET, self.pattern.layers, "exact pattern, numerical kernel"
        if self.kernel:
            return MET, 1, "numerical"
        if self.pairs:
            return MET if self.pairs.analytic else PAIRS_ONLY, self.pairs.layers, "numerical"
        return NOT_MET, None, "numerical"

    def row(self) -> dict[str, Any]:
        verdict, layers, evidence = self.conclusion()
        return {
            "n": self.group.n,
            "group": group_name(self.group),
            "order": count(self.group.order),
            "hops": self.pattern.hops if self.pattern else None,
            "layers": layers,
            "verdict": verdict,
            "evidence": evidence,
        }


def check_mixer(
    mixer: MixerFactory,
    n: int,
    d: int,
    *,
    max_layers: int = 8,
    max_tokens: int = 64,
    draws: int = 8,
    seed: int = 0,
) -> MixerChecks:
    """One head with keys and values of size d, on n tokens unless the mixer has its own length."""
    layer: Any = nnx.eval_shape(lambda: build_mixer(mixer, d, 1, d, d, layer=0, rngs=nnx.Rngs(0)))
    n = getattr(layer, "n", n)
    if type(layer) is SparseAttention:
        pattern = check_pattern(layer.patterns)
        checks = MixerChecks(pattern.group, layer.patterns, pattern)
    else:
        checks = MixerChecks(symmetry_group(mixer, n, d=d))
    if type(layer) in (KernelAttention, SparseAttention, MeasureAttention):
        checks.kernel = check_kernel(getattr(layer, "kernel", kernels.Softmax()), d, seed=seed)

    if checks.pattern is not None and checks.kernel and n > max_tokens:
        checks.notes.append(f"No numerical trials: the pattern has over {max_tokens} tokens.")
        return checks
    checks.equivariance = check_equivariance(mixer, checks.group, d=d, seed=seed)
    if checks.pattern and checks.kernel and (checks.pattern.layers or 0) > max_layers:
        checks.notes.append(f"No trials on pairs: the pattern needs over {max_layers} layers.")
        return checks
    checks.pairs = check_distinguishability(
        mixer, n=n, d=d, group=checks.group, max_layers=max_layers, draws=draws, seed=seed
    )
    return checks
