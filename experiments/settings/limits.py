"""The largest sizes that a command takes. docs/limits.md lists them."""

from ..errors import InputError
from .config import Config
from .flat import flatten

MAX_RUNS = 20_000

# Beyond these, even finding the memory that a run needs would take too long.
_LARGEST = {
    "model.depth": 256,
    "target.depth": 256,
    "train.tokens": 2**24,
    "refine.tokens": 2**24,
    "eval.sizes": 2**24,
    "eval.contexts": 2**24,
    "adversary.starts": 2**16,
    "adversary.memory": 2**10,
    "construction.contexts": 2**20,
    "construction.starts": 2**16,
}
_LARGEST_IN_OUR_STUDIES = {
    f"study.{key}": 2**16
    for key in ("starts", "search_starts", "pairs", "measures", "repeats", "draws")
}


def check_limits(config: Config) -> None:
    settings, limits = flatten(config.model_dump()), dict(_LARGEST)
    if str(config.study.get("_target_")).startswith("experiments."):
        limits |= _LARGEST_IN_OUR_STUDIES
    for key, limit in limits.items():
        value = settings.get(key)
        largest = max(value) if isinstance(value, tuple) else value
        if isinstance(largest, int) and largest > limit:
            raise InputError(f"{key} can be at most {limit:,}, but is {largest:,}. Lower it.")


def check_run_count(count: int) -> None:
    if count > MAX_RUNS:
        raise InputError(
            f"This command sweeps more than {MAX_RUNS:,} runs, which is the limit. Sweep fewer "
            "values, or split it into commands that share an output_dir."
        )
