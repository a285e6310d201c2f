"""Times `uat-jax report` on 100 and on 1,000 runs: copies of one real run, each with its twin seed.

python scripts/benchmark_rebuild.py
"""

import contextlib
import io
import shutil
import tempfile
import time
from pathlib import Path

import pandas as pd
import yaml

from experiments.run import main
from experiments.system import files


def command(*arguments: str) -> float:
    """Its seconds, without Python's start and imports, which would flatter the ratio."""
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(arguments) == 0
    return time.perf_counter() - started


def copy(run: Path, folder: Path, count: int) -> None:
    manifest = files.read_json(run / "manifest.json")
    config = yaml.safe_load((run / "config.yaml").read_bytes())
    for seed in range(count):
        twin = folder / "runs" / f"copy-{seed}"
        shutil.copytree(run, twin, ignore=shutil.ignore_patterns("checkpoints"))
        manifest["settings"]["seed"] = seed
        files.write_json(twin / "manifest.json", manifest)
        (twin / "config.yaml").write_text(yaml.safe_dump(config | {"seed": seed}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        # The default budget's sizes, so that a run has as many rows as a real one.
        quick = "model.depth=1", "train.steps=100", "eval.contexts=2", "eval.w2_contexts=1"
        command(*quick, f"output_dir={root}/one")
        command("report", f"{root}/one")
        (run,) = Path(root, "one", "runs").iterdir()
        for count in (100, 1000):
            copy(run, folder := Path(root, str(count)), count)
            table = min(command("report", str(folder), "--table-only") for _ in range(3))
            everything = command("report", str(folder))
            rows = pd.read_csv(folder / "results.csv")
            assert rows.run.nunique() == count
            print(
                f"{count} runs, {len(rows)} rows: results.csv in {table:.2f} s, "
                f"with the summary and figures in {everything:.1f} s"
            )
