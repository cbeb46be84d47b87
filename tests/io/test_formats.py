import csv
import datetime
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from scipy.io import wavfile

from neurodyn import io

RNG = np.random.default_rng(0)
U, Y = RNG.normal(size=(50, 2)), RNG.normal(size=50) * 1e-200
MATRIX = np.arange(6.0).reshape(2, 3) / 7
TIMES, STACK = np.arange(4) / 3, RNG.normal(size=(4, 2, 11))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.dat", "a.npz", "a.mat", "A.NPZ", "a.npy"])
def test_a_table_written_in_chunks_reads_back_exactly(name):
    y = np.where(np.arange(50) == 7, np.nan, Y)
    with io.table_writer(name) as write:
        for part in [slice(0, 1), slice(1, 1), slice(1, 50)]:
            write({"u": U[part], "y": y[part]})
    table = io.read_table(name)
    assert table.names == (("a1", "a2", "a3") if name == "a.npy" else ("u1", "u2", "y"))
    np.testing.assert_array_equal(table.values("1-3", missing=True), np.c_[U, y])
    assert os.listdir() == [name]


@pytest.mark.parametrize("name", ["a.csv", "a.dat", "a.npz", "a.mat"])
@pytest.mark.parametrize("step", ["D", "5h", "250ms"])
def test_dates_and_complex_numbers_read_back(name, step):
    dates, z = pd.date_range("2024-01-01", periods=50, freq=step).to_numpy(), U @ [1, 1j]
    io.write_table(name, {"when": dates, "z": z})
    table = io.read_table(name)
    np.testing.assert_array_equal(table.calendar().stamps, dates)
    np.testing.assert_array_equal(table.values(table.signals(), real=False)[:, 0], z)


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_names_cannot_act_as_formulas(delimiter):
    names = ["=1+1", " @SUM(A1)", "+a", "-a", "a;=1+1", 'a",=1', "a\n=1"]
    io.write_table("a.csv", {name: [-1.0] for name in names} | {"label": ["=A1"]})
    with open("a.csv", newline="") as file:
        header, row = csv.reader(file, delimiter=delimiter)
    assert not any(cell.strip().startswith(tuple("=+-@")) for cell in header)
    assert ",".join(row) == "-1.0," * len(names) + "'=A1"


@pytest.mark.parametrize("name", ["a.csv", "a.npz", "a.wav"])
def test_a_failed_write_leaves_the_old_file(name):
    def fail_midway():
        with io.table_writer(name, rate=8000) as write:
            write({"y": Y})
            write({"y": Y, "u": U[:3]})

    io.write_table(name, {"y": [0.5, 0.25]}, rate=8000)
    with pytest.raises(ValueError, match="one length"):
        fail_midway()
    assert io.read_table(name).values(1).tolist() == [[0.5], [0.25]]
    assert os.listdir() == [name]


def test_outputs_may_not_replace_inputs_or_each_other():
    io.write_table("in.npz", {"y": Y})
    os.symlink("in.npz", "link.npz")
    io.check_outputs(["out.csv", None, "-"], inputs=["in.npz", "-"])
    with pytest.raises(ValueError, match="also an input"):
        io.check_outputs(["link.npz"], inputs=["in.npz:y"])
    with pytest.raises(ValueError, match="two outputs"):
        io.check_outputs(["out.csv", "./out.csv"])
    with pytest.raises(ValueError, match="end the name with"):
        io.check_table_path("out.xlsx")


@pytest.mark.parametrize(
    "stored", [np.int16([-32768, 0, 16384]), np.uint8([0, 128, 192]), np.float32([-1, 0, 0.5])]
)
def test_sound_is_scaled_and_keeps_its_rate(stored):
    wavfile.write("in.wav", 8000, np.c_[stored, stored[::-1]])
    table = io.read_table("in.wav")
    assert table.values("channel").tolist() == [[-1, 0.5], [0, 0], [0.5, -1]]
    io.write_table("out.wav", {"y": 3 * table.values(1)}, rate=table.rate)
    rate, samples = wavfile.read("out.wav")
    assert (rate, samples.tolist()) == (8000, [-3, 0, 1.5])


def test_a_sheet_with_a_title_a_margin_and_dates():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Run 2")
    for row in [["Report"], [], [None, "Date", "y"]]:
        sheet.append(row)
    for day, y in enumerate([1.234, "2,5", None], start=1):
        sheet.append([None, datetime.date(2024, 1, day), y])
    book.save("book.xlsx")
    with pytest.warns(UserWarning, match="Reading Run 2"):
        assert io.read_table("book.xlsx").timeline().step == 86400
    table = io.read_table("book.xlsx:run 2")
    np.testing.assert_array_equal(table.values("y", missing=True)[:, 0], [1.234, 2.5, np.nan])
    with pytest.raises(ValueError, match="row 6, column y"):
        table.values("y")


def test_matlab_rows_structures_and_settings():
    scipy.io.savemat("a.mat", {"run": {"u": U.T, "y": Y[None]}, "fs": 10, "other": np.ones(3)})
    with pytest.warns(UserWarning, match="left out other"):
        np.testing.assert_array_equal(io.read_table("a.mat").values("u,y"), np.c_[U, Y])
    assert len(io.read_table("a.mat:other")) == 3


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_nothing_is_unpickled(name, save):
    save(name, np.array([Trap()], dtype=object))
    with pytest.raises(ValueError, match="Python objects"):
        io.read_table(name)
    assert not os.path.exists("unpickled")


@pytest.mark.parametrize("suffix", [".npz", ".npy", ".mat", ".wav", ".xlsx", ".mtx"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 not what it seems" * 20])
def test_a_damaged_file_gets_a_message(tmp_path, suffix, content):
    (tmp_path / f"a{suffix}").write_bytes(content)
    with pytest.raises(ValueError, match=f"a{suffix} cannot be read"):
        io.read_table(f"a{suffix}")


@pytest.mark.parametrize("name", ["X.npz", "X.npy", "X.mat", "X.mtx", "X.csv", "X.txt"])
@pytest.mark.parametrize("matrix", [MATRIX, MATRIX * (1 - 2j), MATRIX[:1], MATRIX[:, :1]])
def test_a_matrix_reads_back_exactly(name, matrix):
    io.write_matrices(name, {"X": matrix})
    np.testing.assert_array_equal(io.read_matrix(name), matrix, strict=True)


def test_a_labelled_matrix_loses_its_labels():
    for frame in [pd.DataFrame(MATRIX), pd.DataFrame(MATRIX, ["p", "q"], ["a", "b", "c"])]:
        frame.to_csv("X.csv")
        np.testing.assert_array_equal(io.read_matrix("X.csv"), MATRIX)


def test_sparse_and_integer_matrices_become_floats():
    sparse = scipy.sparse.csc_array(np.uint8([[200, 0], [0, 100]]))
    scipy.io.savemat("m.mat", {"A": sparse, "b": np.uint8([[200]]), "note": "text"})
    scipy.io.mmwrite("A.mtx", sparse)
    scipy.sparse.save_npz("A.npz", sparse)
    for path in ["m.mat:a", "A.mtx", "A.npz"]:
        matrix = io.read_matrix(path)
        assert (matrix + matrix).toarray().tolist() == [[400, 0], [0, 200]]
    assert io.pick(io.read_matrices("m.mat"), "B", "m.mat").dtype == float
    with pytest.raises(ValueError, match="holds A, b; pick one"):
        io.read_matrix("m.mat")


@pytest.mark.parametrize("name", ["s.npz", "s.mat", "s.csv"])
def test_stacks_read_back(name):
    cube = RNG.normal(size=(4, 4, 4))
    io.write_stacks(name, TIMES, {"A": STACK, "B": cube})
    times, stacks = io.read_stacks(name)
    np.testing.assert_array_equal(times, TIMES)
    np.testing.assert_array_equal(stacks["A"], STACK)
    np.testing.assert_array_equal(stacks["B"], cube)


@pytest.mark.parametrize("names", ["A12,A11", '"A[0,1]","A[0,0]"', '"A(1,2)","A(1,1)"'])
def test_entries_of_a_stack_in_other_spellings(tmp_path, names):
    (tmp_path / "s.csv").write_text(f"t,{names}\n0,2,1\n0.5,4,3\n2,6,5\n")
    assert io.read_stacks("s.csv")[1]["A"].tolist() == [[[1, 2]], [[3, 4]], [[5, 6]]]


def test_faulty_stacks_are_refused(tmp_path):
    (tmp_path / "hole.csv").write_text("t,A11,A22\n0,1,2\n")
    np.savez("short.npz", t=TIMES, A=STACK[:3])
    np.savez("unsorted.npz", t=TIMES[::-1], A=STACK)
    faults = {"hole.csv": r"A\[1,2\]", "short.npz": "4 times", "unsorted.npz": "must increase"}
    for name, message in faults.items():
        with pytest.raises(ValueError, match=message):
            io.read_stacks(name)


def test_array_files_need_neither_pandas_nor_numba():
    script = (
        "import sys; from neurodyn import io\n"
        "for name in ['X.npz', 'X.mat', 'X.mtx']:\n"
        "    io.write_matrices(name, {'X': [[1.0, 2.0]]}); io.read_matrix(name)\n"
        "assert not {'pandas', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.dat", " ")])
def test_every_kind_of_number_is_written_exactly(name, delimiter):
    bits = np.random.default_rng(1).integers(0, 2**64, 30_000, np.uint64)
    floats = np.r_[np.inf, -np.inf, np.nan, -0.0, 5e-324, bits.view(float)[5:]]
    columns = {"a": floats, "n": bits, "on": bits > 2**63, "tag": ["x y"] * len(bits)}
    io.write_table(name, columns | {"b": floats[::-1].astype(">f8"), "c": floats})
    with open(name, newline="") as file:
        _, *rows = csv.reader(file, delimiter=delimiter)
    a, n, on, tag, b, c = zip(*rows, strict=True)
    for cells in (a, b[::-1], c):
        assert [repr(float(cell or "nan")) for cell in cells] == list(map(repr, floats.tolist()))
    assert (list(map(int, n)), list(map(int, on))) == (bits.tolist(), columns["on"].tolist())
    assert set(tag) == {"x y"}


@pytest.mark.parametrize("deep_cell", [7.25, "7,25", None])
def test_a_long_sheet_keeps_its_values_and_row_numbers(deep_cell):
    book, y = openpyxl.Workbook(), np.random.default_rng(1).normal(size=260).round(9).tolist()
    y[250] = deep_cell
    for row in [["Rig B"], [], ["time", "y"]]:
        book.active.append(row)
    for hour, value in enumerate(y):
        book.active.append([datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=hour), value])
    book.save("book.xlsx")
    table, y[250] = io.read_table("book.xlsx"), 7.25 if deep_cell else np.nan
    np.testing.assert_array_equal(table.values("y", missing=True)[:, 0], y)
    assert (table.timeline().step, table.where(259)) == (3600, "book.xlsx, row 263")


def test_a_sheet_gives_what_its_csv_file_would():
    book = openpyxl.Workbook()
    book.active.append(["lookup", 1])
    book.active.sheet_state = "hidden"
    book.active = sheet = book.create_sheet("Log")
    sheet.append(["Elapsed", "u", "y"])
    for hours, u, y in [(12, 1, 1), (24, "#N/A", 2), (36, 3, "#DIV/0!")]:
        sheet.append([datetime.timedelta(hours=hours), u, y])
    book.save("book.xlsx")
    table = io.read_table("book.xlsx")
    assert table.calendar().stamps.tolist() == [43200, 86400, 129600]
    np.testing.assert_array_equal(table.values("u", missing=True).ravel(), [1, np.nan, 3])
    with pytest.raises(ValueError, match="row 4, column y: '#DIV/0!' is not a number"):
        table.values("y", missing=True)
    assert io.read_table("book.xlsx:Sheet").values(2).tolist() == [[1]]


def test_a_row_of_errors_in_a_sheet_is_a_missing_sample():
    book = openpyxl.Workbook()
    for row in [["u", "y"], [1, 2], ["#N/A", "#N/A"], [3, 4]]:
        book.active.append(row)
    book.save("book.xlsx")
    assert np.isnan(io.read_table("book.xlsx").values("u,y", missing=True)[1]).all()


@pytest.mark.parametrize("version", ["v7", "v7.3"])
@pytest.mark.filterwarnings("ignore:(?!.*left out)")
def test_matlab_timetables_are_read_and_other_objects_named(version):
    matio = pytest.importorskip("matio")
    times = pd.to_timedelta(np.arange(50), "s").as_unit("s").rename("Time")
    log = pd.DataFrame({"u": U[:, 0], "y": Y}, times)
    notes = np.array([["a", "b"]], np.dtypes.StringDType())
    matio.save_to_mat("a.mat", {"log": log, "notes": notes}, version=version)
    with pytest.warns(UserWarning, match="left out notes"):
        assert io.read_table("a.mat").signals() == ["u", "y"]
    table = io.read_table("a.mat:log")
    assert table.calendar().stamps.tolist() == list(range(50))
    np.testing.assert_array_equal(table.values("u,y"), log)


def test_tables_that_matlab_itself_wrote(data):
    pytest.importorskip("matio")
    table = io.read_table(f"{data('matlab/tables_v7.mat')}:timetable_duration")
    assert table.calendar().stamps.tolist() == [10, 20, 30]
    with pytest.raises(ValueError, match=r"no vector or matrix of numbers.*string_array"):
        io.read_table(data("matlab/string_v73.mat"))


def test_without_mat_io_no_handle_is_taken_for_data(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "matio", None)
    with pytest.raises(ModuleNotFoundError, match=r"neurodyn\[matlab\]"):
        io.read_table(data("matlab/time_v73.mat"))
    with (
        pytest.warns(UserWarning, match=r"neurodyn\[matlab\]"),
        pytest.raises(ValueError, match="no vector or matrix of numbers"),
    ):
        io.read_table(data("matlab/tables_v7.mat"))


def test_parquet_keeps_its_zone_and_gaps():
    pytest.importorskip("pyarrow")
    days = pd.date_range("2024-03-30", periods=3, tz="Europe/Berlin", name="day")
    counts = pd.array([1, None, 3], "Int64")
    pd.DataFrame({"field.y": counts, "site": ["a", None, "c"]}, days).to_parquet("a.parquet")
    table = io.read_table("a.parquet")
    calendar = table.calendar()
    assert calendar.zone == "Europe/Berlin"
    np.testing.assert_array_equal(calendar.stamps + calendar.offsets, days.tz_localize(None))
    with pytest.warns(UserWarning, match="site"):
        assert table.signals() == ["field.y"]
    np.testing.assert_array_equal(table.values("field.y", missing=True).ravel(), [1, np.nan, 3])


def market(kind, body):
    Path("A.mtx").write_bytes(f"%%MatrixMarket matrix {kind}\n% by hand\n{body}".encode())
    return scipy.sparse.coo_array(io.read_matrix("A.mtx")).toarray().tolist()


@pytest.mark.parametrize("end", ["", " ", "\t\r\n\r\n"])
def test_matrix_market_in_fortran_spelling_and_with_any_ending(end):
    assert market("array real general", f"2 1\n+1.5D+03\n2.5{end}") == [[1500], [2.5]]
    assert market("coordinate real symmetric", f"2 2 1\n2 1 25d-1{end}") == [[0, 2.5], [2.5, 0]]


@pytest.mark.parametrize(
    ("kind", "entry"),
    [
        *[("real", f"1 1 {each}") for each in ["2,75", "1.5+03", "1.2.3", "1 2", "1e", "3V", ""]],
        *[("real", "1 1.5"), ("integer", "1 1 2.5"), ("complex", "1 1 2"), ("pattern", "1 1 2")],
    ],
)
def test_a_bad_matrix_market_entry_is_placed(kind, entry):
    with pytest.raises(ValueError, match="row 4"):
        market(f"coordinate {kind} general", f"2 2 1\n{entry}\n")


@pytest.mark.parametrize(
    ("kind", "body", "message"),
    [
        ("array real general", "0 3", "cannot be 0 by 3"),
        ("array real symmetric", "2 2\n1\n2", "does not have 3 entries"),
        ("coordinate real symmetric", "2 2 2\n2 1 5\n1 2 5", "gives an entry twice"),
    ],
)
def test_matrix_market_entries_must_fit_the_header(kind, body, message):
    with pytest.raises(ValueError, match=message):
        market(kind, body)


@pytest.mark.parametrize(
    ("riff", "data"), [(236, 200), (36, 0), (0, 0), (2**32 - 1,) * 2, (0, 2000)]
)
@pytest.mark.filterwarnings("ignore:.*wrong length")
def test_a_stale_wav_header_loses_no_frames(riff, data):
    samples = RNG.integers(-(2**15), 2**15, (500, 2), np.int16)
    wavfile.write("a.wav", 8000, samples)
    content = bytearray(Path("a.wav").read_bytes())
    content[4:8], content[40:44] = struct.pack("<I", riff), struct.pack("<I", data)
    Path("a.wav").write_bytes(content + b"\1" * (data != 2000))
    np.testing.assert_array_equal(io.read_table("a.wav").values("1,2"), samples / 2**15)


@pytest.mark.parametrize("tag", [b"LIST\4\0\0\0INFO", b"TAG" + b"title".ljust(125)])
def test_a_tag_after_the_sound_is_not_sound(tag):
    wavfile.write("a.wav", 8000, np.int16([1, 2]))
    Path("a.wav").write_bytes(Path("a.wav").read_bytes() + tag)
    assert len(io.read_table("a.wav")) == 2


@pytest.mark.parametrize("name", ["a.csv", "a.dat", "a.npz", "a.mat"])
def test_masked_and_absent_values_are_written_as_missing(name):
    masked = np.ma.masked_equal([[1, -9999], [-9999, 2], [3, 4]], -9999)
    columns = {"u": masked, "v": list(masked), "w": [1, None, 3], "x": pd.array([1, None, 3])}
    io.write_table(name, columns | {"y": list(masked[:, 0])})
    gappy, filled = [1, np.nan, 3], masked.astype(float).filled(np.nan)
    expected = np.c_[filled, filled, gappy, gappy, gappy]
    np.testing.assert_array_equal(io.read_table(name).values("1-7", missing=True), expected)
    io.write_matrices("m.npz", {"A": masked})
    np.testing.assert_array_equal(io.read_matrix("m.npz"), filled)


@pytest.mark.parametrize("name", ["a.csv", "a.npz", "a.mat"])
@pytest.mark.filterwarnings("ignore:.*read as names")
def test_names_that_collide_lose_no_column(name):
    names = ["a/b", "a_b", "a\\b", 1, "1", "x", "x.npy", "u1", "n" * 70, "n" * 71]
    columns = {each: [k, k] for k, each in enumerate(names)} | {"u": [[10, 11]] * 2}
    io.write_table(name, columns)
    table = io.read_table(name)
    assert table.values(table.names)[0].tolist() == list(range(12))


@pytest.mark.parametrize("name", ["a.csv", "a.npz", "a.mat"])
def test_durations_are_written_in_seconds(name):
    io.write_table(name, {"t": np.array([0, 250, 500], "m8[ms]"), "y": [1, 2, 4]})
    assert io.read_table(name).calendar().stamps.tolist() == [0, 0.25, 0.5]


def test_a_column_of_a_stack_that_is_no_entry_is_named():
    Path("s.csv").write_text("Time (ms),A11,gain\n0,1,5\n500,2,7\n")
    with pytest.warns(UserWarning, match="left out gain"):
        assert io.read_stacks("s.csv")[0].tolist() == [0, 0.5]
