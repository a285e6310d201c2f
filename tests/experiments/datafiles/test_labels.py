"""Labels in tables and arrays."""

import numpy as np
import pytest

from experiments.data.dataset import Dataset
from experiments.datafiles import TableOptions, read_contexts
from experiments.errors import InputError

TABLE = "context,x,Price,weight\na,1,10,1\na,2,{},2\nb,3,30,1\nb,4,50,1\n"


def read(tmp_path, text, labelled=True, **options):
    (tmp_path / "t.csv").write_text(text)
    options = TableOptions(**{"label_columns": ["price"]} | options)
    return read_contexts(tmp_path / "t.csv", options, False, labelled)


def read_arrays(tmp_path, labelled=True, label_columns=None, **arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    options = TableOptions(label_columns=label_columns)
    return read_contexts(tmp_path / "a.npz", options, False, labelled)


def test_a_label_is_no_coordinate_whether_or_not_the_target_reads_it(tmp_path):
    tokens = read(tmp_path, TABLE.format(20))
    assert (tokens.columns, tokens.label_columns) == (["x"], ["Price"])
    assert tokens.label_values.tolist() == [[10], [20], [30], [50]]
    unread = read(tmp_path, TABLE.format(""), labelled=False)
    assert (unread.columns, unread.label_values) == (["x"], None)
    assert any("target=in_context" in note for note in unread.notes)


def test_a_label_called_weight_gives_no_weights(tmp_path):
    tokens = read(tmp_path, TABLE.format(20), label_columns=["weight"])
    assert (tokens.columns, tokens.weights) == (["x", "Price"], None)


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        ("", {}, "row 3, column 'Price': the label is missing"),
        ("NA", {}, "row 3, column 'Price': the label is missing"),
        ("cheap", {}, "row 3.*For classes"),
        (20, {"label_columns": None}, "data.label_columns.*out of context, x, Price"),
        (20, {"label_columns": ["prize"]}, "no column 'prize'.*Price"),
        (20, {"columns": ["x", "price"]}, "would carry its answer"),
        (20, {"weight_column": "price"}, "a label and the weight"),
    ],
)
def test_a_table_is_refused_with_the_cause(tmp_path, cell, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, TABLE.format(cell), **options)


def test_arrays_give_labels_by_name_or_by_coordinate(tmp_path):
    points = np.arange(24.0).reshape(2, 4, 3)
    for tokens in (
        read_arrays(tmp_path, points=points[..., :2], labels=points[..., 2:]),
        read_arrays(tmp_path, points=points[..., :2], labels=points[..., 2]),
        read_arrays(tmp_path, label_columns=["2"], points=points),
    ):
        joined = np.column_stack([tokens.points, tokens.label_values])
        np.testing.assert_array_equal(joined, points.reshape(8, 3))
    names = np.array(["cat", "dog"])  # The first release ignored such an array.
    assert read_arrays(tmp_path, False, points=points, labels=names).label_values is None


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "labels=..."),
        ({"labels": np.zeros(2)}, r"of the shape \(2, 4, 1\)"),
        ({"labels": np.where(np.eye(2, 4, 3), np.nan, 0)}, r"labels\[0, 3\] is nan"),
    ],
)
def test_arrays_are_refused_with_the_cause(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        read_arrays(tmp_path, points=np.ones((2, 4, 3)), **arrays)


def test_labels_are_standardized_by_the_training_part_and_name_the_data(tmp_path):
    rng = np.random.default_rng(0)
    points, labels = rng.normal(size=(10, 4, 2)), 1e5 + rng.normal(size=(10, 4))
    first, other = (
        Dataset(read_arrays(tmp_path, points=points, labels=y), False, 0.2, 0)
        for y in (labels, labels[::-1])
    )
    training = np.delete(labels, np.array(first.scaling["held_out"], int), axis=0)
    assert first.scaling["labels"]["center"] == pytest.approx([training.mean()], abs=1e-9)
    assert first.scaling["labels"]["radius"] == pytest.approx([training.std()])
    assert first.contents != other.contents
