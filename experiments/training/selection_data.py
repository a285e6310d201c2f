"""Contexts for choosing settings and iterates. No reported error is measured on them."""

import jax.numpy as jnp
import numpy as np

from uat_jax.contexts import Pool

from ..data.dataset import Dataset
from ..errors import InputError
from ..settings.config import Eval
from ..system.caching import cached
from .evaluate import Exam, exam
from .problem import Problem


class Half(Dataset):
    """A dataset with half of what it holds out: the half to report on, or the one to choose by.

    Its training contexts are the same, so selection trains no run again.
    """

    def __init__(self, dataset: Dataset, reported: bool) -> None:
        vars(self).update(vars(dataset))
        self.dataset = dataset
        sizes, starts = self._sizes, self._sizes.cumsum() - self._sizes
        if not self._whole:  # A series reports on its very end.
            cut = sizes // 2
            starts, sizes = (cut, sizes - cut) if reported else (starts, cut)
        elif len(sizes) < 2:
            raise InputError("select.keys needs 2 held-out contexts or more. Raise data.holdout.")
        else:  # Dealt out in turn from the largest down, so that both halves have the same sizes.
            shuffled = np.random.default_rng(0).permutation(len(sizes))
            largest_first = shuffled[np.argsort(-sizes[shuffled], kind="stable")]
            half = largest_first[0::2] if reported else largest_first[1::2]
            starts, sizes = starts[half], sizes[half]
        self._test = Pool(self._test.atoms, jnp.asarray(starts), jnp.asarray(sizes))
        self._sizes = sizes

    def typical_size(self, tokens: int) -> int:
        size = self.dataset.typical_size(tokens)
        if not self._whole and 2 * size > self.dataset._sizes[0]:
            raise InputError(
                f"select.keys needs {2 * tokens} held-out tokens: a context to choose by, and one "
                "to report on. Raise data.holdout, or lower train.tokens."
            )
        return size


class Part(Dataset):
    """A dataset that trains on four fifths of its training data, or else on the other fifth."""

    def __init__(self, dataset: Dataset, fitted: bool) -> None:
        vars(self).update(vars(dataset))
        atoms, starts, sizes = self._train
        if not self._whole:
            cut = sizes - sizes // 5
            starts, sizes = (starts, cut) if fitted else (starts + cut, sizes - cut)
        else:
            shuffled = np.random.default_rng(0).permutation(len(sizes))
            count = len(sizes) - max(len(sizes) // 5, 1)
            chosen = shuffled[:count] if fitted else shuffled[count:]
            starts, sizes = starts[chosen], sizes[chosen]
        if sizes.any():  # Otherwise there is too little to divide, and both parts have it all.
            self._train = Pool(atoms, starts, sizes)


@cached
def training_parts(problem: Problem) -> tuple[Problem, Problem]:
    """The problem to fit, and the one to validate on. An endless stream serves as both."""
    if not isinstance(source := problem.source, Dataset):
        return problem, problem
    fitted, validating = (Part(source, fitted) for fitted in (True, False))
    return (
        Problem(fitted, problem.target, problem.masked),
        Problem(validating, problem.target, problem.masked),
    )


@cached
def halved(problem: Problem) -> Problem:
    """The problem as a selection reports on it. Only a finite dataset needs to be halved."""
    if not isinstance(problem.source, Dataset):
        return problem
    return Problem(Half(problem.source, reported=True), problem.target, problem.masked)


@cached
def validation_exam(problem: Problem, settings: Eval, n: int) -> Exam:
    """Like the evaluation at the size n, on other contexts."""
    source = problem.source
    if isinstance(source, Half):
        source = Half(source.dataset, reported=False)
    # No setting can be a negative seed, so no evaluation draws these contexts.
    return exam(problem, source, settings.model_copy(update={"seed": -1 - settings.seed}), n)
