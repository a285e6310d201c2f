"""Kills a sweep at random moments, restarts it each time, and compares it with an undisturbed one.

python scripts/check_kills.py [--kills 20] [--seed 0] [KEY=VALUE ...]

The disturbed sweep uses all cores, and each kill strikes all its processes. The other uses one.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

STEPS = 3000
SWEEP = [
    "budget=smoke",
    "masked=true",
    "model.depth=1",
    "seed=0,1",
    "train.adversarial=false,true",
    f"train.steps={STEPS}",
    "train.tokens=8",
    "train.checkpoint_seconds=1e-9",
    "eval.sizes=[8]",
    "error_figures=false",
]


def start(overrides: list[str], folder: Path) -> subprocess.Popen[str]:
    """The command, once it is past its imports: a kill before that finds nothing to damage."""
    command = [sys.executable, "-m", "experiments.run", *overrides, f"output_dir={folder}"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    for line in process.stdout:
        if line.startswith("runs:"):
            break
    return process


def finish(process: subprocess.Popen[str]) -> None:
    process.communicate()
    if process.returncode:
        sys.exit(f"the sweep ended with the status {process.returncode}")


def kill_all(process: subprocess.Popen[str]) -> None:
    """The workers go first, since they would save if they outlived the command."""
    for worker in psutil.Process(process.pid).children():
        with suppress(psutil.NoSuchProcess):
            worker.kill()
    process.kill()


def progress(folder: Path) -> int:
    """The steps that are saved, over all the runs."""
    total = 0
    for run in folder.glob("runs/*/checkpoints"):
        names = [path.stem for path in run.glob("[!.]*.npz")]
        total += max((STEPS if name == "model" else int(name[5:]) for name in names), default=0)
    return total


def tables(folder: Path) -> dict[Path, bytes]:
    paths = [folder / "results.csv", *folder.glob("runs/*/curve.csv")]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    overrides, rng = [*SWEEP, *options.overrides], random.Random(options.seed)

    with tempfile.TemporaryDirectory() as root:
        calm, disturbed = Path(root, "calm"), Path(root, "disturbed")
        finish(start([*overrides, "cluster.n_jobs=1"], calm))
        # Moments are drawn from the sweep's progress, since by the clock most would fall in
        # start-up. The last tenth is spared, so that the sweep outlasts its kills.
        moments = sorted(rng.uniform(0, 0.9 * progress(calm)) for _ in range(options.kills))
        kills = resumed = 0
        for moment in moments:
            moment = max(moment, progress(disturbed))
            process = start(overrides, disturbed)
            while process.poll() is None and progress(disturbed) <= moment:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.2))
            if process.poll() is None:
                kill_all(process)
            output = process.stdout.read()
            if process.wait() >= 0:
                sys.exit(f"the sweep ended after {kills} kills. Raise STEPS.")
            kills, resumed = kills + 1, resumed + output.count("resuming from step")
            left = [path.name for path in sorted(disturbed.glob("runs/*/checkpoints/*"))]
            print(f"kill {kills} left: {' '.join(left)}", flush=True)
        finish(start(overrides, disturbed))
        if tables(calm) != tables(disturbed):
            sys.exit("the results differ")
    print(f"{kills} kills, {resumed} resumptions: results.csv and every curve are identical")


if __name__ == "__main__":
    main()
