"""What Slurm holds of a folder's jobs. It asks `squeue`, since not every site runs `sacct`."""

import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..system import files, outcome


class Task(NamedTuple):
    """One Slurm job of an array, and the names of the sweep's jobs that it carries out."""

    id: str
    name: str
    log: Path
    jobs: list[str]

    def why_it_ended(self) -> str:
        """The error that the task recorded. Of one that was killed, only Slurm's log can tell."""
        if error := outcome.read_error(error_file(self.log.parent, self.id)):
            return error
        lines = self.log.read_text(errors="replace").splitlines() if self.log.exists() else []
        return next((line.strip() for line in reversed(lines) if "srun:" not in line), "")


def error_file(logs: Path, job_id: str) -> Path:
    return logs / f"{job_id}_error.json"


def job_name(batch: Path) -> str:
    return f"uat-jax-{batch.name}"


def note(batch: Path, tasks: dict[str, list[str]]) -> list[Task]:
    """Records which Slurm id carries out which jobs."""
    files.write_json(batch / "slurm.json", tasks)
    return _tasks(batch)


def submitted(output_dir: Path) -> list[Task]:
    """Every task that was ever submitted for the folder, oldest first."""
    paths = sorted(output_dir.glob("jobs/*/slurm.json"), key=lambda path: path.stat().st_mtime)
    return [task for path in paths for task in _tasks(path.parent)]


def states(tasks: Iterable[Task]) -> dict[str, str] | None:
    """Slurm's state for the ids that are still queued or running; None if it does not answer."""
    # By name, since an id that Slurm has forgotten is an error, or by now another job's.
    if not (names := ",".join(sorted({task.name for task in tasks}))):
        return {}
    listing = ask("squeue", "--noheader", "--array", "--all", f"--name={names}", "--format=%i %T")
    if listing is None:
        return None
    return {line.split()[0]: line.split()[1] for line in listing.splitlines()}


def ask(*command: str) -> str | None:
    """What one of Slurm's commands prints, or None if it fails."""
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return None


def _tasks(batch: Path) -> list[Task]:
    remedy = "Delete it once squeue shows that its jobs have ended."
    return [
        Task(job_id, job_name(batch), batch / "logs" / f"{job_id}_0_log.out", jobs)
        for job_id, jobs in files.read_json(batch / "slurm.json", remedy).items()
    ]
