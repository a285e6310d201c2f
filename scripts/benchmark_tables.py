"""The time and memory that reading a large CSV file takes.

    .venv/bin/python scripts/benchmark_tables.py --rows 1000000 10000000

Each table has the columns context, time, weight, x and y, with 100 tokens in a context and floats
at full precision. Each read runs in a fresh process, and its time and peak resident memory are
those of that whole process, with Python's start and the imports.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KINDS = ("numbers", "dates", "semicolons")
READ = """
import sys
from pathlib import Path
from experiments.datafiles import TableOptions, read_contexts
tokens = read_contexts(Path(sys.argv[1]), TableOptions(), timed=True)
assert tokens.points.shape == (int(sys.argv[2]), 2) and tokens.times.shape == (int(sys.argv[2]),)
"""


def write(path: Path, kind: str, rows: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, 100_000):
            row = np.arange(start, min(start + 100_000, rows))
            times: np.ndarray = row + rng.random(len(row))
            if kind == "dates":
                times = np.datetime_as_string(np.datetime64("2024-01-01T00:00:00") + 61 * row)
            table = {
                "context": np.char.add("c", (row // 100).astype(str)),
                "time": times,
                "weight": rng.random(len(row)),
                "x": rng.normal(size=len(row)),
                "y": rng.normal(size=len(row)),
            }
            text = pa.BufferOutputStream()
            options = pyarrow.csv.WriteOptions(include_header=start == 0)
            pyarrow.csv.write_csv(pa.table(table), text, options)
            block = text.getvalue().to_pybytes().replace(b'"', b"")
            if kind == "semicolons":
                block = block.replace(b",", b";").replace(b".", b",")
            file.write(block)


def measure(path: Path, rows: int) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MiB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", READ, str(path), str(rows)], cwd=ROOT)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Reading {path.name} failed.")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    arguments = parser.parse_args()
    print("| table | rows | file, MiB | wall, s | CPU, s | peak, MiB |\n|---|---|---|---|---|---|")
    for kind in arguments.kinds:
        for rows in arguments.rows:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / f"{kind}.csv"
                # A child inherits this process's peak memory, which must therefore stay small.
                writer = multiprocessing.Process(target=write, args=(path, kind, rows))
                writer.start()
                writer.join()
                wall, cpu, peak = measure(path, rows)
                size = path.stat().st_size / 2**20
            line = f"| {kind} | {rows:,} | {size:.0f} | {wall:.1f} | {cpu:.1f} | {peak:.0f} |"
            print(line, flush=True)


if __name__ == "__main__":
    main()
