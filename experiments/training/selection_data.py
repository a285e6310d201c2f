"""Contexts for choosing settings and iterates. No reported error is measured on them."""

from ..data.dataset import Dataset
from ..errors import InputError
from ..settings.config import Eval
from ..system.caching import cached
from .evaluate import Exam, exam
from .problem import Problem


class Halved(Problem):
    """A file's problem, judged on half of what it holds out.

    Attributes:
        choosing: The dataset with the other half, by which a selection chooses.
    """

    def __init__(self, whole: Problem, dataset: Dataset) -> None:
        self.choosing, reported = dataset.for_selection()
        super().__init__(reported, whole.target, whole.masked)


@cached
def training_parts(problem: Problem) -> tuple[Problem, Problem]:
    """The problem to fit, and the one to validate on. An endless stream serves as both."""
    if not isinstance(source := problem.source, Dataset):
        return problem, problem
    fitted, validating = source.for_validation()
    return (
        Problem(fitted, problem.target, problem.masked),
        Problem(validating, problem.target, problem.masked),
    )


def halved(problem: Problem, tokens: int) -> Problem:
    """The problem as a selection reports on it. Only a finite dataset needs to be halved."""
    if not isinstance(source := problem.source, Dataset):
        return problem
    half = cached(Halved)(problem, source)
    if not source.has_contexts and max(half.choosing.sizes([tokens], tokens)) < tokens:
        raise InputError(
            f"select.keys needs {2 * tokens} held-out tokens: a context to choose by, and one to "
            "report on. Raise data.holdout, or lower train.tokens."
        )
    return half


@cached
def validation_exam(problem: Problem, settings: Eval, n: int) -> Exam:
    """Like the evaluation at the size n, on other contexts."""
    source = problem.choosing if isinstance(problem, Halved) else problem.source
    # No setting can be a negative seed, so no evaluation draws these contexts.
    return exam(problem, source, settings.model_copy(update={"seed": -1 - settings.seed}), n)
