"""Every check that applies to a model's mixer, and what they add up to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from flax import nnx

from uat_jax import MeasureAttention, MeasureTransformer
from uat_jax.attention import CircularConvolution, KernelAttention, SparseAttention, kernels
from uat_jax.attention.mixer import MixerFactory, build_mixer
from uat_jax.attention.patterns import Pattern
from uat_jax.capabilities import capabilities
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
)
from uat_jax.universality.reach import distances
from uat_jax.universality.scale import weight_scale
from uat_jax.universality.stacks import Stack
from uat_jax.universality.verdicts import count

from ..errors import InputError
from ..models import FamilyTransformer

MET, IF_ANALYTIC, PAIRS_ONLY = "met", "met if analytic", "met on pairs only"
NOT_MET, UNDECIDED = "not met", "undecided"


def mixer_of(model: Any, settings: Mapping[str, Any]) -> MixerFactory:
    if isinstance(model, FamilyTransformer):
        if uses_key_dim(settings):
            return partial(_with_key_dim, model.mixer, settings["key_dim"])
        return model.mixer
    if isinstance(model, MeasureTransformer) and all(
        type(block.attention) is MeasureAttention for block in model.blocks
    ):
        return MeasureAttention
    raise InputError(
        f"model={settings['name']} has no mixer to check. Choose an attention family, or give "
        "your own as model=custom model.mixer=FILE.py:NAME."
    )


def uses_key_dim(settings: Mapping[str, Any]) -> bool:
    """Whether the checks use the model's `key_dim`: a user's kernel may be written for one size."""
    return bool(settings.get("kernel"))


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
    d: int
    patterns: tuple[Pattern, ...] = ()
    pattern: PatternReport | None = None
    kernel: KernelReport | None = None
    pairs: DistinguishabilityReport | None = None
    equivariance: EquivarianceReport | None = None
    notes: list[str] = field(default_factory=list)
    pattern_evidence: str = "exact"
    too_deep: bool = False  # whether it needs more layers than the trials have
    unknown_kernel: kernels.Kernel | None = None  # one that may or may not be analytic

    @property
    def verdicts(self) -> list[Verdict]:
        reports = (self.pattern, self.kernel, self.pairs, self.equivariance)
        return [verdict for verdict in reports if verdict is not None]

    def conclusion(self) -> tuple[str, int | None, str]:
        """Whether it distinguishes tokens, with how many layers, and on what basis."""
        if self.d < 2:
            return NOT_MET, None, "the theorem needs d ≥ 2"
        if self.pattern is not None and not self.pattern:
            return NOT_MET, None, self.pattern_evidence
        if self.equivariance is not None and not self.equivariance:
            return NOT_MET, None, "numerical"
        if self.kernel:
            verdict = {True: MET, None: IF_ANALYTIC, False: PAIRS_ONLY}[self.kernel.analytic]
            if self.pattern:
                evidence = f"{self.pattern_evidence} pattern, numerical kernel"
                return verdict, self.pattern.layers, evidence
            return verdict, 1, "numerical"
        if self.pairs:
            return MET if self.pairs.analytic else PAIRS_ONLY, self.pairs.layers, "numerical"
        if self.too_deep or (self.kernel is not None and self.kernel.undecided):
            return UNDECIDED, None, "numerical"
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


def _with_key_dim(
    mixer: MixerFactory,
    key_dim: int,
    d: int,
    heads: int,
    _: int,
    value_dim: int,
    *,
    layer: int,
    rngs: nnx.Rngs,
) -> Any:
    return build_mixer(mixer, d, heads, key_dim, value_dim, layer=layer, rngs=rngs)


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
    stack = Stack(mixer, d, 1, max_layers)
    layer = stack.layers[0]
    n = capabilities(layer).n or n
    if patterns := stack.patterns:
        pattern = check_pattern(patterns)
        checks = MixerChecks(pattern.group, d, patterns, pattern)
        checks.too_deep = (pattern.layers or 0) > max_layers
        if patterns != layer.patterns:
            checks.pattern_evidence = f"the first {max_layers} layers'"
            checks.notes.append(
                f"The patterns of the first {max_layers} layers are taken to repeat."
            )
    else:
        checks = MixerChecks(stack.group(n), d)
    checks.unknown_kernel = stack.unknown_kernel
    hops = distances((layer.pattern,)).max() if type(layer) is CircularConvolution else 0
    if hops > max_layers:
        checks.too_deep = True
        checks.notes.append(f"It needs at least {hops} layers. Raise study.max_layers.")
    kinds = [(type(one), getattr(one, "kernel", kernels.Softmax())) for one in stack.layers]
    plain = type(layer) in (KernelAttention, SparseAttention, MeasureAttention)
    if plain and all(kind == kinds[0] for kind in kinds):
        kernel, key_dim = kinds[0][1], layer.key.shape[1]
        checks.kernel = check_kernel(kernel, key_dim, seed=seed)
        if (factor := weight_scale(kernel, key_dim)) != 1:
            checks.notes.append(
                f"The trials multiply their random Q and K by {factor:.2g}, to suit the kernel's "
                "scale. Training starts from weights without that factor."
            )

    if checks.pattern is not None and checks.kernel and n > max_tokens:
        checks.notes.append(f"No numerical trials: the pattern has over {max_tokens} tokens.")
        return checks
    checks.equivariance = check_equivariance(mixer, checks.group, d=d, seed=seed)
    if checks.pattern and checks.kernel and checks.too_deep:
        checks.notes.append(f"No trials on pairs: the pattern needs over {max_layers} layers.")
        return checks
    checks.pairs = check_distinguishability(
        mixer, n=n, d=d, group=checks.group, max_layers=max_layers, draws=draws, seed=seed
    )
    return checks
