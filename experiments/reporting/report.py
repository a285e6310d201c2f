"""The end of a sweep: results.csv, the sweep's own summary, its printed table and its figures."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock
import pandas as pd

from ..errors import DamagedFile, warn
from ..figures import Comparison, Exhibit, error_exhibits, publish
from ..figures.tables import to_csv
from ..jobs.plan import Job
from ..jobs.tracking import log_report
from ..store import results, status
from ..store.view import View, groups
from ..system import files
from . import selection

# Where a command that failed reports, if the folder has the figures of one that succeeded.
_INCOMPLETE = "incomplete"
_FAILED_RUNS = "failed_runs"


def conclude(jobs: Sequence[Job]) -> int:
    """Reports on a sweep that has ended, and names what it lacks. Returns the exit status."""
    lacking = list({job.name: job for job in jobs if not job.done}.values())
    for folder in dict.fromkeys(job.config.folder for job in jobs):
        failed = [job.run.path.name for job in lacking if job.config.folder == folder]
        report(folder, [job for job in jobs if job.config.folder == folder], failed=failed)
    if lacking:
        print(f"\nerror: {len(lacking)} failed, and no table holds them:", file=sys.stderr)
        for job, state in zip(lacking, status.of_jobs(lacking), strict=True):
            print(f"  {job.run.path}: {state.detail or state.name}", file=sys.stderr)
    return 1 if lacking else 0


def report(
    output_dir: Path,
    jobs: Sequence[Job],
    runs: Sequence[results.Stored] = (),
    failed: Sequence[str] = (),
) -> None:
    """Reports on the jobs of one folder. results.csv holds `runs`, or else all of the folder's.

    `failed` names the runs that the command could not finish.
    """
    finished, notes = selection.choose(jobs)
    notes += selection.missing_seeds(jobs)
    if failed:
        caption = "These runs failed, so no other table or figure holds them."
        notes.append(Exhibit(_FAILED_RUNS, caption, pd.DataFrame({"run": failed})))
    output_dir.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(output_dir / ".lock"):  # Another sweep may share the folder.
        write_results(output_dir, runs or results.read_runs(sorted(output_dir.glob("runs/*"))))
        # One incomplete report may replace another, unless it has nothing to show.
        may_replace = not failed or (finished and _lists_failures(output_dir))
        is_taken = any(output_dir.glob("tables/*.csv"))
        folder = output_dir / _INCOMPLETE if is_taken and not may_replace else output_dir
        summary = View(finished).metrics().drop(columns="target.label", errors="ignore")
        finished = [job.tuned() for job in finished]
        comparisons = list(_comparisons([job for job in finished if job.config.error_figures]))
        wide, narrow = (_exhibits(comparisons, finished, notes) for _ in range(2))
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


def _lists_failures(folder: Path) -> bool:
    return (folder / "tables" / f"{_FAILED_RUNS}.csv").exists()


def _remove_incomplete(folder: Path) -> None:
    """A folder of that name that holds runs is the user's own."""
    if _lists_failures(folder) and not (folder / "runs").exists():
        shutil.rmtree(folder)


def write_results(output_dir: Path, runs: Sequence[results.Stored]) -> None:
    files.write(output_dir / "results.csv", to_csv(results.of_runs(runs)))


def _exhibits(
    comparisons: Sequence[Comparison], jobs: Sequence[Job], notes: Sequence[Exhibit]
) -> Iterator[tuple[str, Exhibit]]:
    """Every figure and table, with the settings that tell it from others of its name."""
    for comparison in comparisons:
        yield from ((comparison.variant, exhibit) for exhibit in error_exhibits(comparison))
    for name in dict.fromkeys(job.config.study["name"] for job in jobs):
        own = [job for job in jobs if job.config.study["name"] == name]
        for variant, members in groups(own, own[0].study.separates):
            exhibits = members[0].study.exhibits(View(members, variant))
            yield from ((variant, exhibit) for exhibit in exhibits)
    yield from (("", note) for note in notes)


def _of_model(key: str) -> bool:
    return key.startswith("model.") and key != "model.depth"


def _comparisons(jobs: Sequence[Job]) -> Iterator[Comparison]:
    """One comparison for each setting of the sweep and each deep model, with its baselines."""
    for variant, members in groups(jobs, lambda key: not key.startswith("model.")):
        deep = [job for job in members if "depth" in job.config.model]
        shallow = [job for job in members if "depth" not in job.config.model]
        baselines = [
            (", ".join(filter(None, [name, label])), group)
            for name in dict.fromkeys(job.config.model["name"] for job in shallow)
            for label, group in groups(
                [j for j in shallow if j.config.model["name"] == name], _of_model
            )
        ]
        for model, group in list(groups(deep, _of_model)) or [("", [])]:
            series = [(group[0].config.model["name"], group)] if group else []
            series += baselines
            job = members[0]
            yield Comparison(
                variant=", ".join(filter(None, [variant, model])),
                target=job.target_label,
                masked=job.config.masked,
                data=job.config.data["name"],
                d=job.d,
                queries=job.config.eval.queries,
                typical_size=job.typical_size,
                errors=pd.concat([View(g).metrics().assign(model=name) for name, g in series]),
                curves=pd.concat([_curves(g).assign(model=name) for name, g in series]),
            )


def _curves(jobs: Sequence[Job]) -> pd.DataFrame:
    """The training curves over the seeds, in at most 100 windows of steps."""
    curves = []
    for job in jobs:
        try:
            curve = job.run.curve()
        except DamagedFile as error:
            warn(f"the figure of training leaves a run out. {error}")
            continue
        windows = curve.groupby(curve.index // -(-len(curve) // 100))
        smooth = pd.DataFrame({"step": windows.step.max() + 1, "value": windows.rel_rmse.median()})
        curves.append(smooth.assign(depth=job.config.model.get("depth"), method=""))
    table = pd.concat(curves) if curves else pd.DataFrame(columns=["step", "value", "depth"])
    return results.over_seeds(table.astype({"step": int, "value": float, "depth": "Int64"}))
