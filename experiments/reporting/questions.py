"""The report's order, which follows the papers, and the question that each experiment asks."""

from collections.abc import Sequence

PARTS = {
    "One narrow transformer is universal (Furuya, de Hoop and Peyré)": {
        "unmasked": (
            "Does a transformer of Theorem 1's size approach an in-context map as it gets deeper?"
        ),
        "causal": "Does a masked one approach a causal map, as Theorem 2 says?",
        "precision": "How low does the worst error over all contexts and queries go?",
        "worst_case": "Does training against the worst case lower it?",
        "digits": "Does depth help on real contexts too?",
        "objects": "What do a context, its image and the attention look like?",
    },
    "It serves any number of tokens": {
        "long_context": (
            "Does a model that trained on short contexts keep its error on very long ones?"
        ),
        "mean_field": (
            "How fast does the output on n tokens approach that on the continuous measure?"
        ),
        "continuity": "Is the model as continuous in the Wasserstein distance as its target?",
    },
    "The proof, its limits, and what it leaves open": {
        "construction": (
            "How does the transformer that the proof builds compare with a trained one?"
        ),
        "limits": "Do maps outside the theorems stay out of reach?",
        "scaling": "At what rate does the error fall with the depth, and which other sizes matter?",
        "paths": (
            "At equal parameters, does one wide layer or do many narrow ones learn a path better?"
        ),
    },
    "In-context learning, and maps between measures": {
        "regression": (
            "Does a transformer learn regression in context as well as the classical estimators?"
        ),
        "particles": "Can it learn how a flock moves, even from snapshots without pairs?",
    },
    "Which kinds of attention are universal (Cheng, Lin, Shen and Li)": {
        "check": "Does this attention meet the sufficient conditions for universality?",
        "families": "Which of the paper's families meet them?",
        "symmetry": "Does a model with more symmetry than its target stop at a floor?",
        "connectivity": (
            "Does sparse attention stop at a floor until its layers connect the tokens?"
        ),
        "one_layer": "Is one mixing layer enough, if many feed-forward layers follow it?",
        "open_cases": "Do LayerNorm, several heads, experts or a mask change what is learned?",
    },
    "Checks against published results": {
        "validation": "Do our numbers agree with closed forms and known rates?",
        "max_regression": "Do we reproduce the Set Transformer's max regression?",
    },
}
OWN = "Your own experiments"
QUESTIONS = {name: question for part in PARTS.values() for name, question in part.items()}


def ordered(names: Sequence[str]) -> dict[str, list[str]]:
    """The experiments under the titles of their parts."""
    parts = {title: [name for name in part if name in names] for title, part in PARTS.items()}
    parts[OWN] = sorted(name for name in names if name not in QUESTIONS)
    return {title: members for title, members in parts.items() if members}
