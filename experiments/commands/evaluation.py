"""`uat-jax evaluate`: trained models judged on other data or at other sizes."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..cluster import local
from ..errors import InputError, SweepError
from ..jobs import preflight
from ..jobs.job import Job
from ..jobs.judging import Judge
from ..jobs.progress import Display
from ..reporting.report import report, write_results
from ..settings import identity, stored, sweep
from ..settings.config import Refine
from ..store import grouping, results, status
from ..store.rundir import RunDir
from ..system import files
from ..system.compilation import keep_cache
from ..training.problem import numerics


def evaluate(folders: Sequence[Path], arguments: Sequence[str], config_dirs: Sequence[Path]) -> int:
    """Adds the evaluations to the runs' folders and to results.csv, and draws them apart."""
    combinations = stored.combinations(arguments)
    runs = _trained(results.find_runs(folders))
    keep_cache()
    defaults, judge = sweep.expand([])[0].model_dump(mode="json"), Judge()
    by_name: dict[tuple[Path, str], Job] = {}
    for run in runs:
        files.require_writable(run.path)
        settings = stored.with_defaults(run.config(), defaults)
        # What says where and how it was trained has no bearing on this command.
        settings |= {key: defaults[key] for key in ("logger", "cluster", "accelerator")}
        settings |= {"output_dir": str(_output_dir(run)), "refine": Refine().model_dump()}
        for typed in combinations:
            job = judge.job(run, stored.request(settings, typed, config_dirs))
            by_name[run.path, job.name] = job
    jobs = list(by_name.values())

    for job in local.announce(jobs):
        with numerics(job.config):
            preflight.check_judging(job.config, job.problem, job.learner)
    with Display(len(jobs)) as display:
        local.run_unit(jobs, grouping.titles(jobs), display)
    for folder in dict.fromkeys(job.config.folder for job in jobs):
        _report(folder, [job for job in jobs if job.config.folder == folder], arguments)
    if failed := [job for job in jobs if not job.done]:
        states = zip(failed, status.of_jobs(failed), strict=True)
        raise SweepError({str(job.run.path): state.detail or state.name for job, state in states})
    return 0


def _trained(paths: Sequence[Path]) -> list[RunDir]:
    runs = [found.run for found in results.finished(results.read_runs(paths))]
    if not runs:
        raise InputError("No run here has a trained model. Finish the sweep first.")
    return runs


def _output_dir(run: RunDir) -> Path:
    parent = run.path.resolve().parent
    return parent.parent if parent.name == "runs" else parent


def _report(folder: Path, jobs: Sequence[Job], arguments: Sequence[str]) -> None:
    """The figures get a folder of their own, so that those of the sweep stay."""
    if done := [job for job in jobs if job.done]:
        words = re.sub(r"[^\w.=-]+", "_", "-".join(re.sub("=.*/", "=", a) for a in arguments))
        name = f"{words[:60]}-{identity.digest(sorted(job.name for job in jobs))[:6]}".lstrip("-")
        runs = results.read_runs(dict.fromkeys(job.run.path for job in done))
        report(folder / "evaluated" / name, done, runs)
    if (folder / "runs").is_dir():
        with files.locked(folder / ".lock"):
            write_results(folder, results.read_runs(sorted(folder.glob("runs/*"))))
        print(f"all results of this folder: {folder / 'results.csv'}")
