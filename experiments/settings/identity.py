"""What makes two runs the same run, and two evaluations the same evaluation.

Each is named by a digest of its settings. A change here renames them, so that users train again;
tests/test_release.py holds the released names. A `config` here is a `Config` as nested dicts.
"""

import hashlib
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from ..migrations import FORMER_STUDIES, OFF
from ..user.function import UserCode, UserFiles
from .schema import Settings, canonical, flatten

# Raise it when a release changes the numbers that the same settings give.
NUMERICS = 1
# The same for refinement alone. It renames no other run.
REFINEMENT_VERSION = 2
# Raise it for a new standard metric. Stored runs are then evaluated again.
ERRORS_VERSION = 1

_TRAINING = {"seed", "masked", "queries", "x64", "precision", "append_time"}
_TRAINING |= {"target", "data", "model", "optimizer", "train"}
# Keys in those sections that cannot change what is trained.
COSMETIC = (
    "target.label",
    "target.default_dim",
    "train.checkpoint_seconds",
    "train.keep_unseen",
    "refine.required",
    "refine.max_parameters",
)
# A version above 1 is among an evaluation's settings. So a corrected metric is measured again under
# another name, and nothing trains again.
VERSIONS = ("eval._version_", "study._version_")
# Keys that describe a run's or an evaluation's files and code, and that no user sets.
DIGESTS = (
    *(f"{group}.source" for group in ("target", "data", "model", "optimizer")),
    *(f"{group}._revision_" for group in ("target", "data", "model", "optimizer", "loss")),
    "data.contents",
    "train.loss_source",
    "eval.data_digest",
)
# The name of the data that an evaluation or a row is judged on, unless that is the run's own.
OTHER_DATA = "eval.data"
# The multiple of its experiment's steps that a run takes, and the settings that it has multiplied.
FACTOR, MULTIPLIED = "budget.factor", ("train.steps", "refine.steps")
# The loops that a looped model is judged with, if `uat-jax evaluate` has set them.
LOOPS = "eval.loops"
EVALUATION_NOTES = ("eval.held_out", "study.source", OTHER_DATA, "eval.data_digest", *VERSIONS)
# The relative difference that rounding can explain, in the same float type on the same backend.
_ROUNDING = {"float32": 1e-5, "float64": 1e-11}
_ROUNDING_ELSEWHERE = 1e-3


def digest(*settings: Any) -> str:
    return hashlib.sha256(canonical(*settings).encode()).hexdigest()[:12]


def run_settings(
    config: Settings,
    code: Mapping[str, UserCode],
    data_contents: str | None,
    origin: str | None = None,
) -> dict[str, Any]:
    """Everything that affects training, under dotted keys, with digests of the user's files.

    `origin` is the name of the run that `train.init` points to.
    """
    sections = set(_TRAINING)
    if config["train"]["adversarial"]:
        sections.add("adversary")
    if config["train"]["init"] == "construction":
        sections.add("construction")
    if config["refine"]["name"] != "none":
        sections.add("refine")
    flat = flatten({name: section for name, section in config.items() if name in sections})
    flat["refine.name"] = config["refine"]["name"]
    flat[FACTOR] = config["budget"]["factor"]
    settings = {key: value for key, value in flat.items() if key not in COSMETIC}
    if not hides_label(config):
        settings.pop("target.hides_label", None)
    for group, files in code.items():
        if group == "loss":
            settings |= {"train.loss": files.name, "train.loss_source": source_digest(files)}
            continue
        settings |= {f"{group}.function": files.name, f"{group}.source": source_digest(files)}
        if isinstance(files, UserFiles):
            settings |= {f"{group}.{key}": part.name for key, part in files.parts.items()}
    if "refine" in sections and REFINEMENT_VERSION > 1:
        settings["refine._version_"] = REFINEMENT_VERSION
    if origin is not None:
        settings["train.init"] = origin
    if data_contents is not None:
        settings["data.contents"] = data_contents
    return settings | {"numerics": NUMERICS}


def with_revisions(settings: Settings, probes: Mapping[str, Settings]) -> dict[str, Any]:
    """A run's settings, with the revision of each group's function unless it is the first."""
    revisions = {f"{group}._revision_": probe["revision"] for group, probe in probes.items()}
    kept = {key: value for key, value in settings.items() if key not in revisions}
    return kept | {key: revision for key, revision in revisions.items() if revision}


def hides_label(config: Settings) -> bool:
    """Whether the model is kept from a query's last coordinate. A free query's tells it nothing."""
    return bool(config["target"].get("hides_label")) and config["queries"] == "atoms"


def hashed(settings: Settings) -> dict[str, Any]:
    """Those of a run's settings that make its name."""
    in_use = {k: v for k, v in settings.items() if k not in OFF or OFF[k] != v}
    if (in_use.get("refine.grow_from") or math.inf) >= in_use.get("model.depth", 0):
        in_use.pop("refine.grow_from", None)  # The run is not deep enough to grow from it.
    if "data.contents" not in in_use:
        return in_use
    # The contents say all, wherever and however the file was saved.
    kept = ("data.name", "data.source", "data.contents")
    return {k: v for k, v in in_use.items() if k in kept or not k.startswith("data.")}


def run_name(settings: Settings) -> str:
    depth = f"-depth{settings['model.depth']}" if "model.depth" in settings else ""
    words = f"{settings['target.name']}-{settings['model.name']}{depth}-seed{settings['seed']}"
    safe = re.sub(r"[^\w.-]", "_", words)[:100]
    return f"{safe}-{digest(hashed(settings))}"


def unrefined(settings: Settings) -> dict[str, Any]:
    """The settings of the run that ends where this one's refinement begins."""
    return {key: value for key, value in settings.items() if not key.startswith("refine.")}


def eval_settings(config: Settings, halved: bool) -> dict[str, Any]:
    """Those of the standard evaluation. `halved`: a selection takes half the held-out data."""
    settings = flatten(config["eval"], "eval.")
    if (version := errors_version(config["eval"]["w2_method"])) > 1:
        settings["eval._version_"] = version
    if halved:
        settings["eval.held_out"] = "half"
    return settings


def evaluation_name(settings: Settings, masked: bool) -> str:
    """The name of an evaluation's file."""
    # A masked one from before `position_rmse` has the same settings, and fewer rows.
    has_positions = masked and "study.name" not in settings
    return digest(settings, "position_rmse") if has_positions else digest(settings)


def study_settings(config: Settings, version: int, code: UserCode | None) -> dict[str, Any]:
    """What a study's evaluation has beside `eval_settings`."""
    measuring = {k: v for k, v in config["study"].items() if k not in ("targets", "figures")}
    settings = flatten(measuring, "study.")
    if measuring["_target_"].startswith("experiments."):
        settings["study._target_"] = FORMER_STUDIES.get(measuring["name"], measuring["_target_"])
    if version != 1 and "version" not in config["study"]:  # A user's study may have such a key.
        settings["study._version_"] = version
    if code:
        settings["study.source"] = source_digest(code)
    return settings


def errors_version(w2_method: str) -> int:
    """The standard errors' version. Raise it for just the settings that a correction reaches."""
    # Version 1 took Sinkhorn's word for distances that were too small for it to resolve.
    return ERRORS_VERSION + (w2_method == "sinkhorn")


def versions(settings: Settings) -> tuple[int, ...]:
    return tuple(settings.get(key, 1) for key in VERSIONS)


def without_versions(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in VERSIONS}


def newest(evaluations: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """A run's evaluations by name, without those that a later version has replaced."""
    settings = {name: evaluation["settings"] for name, evaluation in evaluations.items()}

    def age(name: str) -> tuple[tuple[int, ...], bool]:
        # Of two with equal settings, the one with `position_rmse` is named by more than those.
        return versions(settings[name]), name != digest(settings[name])

    oldest_first = sorted(settings, key=age)
    latest = {canonical(without_versions(settings[name])): name for name in oldest_first}
    return {name: evaluations[name] for name in evaluations if name in latest.values()}


def source_digest(code: UserCode) -> str:
    return digest({name: hashlib.sha256(text).hexdigest() for name, text in code.files.items()})


class Probe(TypedDict):
    """A function's values on fixed inputs. `function` is a digest of its source and settings."""

    function: str
    revision: int
    backend: str
    dtype: str
    values: list[float]


def difference(a: Probe, b: Probe) -> float:
    """As a multiple of what rounding can explain."""
    is_alike = (a["backend"], a["dtype"]) == (b["backend"], b["dtype"])
    rounding = _ROUNDING[a["dtype"]] if is_alike else _ROUNDING_ELSEWHERE
    gap = max(abs(one - other) for one, other in zip(a["values"], b["values"], strict=True))
    return gap / (rounding * max(map(abs, a["values"])) + 1e-300)


class Revisions:
    """Tells apart the versions of a user's function that have the same source.

    A function may read a file, a variable or a library that has changed. So a run keeps its values
    on fixed inputs, and other values get another revision, and with it other runs.
    """

    def __init__(self, known: Iterable[Probe] = ()) -> None:
        self._known = list(known)

    def numbered(self, probe: Probe) -> Probe:
        """The known probe with these values, or else this one under a number that is free."""
        others = [known for known in self._known if known["function"] == probe["function"]]
        closest = min(others, key=lambda known: difference(known, probe), default=None)
        if closest and difference(closest, probe) <= 1:
            return closest
        if probe["revision"] in (taken := {known["revision"] for known in others}):
            probe = probe | {"revision": max(taken) + 1}
        self._known.append(probe)
        return probe
