import numpy as np
import pytest

from neurodyn import io

LABVIEW = (
    "LabVIEW Measurement\t\nWriter_Version\t2\nSeparator\tTab\nDate\t2024/03/05\n"
    "Time\t10:15:02.125\n***End_of_Header***\t\n\t\nChannels\t2\t\t\nSamples\t1000\t1000\t\n"
    "Y_Unit_Label\tVolts\tVolts\t\nX0\t0.0E+0\t0.0E+0\t\nDelta_X\t0.25\t0.25\t\n"
    "***End_of_Header***\t\t\t\n"
)
NAMES = "X_Value\tCH1\tCH2\tComment\n"
# What stands above the data, and one row of it.
EXPORTS = {
    "LabVIEW": (LABVIEW + NAMES, "{t}\t{u}\t{y}\n"),
    "LabVIEW with commas": ((LABVIEW + NAMES).replace("\t", ","), "{t},{u},{y}\n"),
    "LabVIEW with comments": (LABVIEW + NAMES, "{t}\t{u}\t{y}{comment}\n"),
    "LabVIEW with a time for each channel": (
        LABVIEW + "X_Value\tCH1\tX_Value\tCH2\tComment\n",
        "{t}\t{u}\t{t}\t{y}\n",
    ),
    "a start and an increment": (
        "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-1.0e+00,2.5e-01\n",
        "{k},{u},{y},\n",
    ),
    "channels called by numbers": ("x-axis,1,2\nsecond,Volt,Volt\n", "{t},{u},{y}\n"),
    "units in brackets": ("Time,Channel A,Channel B\n(s),(V),(mV)\n\n", "{t},{u},{y}\n"),
    "units in words": ("X,CH1,CH2,\nSecond,Volt,Volt,\n", "{t},{u},{y},\n"),
    "settings and units": (
        "Record Length,Analog:1400,\nHorizontal Scale,0.00005,\nSource,CH1,CH2\nSecond,Volt,Volt\n",
        "{t},{u},{y}\n",
    ),
}


def export(path, head, row, count):
    values = np.random.default_rng(0).normal(size=(count, 2)).round(4)
    rows = [
        row.format(k=k, t=k / 4 - 1, u=u, y=y, comment="\tgain raised" * (k % 999 == 0))
        for k, (u, y) in enumerate(values)
    ]
    path.write_text(head + "".join(rows), newline="\r\n")
    return values


@pytest.mark.parametrize("count", [3, 40_000])
@pytest.mark.parametrize(("head", "row"), EXPORTS.values(), ids=EXPORTS)
def test_an_export_gives_its_channels_and_times(tmp_path, head, row, count):
    values = export(tmp_path / "run.lvm", head, row, count)
    for tables in [[io.read_table(tmp_path / "run.lvm")], io.read_chunks(tmp_path / "run.lvm")]:
        parts = [np.c_[each.calendar().stamps, each.values(each.signals())] for each in tables]
        np.testing.assert_array_equal(np.vstack(parts), np.c_[np.arange(count) / 4 - 1, values])


def test_a_channel_called_by_a_number_is_found_by_that_name(tmp_path):
    values = export(tmp_path / "scope.csv", "x-axis,3,1\nsecond,Volt,Volt\n", "{t},{u},{y}\n", 20)
    np.testing.assert_array_equal(io.read_table(tmp_path / "scope.csv").values("3,1"), values)


@pytest.mark.parametrize("channels", [["CH2"], ["CH1", "MATH"]])
@pytest.mark.parametrize("count", [6, 2500])
def test_settings_beside_the_data_are_passed_over(tmp_path, channels, count):
    values = np.random.default_rng(0).normal(size=(count, len(channels))).round(3)
    side = ['"Record Length",2500,"Points"', "Sample Interval,0.25,s", ",,", "Source,{},"]
    rows = [
        "".join(
            f"{side[k].format(name) if k < 4 else ',,'},  {k / 4:.6f},  {value},"
            for name, value in zip(channels, values[k], strict=True)
        )
        for k in range(count)
    ]
    (tmp_path / "scope.csv").write_text("\n".join(rows))
    table = io.read_table(tmp_path / "scope.csv")
    assert table.signals() == channels
    np.testing.assert_array_equal(table.values(channels), values)
    np.testing.assert_array_equal(table.calendar().stamps, np.arange(count) / 4)


def test_labview_may_leave_its_time_column_empty(tmp_path):
    values = export(tmp_path / "run.lvm", LABVIEW + NAMES, "\t{u}\t{y}\n", 20)
    table = io.read_table(tmp_path / "run.lvm")
    assert table.calendar() is None
    with pytest.warns(UserWarning, match=r"X_Value \(empty"):
        np.testing.assert_array_equal(table.values(table.signals()), values)


def test_a_second_segment_is_never_read_in_place_of_the_first(tmp_path):
    (tmp_path / "run.lvm").write_text(2 * (LABVIEW + NAMES + "0\t1\t2\n1\t3\t4\n" * 6))
    with pytest.raises(ValueError, match="row 27"):
        io.read_table(tmp_path / "run.lvm")
