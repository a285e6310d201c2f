"""The names of contexts, and columns that may hold ids."""

import numpy as np
import pandas as pd
import pytest

from experiments.datafiles import TableOptions, read_contexts
from experiments.errors import InputError

ROWS = np.arange(96)
RANDOM = np.random.default_rng(0)
NAMES = np.array([f"{first}{second}" for first in "BDK" for second in ("an", "el", "im", "oy")])
QUESTION = r"'{0}'.*Is it the context\?.*data\.context_column='{0}'.*data\.columns"


@pytest.fixture
def read(tmp_path):
    def read(columns, /, **options):
        frame = pd.DataFrame(columns)
        frame.assign(x=np.arange(len(frame)) + 0.5).to_csv(tmp_path / "t.csv", index=False)
        return read_contexts(tmp_path / "t.csv", TableOptions(**options), timed=False)

    return read


GROUPS = {
    "blocks": ROWS // 8,
    "interleaved": ROWS % 12 + 100,
    "shuffled": RANDOM.permutation(ROWS // 8),
    "shuffled, with dropouts": RANDOM.permutation(ROWS // 8)[:90],
    "uneven blocks": np.repeat([7, 3, 12, 5], [2, 30, 9, 14]),
    "uneven, shuffled": np.random.default_rng(1).permutation(
        np.repeat(np.arange(1, 41), np.arange(40) % 12 + 3)
    ),
    "written as floats": ROWS // 8 * 1.0,
    "text": NAMES[ROWS // 8],
    "uneven text": RANDOM.choice(NAMES, 96),
}


@pytest.mark.parametrize("kind", GROUPS)
def test_a_column_that_groups_the_rows_is_asked_about_whatever_its_name(read, kind):
    columns = {"患者": GROUPS[kind]}
    with pytest.raises(InputError, match=QUESTION.format("患者")):
        read(columns)
    assert len(read(columns, context_column="患者").labels) == len(set(GROUPS[kind]))
    assert read(columns, columns=["x"]).contexts is None
    assert read(columns, context_column=None).contexts is None


def test_names_in_merged_cells_are_asked_about(read):
    with pytest.raises(InputError, match=QUESTION.format("who")):
        read({"who": np.where(ROWS % 8, "", NAMES[ROWS // 8])})


@pytest.mark.parametrize("name", ["patient", "Subject", "task", "trial_no"])
def test_a_name_is_enough_to_ask(read, name):
    with pytest.raises(InputError, match=QUESTION.format(name)):
        read({name: RANDOM.poisson(5, 96)})


@pytest.mark.parametrize(
    "ids",
    [ROWS // 8 + 50, ROWS // 16, ROWS // 8 % 3, NAMES[ROWS // 16], [f"P{i}" for i in ROWS // 16]],
    ids=["one each", "blocks", "interleaved", "text", "codes"],
)
def test_ids_that_are_constant_within_each_context_are_asked_about(read, ids):
    with pytest.raises(InputError, match=QUESTION.format("wer")):
        read({"context": ROWS // 8, "wer": ids})


@pytest.mark.parametrize(
    "columns",
    [
        {"context": ROWS // 16, "across": ROWS % 4, "down": ROWS // 4 % 4},
        {"context": ROWS // 8, "step": ROWS % 8},
        {"context": ROWS // 8, "rooms": np.repeat([2, 3, 2, 2, 5, 3, 2, 1, 2, 3, 2, 2], 8)},
        {"customers": RANDOM.poisson(4, 500), "dice": RANDOM.integers(1, 7, 500)},
        {"age": RANDOM.integers(20, 70, 500), "amount": RANDOM.integers(0, 200, 500)},
        {"treated": ROWS // 48, "left": ROWS % 2 == 0, "constant": 7},
    ],
    ids=["pixels", "steps", "a count for each context", "counts", "uniform", "yes or no"],
)
def test_ordinary_integers_are_coordinates(read, columns):
    expected = pd.DataFrame(columns).drop(columns="context", errors="ignore")
    np.testing.assert_array_equal(read(columns).points[:, :-1], expected)


def test_text_that_makes_no_new_groups_is_left_out(read):
    columns = {"context": ROWS // 8, "name": NAMES[ROWS // 8], "colour": NAMES[ROWS % 3]}
    assert read(columns).columns == ["x"]
    assert read({"unit": "cm", "remark": np.where(ROWS % 9 == 5, "odd", "")}).columns == ["x"]


@pytest.mark.parametrize("first", [0, 1, 1001])
def test_row_numbers_are_asked_about_whatever_their_name(read, first):
    with pytest.raises(InputError, match=r"'Zeile' may hold ids or row numbers.*data\.columns"):
        read({"Zeile": ROWS + first})


@pytest.mark.parametrize(
    "names",
    [("EU", "NA"), ("Low", "None"), ("some", "none"), ("K", "Na"), ("aa", "Aa"), ("1_11", "11_1")],
)
def test_these_are_two_contexts(read, names):
    tokens = read({"context": np.repeat(names, 2)})
    assert (tokens.contexts.tolist(), tokens.labels) == ([0, 0, 1, 1], list(names))


@pytest.mark.parametrize("names", [("1", "NA"), ("A", "NA"), ("north", "nan"), ("EU", "#N/A")])
def test_a_missing_context_is_no_name(read, names):
    with pytest.raises(InputError, match="row 4, column 'context': the context is missing"):
        read({"context": np.repeat(names, 2)})


@pytest.mark.parametrize(
    "names", [("Zürich", "Zu\u0308rich"), ("Lot A", "Lot\xa0 A"), ("Bern", "Bern\u200b")]
)
def test_names_that_look_the_same_are_one_context(read, names):
    tokens = read({"context": [names[1], "Basel", names[0]]})
    assert (tokens.contexts.tolist(), tokens.labels) == ([0, 1, 0], [names[0], "Basel"])


@pytest.mark.parametrize("names", [("Lot A", "lot a"), ("p_1", "P1"), ("7", "007"), ("7", "7.0")])
def test_names_that_are_spelt_almost_alike_are_asked_about(read, names):
    with pytest.raises(InputError, match=f"row 3.*'{names[1]}' may be the context '{names[0]}'"):
        read({"context": names})


def test_a_note_of_two_lines_and_a_colour_code_change_nothing(read):
    notes = ["fine", "two\nlines", "ok", "good"]
    tokens = read({"context": ["\x1b[32ma\x1b[0m", "a", "b", "b"], "note": notes})
    assert (tokens.labels, tokens.points.ravel().tolist()) == (["a", "b"], [0.5, 1.5, 2.5, 3.5])
