"""The types of the settings."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    Field,
    PositiveFloat,
    PositiveInt,
)

from .components import GROUPS, Component, complete
from .schema import STRICT, parse

Queries = Literal["atoms", "domain"]
Seed = Annotated[int, Field(ge=0, lt=2**31)]

# Training options that format 1 began without. Off, they stay out of a run's name.
OFF = {"append_time": False, "train.adversarial": False, "train.init": "random"}


class _Section(BaseModel):
    model_config = STRICT


class Train(_Section):
    steps: Annotated[int, Field(gt=0, le=10**8)]
    batch_size: PositiveInt
    tokens: PositiveInt
    checkpoint_seconds: PositiveFloat
    adversarial: bool
    init: Literal["random", "construction"]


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


class Logger(_Section):
    name: Literal["none", "wandb"]
    project: str | None = None
    entity: str | None = None
    mode: Literal["online", "offline"] | None = None


class Cluster(_Section):
    name: Literal["local"]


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
    append_time: bool
    adversary: Replay
    construction: Construction
    study: Component
    case: str | None
    error_figures: bool

    @property
    def folder(self) -> Path:
        return Path(self.output_dir).expanduser()


def validate(settings: Mapping[str, Any]) -> Config:
    """Checks and converts every setting, and fills in the components' defaults."""
    config = parse(Config, settings, "")
    return config.model_copy(update={g: complete(g, getattr(config, g)) for g in GROUPS})


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def canonical(*settings: Any) -> str:
    """A text that is equal exactly when the settings are."""
    return json.dumps(settings, sort_keys=True, default=lambda section: section.model_dump())
