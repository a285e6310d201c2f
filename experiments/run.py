"""Runs an experiment: trains its sweep, evaluates it, and writes a table and figures."""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import yaml

from . import files, sweep
from .config import Config
from .errors import InputError

_GROUPS = ("exp", "budget", "target", "data", "model", "optimizer", "study", "logger")


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 if every run finished, 1 if one failed, 2 for bad input."""
    options = _parser().parse_intermixed_args(arguments)
    try:
        configs = sweep.expand(options.overrides, options.config_dir)
        if options.cfg:
            settings = [config.model_dump(mode="json") for config in configs]
            print(yaml.safe_dump_all(settings, sort_keys=False, allow_unicode=True), end="")
            return 0
        for folder in {config.folder for config in configs}:
            for path in (folder, folder / "runs", folder / "figures", folder / "tables"):
                files.require_writable(path)
        return _run(configs)
    except (InputError, OSError) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("\ninterrupted. The same command goes on from here.", file=sys.stderr)
        return 130


def _run(configs: Sequence[Config]) -> int:
    from .compilation import keep_cache
    from .execute import execute
    from .plan import plan, preflight
    from .report import report

    jobs = plan(configs)
    keep_cache()
    for note in dict.fromkeys(note for job in jobs for note in job.problem.source.notes):
        print(f"data: {note}")
    waiting = [job for job in jobs if not job.done]
    print(f"runs: {len(jobs)}, of which {len(jobs) - len(waiting)} already finished", flush=True)
    preflight(waiting)

    failures = {}
    for index, job in enumerate(jobs, 1):
        title = f"[{index:{len(str(len(jobs)))}}/{len(jobs)}] {job.run.path.name}"
        skipped, started = job.done, time.monotonic()
        if reason := execute(job, title):
            failures[job.run.path] = reason
            print(f"{title}: FAILED, {reason}", flush=True)
        elif skipped:
            print(f"{title}: skipped, already finished", flush=True)
        else:
            print(f"{title}: done in {time.monotonic() - started:.0f} s", flush=True)

    for folder in dict.fromkeys(job.config.folder for job in jobs):
        report(folder, [job for job in jobs if job.config.folder == folder])
    if failures:
        print(f"\nerror: {len(failures)} failed, and no table holds them:", file=sys.stderr)
        for path, reason in failures.items():
            print(f"  {path}: {reason}", file=sys.stderr)
    return 1 if failures else 0


def _parser() -> argparse.ArgumentParser:
    groups = [f"  {'+' * (g == 'exp')}{g}={'|'.join(sweep.options(g))}" for g in _GROUPS]
    parser = argparse.ArgumentParser(
        prog="uat-jax",
        description=__doc__,
        epilog="\n".join(
            ["example:\n  uat-jax +exp=causal model.depth=2,4 seed=0\n\ngroups:", *groups]
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", help="KEY=VALUE, or KEY=A,B to sweep")
    parser.add_argument(
        "--config-dir",
        "-cd",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="a folder of your own config files, such as DIR/exp/NAME.yaml",
    )
    parser.add_argument("--cfg", "-c", choices=["job"], help="print every run's settings, and stop")
    parser.add_argument("--multirun", "-m", action="store_true", help="not needed: all is a sweep")
    return parser


if __name__ == "__main__":
    sys.exit(main())
