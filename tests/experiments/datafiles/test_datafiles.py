import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments.datafiles import TableOptions, read_contexts
from experiments.errors import InputError

CLEAN = """context,time,weight,x,y
é,2024-01-02,1,0.5,1234.5
b,2024-02-03,1.5,0.75,3
é,2024-01-15,2,-0.25,2.125
b,2024-02-20,0,0.1,4
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
DATES = ["2024-01-02", "2024-02-03", "2024-01-15", "2024-02-20"]


@pytest.fixture
def read(tmp_path):
    def read(content, timed=True, **options):
        path = tmp_path / "table.dat"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_contexts(path, TableOptions(**options), timed)

    return read


def with_dates(pattern):
    text = CLEAN
    for date in DATES:
        text = text.replace(date, pd.Timestamp(date).strftime(pattern))
    return text


def assert_clean(tokens):
    np.testing.assert_array_equal(
        tokens.points, [[0.5, 1234.5], [0.75, 3], [-0.25, 2.125], [0.1, 4]]
    )
    np.testing.assert_array_equal(tokens.weights, [1, 1.5, 2, 0])
    np.testing.assert_array_equal(tokens.times, 86400 * np.array([0, 32, 13, 49]))
    np.testing.assert_array_equal(tokens.contexts, [0, 1, 0, 1])


SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234,5", "1.234,5"),
    "thousands spaces": SEMICOLONS.replace("1234,5", "1\u00a0234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": SEMICOLONS.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "title": "Sensors; second try, 2024\n\n" + CLEAN,
    "title padded by a spreadsheet": "Sensors;;;;\nRows;4;;;\n;;;;\n" + SEMICOLONS,
    "comments": '# 5" probe, by time\n' + CLEAN.replace("\nb", "\n# again, 2\nb"),
    "header in a comment": "# " + CLEAN,
    "group names above": "id,id,mass,place,place\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,,,\n"),
    "letter case": CLEAN.replace("context,time,weight", " Context ,TIME,Weight"),
    "excel's hint": "sep=;\n" + SEMICOLONS,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-0.25", "−0.25"),
    "a context like a comment": CLEAN.replace("é", "#1").replace("\nb", "\n#2"),
    "a date and a time of day": with_dates("%d.%m.%Y,9:30").replace("time", "Date,Time"),
    "day first": with_dates("%d/%m/%Y"),
    "month first": with_dates("%m/%d/%Y %I:%M %p"),
    "dotted dates": with_dates("%d.%m.%Y"),
    "month names": with_dates("%d %b %Y"),
    "time zones": with_dates("%Y-%m-%dT01:00+01:00").replace("02T01:00+01:00", "02T00:00Z"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_table_as_people_save_it_reads_like_the_clean_one(read, name):
    assert_clean(read(SAME[name]))


def test_what_is_left_out_is_noted(read):
    frame = pd.DataFrame({"x": [1.5, 2.5], "remark": ["fine", "odd"]})
    tokens = read("Title\n" + frame.to_csv())
    np.testing.assert_array_equal(tokens.points, [[1.5], [2.5]])
    assert tokens.contexts is None
    for word in ("Title", "numbers the rows", "remark"):
        assert any(word in note for note in tokens.notes)
    notes = read(CLEAN.replace("weight", "weights"), columns=["x", "y"]).notes
    assert {"ignored the column 'weights'", "the column 'time' gives the times"} <= set(notes)


@pytest.mark.parametrize(
    ("text", "points"),
    [
        ("x\n0,5\n-1,25\n", [[0.5], [-1.25]]),
        ("Heights, in metres\nx\n0.5\n-1.25\n", [[0.5], [-1.25]]),
        ("x (m)\n1.234\n2\n", [[1.234], [2]]),
        ("x,y\n0,5\n1,25\n", [[0, 5], [1, 25]]),
        ("x, m;y, m\n0,5;1\n1;2\n", [[0.5, 1], [1, 2]]),
        ("Sensors, lab A\nx,y\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("context,0,1\n7,1,2\n8,3,4\n", [[1, 2], [3, 4]]),
        ("Na,Mg\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("# x y\n1.0 2.0\n3.0 4.0\n", [[1, 2], [3, 4]]),
    ],
)
def test_narrow_tables(read, text, points):
    np.testing.assert_array_equal(read(text).points, points)


REFUSED = [
    (CLEAN.replace("0.75", ""), r"row 3, column 'x': the cell is empty or NaN\. Fill"),
    (CLEAN.replace(",0.75,3", ""), "row 3, column 'x': the cell is empty"),
    (CLEAN.replace("0.75", "NaN"), "row 3, column 'x': 'NaN' is not a finite"),
    (CLEAN.replace("0.75", "1e999"), "row 3, column 'x'.*out of range"),
    (CLEAN.replace("0.75", "10²"), "row 3, column 'x'.*not a number"),
    (CLEAN.replace("0.75", "0,75"), "row 3 has 6 cells"),
    (CLEAN.replace("0.75", '"0,75"'), "row 3, column 'x'.*decimal comma.*one way"),
    (CLEAN.replace("1.5", "-1.5"), "row 3, column 'weight'.*negative"),
    (CLEAN.replace("\nb,2024-02-03", "\n,2024-02-03"), "row 3, column 'context'.*missing"),
    (CLEAN.replace("2024-02-03", ""), "row 3, column 'time'.*missing"),
    (CLEAN.replace("2024-02-03", "2024-02-30"), r"row 3, column 'time'.*data\.date_format"),
    (CLEAN.replace("2024-02-03", "2024-02-03T00:00Z"), "row 3, column 'time'.*time zone"),
    (CLEAN.replace("\nb", '\n"b', 1), "row 3 opens a quote"),
    (CLEAN.replace("y\n", "y\n,s,kg,m,m\n"), "row 2, column 'x'.*units"),
    (CLEAN.replace("weight", "weights"), r"data\.weight_column='weights'"),
    (CLEAN.replace("x,y", "x,Time"), "2 columns are called 'time'"),
    (CLEAN + "Total,,4.5,1.1,1243\n", "row 6, column 'context'.*summary"),
    ("time,x\n01/02/2024,1\n03/02/2024,2\n", "row 2, column 'time'.*01 February or 02 January"),
    ("x;y\n1,234;5\n2;6\n", r"row 2, column 'x'.*data\.decimal"),
    ("x;y\n1.234;5\n2;6\n", r"row 2, column 'x'.*data\.decimal"),
    ("x,y\nerr,err\n1,2\n", "row 2, column 'x'"),
    (CLEAN.replace("\nb", "\n#b", 1), "row 3 starts with #"),
    (CLEAN.replace("\nb", "\nNA", 1), "row 3, column 'context'"),
    ("context,x\na,1\nMean,1\nStd,0\n", "row 3, column 'context'.*summary"),
    ("time,x\n31.12.68,1\n31.12.69,2\n", "row 3, column 'time'.*century"),
    ("x,y\nNaN,NaN\n1,2\n", "row 2, column 'x'"),
    ("x,y\nfoo,\n1,2\n3,4\n", "row 2, column 'x'"),
    ("x,y\n1,\n3,\n", "row 2, column 'y': the cell is empty"),
    ("x,y\n1,12%\n3,4%\n", r"row 2, column 'y'.*data\.columns"),
    ("x\n1\n#N/A\n2\n", "row 3, column 'x'"),
    ("1,2\n3,4\n", r"data\.header_row"),
    ("context,x\n", "no rows"),
    ("", "empty"),
    (b"\xd0\xcf\x11\xe0 workbook", "as CSV"),
    (b"PAR1 cut short", "damaged"),
]


@pytest.mark.parametrize(("text", "message"), REFUSED)
def test_a_doubtful_table_names_the_place_and_the_way_out(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_the_ways_out_work(read):
    assert read("x;y\n1,234;5\n", decimal=",").points[0, 0] == 1.234
    assert read("x;y\n1,234;5\n", decimal=".").points[0, 0] == 1234
    assert read("time,x\n01/02/2024,1\n03/02/2024,2\n", date_format="%d/%m/%Y").times[1] == 172800
    assert read("1,2\n3,4\n", header_row=0, columns=["1"]).points.tolist() == [[2], [4]]
    assert read("0,1\n3,4\n", header_row=1).points.tolist() == [[3, 4]]
    assert read("Масса;x\n2;1\n".encode("cp1251"), weight_column="масса").weights == [2]
    renamed = CLEAN.replace("context,time,weight", "day,when,mass")
    assert_clean(read(renamed, context_column="day", time_column="when", weight_column="mass"))
    assert read(CLEAN, columns=["Y", "x"]).points[0].tolist() == [1234.5, 0.5]
    with pytest.raises(InputError, match="no column 'mas'"):
        read(renamed, weight_column="mas")


def test_an_unmasked_experiment_does_not_read_the_times(read):
    assert read(CLEAN.replace("2024-02-03", "soon"), timed=False).times is None


@pytest.mark.parametrize(
    "times",
    [
        ("1700000000000000001", "1700000000000000000"),
        ("2024-01-02 03:04:05.000000002", "2024-01-02 03:04:05.000000001"),
        ("10:00:01", "9:59"),
    ],
)
def test_distinct_times_stay_distinct_and_in_order(read, times):
    first, second = read("time,x\n" + "".join(f"{t},1\n" for t in times)).times
    assert first > second


@given(
    values=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=5, max_size=5),
    dialect=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", ".")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]),
)
def test_what_pandas_writes_is_read_exactly(read, values, dialect, encoding):
    frame = pd.DataFrame(np.reshape([*values, 0.5], (3, 2)), columns=["größe", "y"])
    text = frame.to_csv(sep=dialect[0], decimal=dialect[1], index=False)
    tokens = read(text.encode(encoding))
    assert tokens.columns == ["größe", "y"]
    np.testing.assert_array_equal(tokens.points, frame)


def test_parquet(read, tmp_path):
    (tmp_path / "clean.csv").write_bytes(CLEAN.encode())
    frame = pd.read_csv(tmp_path / "clean.csv", parse_dates=["time"])
    assert_clean(read(frame.to_parquet()))
    frame.loc[2, "y"] = None
    with pytest.raises(InputError, match="row 3, column 'y'"):
        read(frame.to_parquet())


def test_numpy_files(tmp_path):
    def read(**arrays):
        np.savez(tmp_path / "a.npz", **arrays)
        return read_contexts(tmp_path / "a.npz", TableOptions(), timed=True)

    points = np.arange(12.0).reshape(2, 3, 2)
    tokens = read(points=points, weights=points[..., 0], times=2**62 + np.arange(6).reshape(2, 3))
    assert tokens.contexts.tolist() == [0, 0, 0, 1, 1, 1]
    assert tokens.weights.tolist() == [0, 2, 4, 6, 8, 10]
    assert tokens.times.tolist() == [0, 1, 2, 3, 4, 5]
    np.save(tmp_path / "a.npy", points)
    alone = read_contexts(tmp_path / "a.npy", TableOptions(columns=["1"]), timed=True)
    assert alone.points[:, 0].tolist() == [1, 3, 5, 7, 9, 11]
    for arrays, message in [
        ({"points": np.where(points == 7, np.nan, points)}, r"points\[1, 0, 1\] is nan"),
        ({"points": points, "weights": 1 - points[..., 0]}, r"weights\[0, 1\] is -1"),
        ({"points": points, "times": np.arange(3)}, r"shape \(2, 3\)"),
        ({"points": points, "mask": points[..., 0] < 9}, "array mask.*0 for padding"),
        ({"points": points, "lengths": [3, 2]}, "array lengths"),
        ({"points": np.ones((16, 2)), "who": np.arange(16) // 8}, "array who may hold contexts"),
        ({"x": points}, r"np\.savez"),
        ({"points": np.array([None])}, "allow_pickle"),
    ]:
        with pytest.raises(InputError, match=message):
            read(**arrays)
