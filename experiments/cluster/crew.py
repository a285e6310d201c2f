"""The further processes that a sweep starts on this machine. `helper` is what they run."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import jax

from ..errors import InputError
from ..jobs import preflight
from ..jobs.job import Job
from ..jobs.progress import Display
from ..settings.components import PACKAGE
from ..store import status
from ..system import files, interrupts, machine
from ..training import processes
from . import batch
from .schedule import Schedule, SharedSchedule, by_run

# A helper prints this once it has planned the sweep, and then waits for a line on its input.
READY = "\x1eready"
# Beyond this process's own memory and a run's arrays, for the compiler and its programs.
_HELPER_BYTES = 3 * 2**29


def size(n_jobs: int | str, units: int, run_bytes: int) -> int:
    """How many processes work at once."""
    if isinstance(n_jobs, int):
        return min(n_jobs, units)
    if jax.default_backend() != "cpu" or jax.device_count() > 1:
        return 1
    each = machine.own_bytes() + _HELPER_BYTES + run_bytes
    return max(1, min(machine.cores(), units, machine.free_bytes() // each))


def one_for_each_gpu(jobs: Sequence[Job]) -> int:
    """As many processes as GPUs, or one if the runs have use for all the GPUs together."""
    count = min(jax.local_device_count(), len(by_run(jobs)))
    is_sharded = any(job.config.model.get("method") == "sharded" for job in jobs)
    if count < 2 or is_sharded or processes.several():
        return 1
    try:
        preflight.check_settings(jobs, shares_batches=False)
    except InputError:  # A batch that is too large for one GPU may fit in all.
        return 1
    return count


class _Helper:
    def __init__(self, folder: Path, variables: dict[str, str]) -> None:
        # It imports as this process does, and speaks UTF-8 whatever the locale is.
        paths = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        self.process = subprocess.Popen(
            [sys.executable, "-u", "-P", "-m", f"{PACKAGE}.cluster.helper", str(folder)],
            env=os.environ | variables | {"PYTHONPATH": paths, "PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            process_group=0,  # Ctrl-C reaches this process alone, which then stops the helpers.
        )
        self.is_dismissed, self.start_error = False, ""
        self._reader: threading.Thread | None = None

    def begin(self, display: Display) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), b"\n")
        self._reader = threading.Thread(target=self._read, args=(display,), daemon=True)
        self._reader.start()

    def _read(self, display: Display) -> None:
        lines, last = self.process.stdout or (), ""
        # While it plans, a helper only repeats the notes that have been printed already.
        for line in lines:
            if line.rstrip("\n").endswith(READY):
                break
            last = line.strip()
        else:
            if not self.is_dismissed:
                self.start_error = f"a worker could not start. It said: {last}"
                display.say(f"warning: {self.start_error}")
        for line in lines:
            # A line may be garbled, or our own output closed, and still the pipe must not fill.
            with suppress(Exception):
                display.receive(line)

    def dismiss(self) -> None:
        self.is_dismissed = True
        self.process.terminate()  # It saves its training first.

    def wait(self) -> None:
        self.process.wait()
        if self._reader:
            self._reader.join(timeout=5)  # A process of the user's may hold the pipe open.


class Crew:
    """`count` processes on one schedule. On a CPU, this process is one of them."""

    def __init__(self, plan: Schedule, count: int, folder: Path) -> None:
        jobs, self._count = plan.jobs, count
        self._works_too = jax.default_backend() == "cpu"
        self._folder = folder
        self._helpers: list[_Helper] = []
        places = {job: place for place, job in enumerate(jobs)}
        shared = {
            "task": batch.task_of(jobs, plan.titles),
            "units": [[places[job] for job in unit] for unit in plan.units],
            "reports_early": plan.reports_early,
            # A program may have changed these, and they change the numbers.
            "jax": {
                k: v for k, v in jax.config.values.items() if type(v) in (bool, int, float, str)
            },
        }
        files.write_json(self._folder / "schedule.json", shared)
        (marks := self._folder / "marks").mkdir()
        self._schedule = SharedSchedule(marks, jobs, plan.units, plan.titles, plan.reports_early)

    def start(self) -> None:
        for number in range(1 if self._works_too else 0, self._count):
            variables = {} if self._works_too else gpu_variables(number, jax.local_device_count())
            with interrupts.held():  # A process must not start without being known.
                self._helpers.append(_Helper(self._folder, variables))

    def carry_out(self, display: Display) -> None:
        waiting: list[Job] = [job for unit in self._schedule.units for job in unit]
        for job in waiting:
            status.clear_failure(job)
        for helper in self._helpers:
            helper.begin(display)
        if self._works_too:
            self._schedule.carry_out(display)
        while self._schedule.unended() and any(h.process.poll() is None for h in self._helpers):
            if number := interrupts.received():
                raise interrupts.Interrupted(number)
            time.sleep(0.1)
        ended = [helper for helper in self._helpers if helper.process.returncode]
        for helper in ended:
            helper.wait()  # for its last words
        self.stop()
        for job in waiting:
            if not job.done and not status.log_of(job).exists():
                status.log_failure(job, _why_they_ended(ended))

    def stop(self) -> None:
        try:
            for helper in self._helpers:
                helper.dismiss()
            for helper in self._helpers:
                helper.wait()
        finally:  # after a second Ctrl-C
            for helper in self._helpers:
                helper.process.kill()


def gpu_variables(number: int, gpus: int) -> dict[str, str]:
    """Gives a helper its own GPU, or a share of one if there are more helpers than GPUs."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:gpus] if visible else [str(index) for index in range(gpus)]
    return {"CUDA_VISIBLE_DEVICES": names[number % len(names)].strip()}


def _why_they_ended(helpers: Sequence[_Helper]) -> str:
    if helpers and all(helper.start_error for helper in helpers):
        return helpers[0].start_error
    codes = sorted({helper.process.returncode for helper in helpers})
    reason = f"its process ended with the status {', '.join(map(str, codes)) or 0}."
    return f"{reason} If memory ran out, lower cluster.n_jobs." if -9 in codes else reason


@contextmanager
def assembled(plan: Schedule, count: int) -> Iterator[Crew | Schedule]:
    """What carries out the plan. Helpers start at once, and train only when they are told to."""
    if count < 2:
        yield plan
        return
    with TemporaryDirectory(prefix="uat-jax-") as folder:
        crew = Crew(plan, count, Path(folder))
        try:
            crew.start()
            yield crew
        finally:
            crew.stop()
