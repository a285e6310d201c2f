"""`+exp=causal` from empty caches: this checkout beside an earlier commit, one after the other.

    .venv/bin/python scripts/benchmark_sweep.py [--against ba1fcdd] [OVERRIDE ...]

Each side runs the whole command with this Python's packages, its own defaults and the overrides.
The table gives the time on the clock, and the median errors of the transformers at 32 tokens.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parents[1]


def timed(name: str, source: Path, work: Path, *overrides: str) -> float:
    """Prints a row of the table, and returns the seconds."""
    work.mkdir()
    output = work / "causal"
    environment = {key: value for key, value in os.environ.items() if not key.startswith("JAX_")}
    environment |= {"XDG_CACHE_HOME": str(work / "cache"), "PYTHONPATH": str(source)}
    command = [sys.executable, "-m", "experiments.run", "+exp=causal", f"output_dir={output}"]
    started, first_figure = time.monotonic(), None
    with subprocess.Popen(
        [*command, *overrides], cwd=source, env=environment, stdout=sys.stderr
    ) as process:
        while process.poll() is None:
            time.sleep(0.2)
            places = output / "figures", output / "partial" / "figures"  # The latter is 0.2.0's.
            if not first_figure and any((place / "rel_rmse.png").exists() for place in places):
                first_figure = time.monotonic() - started
    seconds = time.monotonic() - started
    if process.returncode:
        sys.exit(f"the sweep of {name} ended with the status {process.returncode}")
    table = pd.read_csv(output / "results.csv").query("model == 'transformer' and n == 32")
    errors = table.groupby(["metric", "depth"]).value.median()
    cells = [
        ", ".join(f"{e:.2g}" for e in errors[metric]) for metric in ("rel_rmse", "worst_error")
    ]
    times = f"{first_figure or seconds:.0f} | {seconds:.0f}"
    print(f"| {name} | {times} | {' | '.join(cells)} |", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--against", default="ba1fcdd", help="a commit, or none")
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    print("| | first figure: s | end: s | `rel_rmse` by depth | worst error by depth |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        now = timed("this checkout", ROOT, work / "now", *options.overrides)
        if options.against == "none":
            return
        subprocess.run(["git", "clone", "--quiet", ROOT, work / "source"], check=True)
        subprocess.run(
            ["git", "checkout", "--quiet", options.against], cwd=work / "source", check=True
        )
        before = timed(options.against, work / "source", work / "before", *options.overrides)
    print(f"\n{before / now:.2f} times sooner")


if __name__ == "__main__":
    main()
