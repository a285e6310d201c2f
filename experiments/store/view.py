"""The finished jobs of a sweep, as tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from ..settings import identity
from ..settings.config import canonical
from . import results

if TYPE_CHECKING:
    from ..jobs.plan import Job

# These follow from other settings, and would only lengthen a label.
DERIVED: tuple[str, ...] = (
    "target.source",
    "data.source",
    "model.source",
    "optimizer.source",
    "data.contents",
)
DERIVED += identity.KEYS


@dataclass(frozen=True)
class View:
    """Jobs that go into one figure, and the settings that tell them from the sweep's others.

    Its tables have a column for each setting that varies, and for those named in `always`. Where a
    target has a label, `target.label` holds it, and figures and pages show it for `target`.
    """

    jobs: Sequence["Job"]
    variant: str = ""

    def case(self, name: str) -> "View":
        return View([job for job in self.jobs if name in job.cases], self.variant)

    def having(self, table: str) -> "View":
        """The jobs whose study made this table."""
        jobs = [j for j in self.jobs if any(table in f.get("tables", {}) for f in j.findings)]
        return View(jobs, self.variant)

    def metrics(self, *always: str) -> pd.DataFrame:
        """The rows of results.csv, over the seeds."""
        found = [(job, one["settings"], one["rows"]) for job in self.jobs for one in job.findings]
        return results.over_seeds(results.table(self._entries(found), always=self._keys(always)))

    def table(self, name: str, *always: str) -> pd.DataFrame:
        """One of the study's tables, with the rows of every run."""
        found = [
            (job, one["settings"], one["tables"][name])
            for job in self.jobs
            for one in job.findings
            if name in one.get("tables", {})
        ]
        columns = dict.fromkeys(column for *_, rows in found for row in rows for column in row)
        table = results.table(self._entries(found), list(columns), self._keys(always))
        for column in columns:  # JSON holds an infinity as text.
            if table[column].isin(["inf", "-inf"]).any():
                table[column] = table[column].astype(float)
        return table

    def summary(self, name: str, *always: str) -> pd.DataFrame:
        """A table's `value` over the seeds. Its other columns must not depend on the seed."""
        return results.over_seeds(self.table(name, *always))

    @property
    def subject(self) -> str:
        """What the jobs have in common, for a title."""
        targets = ", ".join(dict.fromkeys(job.target_label for job in self.jobs))
        where = {"atoms": "at the tokens", "domain": "on all of Ω"}
        trained, judged = self.jobs[0].config.queries, self.jobs[0].config.eval.queries
        parts = [f"trained {where[trained]}", f"judged {where[judged]}" * (judged != trained)]
        said = ("queries=", "eval.queries=", "target=")
        parts += [part for part in self.variant.split(", ") if not part.startswith(said)]
        return f"{targets} ({', '.join(filter(None, parts))})"

    def _keys(self, always: Sequence[str]) -> list[str]:
        named = any(job.target_label != job.config.target["name"] for job in self.jobs)
        return [*["target.label"] * named, *always]

    def _entries(self, found: Sequence[tuple["Job", Any, Any]]) -> list[tuple[str, Any, Any]]:
        labels = self._keys(())
        # Jobs that differ only in their study share the standard evaluation.
        entries = {
            (job.run.path, canonical(settings)): (
                job.run.path.name,
                job.settings | settings | dict.fromkeys(labels, job.target_label),
                rows,
            )
            for job, settings, rows in found
        }
        return list(entries.values())


class Group(NamedTuple):
    settings: dict[str, Any]
    jobs: list["Job"]


def alike(jobs: Iterable["Job"], counts: Callable[["Job", str], bool]) -> list[Group]:
    """The jobs that agree in every setting that `counts`, the seed aside."""
    found: dict[str, Group] = {}
    for job in jobs:
        settings = {k: v for k, v in job.all_settings.items() if k != "seed" and counts(job, k)}
        found.setdefault(canonical(settings), Group(settings, [])).jobs.append(job)
    return list(found.values())


def titles(jobs: Sequence["Job"]) -> dict[str, str]:
    """By each job's name, its run and the swept settings that the run's name does not show."""
    found: dict[str, str] = {}
    for variant, own in groups(jobs, lambda key: key != "model.depth"):
        parts = [part for part in variant.split(", ") if not part.startswith(("model=", "target="))]
        label = ", ".join(parts)
        found |= {job.name: job.run.path.name + f" ({label})" * bool(label) for job in own}
    return found


def groups(
    jobs: Sequence["Job"], separates: Callable[[str], bool]
) -> Iterator[tuple[str, list["Job"]]]:
    """The jobs by the settings that `separates` accepts; never by the seed.

    Each group comes with the settings that tell it from the other groups.
    """
    found = alike(jobs, lambda _, key: separates(key))
    everyone = [group.settings for group in found]
    keys = results.varying(everyone)

    def label(settings: dict[str, Any], hidden: Sequence[str]) -> str:
        parts = []
        for key in (key for key in keys if key in settings and key not in hidden):
            name = results.owner(key)
            # A setting that merely comes with the name is told by the name.
            peers = [other for other in everyone if other.get(name) == settings.get(name)]
            if key == name or key in results.varying(peers):
                parts.append(f"{key.removesuffix('.name')}={results.as_text(settings[key])}")
        return ", ".join(parts)

    short = [label(settings, DERIVED) for settings in everyone]
    for name, (settings, members) in zip(short, found, strict=True):
        # Two versions of one file differ in nothing else, and must not share a figure's name.
        yield name if short.count(name) == 1 else label(settings, ()), members
