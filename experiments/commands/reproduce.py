"""`uat-jax reproduce`: every experiment, each in a process of its own, and one report on them."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path

import filelock

from ..errors import InputError, choices
from ..reporting import page
from ..settings import composition, sweep
from ..settings.components import PACKAGE
from ..system import files, interrupts, machine, outcome

_MOST_JOBS, _BYTES_PER_JOB = 4, 3 * 2**30


def reproduce(arguments: Sequence[str], config_dirs: Sequence[Path]) -> int:
    """Returns the exit status: 0 if every experiment finished, and else 1."""
    options, overrides = {}, []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if equals and key.lstrip("+") in ("output_dir", "exp", "jobs"):
            options[key.lstrip("+")] = value
        else:
            overrides.append(argument)
    names = _names(options.get("exp"), config_dirs)
    if not sweep.intervals(overrides):  # A misspelt key should fail once, and at once.
        sweep.expand([f"+exp={names[0]}", *overrides], config_dirs)
    if options.get("output_dir") == "":
        raise InputError("output_dir is empty. Name a folder, or leave the key out.")
    files.require_local(options.get("output_dir", ""))
    folder = Path(options.get("output_dir", "outputs")).expanduser()
    files.require_writable(folder)
    page.require_ours(folder)
    jobs = _jobs(options.get("jobs"))
    overrides += [part for path in config_dirs for part in ("--config-dir", str(path))]
    runs = [_Experiment(name, folder, overrides, config_dirs) for name in names]

    print(f"experiments: {len(runs)}, {jobs} at a time. Logs: {folder / 'logs'}", flush=True)
    started = time.monotonic()
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    lock = files.locked(folder / "logs" / ".lock", blocking=False)
    try:
        with lock:
            _carry_out(runs, jobs, folder)
    except filelock.Timeout as error:
        raise InputError(
            f"Another reproduce is at work in {folder}. Wait for it, or set another output_dir."
        ) from error
    print(f"\nreport: {folder / 'index.html'}, after {time.monotonic() - started:.0f} s")
    if failed := [run.name for run in runs if run.failure]:
        print(f"error: {', '.join(failed)} failed. The report says why.", file=sys.stderr)
    return int(bool(failed))


class _Experiment:
    def __init__(
        self, name: str, top: Path, overrides: Sequence[str], config_dirs: Sequence[Path]
    ) -> None:
        self.name, self.folder, self.log = name, top / name, top / "logs" / f"{name}.log"
        place = str(self.folder).replace("${", r"\${")  # Hydra would interpolate it.
        self.arguments = [f"+exp={name}", *overrides, f"output_dir={place}"]
        self.description = _description(name, config_dirs)
        self.error_file, self.failure = self.log.with_suffix(".error.json"), ""

    def start(self, variables: dict[str, str]) -> None:
        # Import as this process did: a user's own `experiments` must not hide ours.
        isolated = ["-P"] if {"", str(Path.cwd())}.isdisjoint(sys.path) else []
        command = [sys.executable, *isolated, "-m", f"{PACKAGE}.run", *self.arguments]
        environment = variables | os.environ | {outcome.ERROR_FILE: str(self.error_file.absolute())}
        self.error_file.unlink(missing_ok=True)
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
            )
        self.started = time.monotonic()

    def conclude(self) -> str:
        """Records how the process ended, and returns that in words."""
        if code := self.process.returncode:
            reason = outcome.read_error(self.error_file) or f"exit status {code}."
            self.failure = " ".join(reason.split())[:600]
        self.record(f"Failed: {self.failure} Log: logs/{self.log.name}" if code else None)
        seconds = time.monotonic() - self.started
        return f"FAILED, {self.failure} Log: {self.log}" if code else f"done in {seconds:.0f} s"

    def record(self, trouble: str | None) -> None:
        command = shlex.join(["scripts/run", *self.arguments])
        page.record(self.folder, command, self.description, trouble)


def _carry_out(runs: Sequence[_Experiment], jobs: int, folder: Path) -> None:
    running: list[_Experiment] = []
    waiting, ended, variables = list(runs), 0, _sharing(min(jobs, len(runs)))
    for run in runs:
        run.record("Not finished yet. If the command has stopped, repeat it to go on.")
    page.write(folder)
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                with interrupts.held():  # A process must not start without being known.
                    waiting[0].start(variables)
                    running.append(waiting.pop(0))
            time.sleep(0.2)
            if number := interrupts.received():
                raise interrupts.Interrupted(number)
            for run in [run for run in running if run.process.poll() is not None]:
                running.remove(run)
                ended += 1
                print(f"[{ended:2}/{len(runs)}] {run.name}: {run.conclude()}", flush=True)
                page.write(folder)
    finally:
        for run in running:
            run.process.send_signal(signal.SIGTERM)  # Each saves its training first.
        for run in running:
            run.process.wait()


def _sharing(processes: int) -> dict[str, str]:
    """The variables with which experiments that run at once leave room for each other."""
    if processes == 1:
        return {}
    each = min(machine.cores(), machine.free_bytes() // _BYTES_PER_JOB) // processes
    workers = max(1, each) if _is_on_a_cpu() else 1
    return {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "UAT_JAX_JOBS": str(workers)}


@cache
def _is_on_a_cpu() -> bool:
    # Asked of another process, since this one would keep the accelerator from the experiments.
    probe = [sys.executable, "-P", "-c", "import jax; print(jax.default_backend())"]
    return (
        subprocess.run(probe, capture_output=True, text=True, check=False).stdout.strip() == "cpu"
    )


def _names(asked: str | None, config_dirs: Sequence[Path]) -> list[str]:
    known = list(dict.fromkeys(composition.options("exp", config_dirs)))
    names = known if asked is None else [name.strip() for name in asked.strip("[]").split(",")]
    for name in names:
        if name not in known:
            raise InputError(f"There is no exp named {name!r}. {choices(name, known)}")
    return list(dict.fromkeys(names))


def _jobs(asked: str | None) -> int:
    if asked is not None:
        if not asked.isdecimal() or int(asked) < 1:
            raise InputError(f"jobs={asked} is no count of processes. Set jobs to 1 or more.")
        return int(asked)
    if not _is_on_a_cpu():
        return 1
    return max(1, min(machine.cores(), _MOST_JOBS, machine.free_bytes() // _BYTES_PER_JOB))


def _description(name: str, config_dirs: Sequence[Path]) -> str:
    """The comment that heads the experiment's file, up to its example of a command."""
    paths = (top / "exp" / f"{name}.yaml" for top in (composition.CONF, *config_dirs))
    text = next(path for path in paths if path.exists()).read_text("utf-8-sig", "replace")
    head = takewhile(lambda line: line.startswith("#") and "+exp=" not in line, text.splitlines())
    return " ".join(line.lstrip("# ") for line in head if "@package" not in line)
