"""The end of a sweep: results.csv, the sweep's own summary, its printed table and its figures."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock
import pandas as pd

from ..figures import Comparison, Exhibit, error_exhibits, publish
from ..figures.tables import to_csv
from ..jobs.job import Job, Study
from ..jobs.tracking import log_report
from ..settings.components import build
from ..store import results, status
from ..store.grouping import groups
from ..store.record import Record
from ..store.view import View
from ..system import files
from . import selection
from .comparisons import comparisons
from .convergence import convergence

# Where a command that failed reports, if the folder has the figures of one that succeeded.
_INCOMPLETE = "incomplete"
_FAILED_RUNS = "failed_runs"


class Conclusion(NamedTuple):
    """How a sweep ended. JSON can hold it, so that it can come from a Slurm job.

    Attributes:
        evaluations: The names of those that the sweep asked for, by their run's folder.
        failures: Why a run is not finished, by its folder.
        columns: The settings that results.csv has a column for.
    """

    evaluations: dict[str, list[str]]
    failures: dict[str, str]
    columns: list[str]


def evaluations_by_run(jobs: Sequence[Record]) -> dict[str, list[str]]:
    by_run: dict[str, list[str]] = {}
    for job in jobs:
        if job.trains:
            by_run.setdefault(str(job.run.path), []).extend(job.evaluations)
    return by_run


def conclude(jobs: Sequence[Record]) -> Conclusion:
    """Reports on a sweep that has ended, in each of its folders."""
    unfinished, columns = [job for job in jobs if not job.done], []
    for folder in dict.fromkeys(job.config.folder for job in jobs):
        failed = [job.run.path.name for job in unfinished if job.config.folder == folder]
        table = report(folder, [job for job in jobs if job.config.folder == folder], failed=failed)
        columns += results.setting_columns(table)
    states = zip(unfinished, status.of_jobs(unfinished), strict=True)
    failures = {str(job.run.path): state.detail or state.name for job, state in states}
    return Conclusion(evaluations_by_run(jobs), failures, columns)


def report(
    output_dir: Path,
    jobs: Sequence[Record],
    runs: Sequence[results.StoredRun] = (),
    failed: Sequence[str] = (),
) -> pd.DataFrame:
    """Reports on the jobs of one folder, and returns results.csv.

    That holds `runs`, or else all of the folder's. `failed` names those that could not finish.
    """
    finished, notes = selection.choose(jobs)
    notes += convergence(finished) + selection.missing_seeds(jobs)
    if failed:
        caption = "These runs failed, so no other table or figure holds them."
        notes.append(Exhibit(_FAILED_RUNS, caption, pd.DataFrame({"run": failed})))
    output_dir.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(output_dir / ".lock"):  # Another sweep may share the folder.
        runs = runs or results.read_runs(sorted(output_dir.glob("runs/*")))
        table = write_results(output_dir, runs)
        # One incomplete report may replace another, unless it has nothing to show.
        may_replace = not failed or (finished and _lists_failures(output_dir))
        is_taken = any(output_dir.glob("tables/*.csv"))
        folder = output_dir / _INCOMPLETE if is_taken and not may_replace else output_dir
        summary = View(finished).metrics().drop(columns="target.label", errors="ignore")
        finished = [job.tuned() for job in finished]
        compared = list(comparisons([job for job in finished if job.config.error_figures]))
        wide, narrow = _exhibits(compared, finished, notes), _exhibits(compared, finished, notes)
        figures, tables = publish(wide, folder, narrow)
        files.write(folder / "summary.csv", to_csv(summary))
        if folder == output_dir:
            _remove_incomplete(output_dir / _INCOMPLETE)
    for text in tables:
        print(f"\n{text}")
    print(f"\nresults: {output_dir / 'results.csv'}")
    if folder != output_dir:
        print(f"The earlier figures and tables stay. Those of this command are in {folder}.")
    if figures:
        print(f"figures: {figures[0]}, and the others beside it", flush=True)
        log_report(jobs[0].config, summary, figures)
    return table


def _lists_failures(folder: Path) -> bool:
    return (folder / "tables" / f"{_FAILED_RUNS}.csv").exists()


def _remove_incomplete(folder: Path) -> None:
    """A folder of that name that holds runs is the user's own."""
    if _lists_failures(folder) and not (folder / "runs").exists():
        shutil.rmtree(folder)


def write_results(output_dir: Path, runs: Sequence[results.StoredRun]) -> pd.DataFrame:
    table = results.of_runs(runs)
    files.write(output_dir / "results.csv", to_csv(table))
    return table


def _exhibits(
    compared: Sequence[Comparison], jobs: Sequence[Record], notes: Sequence[Exhibit]
) -> Iterator[tuple[str, Exhibit]]:
    """Every figure and table, with the settings that tell it from others of its name."""
    for comparison in compared:
        yield from ((comparison.variant, exhibit) for exhibit in error_exhibits(comparison))
    for name in dict.fromkeys(job.config.study["name"] for job in jobs):
        studied = [job for job in jobs if job.config.study["name"] == name]
        for variant, members in groups(studied, _study(studied[0]).separates):
            exhibits = _study(members[0]).exhibits(View(members, variant))
            yield from ((variant, exhibit) for exhibit in exhibits)
    yield from (("", note) for note in notes)


def _study(record: Record) -> Study:
    """A job has its study already, read from the user's files as they were when it was named."""
    return record.study if isinstance(record, Job) else build("study", record.config.study)
