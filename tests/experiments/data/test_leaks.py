"""No row that a model has trained on is held out, whatever the file repeats."""

import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from experiments import data
from experiments.data.dataset import Dataset, History
from experiments.datafiles import Tokens
from experiments.errors import InputError
from experiments.run import main
from tests.children import ROOT
from tests.commands import run

LABELLED = "data=file", "data.label_columns=[y]", "target=labels", "error_figures=false"


def windows(rng, count, size):
    stride = rng.integers(1, size)
    return [stride * i + np.arange(size) for i in range(count)]


def growing(rng, count, size):
    return [100 * (i // 4) + np.arange(size + i % 4) for i in range(count)]


def repeated(rng, count, size):
    return [size * rng.integers(count) + rng.permutation(size) for _ in range(count)]


def grouped(rng, count, size):
    """Each context is a sample of the rows of one of a dozen patients."""
    return [2 * size * rng.integers(12) + rng.permutation(2 * size)[:size] for _ in range(count)]


def tokens_of(contexts, points, labels=None, has_contexts=True):
    """`contexts` lists the rows of `points` and `labels` that each holds."""
    rows, sizes = np.concatenate(contexts), [len(context) for context in contexts]
    tokens = Tokens(points[rows], [str(i) for i in range(points.shape[1])])
    if has_contexts:
        tokens.contexts = np.repeat(np.arange(len(sizes)), sizes)
        tokens.labels = [str(i) for i in range(len(sizes))]
    if labels is not None:
        tokens.label_values, tokens.label_columns = labels[rows, None], ["y"]
    return tokens


def rows_in(dataset, pool, labels):
    """The rows that a pool holds, found from its labels, which are all distinct."""
    units = dataset.scaling["labels"]
    places = [start + np.arange(n) for start, n in zip(*map(np.asarray, pool[1:]), strict=True)]
    values = np.asarray(pool.atoms.points)[np.concatenate(places), -1]
    values = values * units["radius"][0] + units["center"][0]
    return set(np.argsort(labels)[np.round(values).astype(int)])


@given(
    layout=st.sampled_from([windows, growing, repeated, grouped]),
    seed=st.integers(0, 1000),
    masked=st.booleans(),
    has_contexts=st.booleans(),
    shuffled=st.booleans(),
)
def test_no_training_row_is_held_out_nor_by_a_later_run(
    layout, seed, masked, has_contexts, shuffled
):
    rng = np.random.default_rng(seed)
    contexts = layout(rng, 80, 6)
    contexts = [contexts[i] for i in (rng.permutation(80) if shuffled else range(80))]
    total = np.concatenate(contexts).max() + 1
    points, labels = rng.normal(size=(total, 2)), rng.permutation(total).astype(float)

    def dataset(contexts, split_seed, history=None):
        try:
            tokens = tokens_of(contexts, points, labels, has_contexts)
            return Dataset(tokens, masked, 0.2, split_seed, history)
        except InputError:  # A series that keeps repeating itself has no unseen end.
            assume(has_contexts or not masked)
            raise

    def apart(*pools):
        found = [rows_in(source, pool, labels) for source, pool in pools]
        return all(found) and not found[-1] & set().union(*found[:-1])

    first = dataset(contexts[:60], 0)
    assert apart((first, first._train), (first, first._test))
    fitted, validating = first.for_validation()
    assert fitted is first or apart((first, fitted._train), (first, validating._train))

    # The file grows and is split anew, twice, and then the last model is judged on all of it.
    ancestors, trained = (first.fingerprint,), [(first, first._train)]
    for count, split_seed in ((70, 1), (80, 2)):
        later = dataset(contexts[:count], split_seed, History(ancestors))
        ancestors, trained = (*ancestors, later.fingerprint), [*trained, (later, later._train)]
        assert apart(*trained, (later, later._test))
    judged = dataset(contexts[::-1], 0, History(ancestors, later.scaling, is_judged=True))
    assert apart(*trained, (judged, judged._test))


def sides(dataset, contexts):
    return [set(np.concatenate([contexts[i] for i in part])) for part in dataset._units]


@pytest.mark.parametrize("stride", [1, 4])
@pytest.mark.parametrize("kind", ["coarse", "no labels"])
def test_windows_are_found_by_their_overlap_where_single_rows_say_nothing(kind, stride):
    rng = np.random.default_rng(0)
    contexts = [stride * i + np.arange(24) for i in range(120)]
    points, labels = rng.integers(4, size=(600, 1)), rng.integers(2, size=600)
    labels = labels.astype(float) if kind == "coarse" else None
    points = points if kind == "coarse" else rng.integers(9, size=(600, 1))
    dataset = Dataset(tokens_of(contexts, points.astype(float), labels), False, 0.2, 0)
    trained, held_out = sides(dataset, contexts)
    assert max(trained) + 1 + (-24 % stride) == min(held_out)  # The gap is no wider than needed.


@pytest.mark.parametrize("kind", ["position", "centred label"])
def test_windows_are_found_where_one_column_differs_between_them(kind):
    contexts = [i + np.arange(16) for i in range(85)]
    series = np.random.default_rng(0).normal(size=(100, 2))
    tokens = tokens_of(contexts, series[:, :1], series[:, 1])
    labels = tokens.label_values.reshape(85, 16)
    if kind == "position":
        tokens.points = np.tile(np.arange(16.0), 85)[:, None]
    else:
        labels = labels - labels.mean(1, keepdims=True)
    tokens.label_values = labels.reshape(-1, 1)
    trained, held_out = sides(Dataset(tokens, False, 0.2, 0), contexts)
    assert max(trained) + 1 == min(held_out)


def test_labelled_rows_that_many_contexts_share_fall_on_one_side():
    rng = np.random.default_rng(0)
    points, labels = rng.normal(size=(2000, 1)), rng.normal(size=2000)
    own = np.split(np.arange(6, 1006), 100)
    contexts = [np.r_[:6, rows] if i % 3 == 0 else rows for i, rows in enumerate(own)]
    trained, held_out = sides(Dataset(tokens_of(contexts, points, labels), False, 0.2, 0), contexts)
    assert not trained & held_out
    nearly_all = [rng.permutation(100)[:97] for _ in range(40)]
    with pytest.raises(InputError, match="The same rows"):
        Dataset(tokens_of(nearly_all, points, labels), False, 0.2, 0)


@pytest.mark.parametrize(
    "change", ["float32", "six decimals", "a row less", "columns swapped", "new labels"]
)
def test_a_changed_copy_holds_out_no_training_row(change):
    rng, contexts = np.random.default_rng(0), np.split(np.arange(640), 40)
    points, labels = rng.normal(size=(640, 2)), rng.normal(size=640)
    labels = None if change == "a row less" else labels
    first = Dataset(tokens_of(contexts, points, labels), False, 0.2, 0)
    copy = tokens_of(
        [np.delete(c, 8) for c in contexts] if labels is None else contexts, points, labels
    )
    if change == "columns swapped":
        copy.points, copy.columns = copy.points[:, ::-1], copy.columns[::-1]
    elif change == "new labels":
        copy.label_values = copy.label_values + 0.01
    elif labels is not None:
        rounded = np.float32 if change == "float32" else lambda a: a.round(6)
        copy.points, copy.label_values = (
            rounded(a).astype(float) for a in (copy.points, copy.label_values)
        )
    history = History((first.fingerprint,), first.scaling, may_rescale=True)
    later = Dataset(copy, False, 0.2, 1, history)
    assert set(later._units.held) == set(first._units.held)
    assert later.scaling["radius"] == first.scaling["radius"]


def test_the_halves_of_a_selection_share_no_row():
    rng = np.random.default_rng(0)
    contexts, labels = [i + np.arange(4) for i in range(200)], rng.permutation(203).astype(float)
    dataset = Dataset(tokens_of(contexts, rng.normal(size=(203, 1)), labels), False, 0.2, 0)
    choosing, reported = (rows_in(dataset, half._test, labels) for half in dataset.for_selection())
    assert min(len(choosing), len(reported)) > 15
    assert not choosing & reported


def on_a_grid(rng, kind):
    """100 contexts whose tokens, or some of them, recur by design."""
    pixels = np.indices((6, 6)).reshape(2, -1).T.astype(float)
    if kind == "words":
        words = rng.zipf(1.5, 2000) % 300
        return rng.normal(size=(300, 4))[words], None
    if kind == "inked pixels":
        return pixels[np.concatenate([np.sort(rng.permutation(36)[:20]) for _ in range(100)])], None
    if kind == "images with a blank frame":
        is_inside = ((pixels > 0) & (pixels < 5)).all(1)
        return np.tile(pixels, (100, 1)), (is_inside * rng.integers(9, size=(100, 36))).ravel()
    if kind == "rounded measurements":
        x = rng.normal(size=(4000, 1))
        return x.round(1), (x[:, 0] + rng.normal(size=4000)).round()
    paths = rng.normal(size=(100, 20)).cumsum(1)
    return np.tile(np.arange(20.0), 100)[:, None], (paths - paths[:, :1]).ravel()


@pytest.mark.parametrize(
    "kind",
    ["inked pixels", "words", "images with a blank frame", "rounded measurements", "paths from 0"],
)
def test_tokens_that_merely_repeat_are_no_leak(kind):
    points, labels = on_a_grid(np.random.default_rng(0), kind)
    contexts = np.split(np.arange(len(points)), 100)
    tokens = tokens_of(contexts, points, None if labels is None else labels.astype(float))
    found, plain = (Dataset(tokens, False, 0.2, 0, by_chance=flag) for flag in (False, True))
    assert found.contents == plain.contents
    assert [len(part) for part in found._units] == [80, 20]


def test_samples_of_one_small_table_are_refused():
    from sklearn.datasets import load_iris

    rng, (points, labels) = np.random.default_rng(0), load_iris(return_X_y=True)
    tokens = tokens_of([rng.permutation(150)[:16] for _ in range(200)], points, 1.0 * labels)
    with pytest.raises(InputError, match=r"Give each row once.*data.equal_rows=chance"):
        Dataset(tokens, False, 0.2, 0)
    assert len(Dataset(tokens, False, 0.2, 0, by_chance=True).scaling["held_out"]) == 40


def test_the_digits_keep_the_split_that_they_had():
    assert data.digits(masked=False, holdout=0.2, split_seed=0).contents == "3e22fa76ce04e5b4"


def test_a_held_out_cell_does_not_reach_the_scaling():
    contexts, points = np.split(np.arange(80), 10), np.random.default_rng(0).normal(size=(80, 1))
    clean = Dataset(tokens_of(contexts, points), False, 0.2, 0)
    points[contexts[clean._units.held[0]][0]] = 9999
    spoiled = Dataset(tokens_of(contexts, points), False, 0.2, 0)
    assert jax.tree.all(jax.tree.map(np.array_equal, spoiled._train, clean._train))
    assert np.ptp(spoiled._train.atoms.points) == 2
    scaled = np.abs(spoiled._test.atoms.points)
    assert scaled.max() > 1000
    assert f"{(scaled > 1).sum()} of 16 held-out tokens lie outside Ω" in " ".join(spoiled.notes)


def write(path, contexts, seed=0):
    """A file whose labels are pure noise."""
    rows = np.concatenate(contexts)
    x, y = np.random.default_rng(seed).normal(size=(1000, 2))[rows].T
    names = np.repeat([f"c{i}" for i in range(len(contexts))], [len(c) for c in contexts])
    pd.DataFrame({"context": names, "x": x, "y": y}).to_csv(path, index=False)
    return f"data.path={path}"


@pytest.mark.slow
def test_noise_in_sliding_windows_is_not_predicted(tmp_path):
    path = write(tmp_path / "windows.csv", [i + np.arange(16) for i in range(85)])
    sizes = "train.steps=1500", "train.tokens=16", "train.batch_size=32", "optimizer=soap"
    errors = run(tmp_path, *LABELLED, path, "model=ordinary", *sizes, "eval.sizes=[16]")
    # Predicting the mean gives 1, and a model's own variance adds to that. The leak gave 0.1.
    assert errors.value[errors.metric == "rel_rmse"].item() > 0.9


def held_out(folder):
    """The names of each run's held-out contexts."""
    paths = sorted(folder.glob("runs/*/scaling.json"))
    return [set(pd.read_json(path, typ="series").held_out) for path in paths]


def judged(folder, *arguments, status=0):
    """The contexts behind the error on other data."""
    assert main(["evaluate", str(folder), *arguments]) == status
    rows = pd.read_csv(folder / "results.csv").dropna(subset="eval.data")
    return set(rows.contexts[rows.metric == "rel_rmse"])


@pytest.mark.slow
def test_later_commands_know_the_training_rows_by_their_content(tmp_path):
    contexts, first = np.split(np.arange(168), 21), tmp_path / "first"
    run(first, *LABELLED, write(tmp_path / "old.csv", contexts[:20]))
    (origin,), (unseen,) = first.glob("runs/*"), held_out(first)
    (tmp_path / "old.csv").unlink()

    grown = write(tmp_path / "new.csv", contexts)
    assert judged(first, grown) == {len(unseen) + 1}
    more = grown, f"train.init={origin}", "data.split_seed=1", "baselines=[mlp]"
    run(tmp_path / "second", *LABELLED, *more)
    ours, baselines = held_out(tmp_path / "second")
    assert ours == baselines < unseen | {"c20"}
    assert judged(tmp_path / "second", "eval.sizes=[8]") == set()  # It keeps its own split.

    # The rows of the first run stay known through one that trains on another file.
    other = write(tmp_path / "other.csv", contexts, seed=1)
    run(tmp_path / "third", *LABELLED, other, f"train.init={origin}")
    assert judged(tmp_path / "third", grown) == {len(unseen) + 1}


@pytest.mark.slow
def test_the_rows_of_a_released_run_are_found_in_its_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/release-ba1fcdd", tmp_path / "copy"))
    folder, table = tmp_path / "copy" / "labelled", pd.read_csv("tasks.csv")
    shutil.rmtree(next(folder.glob("runs/*least_squares*")))
    # That release left out a column of text, where this one would ask about it.
    table.assign(site=table.context.factorize()[0] % 2).replace({"site": {0: "a", 1: "b"}}).to_csv(
        "tasks.csv", index=False
    )
    old = pd.read_csv(folder / "results.csv").query("model == 'transformer' and n == 6")
    assert judged(folder, "eval.w2_contexts=3") == set()
    new = pd.read_csv(folder / "results.csv").query("metric == 'rel_rmse'")
    assert list(new.value) == pytest.approx(2 * [old.value.iloc[0]], rel=1e-5)

    new = table[:6].assign(context="new", x=0.9 * table.x, y=-table.y)
    pd.concat([table, new]).to_csv("more.csv", index=False)
    assert judged(folder, "data.path=more.csv") == {3 + 1}
    shutil.move("more.csv", "tasks.csv")
    judged(folder, "data.path=tasks.csv", status=2)
    assert "this file seems to come from that one" in capsys.readouterr().err


def test_a_column_that_repeats_the_label_is_a_question(tmp_path, capsys):
    write(path := tmp_path / "prices.csv", np.split(np.arange(160), 20))
    table = pd.read_csv(path)
    table.assign(in_euros=(0.9 * table.y).round(4)).to_csv(path, index=False)
    run(tmp_path, *LABELLED, f"data.path={path}", status=2)
    assert "The label is a copy of the column 'in_euros'" in capsys.readouterr().err
