"""The types of the settings.

The fixed keys are the classes below. A model, target, data source or optimizer is a component: a
`_target_` and its arguments, whose types are that function's own signature.
"""

import importlib.util
import inspect
import json
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import hydra.utils
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    create_model,
)

from .errors import InputError, choices, describe
from .usercode import UserFunction

Component = dict[str, Any]
Queries = Literal["atoms", "domain"]
Seed = Annotated[int, Field(ge=0, lt=2**31)]

# Per group: the keys that only describe a component, and the arguments that a run supplies.
_DESCRIPTIVE = {
    "model": ("name", "_target_"),
    "target": ("name", "_target_", "label", "default_dim"),
    "data": ("name", "_target_"),
    "optimizer": ("name", "_target_"),
}
_SUPPLIED = {
    "model": ("d", "d_out", "rngs"),
    "target": ("saved_code",),
    "data": ("masked",),
    "optimizer": ("steps",),
}
_STRICT = ConfigDict(
    extra="forbid",
    frozen=True,
    allow_inf_nan=False,
    coerce_numbers_to_str=True,
    arbitrary_types_allowed=True,
    protected_namespaces=(),
)


class _Section(BaseModel):
    model_config = _STRICT


class Train(_Section):
    steps: Annotated[int, Field(gt=0, le=10**8)]
    batch_size: PositiveInt
    tokens: PositiveInt
    checkpoint_seconds: PositiveFloat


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


def validate(settings: Mapping[str, Any]) -> Config:
    """Checks and converts every setting, and fills in the components' defaults."""
    config = _parse(Config, settings, "")
    return config.model_copy(update={g: _complete(g, getattr(config, g)) for g in _SUPPLIED})


def build(group: str, component: Mapping[str, Any], **supplied: Any) -> Any:
    """Calls a component's `_target_` with its settings, and those of `supplied` that it takes.

    `saved_code` among them is a run's copy of the user's source, to be used in place of theirs.
    """
    factory = _locate(group, component, supplied.get("saved_code"))
    accepted = _parameters(factory)
    arguments = {k: v for k, v in component.items() if k not in _DESCRIPTIVE[group]}
    try:
        return factory(**arguments, **{k: v for k, v in supplied.items() if k in accepted})
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{group}={component['name']}: {error}") from error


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


def own_code(
    group: str, component: Mapping[str, Any], saved: Path | None = None
) -> UserFunction | None:
    """The component's `_target_` if it is the user's own code, and not an installed package's."""
    module, _, name = str(component.get("_target_")).rpartition(".")
    top = module.partition(".")[0]
    if top in ("", "uat_jax", "experiments"):
        return None
    if not (saved and saved.exists()):
        spec, saved = importlib.util.find_spec(top), None
        if spec and {"site-packages", "dist-packages"} & set(Path(spec.origin or "").parts):
            return None
    return UserFunction(f"{group}._target_", f"{module}:{name}", saved)


def _locate(
    group: str, component: Mapping[str, Any], saved: Path | None = None
) -> Callable[..., Any]:
    if code := own_code(group, component, saved):
        return code.function
    path = str(component.get("_target_"))
    if path.startswith("experiments."):  # Ours, even where the user's own package hides it.
        path = f"{__package__}{path.removeprefix('experiments')}"
    try:
        return hydra.utils.get_object(path)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"{group}._target_ must name a class or function to import. {describe(error)}"
        ) from error


def _parameters(factory: Callable[..., Any]) -> dict[str, tuple[Any, Any]]:
    """The type and the default of each named argument, with `...` where there is no default."""
    # Flax's metaclass hides the signature of a module's constructor.
    function = factory.__init__ if inspect.isclass(factory) else factory
    hints = typing.get_type_hints(function, include_extras=True)
    return {
        name: (hints.get(name, Any), ... if p.default is p.empty else p.default)
        for name, p in inspect.signature(function).parameters.items()
        if name != "self" and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }


def _complete(group: str, component: Component) -> Component:
    if "name" not in component:
        raise InputError(f"{group}.name is missing: add a name to the {group}'s YAML file.")
    parameters = _parameters(_locate(group, component))
    fields: dict[str, Any] = {k: v for k, v in parameters.items() if k not in _SUPPLIED[group]}
    described = {k: v for k, v in component.items() if k in _DESCRIPTIVE[group]}
    arguments = {k: v for k, v in component.items() if k not in described}
    schema = create_model(group, __config__=_STRICT, **fields)
    return described | _parse(schema, arguments, f"{group}.").model_dump(mode="json")


_Model = typing.TypeVar("_Model", bound=BaseModel)


def _parse(schema: type[_Model], settings: Mapping[str, Any], prefix: str) -> _Model:
    try:
        return schema.model_validate(settings)
    except ValidationError as failure:
        error = min(failure.errors(), key=lambda e: e["type"] != "extra_forbidden")
    path = [str(part) for part in error["loc"]]
    key = prefix + ".".join(path)
    if error["type"] == "missing":
        raise InputError(f"{key} has no value. Set it as {key}=VALUE.")
    if error["type"] == "extra_forbidden":
        section: Any = schema
        for part in path[:-1]:
            section = section.model_fields[part].annotation
        known = [key.removesuffix(path[-1]) + name for name in section.model_fields]
        raise InputError(f"There is no setting {key}. {choices(key, known) if known else ''}")
    raise InputError(f"{key}={error['input']!r} is not allowed. {error['msg']}.")
