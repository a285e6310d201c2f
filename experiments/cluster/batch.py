"""A folder with all that other processes need to carry out some of a sweep's jobs."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..jobs.job import Job
from ..jobs.plan import Relocate, plan
from ..jobs.preflight import check_device
from ..settings.config import Config
from ..settings.flat import canonical
from ..settings.intervals import Search
from ..settings.schema import parse
from ..store import grouping
from ..system import files
from . import snapshot


def write(
    jobs: Sequence[Job],
    tasks: Sequence[Sequence[Job]],
    search: Search | None = None,
) -> Path:
    """A new folder in `<output_dir>/jobs`. `jobs` are the whole sweep, for its report."""
    titles = grouping.titles(jobs)
    parent = jobs[0].config.folder.resolve() / "jobs"
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="", dir=parent))
    folder.chmod(parent.stat().st_mode)  # A temporary folder is private to its owner.
    snapshot.take(folder, jobs, search.folders if search else ())
    for name, share in [*enumerate(tasks), ("report", jobs)]:
        files.write_json(folder / "tasks" / f"{name}.json", task_of(share, titles))
    if search:
        folders = [str(top.resolve()) for top in search.folders]
        files.write_json(folder / "search.json", {"arguments": search.arguments, "dirs": folders})
    return folder


def task_of(jobs: Sequence[Job], titles: Mapping[str, str]) -> dict[str, Any]:
    """The jobs as JSON can hold them."""
    configs = [config.model_dump(mode="json") for job in jobs for config in job.asked]
    names = [job.name for job in jobs]
    return {
        "jobs": names,
        "titles": {name: titles[name] for name in names},
        "configs": configs,
        "probes": [*{canonical(p): p for job in jobs for p in job.probes.values()}.values()],
    }


def jobs_of(
    task: dict[str, Any], relocate: Relocate | None = None, trains: bool = True
) -> list[Job]:
    """The same jobs in another process. Only one that `trains` them needs their device."""
    configs = [parse(Config, settings, "") for settings in task["configs"]]
    for config in configs if trains else ():
        check_device(config)
    jobs = plan(configs, relocate, task["probes"])
    if [job.name for job in jobs] != task["jobs"]:
        raise InputError(
            "A file or an installed package that the runs use has changed since they were "
            "submitted, or your code draws random numbers without a seed. Repeat the command."
        )
    return jobs
