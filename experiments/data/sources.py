"""The sources of contexts in `conf/data`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import PRNGKeyArray
from pydantic import Field, NonNegativeInt, PositiveInt

from uat_jax import Measure
from uat_jax.contexts import Generated, Sampler, truncate

from ..datafiles import TableOptions, Tokens, read_contexts
from ..errors import InputError
from ..system.compilation import jit
from ..user.function import UserFunction
from .dataset import Dataset

Holdout = Annotated[float, Field(gt=0, lt=1)]


class Source(Protocol):
    """Where an experiment's contexts come from.

    Attributes:
        contents: A digest of the data, if it came from a file.
        code: The user's sampler, if there is one.
        scaling: The map from the file's units into Ω, and the contexts held out.
        notes: What the user should know of how the data was read.
    """

    @property
    def dim(self) -> int: ...
    @property
    def contents(self) -> str | None: ...
    @property
    def code(self) -> UserFunction | None: ...
    @property
    def scaling(self) -> dict[str, Any] | None: ...
    @property
    def notes(self) -> Sequence[str]: ...

    def sampler(self) -> Partial:
        """`(key, n) -> Measure`, for training contexts of at most n tokens. A pytree."""

    def sizes(self, asked: Sequence[int], largest_own: int) -> list[int]:
        """The context sizes to evaluate."""

    def typical_size(self, tokens: int) -> int:
        """The one of `sizes` that stands for the training size, when `tokens` is among `asked`."""

    def held_out(self, key: PRNGKeyArray, n: int, count: int) -> Measure:
        """A batch of at most `count` contexts of n tokens that training never sees."""


class Sampled:
    """The `Source` of an endless stream of contexts."""

    contents = scaling = None
    notes = ()

    def __init__(
        self, sample: Sampler, min_tokens: int | None, code: UserFunction | None = None
    ) -> None:
        self.code, self._sample, self._min_tokens = code, sample, min_tokens
        self.dim = jax.eval_shape(lambda: sample(jax.random.key(0), 32)).d

    def sampler(self) -> Partial:
        def sample(key: PRNGKeyArray, n: int) -> Measure:
            size_key, key = jax.random.split(key)
            mu = self._sample(key, n)
            return mu if self._min_tokens is None else truncate(size_key, mu, self._min_tokens)

        return Partial(sample)

    def sizes(self, asked: Sequence[int], largest_own: int) -> list[int]:
        return sorted(set(asked))

    def typical_size(self, tokens: int) -> int:
        return tokens

    def held_out(self, key: PRNGKeyArray, n: int, count: int) -> Measure:
        def draw(key: PRNGKeyArray) -> Measure:
            return jax.vmap(lambda key: self._sample(key, n))(jax.random.split(key, count))

        return jit(draw)(key)


class Sequences(Sampled):
    """Independent tokens, uniform on Ω and of equal weight. The floors assume this law.

    Every sequence has `n` tokens, unless `min_tokens` lets the length vary.
    """

    def __init__(
        self, masked: bool, dim: PositiveInt, n: PositiveInt, min_tokens: PositiveInt | None
    ) -> None:
        self.length = n if min_tokens is None else None

        def sample(key: PRNGKeyArray, asked: int) -> Measure:
            size = self.length or asked
            points = jax.random.uniform(key, (size, dim), minval=-1, maxval=1)
            return Measure(points, times=jnp.linspace(0, 1, size) if masked else None)

        super().__init__(sample, min_tokens)

    def sizes(self, asked: Sequence[int], largest_own: int) -> list[int]:
        return [self.length] if self.length else super().sizes(asked, largest_own)

    def typical_size(self, tokens: int) -> int:
        return self.length or tokens


class Sets(Sampled):
    """Independent tokens, uniform on Ω and of equal weight, in sets of every size equally often."""

    def __init__(self, masked: bool, dim: PositiveInt) -> None:
        def sample(key: PRNGKeyArray, n: int) -> Measure:
            points = jax.random.uniform(key, (n, dim), minval=-1, maxval=1)
            return Measure(points, times=jnp.linspace(0, 1, n) if masked else None)

        super().__init__(sample, None)

    def sampler(self) -> Partial:
        def sample(key: PRNGKeyArray, n: int) -> Measure:
            size_key, key = jax.random.split(key)
            mu, size = self._sample(key, n), jax.random.randint(size_key, (), 1, n + 1)
            return mu.replace(weights=jnp.where(jnp.arange(n) < size, mu.weights, 0)).normalized()

        return Partial(sample)


class FileData(Dataset):
    """A `Dataset` that keeps the file's `tokens`: its own contexts are shuffled and split."""

    def __init__(self, tokens: Tokens, masked: bool, holdout: float, split_seed: int) -> None:
        super().__init__(tokens, masked, holdout, split_seed)
        self.tokens = tokens


def generated(
    masked: bool,
    dim: PositiveInt,
    families: list[str],
    min_tokens: PositiveInt | None,
    unevenness: float,
    drift: float,
    sigma: float,
) -> Source:
    return Sampled(Generated(dim, masked, families, unevenness, drift, sigma), min_tokens)


def custom(
    masked: bool, function: str, args: dict[str, Any] | None = None, dim: int | None = None
) -> Source:
    """The user's sampler. A masked experiment takes the atoms' order if it gives no times."""
    code, args = UserFunction("data.function", function), args or {}
    code.check_call(["key", "n"], args)

    def sample(key: PRNGKeyArray, n: int) -> Measure:
        mu = code(key, n, **args)
        if not isinstance(mu, Measure) or mu.points.ndim != 2 or mu.n != n:
            got = f"points {mu.points.shape}" if isinstance(mu, Measure) else type(mu).__name__
            raise InputError(
                f"{code.name} must return uat_jax.Measure(points), with points of the shape "
                f"[n, d]. For n = {n} it returned {got}. For fewer tokens, give some a weight of 0."
            )
        if not masked:
            return mu.spatial()
        return mu if mu.times is not None else mu.replace(times=jnp.linspace(0, 1, n))

    return _of_dimension(Sampled(sample, None, code), dim)


def file(
    masked: bool,
    path: str,
    holdout: Holdout,
    split_seed: NonNegativeInt,
    columns: list[str] | None,
    context_column: str | None,
    weight_column: str | None,
    time_column: str | None,
    header_row: NonNegativeInt | None,
    delimiter: str | None,
    decimal: Literal[".", ","] | None,
    date_format: str | None,
    encoding: str | None,
    dim: int | None = None,
    sheet: str | None = None,
) -> Source:
    options = TableOptions(
        columns=columns,
        context_column=context_column,
        weight_column=weight_column,
        time_column=time_column,
        header_row=header_row,
        delimiter=delimiter,
        decimal=decimal,
        date_format=date_format,
        encoding=encoding,
        sheet=sheet,
    )
    tokens = read_contexts(Path(path).expanduser(), options, timed=masked)
    return _of_dimension(FileData(tokens, masked, holdout, split_seed), dim)


def digits(
    masked: bool, holdout: Holdout, split_seed: NonNegativeInt, dim: int | None = None
) -> Source:
    """Each 8 × 8 image as its inked pixels. Masked, they come in reading order."""
    from sklearn.datasets import load_digits

    images = load_digits().images
    image, row, column = np.nonzero(images)
    tokens = Tokens(
        points=np.stack([column, 7 - row], axis=1).astype(float),
        columns=["x", "y"],
        weights=images[image, row, column],
        contexts=image,
        labels=[str(i) for i in range(len(images))],
    )
    return _of_dimension(FileData(tokens, masked, holdout, split_seed), dim)


def _of_dimension(source: Source, dim: int | None) -> Source:
    if dim not in (None, source.dim):
        raise InputError(f"This data has {source.dim} coordinates, not {dim}: leave data.dim out.")
    return source
