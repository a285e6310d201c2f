"""The report of `+exp=check` on one model: one verdict, and then its reasons."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from uat_jax.attention.kernels import Custom, innermost
from uat_jax.universality import DistinguishabilityReport, FeedForwardReport, KernelReport, Verdict
from uat_jax.universality.verdicts import reduction_notes

from ..user.function import UserFunction
from .mixer_checks import IF_ANALYTIC, MET, NOT_MET, PAIRS_ONLY, UNDECIDED, MixerChecks


class Result(NamedTuple):
    """All checks of one model. `advice` says how to declare it analytic, if that is not known."""

    name: str
    mixer: MixerChecks
    feedforward: FeedForwardReport
    data: list[DistinguishabilityReport]
    notes: list[str]
    advice: str | None = None

    @property
    def verdicts(self) -> list[Verdict]:
        return [*self.mixer.verdicts, self.feedforward]

    def row(self) -> dict[str, Any]:
        row = {"model": self.name} | self.mixer.row()
        row |= {"mixer": row.pop("verdict"), "feedforward": MET if self.feedforward else NOT_MET}
        verdict, evidence = row["mixer"], row.pop("evidence")
        if self.data:
            failed = UNDECIDED if self.mixer.too_deep else NOT_MET
            row["data"] = MET if all(self.data) else failed
        if verdict != NOT_MET and NOT_MET in (row["feedforward"], row.get("data")):
            verdict, evidence = NOT_MET, "numerical"
        return row | {"verdict": verdict, "evidence": evidence}

    def text(self) -> str:
        lines = [f"== {self.name} ==", f"verdict: {self.row()['verdict']}. {self._meaning()}"]
        lines += ["because:", *(f"  {reason}" for reason in self._reasons())]
        lines.append("the checks:")
        titled = [(verdict.subject, verdict) for verdict in self.verdicts]
        titled += [(f"your data, {report.subject}", report) for report in self.data]
        for title, verdict in titled:
            details = "\n".join(self._without_reduction_note(verdict).details()).splitlines()
            lines.append(f"  {title}: {self._outcome(verdict)} ({verdict.basis})")
            lines += [f"    {line}" for line in details]
        return "\n".join([*lines, *(f"note: {note}" for note in self._all_notes())])

    def as_dict(self) -> dict[str, Any]:
        return self.row() | {
            "reasons": list(self._reasons()),
            "checks": [self._without_reduction_note(one).as_dict() for one in self.verdicts],
            "data_checks": [self._without_reduction_note(one).as_dict() for one in self.data],
            "notes": self._all_notes(),
        }

    def _meaning(self) -> str:
        row = self.row()
        scope = f"group: {row['group']}; mixing layers: {row['layers']}"
        return {
            MET: f"The sufficient conditions hold; {scope}.",
            IF_ANALYTIC: f"The sufficient conditions hold if the kernel is analytic; {scope}.",
            PAIRS_ONLY: f"The conditions hold on pairs of inputs, maybe not on more; {scope}.",
            NOT_MET: "A sufficient condition fails. That does not rule out universality.",
            UNDECIDED: "The checks could not settle it.",
        }[row["verdict"]]

    def _reasons(self) -> Iterator[str]:
        """The findings that decide the verdict."""
        row = self.row()
        if row["mixer"] == row["verdict"]:
            yield from _mixer_reasons(self.mixer)
        if not self.feedforward:
            yield "The feed-forward family lacks a property that the theorem needs."
        if row.get("data") == NOT_MET:
            yield "Two of your sequences are not told apart."

    def _outcome(self, verdict: Verdict) -> str:
        """In other words than a verdict's, since one check may fail under any verdict."""
        if verdict.met:
            return "passes"
        if isinstance(verdict, KernelReport) and verdict.undecided:
            return "inconclusive"
        if isinstance(verdict, DistinguishabilityReport) and self.mixer.too_deep:
            return "inconclusive"
        return "fails"

    def _without_reduction_note(self, verdict: Verdict) -> Verdict:
        """The reasons and `advice` say it once, for the command line."""
        if not isinstance(verdict, KernelReport | DistinguishabilityReport):
            return verdict
        said = reduction_notes(verdict.analytic, self.mixer.unknown_kernel)
        return replace(verdict, notes=tuple(note for note in verdict.notes if note not in said))

    def _all_notes(self) -> list[str]:
        if self.advice and self.row()["verdict"] in (IF_ANALYTIC, PAIRS_ONLY):
            return [*self.notes, self.advice]
        return self.notes


def _mixer_reasons(checks: MixerChecks) -> Iterator[str]:
    """Follows `MixerChecks.conclusion`."""
    if checks.d < 2:
        yield "The theorem takes tokens of dimension 2 or more."
    elif checks.pattern is not None and not checks.pattern:
        yield "The pattern is not connected: some token never hears of another."
    elif checks.equivariance is not None and not checks.equivariance:
        yield (
            "The mixer is not equivariant under the group that it is taken to have. The checker "
            "knows the groups of the built-in families and of masks, and else takes S_n."
        )
    elif checks.kernel:
        connected = ", and the pattern is connected" if checks.pattern else ""
        yield f"The kernel satisfies the limit condition{connected}."
        if checks.pairs is not None and not checks.pairs:
            yield "That is enough, though the trials with random weights missed a hard pair."
        yield from _analytic_reasons(checks.kernel.analytic, "kernel")
    else:
        yield from _trial_reasons(checks)


def _trial_reasons(checks: MixerChecks) -> Iterator[str]:
    if checks.kernel is not None:
        state = "could not be tested" if checks.kernel.undecided else "does not hold"
        yield f"The kernel's limit condition {state}, which leaves the trials on pairs of inputs."
    if checks.pairs:
        yield "Random weights tell all the hard pairs of inputs apart."
        yield from _analytic_reasons(checks.pairs.analytic, "mixer")
    elif checks.too_deep:
        yield "The mixer needs more layers than were tried. Raise study.max_layers."
    else:
        yield "One hard pair of inputs is told apart by no draw of the weights."


def _analytic_reasons(analytic: bool | None, subject: str) -> Iterator[str]:
    if not analytic:
        state = "which cannot be checked" if analytic is None else "and it is not"
        yield f"Pairs of inputs stand for all sets only if the {subject} is analytic, {state}."


def analytic_advice(checks: MixerChecks, model: Mapping[str, Any]) -> str | None:
    """How the user declares what they gave to be analytic. None if that is known already."""
    report = checks.kernel if checks.kernel is not None else checks.pairs
    if report is None or report.analytic is not None:
        return None
    if checks.unknown_kernel is None:
        return "If your mixer is real analytic in its weights, set analytic = True in its class."
    kernel = innermost(checks.unknown_kernel)
    condition = "If your kernel is real analytic (a norm, abs or relu is not)"
    if not isinstance(kernel, Custom):
        return f"{condition}, set analytic = True in the class {type(kernel).__name__}."
    where, _, name = (model.get("kernel") or "").rpartition(":")
    if not name:
        return (
            f"{condition}, give it to your mixer as a uat_jax.attention.kernels.Custom with "
            "analytic=True."
        )
    if not isinstance(kernel.function, UserFunction):
        return f"{condition}, add analytic=True to its Custom(...) in {where}."
    return (
        f"{condition}, add these lines at the end of {where}:\n"
        "    from uat_jax.attention.kernels import Custom\n"
        f"    {name} = Custom({name}, analytic=True)"
    )
