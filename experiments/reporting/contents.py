"""Which figures and tables a sweep has, and what their captions must add."""

from collections.abc import Iterator, Sequence

import pandas as pd

from ..figures import Exhibit, error_exhibits
from ..figures.labels import remarks_on
from ..jobs.job import Job, Study
from ..settings import words
from ..settings.components import build
from ..store.grouping import groups
from ..store.record import Record
from ..store.view import View
from . import sweep_charts
from .comparisons import comparisons


class Contents:
    """Reads the runs once, for the figures of each width. The `notes` come last."""

    def __init__(self, jobs: Sequence[Record], notes: Sequence[Exhibit]) -> None:
        self._jobs, self._notes, self._remarks = jobs, notes, Remarks(jobs)
        standard = [job for job in jobs if job.config.error_figures]
        self._comparisons = list(comparisons(standard))
        self._charts = sweep_charts.own(jobs)
        if len(self._comparisons) > 1:
            self._charts += sweep_charts.comparing(standard)

    def exhibits(self, narrow: bool = False) -> Iterator[tuple[str, Exhibit]]:
        """Every figure and table, with the settings that tell it from others of its name."""
        yield from ((variant, self._remarks.added_to(e)) for variant, e in self._results(narrow))
        yield from (("", note) for note in self._notes)

    def _results(self, narrow: bool) -> Iterator[tuple[str, Exhibit]]:
        yield from (("", exhibit) for exhibit in sweep_charts.exhibits(self._charts, narrow))
        for comparison in self._comparisons:
            yield from ((comparison.variant, exhibit) for exhibit in error_exhibits(comparison))
        for name in dict.fromkeys(job.config.study["name"] for job in self._jobs):
            studied = [job for job in self._jobs if job.config.study["name"] == name]
            for variant, members in groups(studied, _study(studied[0]).separates):
                exhibits = _study(members[0]).exhibits(View(members, variant))
                yield from ((variant, exhibit) for exhibit in exhibits)


def _study(record: Record) -> Study:
    """A job has its study already, read from the user's files as they were when it was named."""
    return record.study if isinstance(record, Job) else build("study", record.config.study)


class Remarks:
    """Those on one sweep."""

    def __init__(self, jobs: Sequence[Record]) -> None:
        trained = [job for job in jobs if job.trains]
        reasons = dict.fromkeys(filter(None, (job.run.why_not_refined() for job in trained)))
        self._not_refined = [
            # The remedy after the reason is no matter for a caption.
            f"The sweep is not refined, since {reason.rpartition('. ')[0]}."
            for reason in reasons
        ]
        methods = [
            row["method"]
            for job in trained
            for finding in job.findings
            for row in finding["rows"]
            if row["metric"] == "worst_error"
        ]
        unsettled = sum(words.UNSETTLED in method for method in methods)
        self._unsettled = unsettled and (
            f"In {unsettled} of the sweep's {len(methods)} runs, the search for the worst error "
            f"{words.UNSETTLED}, so a longer one may find more."
        )

    def added_to(self, exhibit: Exhibit) -> Exhibit:
        table, remarks = exhibit.table, list(self._not_refined)
        if self._unsettled and "worst_error" in {*table, *table.get("metric", pd.Series())}:
            remarks.append(self._unsettled)
        remarks += remarks_on(table, drawn=exhibit.figure is not None, only=words.COPY)
        new = [remark for remark in remarks if remark not in exhibit.caption]
        return exhibit._replace(caption=" ".join([exhibit.caption, *new]))
