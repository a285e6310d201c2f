"""Adds to each caption whatever changes the meaning of its numbers."""

from collections.abc import Sequence

import pandas as pd

from ..figures import Exhibit
from ..figures.labels import remarks_on
from ..settings import words
from ..store.record import Record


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
