"""Running the command line in this process."""

import hashlib

import pandas as pd

from experiments.run import main

# One small run, with little to compile.
TINY = (
    "budget=smoke",
    "model.depth=1",
    "seed=0",
    "baselines=[]",
    "optimizer=adam",
    "data=uniform",
    "train.tokens=8",
    "eval.sizes=[8]",
)


def run(folder, *arguments, status=0):
    assert main([*TINY, f"output_dir={folder}", *arguments]) == status
    return pd.read_csv(folder / "results.csv") if status < 2 else None


def fingerprint(folder):
    """Every file's content and time of writing."""
    return {
        path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns)
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock"
    }
