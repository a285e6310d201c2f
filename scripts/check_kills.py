"""Kills a sweep at random moments, restarts it each time, and compares it with an undisturbed one.

python scripts/check_kills.py [--kills 20] [--seed 0] [KEY=VALUE ...]
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SWEEP = [
    "budget=smoke",
    "masked=true",
    "model.depth=1",
    "seed=0,1",
    "train.adversarial=false,true",
    "train.steps=4000",
    "train.tokens=8",
    "train.checkpoint_seconds=0.1",
    "eval.sizes=[8]",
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
        finish(start(overrides, calm))
        # Starting again takes seconds too, so the clock runs from an attempt's first checkpoint.
        written = sorted(path.stat().st_mtime for path in calm.glob("runs/*/manifest.json"))
        longest = (written[-1] - written[0]) / options.kills
        kills = resumed = 0
        while kills < options.kills:
            before = set(disturbed.glob("runs/*/checkpoints/*"))
            process = start(overrides, disturbed)
            while process.poll() is None and set(disturbed.glob("runs/*/checkpoints/*")) <= before:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, longest))
            process.kill()
            output = process.stdout.read()
            if process.wait() >= 0:
                sys.exit(f"the sweep ended after {kills} kills. Raise train.steps.")
            kills, resumed = kills + 1, resumed + output.count("resuming from step")
            left = [path.name for path in sorted(disturbed.glob("runs/*/checkpoints/*"))]
            print(f"kill {kills} left: {' '.join(left)}", flush=True)
        finish(start(overrides, disturbed))
        if tables(calm) != tables(disturbed):
            sys.exit("the results differ")
    print(f"{kills} kills, {resumed} resumptions: results.csv and every curve are identical")


if __name__ == "__main__":
    main()
