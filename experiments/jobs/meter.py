"""Shows how far a run has come, and counts its seconds."""

import sys
import time
from typing import Self

from tqdm import tqdm

from ..training import processes
from .job import Job

# Without a terminal or a notebook to draw a bar in, a line of progress is printed this often.
_LOG_SECONDS = 30


class Meter:
    """For one stage of a run, which has `total` of the steps that `unit` names."""

    def __init__(self, job: Job, title: str, unit: str, total: int) -> None:
        self._job, self._title, self._unit, self._total = job, title, unit, total
        self._logged = self._counted = time.monotonic()
        is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        # Several processes would draw over each other's bars.
        hidden = not is_watched or job.config.cluster.n_jobs > 1 or not processes.leading()
        self._bar = tqdm(
            desc=job.run.path.name, total=total, unit=unit, leave=False, disable=hidden
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._count_seconds()
        self._bar.close()

    def show(self, step: int, rel_rmse: float) -> None:
        # A process that is killed has no chance to count at its end.
        interval = min(_LOG_SECONDS, self._job.config.train.checkpoint_seconds)
        if time.monotonic() - self._counted >= interval:
            self._count_seconds()
        error = f"rel_rmse {rel_rmse:.2e}"
        if not self._bar.disable:
            self._bar.set_postfix_str(error, refresh=False)
            self._bar.update(step - self._bar.n)
        elif time.monotonic() - self._logged > _LOG_SECONDS:
            print(f"{self._title}: {self._unit} {step} of {self._total}, {error}", flush=True)
            self._logged = time.monotonic()

    def _count_seconds(self) -> None:
        last, self._counted = self._counted, time.monotonic()
        if processes.leading():
            self._job.run.add_seconds(self._counted - last)
