"""The largest sizes that a command takes. docs/limits.md lists them."""

import math
import re

from ..errors import InputError
from .components import GROUPS
from .config import Config
from .flat import flatten

MAX_RUNS = 20_000

# Beyond these, even finding the memory that a run needs would take too long.
_LARGEST = {
    "train.tokens": 2**24,
    "refine.tokens": 2**24,
    "eval.sizes": 2**24,
    "eval.contexts": 2**24,
    "adversary.starts": 2**16,
    "adversary.memory": 2**10,
    "construction.contexts": 2**20,
    "construction.starts": 2**16,
}
# Python builds and traces these one by one, and each multiplies the others.
_LAYERS, _MAX_LAYERS_IN_ALL = r"(.*_)?(depth|layers|mlps)|experts", 2**10
# Every whole number that one of our components takes is a size. The first name that fits decides.
_LARGEST_ARGUMENT = {
    r"(.*_)?(seed|steps)|every|header_row": math.inf,  # These build nothing.
    _LAYERS: 2**8,
    r"dim": 2**12,
    r"target\.n": 2**14,  # A target on sequences holds tables of n × n.
    r".*_dim|width|n|min_tokens|positions|sizes": 2**20,
    r"parameters|tasks|.*_samples": 2**24,
    r".*": 2**16,
}
_OUR_PACKAGES = ("uat_jax.", "experiments.", "uat_jax_experiments.")


def check_limits(config: Config) -> None:
    settings = flatten(config.model_dump())
    ours = [g for g in GROUPS if settings.get(f"{g}._target_", "").startswith(_OUR_PACKAGES)]
    # The settings come first, since a component's size may only repeat one of them.
    for key in (*_LARGEST, *(key for key in settings if key.partition(".")[0] in ours)):
        value, limit = settings[key], _limit(key)
        for size in value if isinstance(value, list | tuple) else [value]:
            if isinstance(size, int) and size > limit:
                name = "train.tokens" if key.endswith(".n") and size == config.train.tokens else key
                raise InputError(f"{name} can be at most {limit:,}, but is {size:,}. Lower it.")
    for group in ours:
        arguments = getattr(config, group).items()
        counts = {f"{group}.{k}": n for k, n in arguments if re.fullmatch(_LAYERS, k) and n}
        if math.prod(counts.values()) > _MAX_LAYERS_IN_ALL:
            product = " × ".join(counts)
            raise InputError(f"{product} can be at most {_MAX_LAYERS_IN_ALL:,}. Lower one.")


def _limit(key: str) -> float:
    if key.split(".")[1] == "args":  # They go to the user's function.
        return math.inf
    fitting = (n for name, n in _LARGEST_ARGUMENT.items() if re.fullmatch(rf"(.*\.)?({name})", key))
    return _LARGEST.get(key) or next(fitting)


def check_run_count(count: int) -> None:
    if count > MAX_RUNS:
        raise InputError(
            f"This command sweeps more than {MAX_RUNS:,} runs, which is the limit. Sweep fewer "
            "values, or split it into commands that share an output_dir."
        )
