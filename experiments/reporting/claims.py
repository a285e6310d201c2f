"""The report's order, which follows the papers, and the question that each experiment asks."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from .answers import Measured


class Claim(NamedTuple):
    """An experiment's question, and how its results answer it."""

    question: str
    answer: Callable[[Measured], Sequence[str]]


def _with_depth(measured: Measured) -> list[str]:
    return [measured.trend(metric, "depth") for metric in ("rel_rmse", "worst_error")]


PARTS = {
    "One narrow transformer is universal (Furuya, de Hoop and Peyré)": {
        "unmasked": Claim(
            "Does a transformer of Theorem 1's size approach an in-context map as it gets deeper?",
            _with_depth,
        ),
        "causal": Claim("Does a masked one approach a causal map, as Theorem 2 says?", _with_depth),
        "precision": Claim(
            "How low does the worst error over all contexts and queries go?",
            lambda m: [m.trend("worst_error", "depth", {"refine.name": "gauss_newton"})],
        ),
        "worst_case": Claim(
            "Does training against the worst case lower it?",
            lambda m: [m.trend("worst_error", "train.adversarial")],
        ),
        "digits": Claim("Does depth help on real contexts too?", _with_depth),
        "objects": Claim(
            "What do a context, its image and the attention look like?",
            lambda m: [m.trend("rel_rmse", "depth")],
        ),
    },
    "It serves any number of tokens": {
        "long_context": Claim(
            "Does a model that trained on short contexts keep its error on very long ones?",
            lambda m: [m.trend("rel_rmse", "n", {"model": "transformer"})],
        ),
        "mean_field": Claim(
            "How fast does the output on n tokens approach that on the continuous measure?",
            lambda m: [m.trend("sampling_rmse", "n")],
        ),
        "continuity": Claim(
            "Is the model as continuous in the Wasserstein distance as its target?",
            lambda m: [
                m.ranges("The local Lipschitz constants are", "lipschitz", "median", "masked", "of")
            ],
        ),
    },
    "The proof, its limits, and what it leaves open": {
        "construction": Claim(
            "How does the transformer that the proof builds compare with a trained one?",
            lambda m: [m.trend("construction_rel_rmse", "depth"), m.trend("rel_rmse", "depth")],
        ),
        "limits": Claim(
            "Do maps outside the theorems stay out of reach?",
            lambda m: [m.floors("limits", "witness_error")],
        ),
        "scaling": Claim(
            "At what rate does the error fall with the depth, and which other sizes matter?",
            lambda m: [m.exponents("Its exponent in the depth is", "depth_rates")],
        ),
        "paths": Claim(
            "At equal parameters, does one wide layer or do many narrow ones learn a path better?",
            lambda m: [
                m.ranges(
                    "The median relative RMSE is",
                    "width_and_depth_errors",
                    "median",
                    "target",
                    "model",
                )
            ],
        ),
    },
    "In-context learning, and maps between measures": {
        "regression": Claim(
            "Does a transformer learn regression in context as well as the classical estimators?",
            Measured.by_task,
        ),
        "particles": Claim(
            "Can it learn how a flock moves, even from snapshots without pairs?",
            lambda m: [m.trend("rollout_w2", "n")],
        ),
    },
    "Which kinds of attention are universal (Cheng, Lin, Shen and Li)": {
        "check": Claim(
            "Does this attention meet the sufficient conditions for universality?",
            lambda m: [m.verdicts("check", "model")],
        ),
        "families": Claim(
            "Which of the paper's families meet them?",
            lambda m: [m.verdicts("verdicts", "model")],
        ),
        "symmetry": Claim(
            "Does a model with more symmetry than its target stop at a floor?",
            lambda m: [m.floors("symmetry_errors", "lp_error")],
        ),
        "connectivity": Claim(
            "Does sparse attention stop at a floor until its layers connect the tokens?",
            lambda m: [m.floors("connectivity_errors", "lp_error")],
        ),
        "one_layer": Claim(
            "Is one mixing layer enough, if many feed-forward layers follow it?",
            lambda m: [m.trend("lp_error", "model.extra_mlps")],
        ),
        "open_cases": Claim(
            "Do LayerNorm, several heads, experts or a mask change what is learned?",
            lambda m: [m.spread("lp_error")],
        ),
    },
    "Checks against published results": {
        "validation": Claim(
            "Do our numbers agree with closed forms and known rates?",
            lambda m: [m.verdicts("validation", "quantity")],
        ),
        "max_regression": Claim(
            "Do we reproduce the Set Transformer's max regression?",
            lambda m: [m.trend("mae", "depth"), m.verdicts("published", "model")],
        ),
    },
}
OWN = "Your own experiments"
CLAIMS = {name: claim for part in PARTS.values() for name, claim in part.items()}


def answer(folder: Path) -> list[str]:
    """The sentences that answer the question of the experiment in this folder."""
    claim = CLAIMS.get(folder.name)
    measured = Measured(folder)
    return [*filter(None, (claim.answer if claim else _with_depth)(measured)), *measured.remarks()]


def ordered(names: Sequence[str]) -> dict[str, list[str]]:
    """The experiments under the titles of their parts."""
    parts = {title: [name for name in part if name in names] for title, part in PARTS.items()}
    parts[OWN] = sorted(name for name in names if name not in CLAIMS)
    return {title: members for title, members in parts.items() if members}
