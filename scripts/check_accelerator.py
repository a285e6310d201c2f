"""Holds this machine's GPU or TPU against its CPU, and writes a table for docs/clusters.md.

    python scripts/check_accelerator.py [--small] [--output FILE]

It ends within eight minutes, and a check that finds no time left fails. Each check is a process of
its own, since a TPU serves only one. The exit status is 1 if any has failed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

SECONDS = 470
FIRST_STEPS = 5  # Later ones amplify rounding, so there only the final errors are compared.
COMMON = "masked=true", "train.steps=1000", "eval.sizes=[32]", "error_figures=false"
COMMON += ("cluster.n_jobs=1",)
REFINED = "refine=gauss_newton", "refine.steps=20", "refine.starts=1"


class Size(NamedTuple):
    tokens: int
    seeds: int
    settings: tuple[str, ...]


FULL = Size(4096, 16, ("model.depth=4",))
SMALL = Size(256, 2, ("model.depth=1", "budget=smoke", "data=uniform", "train.tokens=8"))


class Row(NamedTuple):
    """`found` is a number that must not exceed `allowed`, or says why there is none."""

    check: str
    found: float | str
    allowed: float

    @property
    def passed(self) -> bool:
        return not isinstance(self.found, str) and self.found <= self.allowed

    def __str__(self) -> str:
        if isinstance(self.found, str):
            found = f"`` {' '.join(self.found.replace('|', '/').replace('`', '').split())[:300]} ``"
        else:
            found = f"{self.found:.2g}"
        verdict = "passed" if self.passed else "**FAILED**"
        return f"| {self.check} | {found} | {self.allowed:g} | {verdict} |"


class Checks:
    """Each sweep has its own output folder under `root`."""

    def __init__(self, root: Path, size: Size) -> None:
        self.root, self.size, self.deadline = root, size, time.monotonic() + SECONDS
        self.seconds: dict[str, float] = {}
        self._started: list[subprocess.Popen[str]] = []

    def start(self, *arguments: str, **variables: str) -> subprocess.Popen[str]:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, *arguments]
        self._started.append(subprocess.Popen(command, env=os.environ | variables, **pipes))
        return self._started[-1]

    def finish(self, process: subprocess.Popen[str], status: int = 0) -> str:
        try:
            printed, errors = process.communicate(timeout=self.deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            process.kill()
            raise RuntimeError("the eight minutes are over") from None
        if process.returncode != status:
            raise RuntimeError(f"exit status {process.returncode}: {(printed + errors)[-250:]}")
        return printed

    def stop(self) -> None:
        for process in self._started:
            process.kill()
            process.wait()

    def sweep(self, name: str, *settings: str, **variables: str) -> subprocess.Popen[str]:
        given = *COMMON, *self.size.settings, *settings, f"output_dir={self.root / name}"
        return self.start("-m", "experiments.run", *given, **variables)

    def curve(self, name: str, seed: int = 0) -> np.ndarray:
        run = self._result(name, seed, refined=False).run
        return pd.read_csv(self.root / name / "runs" / run / "curve.csv").rmse.to_numpy()

    def _result(self, name: str, seed: int, refined: bool) -> pd.Series:
        table = pd.read_csv(self.root / name / "results.csv")
        has_log = [
            (self.root / name / "runs" / run / "refinement.csv").exists() for run in table.run
        ]
        rows = table[(table.metric == "rel_rmse") & (table.seed == seed)]
        return rows[np.array(has_log)[rows.index] == refined].iloc[0]

    def first_steps(self, name: str, reference: str, seeds: int = 1) -> float:
        ratios = [self.curve(name, seed) / self.curve(reference, seed) for seed in range(seeds)]
        return float(np.abs(np.stack(ratios)[:, :FIRST_STEPS] - 1).max())

    def against_the_cpu(self, name: str, refined: bool = False) -> float:
        ratio = self._result(name, 0, refined).value / self._result("cpu", 0, refined).value
        return max(ratio, 1 / ratio)

    def timed_sweep(self, name: str, stack: int) -> None:
        settings = f"seed=range({self.size.seeds})", f"cluster.stack={stack}"
        # The full size pays for its compilation, as a user's first sweep does.
        cache = {"JAX_ENABLE_COMPILATION_CACHE": "false"} if self.size == FULL else {}
        started = time.monotonic()
        self.finish(self.sweep(name, *settings, **cache))
        self.seconds[name] = time.monotonic() - started

    def training(self) -> float:
        self.timed_sweep("single", 1)
        return self.first_steps("single", "cpu")

    def stacking(self) -> float:
        self.timed_sweep("stacked", self.size.seeds)
        self._require_stack("stacked", self.size.seeds)
        return self.first_steps("stacked", "single", self.size.seeds)

    def divergence(self) -> float:
        rates = "optimizer.learning_rate=2e-2,1e30"  # The first is the default.
        self.finish(self.sweep("diverging", rates, "cluster.stack=2"), status=1)
        self._require_stack("diverging", 2)
        return self.first_steps("diverging", "single")

    def _require_stack(self, name: str, size: int) -> None:
        paths = (self.root / name).glob("runs/*/manifest.json")
        if {json.loads(path.read_bytes())["stack"] for path in paths} != {size}:
            raise RuntimeError("the runs did not train as one stack")

    def resuming(self) -> float:
        process = self.sweep("resumed", "cluster.stack=1", "train.checkpoint_seconds=1e-9")
        while not any(self.root.glob("resumed/runs/*/checkpoints/step-*")):
            if process.poll() is not None or time.monotonic() > self.deadline:
                break
            time.sleep(0.01)
        process.terminate()
        self.finish(process, status=143)
        if "resuming from step" not in self.finish(self.sweep("resumed", "cluster.stack=1")):
            raise RuntimeError("the run did not resume")
        return float(np.abs(self.curve("resumed") / self.curve("single") - 1).max())

    def refinement(self) -> float:
        self.finish(self.sweep("single", *REFINED))
        return self.against_the_cpu("single", refined=True)


def measured(check: str, measure: Callable[[], float], allowed: float) -> Row:
    try:
        return Row(check, measure(), allowed)
    except Exception as error:
        return Row(check, str(error) or type(error).__name__, allowed)


def training_rows(checks: Checks) -> Iterator[Row]:
    first = f"the first {FIRST_STEPS} steps' relative difference"
    ratio = "the ratio of the final `rel_rmse` and the CPU's"
    yield measured(f"training: {first} from the CPU's", checks.training, 1e-3)
    yield measured(f"training: {ratio}", partial(checks.against_the_cpu, "single"), 2)
    yield measured(f"stacked: {first} from single runs", checks.stacking, 1e-3)
    yield measured(f"stacked: {ratio}", partial(checks.against_the_cpu, "stacked"), 2)
    yield measured(f"stacked beside a run that diverges: {first}", checks.divergence, 1e-3)
    yield measured("resuming: the difference from an undisturbed curve", checks.resuming, 0)
    yield measured(f"refinement: {ratio}", checks.refinement, 3)


def report(checks: Checks) -> Iterator[str | Row]:
    on_the_cpu = checks.sweep("cpu", *REFINED, "refine=none,gauss_newton", JAX_PLATFORMS="cpu")
    script = str(Path(__file__).with_name("check_attention.py"))
    attention = json.loads(checks.finish(checks.start(script, str(checks.size.tokens))))
    if attention["backend"] == "cpu" and checks.size == FULL:
        raise RuntimeError("JAX found no GPU or TPU. Set UAT_JAX_EXTRAS, or try it with --small.")
    yield f"On {attention['hardware']}{', at the small size' * (checks.size == SMALL)}:\n"
    yield "| check | found | allowed | |\n|---|---|---|---|"
    for name, found, allowed in attention["rows"]:
        yield Row(f"attention, {name}: the error against float64", found, allowed)
    checks.finish(on_the_cpu)  # before anything is timed
    yield from training_rows(checks)
    if len(checks.seconds) == 2:
        single, stacked = checks.seconds.values()
        yield (
            f"\n{checks.size.seeds} seeds take {single:.0f} s run by run, and {stacked:.0f} s "
            "stacked, each as a whole command."
        )
    if attention["backend"] == "cpu":
        yield "\nJAX found no accelerator, so the CPU was held against itself."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true", help="only show that all of it runs")
    parser.add_argument("--output", type=Path, default=Path("outputs/accelerator.md"))
    options = parser.parse_args()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    passed = True
    with tempfile.TemporaryDirectory() as root, options.output.open("w", encoding="utf-8") as table:
        checks = Checks(Path(root), SMALL if options.small else FULL)
        try:
            for line in report(checks):
                for stream in (sys.stdout, table):
                    print(line, file=stream, flush=True)
                passed &= isinstance(line, str) or line.passed
        except RuntimeError as error:
            sys.exit(f"error: the check could not start. {error}")
        finally:
            checks.stop()
    print(f"\ntable: {options.output}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
