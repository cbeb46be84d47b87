import functools
import io as streams
import os
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurodyn import io

pytestmark = pytest.mark.filterwarnings("ignore:.*(left out|taken as the time)")

VALUES = [[1.5, 1234.25], [-2.25, 2.0], [0.125, 3000.0]]
BODY = "1.5,1234.25\n-2.25,2\n0.125,3000\n"
CLEAN = "u,y\n" + BODY
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")

SAVED_AS = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.strip(),
    "blank rows": "\n\n" + CLEAN.replace("\n-", "\n  \n\n-") + "\n,\n,\n",
    "tabs": CLEAN.replace(",", "\t"),
    "padding tabs": "u\t\ty\n1.5\t1234.25\n-2.25\t\t2\n0.125\t3000\n",
    "spaces": "  u   y\n" + BODY.replace(",", "    "),
    "spaces and decimal commas": SEMICOLONS.replace(";", " "),
    "semicolons": SEMICOLONS,
    "thousands points": "u;y\n1,5;1.234,25\n-2,25;2\n0,125;3.000\n",
    "thousands commas": 'u,y\n1.5,"1,234.25"\n-2.25,2\n0.125,"3,000"\n',
    "thousands spaces": "u;y\n1,5;1\u00a0234,25\n\u22122,25;2\n0,125;3\u00a0000\n",
    "thousands with plain spaces": "u\ty\n1,5\t1 234,25\n-2,25\t2\n0,125\t3 000\n",
    "quoted decimal commas": 'u,y\n"1,5","1234,25"\n"-2,25",2\n"0,125",3000\n',
    "fortran": "u y\n1.5D0 1.23425D+03\n-2.25d0 2\n1.25D-1 3000\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "space after delimiter": CLEAN.replace(",", ", "),
    "title": "Run 5, rig B\n\n" + CLEAN,
    "settings": "Rate,1000\nGain,2\n\n" + CLEAN,
    "excel hint": "sep=;\n" + SEMICOLONS,
    "units row": "u,y\nV,m/s\n" + BODY,
    "units in names": "U (V),Y [m]\n" + BODY,
    "group row": "Signals,\n" + CLEAN,
    "names in a comment": "# made today\n# u y\n" + BODY,
    "comments between rows": CLEAN.replace("\n-", "\n# gain changed, 2\n-"),
    "name on two lines": '"u\n(V)",y\n' + BODY,
    "markdown": "| u | y |\n|---|---|\n| 1.5 | 1234.25 |\n| -2.25 | 2 |\n| 0.125 | 3000 |\n",
    "labels": "site,u,state,y\nA b,1.5,ok,1234.25\nc,-2.25,ok,2\nd,0.125,,3000\n",
    "R's write.table": '"u" "y"\n"1" 1.5 1234.25\n"2" -2.25 2\n"3" 0.125 3000\n',
    "units in cells": "u,y\n1.5 V,1234.25m³/h\n-2.25 V,2m³/h\n0.125 V,3000m³/h\n",
    "units and decimal commas": "u;y\n1,5 %;1 234,25 m3\n-2,25 %;2 m3\n0,125 %;3 000 m3\n",
    "money": 'u,y\n$1.5,"£1,234.25"\n-$2.25,£2\n$0.125,"£3,000"\n',
    "a note of several lines": 'u,note,y\n1.5,"a,\n\n# b",1234.25\n-2.25,,2\n0.125,c,3000\n',
    "a title with a stray quote": '"Run 5\n' + CLEAN,
    "pandas index": ",u,y\n0,1.5,1234.25\n1,-2.25,2\n2,0.125,3000\n",
}


class Trickle(streams.BytesIO):
    """A pipe that delivers a few bytes at a time."""

    size = 7

    def read1(self, size=-1):
        return super().read1(self.size)


@pytest.fixture
def read(tmp_path):
    def write_and_read(text):
        (tmp_path / "data.csv").write_bytes(text.encode())
        return io.read_table(tmp_path / "data.csv")

    return write_and_read


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_values(read, text):
    table = read(text)
    assert table.values("u,y").tolist() == VALUES
    assert table.values(table.signals()).tolist() == VALUES


@pytest.mark.parametrize("rows", [2, 30_000])
@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        *[(each, ["Δp", "温度 (°C)"]) for each in ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]],
        *[("cp1252", each) for each in (["T (°C)", "T (°F)"], ["débit (m³/h)", "Größe [µm]"])],
    ],
)
def test_names_come_out_right_in_any_usual_encoding(tmp_path, encoding, names, rows):
    (tmp_path / "a.csv").write_bytes((";".join(names) + "\r\n1,5;2" * rows).encode(encoding))
    for tables in [io.read_table(tmp_path / "a.csv")], io.read_chunks(tmp_path / "a.csv"):
        assert np.vstack([table.values(names) for table in tables]).tolist() == [[1.5, 2]] * rows


def test_every_column_that_is_left_out_is_named(read):
    table = read("t,site,u,spare,Ts,day\n0,a,1,,4,1\n1,b,2,,,1\n2,c,4,,,1\n")
    with pytest.warns(UserWarning, match=r"site \(text\), spare \(empty\), Ts .*, day "):
        assert table.signals() == ["u"]


def test_names_that_look_like_quantities_are_names(read):
    assert read("t,3.3V,10 Hz\n0,1,2\n1,3,4\n").signals() == ["3.3V", "10 Hz"]


def test_notes_of_several_lines_may_straddle_blocks(tmp_path):
    rows = [f'{k},"first line\nsecond, last"\n' for k in range(5000)]
    (tmp_path / "a.csv").write_text("y,note\n" + "".join(rows))
    for tables in [io.read_table(tmp_path / "a.csv")], list(io.read_chunks(tmp_path / "a.csv")):
        assert np.vstack([table.values("y") for table in tables]).ravel().tolist() == [*range(5000)]
        assert tables[-1].where(-1).endswith("row 10000")


def test_a_wide_table_is_read_and_chosen_from_by_name(tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 5000))
    io.write_table(tmp_path / "a.csv", {"u": values})
    table = io.read_table(tmp_path / "a.csv")
    np.testing.assert_array_equal(table.values(",".join(table.signals()).upper()), values)


@pytest.mark.parametrize("name", sorted(SAVED_AS.keys() - {"settings", "padding tabs"}))
def test_a_slow_pipe_gives_the_same_values(monkeypatch, name):
    monkeypatch.setattr(sys, "stdin", streams.TextIOWrapper(Trickle(SAVED_AS[name].encode())))
    assert np.vstack([table.values("u,y") for table in io.read_chunks("-")]).tolist() == VALUES


def test_a_live_pipe_gives_each_row_before_the_next_is_sent(monkeypatch):
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "wb", buffering=0) as sender:
        monkeypatch.setattr(sys, "stdin", stdin)
        chunks = io.read_chunks("-")
        sender.write(b"t,y\n")
        for k in range(3):
            sender.write(f"{k},{k}.5\n".encode())
            assert next(chunks).values("y").tolist() == [[k + 0.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("u,y\n", "no rows of numbers"),
        ("u,y\n1,2\n3\n4,5\n", "row 3 has 1 cell, but"),
        ("u,y\n1,2\n\n3,4,5\n4,5\n", "row 4 has 3 cells"),
        ("u,y\n1,2\n3,4\n5", "row 4 has 1 cell"),
        ("#DIV/0!,2\n3,4\n5,6\n", "row 1, column column1"),
        ("oops,2.5\n3,4\n5,6\n", "row 1, column column1"),
        ("7\n1,2\n3,4\n5,6\n", "row 1 has 1 cell"),
        ("u,y\n1,5,2,5\n3,5,4,5\n", "row 2 has 4 cells, but row 1 names 2"),
        ("u,y\noops,2\n3,4\n5,6\n", "row 2, column u: 'oops' is not a number"),
        ("u,y\n#DIV/0!,#DIV/0!\n3,4\n5,6\n", "row 2, column u: '#DIV/0!'"),
        ("1,2\nbad,bad\n3,4\n5,6\n", "row 2"),
        ("u,y\n1,2\n1_0,4\n5,6\n", "row 3, column u"),
        ("u,y\n1,2\n3,\n", "row 3, column y: the value is missing"),
        ("u,y\n1,2\n3,inf\n", "row 3, column y: the value is infinite"),
        ("u,y\n1,2\n3,1+2i\n", "row 3, column y: the value is complex"),
        ("u\ty\n1,234\t2\n5,678\t3\n", "row 2, column u: '1,234' is ambiguous"),
        ("u;y\n1.234;2\n0.5;3\n0,5;4\n", "row 2, column u: '1.234' is ambiguous.*commas too"),
        ("id,u\na,1\nb,2\nTotal,3\n", "row 4 is a summary"),
        ('u,y,note\n1,2,"a\n3,4,b\n5,6,c\n', "row 2 opens a quote"),
        ('u,y,note\n1,2,"\n3,4,"\n5,6,c\n', "row 2 opens a quote"),
        ('u,y,note\n1,2,"a\nb"\n3,x,c\n5,6,d\n', "row 4, column y"),
        ("u,y\n1 V,2\n900 mV,4\n2 V,6\n", "row 3, column u: '900 mV' is not a number in the unit"),
        ("u,y\n1,2\n3x,4\n5,6\n", "row 3, column u: '3x'"),
        ("u,y\n<0.1,2\n<0.1,4\n>5,6\n", "row 2, column u: '<0.1'"),
        ("u,y\n1 deg C,2\n2 deg C,4\n", "row 2, column u: '1 deg C'"),
        ("u\0,\0y\0", "is not text"),
    ],
)
def test_a_fault_is_reported_with_its_row(read, text, message):
    def use():
        table = read(text)
        table.values(table.signals())

    with pytest.raises(ValueError, match=message):
        use()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y\n1,5\n2\n-0,25\n", [[1.5], [2], [-0.25]]),
        ("u;y\n1,234;2\n", [[1.234, 2]]),
        ("u;y\n1.234;2\n", [[1.234, 2]]),
        ("t;y\n0.999;1,5\n1.001;2,5\n", [[0.999, 1.5], [1.001, 2.5]]),
        ('y\n1\n""\nNaN\n2\n', [[1], [np.nan], [np.nan], [2]]),
        ('y\n""\n1\n2\n', [[np.nan], [1], [2]]),
        ("y\n1.5 V\n2 V\n", [[1.5], [2]]),
        ("1,5 230,5\n2,5 231,5\n", [[1.5, 230.5], [2.5, 231.5]]),
        ("nan\n1\n2\n", [[np.nan], [1], [2]]),
        ("u\ty\n1\t\n\t2\n#N/A\tn/a\n", [[1, np.nan], [np.nan, 2], [np.nan, np.nan]]),
        (",0,1\n0,5,6\n1,7,8\n", [[0, 5, 6], [1, 7, 8]]),
        ("on,y\nTrue,1\nFALSE,2\n", [[1, 1], [0, 2]]),
    ],
)
def test_spellings_that_could_be_mistaken(read, text, expected):
    table = read(text)
    np.testing.assert_array_equal(table.values(table.names, missing=True), expected)


def test_two_columns_that_may_be_one_of_decimal_commas_are_announced(read):
    with pytest.warns(UserWarning, match="one column with decimal commas"):
        assert read("1,5\n2,25\n").values("1,2").tolist() == [[1, 5], [2, 25]]


@pytest.mark.parametrize("delimiter", ", ")
def test_a_short_row_shows_among_quoted_delimiters_and_missing_values(read, delimiter):
    rows = ["t,site,y", *(f'{k},"a,b",{k % 3 or "NaN"}' for k in range(60))]
    assert len(read("\n".join(rows).replace(",", delimiter))) == 60
    rows[30] = '29,"a,b"'
    with pytest.raises(ValueError, match="row 31 has 2 cells"):
        read("\n".join(rows).replace(",", delimiter))


@pytest.mark.parametrize("text", ["y\n1\n\n2\n", "u,y\n1,2\n,\n3,4\n"])
def test_an_empty_row_that_may_be_a_sample_is_announced(read, text):
    with pytest.warns(UserWarning, match="row 3 is empty"):
        assert len(read(text)) == 2


@pytest.mark.parametrize("delimiter", ",;|\t")
@pytest.mark.parametrize("header", ["time,site,y\n", ""])
def test_the_space_in_a_stamp_is_no_delimiter_beside_a_column_of_words(read, delimiter, header):
    rows = "".join(f"2024-01-13 0{hour}:00:00,north,{hour}.5\n" for hour in range(3))
    table = read((header + rows).replace(",", delimiter))
    assert table.values(table.signals()).tolist() == [[0.5], [1.5], [2.5]]
    assert np.diff(table.timeline().stamps)[0] == np.timedelta64(1, "h")


def test_a_decimal_comma_in_a_clock_is_no_delimiter(read):
    table = read("time y\n12:00:00,0 1,5\n12:00:00,5 2,5\n12:00:01,0 3,5\n")
    assert table.values("y").tolist() == [[1.5], [2.5], [3.5]]
    assert table.timeline().step == 0.5


def test_a_row_of_words_below_the_names_is_announced(read):
    with pytest.warns(UserWarning, match="row 2 was read as units"):
        assert read("u,y\nerror,error\n3,4\n").names == ("u", "y")


def test_columns_are_chosen_by_name_position_range_or_stem(read):
    table = read("t,T,u1,u2,Flow (l/s),x,x\n0,1,2,3,4,5,6\n")
    assert table.select("T") == ["T"]
    assert table.select("FLOW") == ["Flow (l/s)"]
    assert table.select("U") == table.select("3-4") == table.select([3, "u2"]) == ["u1", "u2"]
    assert table.select("7, t") == ["x_7", "t"]
    for wrong, message in [("0", "from 1 to 7"), ("8", "from 1 to 7"), ("v", "it has t, T, u1")]:
        with pytest.raises(ValueError, match=message):
            table.select(wrong)
    with pytest.raises(ValueError, match="could mean ab and AB"):
        read("ab,AB\n1,2\n").select("Ab")


@functools.lru_cache(1)
def long_text(rows):
    values = np.random.default_rng(0).normal(size=(rows, 2))
    return values, "u,y\n" + "\n".join(f"{u!r},{y!r}" for u, y in values.tolist())


def long_file(delimiter=",", rows=20_000):
    values, text = long_text(rows)
    return values.copy(), text.replace(",", delimiter).split("\n")


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "  "])
def test_a_long_file_is_read_to_the_last_digit(read, delimiter):
    values, lines = long_file(delimiter)
    text = "\n".join(lines)
    table = read(text.replace(".", ",") if delimiter == ";" else text)
    np.testing.assert_array_equal(table.values("u,y"), values)


@pytest.mark.parametrize("delimiter", [",", " "])
@pytest.mark.parametrize("row", ["1", "1,2,3", "x,2", "nan,2", '"1,2'])
@pytest.mark.parametrize("between", [[], [""], ["# a remark"]])
def test_a_fault_deep_in_a_long_file_is_placed_exactly(read, delimiter, row, between):
    _, lines = long_file(delimiter)
    lines[9_000:9_000] = between
    lines[15_000] = row.replace(",", delimiter)
    with pytest.raises(ValueError, match="row 15001"):
        read("\n".join(lines[:16_000])).values("u,y")


@pytest.mark.parametrize("ending", ["", "\r\n", "\r\n\r\n\r\n"])
def test_a_long_file_with_labels_gaps_and_blank_last_lines(read, ending):
    values, lines = long_file()
    values[15_000, 1], lines[15_001] = np.nan, f"{values[15_000, 0]},"
    table = read("Title\r\n" + "\r\n".join(f"site,{line}," for line in lines) + ending)
    np.testing.assert_array_equal(table.values("u,y", missing=True), values)
    assert table.where(15_000).endswith("row 15003")


def test_chunks_keep_their_order_and_rows(tmp_path):
    values, lines = long_file(rows=150_000)
    lines.insert(90_000, "# a remark")
    (tmp_path / "long.csv").write_text("\n".join(lines))
    tables = list(io.read_chunks(tmp_path / "long.csv"))
    np.testing.assert_array_equal(np.vstack([table.values("u,y") for table in tables]), values)
    assert tables[-1].where(-1).endswith("row 150002")


def test_a_late_decimal_comma_holds_for_the_rest_of_the_file(tmp_path):
    rows = ["1000;1\n"] * 300_000 + ["0,5;1\n"] + ["1.000;1\n"] * 150_000
    (tmp_path / "long.csv").write_text("u;y\n" + "".join(rows))
    u = np.vstack([table.values("u") for table in io.read_chunks(tmp_path / "long.csv")])
    assert np.unique(u).tolist() == [0.5, 1000]


@pytest.mark.parametrize(
    ("usual", "late"), [("23.456", "0,5;1"), ("23.456", "23.456;0,5"), ("23,456", "0.5;1")]
)
def test_a_late_mark_does_not_turn_decimals_into_thousands(read, usual, late):
    rows = ["u;y", *[f"{usual};1"] * 20_000, late, f"{usual};1"]
    with pytest.raises(ValueError, match=f"column u: '{usual}' is ambiguous"):
        read("\n".join(rows) + "\n").values("u")


def test_late_thousands_marks_leave_the_decimal_points_alone(read):
    table = read("u\ty\n" + "999.5\t1\n" * 20_000 + "1,001\t1\n")
    assert np.unique(table.values("u")).tolist() == [999.5, 1001]


@pytest.mark.parametrize("label", ["site", "2024-01-31 12:00:00"])
def test_bare_delimiters_in_a_long_file_with_words_are_no_sample(read, label):
    values, lines = long_file()
    lines = ["name,u,y", *(f"{label},{line}" for line in lines[1:])]
    np.testing.assert_array_equal(read("\n".join(lines) + "\n,,\n,,\n").values("u,y"), values)
    lines.insert(15_000, ",,")
    with pytest.warns(UserWarning, match="row 15001 is empty"):
        np.testing.assert_array_equal(read("\n".join(lines)).values("u,y"), values)


def test_an_open_quote_above_many_rows_is_placed(read):
    _, lines = long_file()
    lines[10_000] = '"1,2'
    with pytest.raises(ValueError, match="row 10001 opens a quote"):
        read("\n".join(lines))


def test_chunks_take_constant_memory(tmp_path):
    peaks = []
    for rows in [900_000, 2_700_000]:
        (tmp_path / "long.csv").write_text("u,y\n" + "0.123456789,-1.23456789\n" * rows)
        tracemalloc.start()
        assert sum(map(len, io.read_chunks(tmp_path / "long.csv"))) == rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@given(st.text('0123456789.,;\t \n"#-eab:/', max_size=60))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_text_gives_a_table_or_a_message_that_names_the_file(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "noise.csv"
    path.write_text(text)
    try:
        table = io.read_table(path)
        table.timeline()
        outcome = str(path) if len(table.values(table.signals())) == len(table) else ""
    except ValueError as error:
        outcome = str(error)
    assert str(path) in outcome


@pytest.mark.parametrize(
    ("original", "columns", "tidy", "tidy_columns"),
    [
        ("dataBenchmark.csv", "uest,YEST", "sysid/cascaded_tanks_train.csv", ["u", "y"]),
        ("dryer.dat", "1,2", "sysid/hair_dryer.csv", ["u", "y"]),
        ("GAS_FURNACE.DAT", "xt,yt", "sysid/gas_furnace.csv", ["u", "y"]),
        ("monthly-sunspots.csv", "sunspots", "signals/sunspots_monthly.csv", ["sunspots"]),
    ],
)
def test_published_files_load_as_they_are(data, original, columns, tidy, tidy_columns):
    table = io.read_table(data(f"as-published/{original}"))
    np.testing.assert_allclose(table.values(columns), pd.read_csv(data(tidy))[tidy_columns])
    assert "Ts" not in table.signals()
