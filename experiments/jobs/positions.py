"""Refuses, before training, what a model or target that depends on position cannot mean."""

import jax
import jax.numpy as jnp
import numpy as np

from uat_jax import WithTime
from uat_jax.arrays import float64
from uat_jax.capabilities import capabilities
from uat_jax.universality import Group, check_map_equivariance
from uat_jax.universality.verdicts import CannotCheck

from ..data.dataset import Dataset
from ..errors import InputError
from ..labelled import InContext
from ..models import is_ours
from ..sequence_targets import SequenceTarget
from ..settings.config import Config
from ..system.caching import cached
from ..training.evaluate import sizes
from ..training.learner import Learner
from ..training.problem import Problem
from ..training.train import steps_per_scan

# These ask the model about contexts or queries of their own making.
_PROBING_STUDIES = ("worst_case", "limits", "continuity", "mean_field", "construction")
# Above the rounding of a model that computes in float32, whatever its inputs.
_ASYMMETRY = 1e-5


def check(config: Config, problem: Problem, learner: Learner) -> None:
    # A user's model need not be a transformer.
    blocks = getattr(learner.network, "blocks", ())
    mixers = [getattr(block, "attention", None) for block in blocks]
    for group, component, maps in (
        ("model", config.model, mixers),
        ("target", config.target, [problem.target]),
    ):
        declared = map(capabilities, maps)
        for n in {one.n for one in declared if one.n is not None and "order" in one.breaks}:
            if fault := _fault(config, problem, n):
                raise InputError(f"{group}={component['name']} depends on position, {fault}")
    _check_following(config, problem, learner)


def _check_following(config: Config, problem: Problem, learner: Learner) -> None:
    """A target that follows the model knows the built-in families and masks, and no other code."""
    target, model = problem.target, config.model
    if not isinstance(target, SequenceTarget) or not target.assumes_dense:
        return
    if is_ours(model) and not model.get("mixer"):
        return
    if _is_symmetric(learner, target.n, problem.d + config.append_time):
        return
    key = "mixer" if model.get("mixer") else "_target_"
    remedy = "Or set target=equivariant and target.group=symmetric, dihedral, cyclic or trivial."
    if config.target["kind"] == "farthest":
        remedy = f"For a dense target, set target.family=dihedral target.window={target.n}."
    raise InputError(
        f"target={config.target['name']} cannot follow model.{key}={model[key]}: it would take it "
        "to be dense, but with random weights it does not treat all positions alike. Give its "
        "pattern as target.mask=FILE or FILE.py:NAME, or by name, as in target.family=cyclic "
        f"target.window=1. {remedy}"
    )


@cached
def _is_symmetric(learner: Learner, n: int, d: int) -> bool:
    """Whether the model is seen to commute with every permutation of n tokens."""
    rng = np.random.default_rng(0)

    def draw(leaf: jax.ShapeDtypeStruct) -> jax.Array:
        # Not the initial weights: a table of positions may start at 0.
        return jnp.asarray(rng.normal(size=leaf.shape) / max([1, *leaf.shape]) ** 0.5)

    with float64():
        model = learner.module(jax.tree.map(draw, learner.shapes))
    model = model.f if isinstance(model, WithTime) else model
    try:
        return check_map_equivariance(model, Group.symmetric(n), d=d).error < _ASYMMETRY
    except CannotCheck:  # Its outputs are not finite.
        return False


def _fault(config: Config, problem: Problem, n: int) -> str | None:
    if "domain" in (config.queries, config.eval.queries):
        return "and a free query has none. Set queries=atoms and eval.queries=atoms."
    if isinstance(problem.target, InContext) or config.hides_label:
        name = config.target["name"]
        return f"and the queries of target={name} have none. Choose a kernel family."
    if config.train.adversarial or config.train.init == "construction":
        return "so it needs train.adversarial=false and train.init=random."
    if isinstance(problem.source, Dataset):
        return (
            f"but data={config.data['name']} shuffles the tokens of each context. Set "
            "data=sequences, or give your sequences through data=custom."
        )
    if config.train.tokens != n or problem.source.typical_size(n) != n:
        return f"and takes exactly {n} tokens. Set train.tokens={n}, and leave data.n as it is."
    weights = np.asarray(problem.batches(config, 0, steps_per_scan(config)).mu.weights)
    if (weights != weights[..., :1]).any():
        return (
            f"but data={config.data['name']} has uneven weights or lengths. Set data=sequences "
            "and leave data.min_tokens null, or choose a kernel family."
        )
    if sizes(config, problem) != [n]:
        return f"and takes exactly {n} tokens. Set eval.sizes=[{n}]."
    if (study := config.study["name"]) in _PROBING_STUDIES:
        return f"but study={study} makes up contexts and queries. Set study=lp_error."
    return None
