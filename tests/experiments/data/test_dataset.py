import jax
import numpy as np
import pytest

from experiments import data
from experiments.data.dataset import Dataset
from experiments.datafiles import Tokens
from experiments.errors import InputError

KEY = jax.random.key(0)
SIZES = [3, 5, 9, 12] * 5


def dataset(masked=False, whole=True, **fields):
    """Each token's one coordinate is its row, so that a drawn token can be traced."""
    contexts = np.repeat(np.arange(len(SIZES)), SIZES)
    tokens = Tokens(np.arange(len(contexts), dtype=float)[:, None], ["row"], **fields)
    if whole:
        tokens.contexts, tokens.labels = contexts, [str(i) for i in range(len(SIZES))]
    return Dataset(tokens, masked, holdout=0.25, split_seed=0)


def rows(source, mu):
    """The rows in each context of a batch, found by undoing the stored scaling."""
    values = np.asarray(mu.points)[..., 0] * source.scaling["radius"] + source.scaling["center"]
    return [v[w > 0].round().astype(int) for v, w in zip(values, mu.weights, strict=True)]


def training(source, n):
    keys = jax.random.split(KEY, 1000)
    return jax.jit(jax.vmap(lambda key: source.sampler()(key, n)))(keys)


@pytest.mark.parametrize(("masked", "whole"), [(False, True), (False, False), (True, False)])
def test_held_out_tokens_are_never_trained_on(masked, whole):
    source = dataset(masked, whole)
    trained = set(np.concatenate(rows(source, training(source, 8))))
    judged = {
        row
        for n in source.sizes([4, 4096], 4096)
        for row in np.concatenate(rows(source, source.held_out(KEY, n, 100)))
    }
    assert np.abs(source._train.atoms.points).max() == 1
    assert not trained & judged
    assert trained | judged == set(range(sum(SIZES)))
    if masked:
        assert max(trained) < min(judged)


def test_contexts_are_evaluated_at_their_own_sizes_and_below():
    source = dataset()
    own = [SIZES[int(label)] for label in source.scaling["held_out"]]
    assert source.sizes([2, 4096], 4096) == sorted({2, *own})
    for n in source.sizes([2, 4096], 4096):
        drawn = rows(source, source.held_out(KEY, n, 100))
        assert [len(set(context)) for context in drawn] == [n] * sum(size >= n for size in own)


@pytest.mark.parametrize(
    "times",
    [None, 1.7e9 + 60 * np.arange(sum(SIZES)), np.r_[0, 1e15 + np.arange(sum(SIZES) - 1)]],
    ids=["row order", "minutes", "too close for float32"],
)
def test_times_keep_their_order(times):
    source = dataset(masked=True, whole=False, times=times)
    mu = training(source, 8)
    assert (np.diff(mu.times) > 0).all()
    assert (np.diff(rows(source, mu)) == 1).all()


def test_subsampled_tokens_keep_their_weights_and_times():
    count = sum(SIZES)
    source = dataset(masked=True, weights=1.0 + np.arange(count), times=-np.arange(count))
    mu = source.held_out(KEY, 4, 100)
    for found, weights, times in zip(rows(source, mu), mu.weights, mu.times, strict=True):
        np.testing.assert_allclose(weights, (1 + found) / (1 + found).sum(), rtol=1e-5)
        np.testing.assert_array_equal(np.argsort(times), np.argsort(-found))


def test_a_context_without_mass_is_refused():
    with pytest.raises(InputError, match="the context '0' is 0"):
        dataset(weights=(np.arange(sum(SIZES)) >= 3).astype(float))


def test_digits_are_their_images():
    from sklearn.datasets import load_digits

    source = data.digits(masked=False, holdout=0.2, split_seed=0)
    n = source.sizes([4], 4096)[-1]
    mu = source.held_out(KEY, n, 1)
    x, y = ((mu.points[0] + 1) * 3.5).round().astype(int).T
    image = np.zeros((8, 8))
    np.add.at(image, (7 - y, x), mu.weights[0])
    held_out = load_digits().images[[int(label) for label in source.scaling["held_out"]]]
    assert min(np.abs(image - other / other.sum()).max() for other in held_out) < 1e-6
