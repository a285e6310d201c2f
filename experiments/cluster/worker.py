"""One process's share of a batch: `python -m experiments.cluster.worker FOLDER TASK`."""

import io
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

from ..commands.launch import carry_out, explore
from ..errors import InputError
from ..jobs.plan import Job, plan
from ..jobs.requirements import check_device
from ..reporting.report import conclude
from ..settings.cluster import Cluster
from ..settings.config import Config
from ..settings.intervals import Search
from ..settings.schema import parse
from ..system import files, interrupts
from ..system.compilation import keep_cache
from ..training import processes
from . import snapshot


def work(folder: Path, task: str, cluster: Cluster | None = None, device: int | None = None) -> int:
    """Carries out a numbered task, or the `report`. `cluster` names the processes to join."""
    wanted = files.read_json(folder / "tasks" / f"{task}.json")
    configs = [parse(Config, settings, "") for settings in wanted["configs"]]
    keep_cache()
    with processes.joined(cluster or Cluster(name="local"), device), snapshot.entered(folder) as at:
        for config in configs if task != "report" else ():
            check_device(config)
        jobs = plan(configs, at.relocate)
        if [job.name for job in jobs] != wanted["jobs"]:
            raise InputError(
                "An installed package that the runs use, or a file that they import by its "
                "absolute path, has changed since they were submitted. Repeat the command."
            )
        if (folder / "search.json").exists():
            given = files.read_json(folder / "search.json")
            search = Search(given["arguments"], [at.of(Path(top)) for top in given["dirs"]])
            return _report(folder, explore(search, partial(carry_out, n_jobs=1), at.relocate))
        if task == "report":
            return _report(folder, jobs)
        carry_out(jobs, n_jobs=1, titles=wanted["titles"])
        return processes.lead(lambda: int(not all(job.done for job in jobs)))


def _report(folder: Path, jobs: Sequence[Job]) -> int:
    """Keeps what the report prints, for the command that may be waiting to show it."""

    def report() -> int:
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            status = conclude(jobs)
        found = {"status": status, "out": out.getvalue(), "err": err.getvalue()}
        files.write_json(folder / "report.json", found)
        print(out.getvalue(), err.getvalue(), sep="", end="", flush=True)
        return status

    return processes.lead(report)


def exit_status(action: Callable[[], int]) -> int:
    try:
        return action()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        return 2


if __name__ == "__main__":
    try:
        with interrupts.handled():
            sys.exit(exit_status(lambda: work(Path(sys.argv[1]), sys.argv[2])))
    except interrupts.Interrupted as stop:
        sys.exit(128 + stop.number)
