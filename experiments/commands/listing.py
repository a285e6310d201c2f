"""What `--dry-run` prints: a sweep's plan as JSON can hold it, and the state of its runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..settings.cluster import Cluster
from ..settings.flat import as_text
from ..store import status
from ..store.record import Record


def plan_of(jobs: Sequence[Record], notes: Sequence[str]) -> dict[str, Any]:
    """`notes` are the lines that planning has printed."""
    trained = [job for job in jobs if job.trains]
    entries = status.entries_of(trained)
    return {
        "folders": sorted({str(job.config.folder) for job in jobs}),
        "notes": list(notes),
        "submission": _submission(jobs[0].config.cluster),
        "runs": [[str(job.config.folder), e] for job, e in zip(trained, entries, strict=True)],
    }


def listing(plan: dict[str, Any]) -> str:
    if not plan["runs"]:
        return "This experiment trains nothing."
    entries = [(Path(folder), status.Entry(*entry)) for folder, entry in plan["runs"]]
    runs = status.listing([entry for _, entry in entries], status.of_entries(entries))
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
