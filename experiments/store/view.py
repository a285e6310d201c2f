"""The finished runs of a sweep, as the tables that a study draws from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..settings.flat import Settings, canonical
from . import results
from .grouping import Variant, join
from .record import Record

_Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class View:
    """The records that go into one figure, and the settings that tell them from the others.

    Its tables have a column for each setting that varies, and for those named in `always`. Where a
    target has a label, `target.label` holds it, and figures and pages show it for `target`.
    """

    jobs: Sequence[Record]
    variant: str = ""

    def case(self, name: str) -> "View":
        return View([job for job in self.jobs if name in job.cases], self.variant)

    def having(self, table: str) -> "View":
        """The jobs whose study made this table."""
        jobs = [j for j in self.jobs if any(table in f.get("tables", {}) for f in j.findings)]
        return View(jobs, self.variant)

    def metrics(self, *always: str) -> pd.DataFrame:
        """The rows of results.csv, over the seeds. `always` may also name `parameters`."""
        parts = [(job, f["settings"], f["rows"]) for job in self.jobs for f in job.findings]
        table = self._table(parts, results.MEASURED, [k for k in always if k != "parameters"])
        if "parameters" in always:
            counts = {job.run.path.name: job.parameters for job in self.jobs if job.trains}
            table.insert(list(table).index("depth") + 1, "parameters", table.run.map(counts))
        notes = {job.run.path.name: job.run.note() for job in self.jobs if job.trains}
        if any(notes.values()):
            table["note"] = table.run.map(notes)
        return results.over_seeds(table)

    def table(self, name: str, *always: str) -> pd.DataFrame:
        """One of the study's tables, with the rows of every run."""
        parts = [
            (job, finding["settings"], finding["tables"][name])
            for job in self.jobs
            for finding in job.findings
            if name in finding.get("tables", {})
        ]
        columns = dict.fromkeys(column for *_, rows in parts for row in rows for column in row)
        table = self._table(parts, list(columns), always)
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
        targets = join(*dict.fromkeys(job.target_label for job in self.jobs))
        where = {"atoms": "at the tokens", "domain": "on all of Ω"}
        trained, judged = self.jobs[0].config.queries, self.jobs[0].config.eval.queries
        parts = [f"trained {where[trained]}"]
        refined = [job.config.refine for job in self.jobs if job.config.refines]
        if trained == "atoms" and any(refine.domain_share for refine in refined):
            parts.append(f"refined {where['domain']}")
        if judged != trained:
            parts.append(f"judged {where[judged]}")
        variant = self.variant
        if isinstance(variant, Variant):
            variant = variant.without("queries", "eval.queries", "target.name").words
        return f"{targets} ({join(*parts, variant)})"

    @property
    def details(self) -> str:
        """The variant in a reader's words."""
        return self.variant.words if isinstance(self.variant, Variant) else self.variant

    def _table(
        self,
        parts: Sequence[tuple[Record, Settings, _Rows]],
        measured: Sequence[str],
        always: Sequence[str],
    ) -> pd.DataFrame:
        is_labelled = any(job.target_label != job.config.target["name"] for job in self.jobs)
        entries = {}
        for job, settings, rows in parts:
            label = {"target.label": job.target_label} if is_labelled else {}
            # Jobs that differ only in their study share the standard evaluation.
            key = job.run.path, canonical(settings)
            entries[key] = job.run.path.name, {**job.settings, **settings, **label}, rows
        always = ["target.label", *always] if is_labelled else always
        return results.table(list(entries.values()), measured, always)
