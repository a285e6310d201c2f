"""The state of a sweep's jobs, from its folder and from Slurm's queue."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import DamagedFile, InputError
from ..settings.cluster import Cluster
from ..settings.flat import as_text
from ..system import files
from . import grouping, queue
from .record import Record
from .rundir import RunDir

_STATES = ("finished", "running", "waiting", "failed")


class Entry(NamedTuple):
    """A job, as sweep.json holds it."""

    name: str
    run: str
    evaluations: list[str]
    validation: str | None
    cluster: str
    title: str = ""  # The run with its swept settings. An older sweep.json has none.


class State(NamedTuple):
    name: str
    detail: str = ""


def record(jobs: Sequence[Record]) -> None:
    """Writes down what the command asks for, so that runs which have not started are known."""
    for folder in {job.config.folder for job in jobs}:
        trained = [job for job in jobs if job.config.folder == folder and job.trains]
        files.write_json(folder / "sweep.json", [entry._asdict() for entry in entries_of(trained)])
        for job in trained:
            for case in filter(None, job.cases):
                job.run.add_case(case)
            job.run.add_probes(job.probes)
            job.run.note_why_not_refined(job.config.not_refined)


def log_of(job: Record) -> Path:
    return _log(job.config.folder, job.name)


def log_failure(job: Record, reason: str, traceback: str = "") -> None:
    with suppress(OSError):  # The disk may be full. The reason is printed too.
        files.write(log_of(job), f"{' '.join(reason.splitlines())}\n\n{traceback}")


def clear_failure(job: Record) -> None:
    log_of(job).unlink(missing_ok=True)


def of_jobs(jobs: Sequence[Record]) -> list[State]:
    return of_entries([(job.config.folder, _entry(job)) for job in jobs])


def of_entries(entries: Sequence[tuple[Path, Entry]]) -> list[State]:
    """Each entry comes with its output folder."""
    folders = {folder: _Folder(folder) for folder in {folder for folder, _ in entries}}
    return [folders[folder].state(entry) for folder, entry in entries]


def listing(entries: Sequence[Entry], states: Sequence[State]) -> str:
    lines = [
        f"{state.name:9}{entry.title or entry.run}{f': {state.detail}' if state.detail else ''}"
        for entry, state in zip(entries, states, strict=True)
    ]
    counts = Counter(state.name for state in states)
    return "\n".join([*lines, ", ".join(f"{counts[name]} {name}" for name in _STATES)])


def recorded_runs(output_dir: Path) -> list[str]:
    """The names of the runs that the folder's last command asked for, in its order."""
    entries = files.read_json(output_dir / "sweep.json")
    return list(dict.fromkeys(entry["run"] for entry in entries))


def trained_nothing(output_dir: Path) -> bool:
    """Whether the folder's last command had no run to train, as with `+exp=check`."""
    with suppress(OSError, ValueError):
        return files.read_json(output_dir / "sweep.json") == []
    return False


def show(output_dir: Path) -> int:
    """Prints the state of the folder's last sweep. Returns 1 if a run has failed."""
    folder, path = _Folder(output_dir), output_dir / "sweep.json"
    try:
        # A search that is still queued has no trial to record.
        listed = [] if folder.tasks and not path.exists() else files.read_json(path)
        entries = [Entry(**entry) for entry in listed]
    except (ValueError, TypeError) as error:
        raise DamagedFile(path, "Repeat the sweep's command, or add --dry-run to it.") from error
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(
            f"{output_dir} records no sweep. Pass the output_dir of a command that has started. "
            "A dry run writes nothing, and lists the runs itself."
        ) from error
    states = [folder.state(entry) for entry in entries]
    if trained_nothing(output_dir):
        print(f"This experiment trains nothing. Its results are in {output_dir / 'tables'}.")
    else:
        print(listing(entries, states))
    if live := [f"{job_id} {state.lower()}" for job_id, state in (folder.queued or {}).items()]:
        print(f"Slurm: {', '.join(live[:8])}{', ...' if len(live) > 8 else ''}")
    if dead := folder.dead_search():
        print(f"failed   the search ended early. {dead.why_it_ended()} Log: {dead.log}")
    return int(bool(dead) or any(state.name == "failed" for state in states))


class _Folder:
    def __init__(self, path: Path) -> None:
        tasks = queue.submitted(path)
        # Asked first: a job that ends meanwhile must not seem to have ended without its results.
        self.path, self.queued = path, queue.states(tasks)
        self.tasks = {name: task for task in tasks for name in task.jobs}
        self._last = tasks[-1] if tasks else None

    def dead_search(self) -> queue.Task | None:
        """The last submission, if it is a search that has left the queue without a report."""
        last = self._last
        if not (last and self.queued is not None and last.id not in self.queued):
            return None
        searched = any(name.startswith("search-") for name in last.jobs)
        return last if searched and not (last.log.parents[1] / "report.json").exists() else None

    def state(self, entry: Entry) -> State:
        run, log = RunDir(self.path / "runs" / entry.run), _log(self.path, entry.name)
        in_use = run.in_use
        try:
            if run.holds(entry.evaluations, entry.validation):
                return State("finished")
        except DamagedFile as error:
            return State("failed", str(error))
        with suppress(FileNotFoundError):
            reason = log.read_text(errors="replace").partition("\n")[0]
            return State("failed", f"{reason} Log: {log}")
        notes = []
        if run.finished:
            notes.append("trained")
        elif step := run.refinement_checkpoints.last_step():
            notes.append(f"saved at step {step} of refinement")
        elif step := run.checkpoints.last_step():
            notes.append(f"saved at step {step}")
        notes += [f"{path} is damaged" for path in run.damaged(entry.evaluations)]
        if entry.cluster == "slurm" and (task := self.tasks.get(entry.name)):
            if self.queued is None:
                notes.append(f"Slurm job {task.id}, but squeue does not answer")
            elif task.id in self.queued:
                notes.append(f"Slurm job {task.id} is {self.queued[task.id].lower()}")
            elif not in_use:
                reason = f"Slurm job {task.id} ended first. {task.why_it_ended()}".strip()
                return State("failed", f"{reason} Log: {task.log}")
        return State("running" if in_use else "waiting", "; ".join(notes))


def entries_of(jobs: Sequence[Record]) -> list[Entry]:
    titles = grouping.titles(jobs)
    return [_entry(job)._replace(title=titles[job.name]) for job in jobs]


def _entry(job: Record) -> Entry:
    cluster = job.config.cluster.name
    return Entry(job.name, job.run.path.name, [*job.evaluations], job.validation, cluster)


def _log(folder: Path, name: str) -> Path:
    return folder / "logs" / f"{name}.log"


def plan_of(jobs: Sequence[Record], notes: Sequence[str]) -> dict[str, Any]:
    """`notes` are the lines that planning has printed."""
    trained = [job for job in jobs if job.trains]
    entries = entries_of(trained)
    return {
        "folders": sorted({str(job.config.folder) for job in jobs}),
        "notes": list(notes),
        "submission": _submission(jobs[0].config.cluster),
        "runs": [[str(job.config.folder), e] for job, e in zip(trained, entries, strict=True)],
    }


def plan_listing(plan: dict[str, Any]) -> str:
    if not plan["runs"]:
        return "This experiment trains nothing."
    entries = [(Path(folder), Entry(*entry)) for folder, entry in plan["runs"]]
    runs = listing([entry for _, entry in entries], of_entries(entries))
    return f"{runs}\n{plan['submission']}".rstrip()


def _submission(cluster: Cluster) -> str:
    """What Slurm would be asked for."""
    if cluster.name != "slurm":
        return ""
    keys = {"timeout_min", "cpus_per_task", "gpus_per_node", "mem_gb", "runs_per_job"}
    keys |= cluster.model_dump(exclude_defaults=True).keys() - {"name"}
    values = cluster.model_dump(mode="json", include=keys)
    settings = ", ".join(f"{key}={as_text(value)}" for key, value in values.items())
    return (
        "Nothing was submitted. Without --dry-run, the unfinished runs go to Slurm, with these "
        f"keys under cluster: {settings}"
    )
