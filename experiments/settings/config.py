"""The types of the settings, and their largest values, which docs/limits.md lists."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt

from ..errors import InputError
from . import identity
from .chart import Chart, parse_charts, study_charts
from .cluster import Cluster
from .components import GROUPS, Component, complete
from .schema import STRICT, flatten, parse

Queries = Literal["atoms", "domain"]
Seed = Annotated[int, Field(ge=0, lt=2**31)]

LOSSES = ("auto", "rmse", "mae", "w2", "cross_entropy")
_SELECTABLE = ("model", "optimizer", "train", "refine", "adversary", "construction", "append_time")
MAX_RUNS, MAX_DEPTH = 20_000, 2**8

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
    _LAYERS: MAX_DEPTH,
    r"dim": 2**12,
    r"target\.n": 2**14,  # A target on sequences holds tables of n × n.
    r".*_dim|width|n|min_tokens|positions|sizes": 2**20,
    r"parameters|tasks|.*_samples": 2**24,
    r".*": 2**16,
}
_OUR_PACKAGES = ("uat_jax.", "experiments.", "uat_jax_experiments.")


class _Section(BaseModel):
    model_config = STRICT


class Train(_Section):
    steps: Annotated[int, Field(ge=0, le=10**8)]
    batch_size: PositiveInt
    tokens: PositiveInt
    checkpoint_seconds: PositiveFloat
    adversarial: bool
    init: Annotated[str, Field(min_length=1)]
    loss: str = "rmse"
    parts: PositiveInt = 1
    keep_unseen: Annotated[str, Field(min_length=1)] | None = None

    @property
    def origin(self) -> Path | None:
        """The run whose weights training starts from, if `init` names one."""
        return None if self.init == "random" or self.is_written else Path(self.init).expanduser()

    @property
    def is_written(self) -> bool:
        """Whether the starting weights are computed from the target."""
        return self.init in ("construction", "compiled")

    @property
    def ancestors(self) -> list[Path]:
        """The runs whose training rows must not be held out."""
        other = Path(self.keep_unseen).expanduser() if self.keep_unseen else None
        return [path for path in dict.fromkeys([self.origin, other]) if path]

    @property
    def has_users_loss(self) -> bool:
        return self.loss not in LOSSES


class Replay(_Section):
    """How `train.adversarial` searches for contexts, and replays them."""

    every: PositiveInt
    starts: Annotated[int, Field(ge=2)]
    steps: PositiveInt
    memory: PositiveInt
    share: Annotated[float, Field(gt=0, lt=1)]
    power: Annotated[float, Field(ge=2, le=16)]


class Construction(_Section):
    """The sum of products that `train.init=construction` starts from."""

    factors: PositiveInt
    scale: Annotated[float, Field(ge=1e-3)]
    contexts: PositiveInt
    starts: PositiveInt
    steps: PositiveInt


class Refine(_Section):
    """Training by Gauss–Newton steps. docs/configuration.md#refinement explains each key."""

    name: Literal["none", "gauss_newton"] = "none"
    required: bool = True
    first_order: bool | Literal["auto"] = True
    steps: Annotated[int, Field(gt=0, le=10**7)] | None = None
    batch_size: Annotated[int, Field(gt=0, le=2**14)] = 128
    starts: Annotated[NonNegativeInt, Field(le=2**10)] = 5
    grow_from: PositiveInt | None = None
    domain_share: Annotated[float, Field(ge=0, le=1)] | None = None
    domain_below: PositiveFloat | None = 1e-3
    tokens: PositiveInt | None = None
    max_parameters: PositiveInt = 20_000


class Eval(_Section):
    sizes: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    contexts: PositiveInt
    tokens: PositiveInt
    queries: Queries
    max_queries: PositiveInt
    max_own_size: PositiveInt
    w2_contexts: PositiveInt
    w2_method: Literal["exact", "sinkhorn", "sliced"]
    seed: Seed


class Budget(_Section):
    """The sizes that experiments refer to. Those that they sweep are in Hydra's syntax."""

    depths: str
    seeds: str
    long_depths: str
    long_sizes: tuple[PositiveInt, ...]
    long_contexts: PositiveInt
    name: Literal["smoke", "default", "paper"] = "default"
    factor: PositiveInt = 1


class Logger(_Section):
    name: Literal["none", "wandb"]
    project: str | None = None
    entity: str | None = None
    mode: Literal["online", "offline"] | None = None


_OWN_CODE = "kernel", "mask", "mixer", "module"
_FOLLOWING = {
    "train.adversarial": ["adversary"],
    "train.init": ["construction"],
    "refine.name": ["refine"],
} | {f"model.{key}": ["model.function", "model.source"] for key in _OWN_CODE}


class Select(_Section):
    """The swept settings that are chosen by their error on validation contexts."""

    keys: tuple[str, ...] = ()
    metric: Literal["rel_rmse", "max_error", "w2_output", "cross_entropy"] = "rel_rmse"
    trials: PositiveInt = 20
    seed: Seed = 0

    def covers(self, key: str) -> bool:
        """Whether the key is among those chosen, or follows from one."""
        following = [other for chosen in self.keys for other in _FOLLOWING.get(chosen, ())]
        return any(f"{key}.".startswith(f"{chosen}.") for chosen in (*self.keys, *following))


class Config(_Section):
    """The settings of one run."""

    name: str
    output_dir: Annotated[str, Field(min_length=1)]
    seed: Seed
    masked: bool
    queries: Queries
    baselines: tuple[str, ...]
    accelerator: Literal["any", "cpu", "gpu", "tpu"]
    x64: bool
    precision: Literal["highest", "high", "default"]
    target: Component
    data: Component
    model: Component
    optimizer: Component
    train: Train
    eval: Eval
    budget: Budget
    logger: Logger
    cluster: Cluster
    select: Select = Select()
    append_time: bool
    adversary: Replay
    construction: Construction
    study: Component
    case: str | None
    error_figures: bool
    refine: Refine = Refine()
    figures: dict[str, dict[str, Any] | None] = {}
    # No setting: why a default refinement was left out.
    not_refined: str = Field("", exclude=True)
    # No setting: a default baseline, which is left out unless the file turns out to have classes.
    only_for_classes: bool = Field(False, exclude=True)

    @property
    def charts(self) -> dict[str, Chart]:
        """The user's own figures, by name."""
        return parse_charts(self.figures, "figures.")

    @property
    def folder(self) -> Path:
        return Path(self.output_dir).expanduser()

    @property
    def hides_label(self) -> bool:
        return identity.hides_label(dict(self))

    @property
    def refines(self) -> bool:
        return self.refine.name != "none"

    @property
    def refines_by_default(self) -> bool:
        return self.refines and not self.refine.required

    def without_default_refinement(self, reason: str) -> "Config":
        """`reason` ends in its remedy, as in "a model is too large. Lower its size"."""
        if self.refines_by_default and not self.train.steps and self.train.init != "compiled":
            raise InputError(f"Nothing would train: train.steps is 0, and {reason} to refine it.")
        changes = {"refine": Refine(), "not_refined": reason}
        return self.model_copy(update=changes) if self.refines_by_default else self

    @property
    def keeps_start(self) -> bool:
        """Whether the model must descend from its starting weights, so no other start is tried."""
        return self.train.origin is not None or self.train.init == "compiled"

    @property
    def grows(self) -> bool:
        """Whether one start of the refinement is the same run at a smaller depth."""
        depth = self.refine.grow_from
        is_deeper = depth is not None and depth < self.model.get("depth", 0)
        return self.refines and is_deeper and not self.keeps_start


def validate(settings: Mapping[str, Any]) -> Config:
    """Checks and converts every setting, and fills in the components' defaults."""
    config = parse(Config, settings, "")
    config.cluster.check()
    require_selectable(config.select.keys)
    for chart in (*config.charts.values(), *study_charts(config.study).values()):
        chart.split()  # It checks the parts.
    if config.train.has_users_loss and ":" not in config.train.loss:
        raise InputError(
            f"train.loss={config.train.loss!r} is not allowed. Choose from {', '.join(LOSSES)}, or "
            "name your own as FILE.py:NAME."
        )
    if config.train.adversarial and config.train.loss not in ("auto", "rmse"):
        raise InputError(
            "train.adversarial=true has a loss of its own, set by adversary.power. "
            "Set train.loss=rmse, or train.adversarial=false."
        )
    if config.train.init == "compiled":
        # Compiled weights cancel one another so finely that a first-order step would ruin them.
        config = without_first_order(config)
    elif config.train.steps == 0 and not (config.refines and config.refine.first_order is False):
        raise InputError(
            "train.steps must be greater than 0, unless train.init=compiled or "
            "refine.first_order=false."
        )
    if config.train.batch_size % config.train.parts:
        raise InputError(
            f"train.parts={config.train.parts} must divide train.batch_size="
            f"{config.train.batch_size}. Set train.parts=1, which gives the same gradient."
        )
    if not config.refines:
        config = config.model_copy(update={"refine": Refine()})
    if config.cluster.wants_gpus and config.accelerator == "any":
        config = config.model_copy(update={"accelerator": "gpu"})
    if config.model["_target_"].startswith("uat_jax.") and not config.model.get("rope"):
        model = {key: value for key, value in config.model.items() if key != "rope_scale"}
        config = config.model_copy(update={"model": model})
    config = config.model_copy(update={g: complete(g, getattr(config, g)) for g in GROUPS})
    if (
        config.model.get("rope")
        and config.model["_target_"].startswith("uat_jax.")
        and not config.masked
    ):
        raise InputError("model.rope=true rotates by the tokens' times. Set masked=true.")
    return config


def without_first_order(config: Config, multiple: int = 1) -> Config:
    """Unless it has steps of its own, the refinement takes this `multiple` of `train.steps`."""
    steps = config.refine.steps or multiple * config.train.steps
    if config.refines and not steps:
        raise InputError("refine.steps follows train.steps, which is 0. Set it, or refine=none.")
    train = config.train.model_copy(update={"steps": 0})
    refine = config.refine.model_copy(update={"steps": steps, "first_order": False})
    return config.model_copy(update={"train": train, "refine": refine})


def require_selectable(keys: Iterable[str]) -> None:
    for key in keys:
        if key.partition(".")[0] not in _SELECTABLE or key in ("train", "train.tokens"):
            raise InputError(
                f"Cannot select {key}: its values would not be judged on the same contexts and "
                f"target. Select keys under {', '.join(_SELECTABLE)}, except train.tokens."
            )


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
