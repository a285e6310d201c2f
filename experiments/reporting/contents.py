"""Which figures and tables a sweep has."""

from collections.abc import Iterator, Sequence

from ..figures import Exhibit, error_exhibits
from ..jobs.job import Job, Study
from ..settings.components import build
from ..store.grouping import groups
from ..store.record import Record
from ..store.view import View
from . import sweep_charts
from .comparisons import comparisons
from .remarks import Remarks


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
