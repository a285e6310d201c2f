"""`cluster.n_jobs`: several runs at once on this machine."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

from ..jobs.plan import Job
from ..store import status
from . import batch


def run(jobs: Sequence[Job], count: int, titles: Mapping[str, str] | None = None) -> None:
    """Deals the runs out to `count` processes, and waits for them."""
    runs = batch.by_run(jobs)
    count = min(count, len(runs))
    tasks = [[job for own in runs[i::count] for job in own] for i in range(count)]
    folder, workers = batch.write(jobs, tasks, titles=titles), []
    # From the copy's folder, Python imports the copy.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONSAFEPATH"}
    try:
        for job in jobs:
            status.clear_failure(job)
        for i in range(count):
            command = [sys.executable, "-m", "experiments.cluster.worker", str(folder), str(i)]
            workers.append(subprocess.Popen(command, cwd=folder / "source", env=environment))
        for worker, own in zip(workers, tasks, strict=True):
            code = worker.wait()
            for job in own:
                if not job.done and not status.log_of(job).exists():
                    status.log_failure(job, f"its process ended with the status {code}.")
    finally:
        for worker in workers:
            worker.send_signal(signal.SIGTERM)  # Each saves its training first.
        for worker in workers:
            worker.wait()
        shutil.rmtree(folder)
