"""A process that shares a local sweep: `python -m experiments.cluster.helper FOLDER`."""

import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

import jax

from ..jobs.progress import Relay
from ..system import files, interrupts, outcome
from ..system.compilation import keep_cache
from . import batch
from .crew import READY
from .schedule import SharedSchedule


def help_with(folder: Path) -> int:
    shared = files.read_json(folder / "schedule.json")
    for name, value in shared["jax"].items():
        if jax.config.values.get(name, value) != value:
            jax.config.update(name, value)
    keep_cache()
    jobs, titles = batch.jobs_of(shared["task"]), shared["task"]["titles"]
    units = [[jobs[place] for place in unit] for unit in shared["units"]]
    schedule = SharedSchedule(folder / "marks", jobs, units, titles, shared["reports_early"])
    print(READY, flush=True)
    if not os.read(sys.stdin.fileno(), 1):
        return 1
    threading.Thread(target=_stop_with_the_parent, daemon=True).start()
    with interrupts.handled():
        schedule.carry_out(Relay())
    return 0


def _stop_with_the_parent() -> None:
    """The input closes when the parent ends, even by `kill -9`."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    with suppress(interrupts.Interrupted):
        sys.exit(outcome.exit_status(lambda: help_with(Path(sys.argv[1]))))
