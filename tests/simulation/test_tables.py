"""Tables of numbers as loggers and spreadsheets save them."""

import itertools
import tracemalloc
from datetime import datetime, timedelta

import numpy as np
import pytest

from mpplanner._util import bounds
from mpplanner.errors import DataError
from mpplanner.simulation.data import tables
from tests.simulation.reading import pairs, read

HEADER = ["time", "ax", "ay", "label"]
ROWS = [
    ["0.00", "1.5", "-2.25", "walk"],
    ["0.02", "0.5", "1024", "walk"],
    ["0.04", "-3", "0.125", "run"],
    ["0.06", "7.75", "8", "run"],
]
WINDOWS = [([-3, 0.125, 7.75, 8], 0), ([1.5, -2.25, 0.5, 1024], 1)]


def joined(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


CLEAN = joined([HEADER, *ROWS])
SAVED = {
    "clean.csv": CLEAN,
    "german.CSV": "\ufeff" + joined([HEADER, *ROWS], ";", "\r\n").replace(".", ","),
    "tabs.tsv": joined([HEADER, *ROWS], "\t", "\r"),
    "blanks.txt": joined([HEADER, *ROWS], "   "),
    "quoted.csv": joined([[f'"{cell}"' for cell in row] for row in [HEADER, *ROWS]]),
    "titled.csv": "Run 7,,,\nRate,50,,\n\n" + CLEAN,
    "units.csv": joined([["", "sensor", "", ""], HEADER, ["s", "g", "g", ""], *ROWS]),
    "gaps.csv": joined([HEADER, ROWS[0], [], ["  "], *ROWS[1:], ["", "", "", ""]]),
    "trailing.csv": joined([HEADER, *ROWS], ", ", ",\n"),
    "joined.csv": joined([HEADER, *ROWS[:3], HEADER, ROWS[3]]),
    "totals.csv": CLEAN + "Total,6.75,1029.875,\n",
    "dates.csv": CLEAN.replace("\n0.0", "\n31.01.2024 10:00:0").replace("time", "Datum"),
    "cases.csv": CLEAN.replace("walk", " Walk", 1).replace("time,", "Time (s),"),
    "numbered.csv": CLEAN.replace("walk", "2.0").replace("run", "1"),
    "pandas.csv": joined([["", *HEADER], *([str(i), *row] for i, row in enumerate(ROWS))]),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="log.csv", encoding="utf-8"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", SAVED)
def test_every_form_gives_the_same_windows(saved, name):
    batch = read(saved(SAVED[name], name), (1, 2, 2))
    assert pairs(batch) == WINDOWS
    assert "Columns used: ax, ay. Labels: label. Left out: " in batch.origin.description


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_windows_own_encodings(saved, encoding):
    path = saved(CLEAN.replace("ay", "°C"), encoding=encoding)
    assert pairs(read(path, (1, 2, 2))) == WINDOWS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("0.125", ""), "Line 4 .* no value in 'ay'"),
        (CLEAN.replace("1.5", "n/a"), "Line 2 .* 'n/a' in 'ax'"),
        (CLEAN.replace("1024", "1\x00024"), "Line 3"),
        (CLEAN.replace("1024", '"1,024"'), "Line 3 .* thousands"),
        (CLEAN.replace("7.75", "7,75"), "Line 5 .* more than the 4 cells"),
        (CLEAN.replace("7.75", "7,7,5,5"), "Line 5 .* more than the 4 cells"),
        (CLEAN.replace("run", '"run', 1), "quote"),
        ("a;b\n1,500;2\n3;4\n", "'1,500'.*--decimal ,"),
        ("a;b\n1.500;2\n3;4\n", "'1.500'.*thousands"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "2 name.*4 cells"),
        ("value\n1,5\n2,5\n", "decimal marks"),
        ("ay,ax\n1,2\n3,4\n", "unusual order"),
        ("a,b,c\n1,2,3\n4,5,6\n", r"3 column.*\(1, 2, 2\).*--columns"),
        ("time,a,b\n" + "".join(f"{9 - i},1,2\n" for i in range(6)), "backwards"),
        ("a,b\n1,2\n", "1 rows .* takes 2"),
        ("a,b\n", "no rows"),
        ("a,b,target\n1,2,1.500\n3,4,20\n1,2,1\n3,4,5\n", "'1.500'.*thousands"),
    ],
)
def test_what_could_be_misread_is_named(saved, content, cause):
    with pytest.raises(DataError, match=cause):
        read(saved(content), (1, 2, 2))


def test_options_settle_what_is_ambiguous(saved):
    path = saved("b;a;state\n1,500;2;on\n3;4;on\n")
    settings = {"columns": "A,1", "label_column": "state", "classes": ["on", "off"]}
    batch = read(path, (1, 2, 2), decimal=",", scale=2, mean=(4, 0), **settings)
    assert pairs(batch) == [([0, 3, 4, 6], 0)]


@pytest.mark.parametrize(
    ("shape", "op", "window"),
    [
        ((1, 3, 2), "linear", [1, 2, 4, 3, 0, 6]),
        ((1, 2, 3), "conv", [1, 4, 0, 2, 3, 6]),
        ((1, 3, 2, 1), "conv", [1, 2, 4, 3, 0, 6]),
        ((1, 2, 2), "conv", [1, 4, 2, 3]),
        ((1, 6), "linear", [1, 2, 4, 3, 0, 6]),
    ],
)
def test_a_window_lies_as_the_model_takes_it(saved, shape, op, window):
    batch = read(saved("1,2\n4,3\n0,6\n"), shape, op=op, columns=[1, 2])
    assert pairs(batch) == [(window, None)]


def test_a_flat_input_does_not_vouch_for_the_columns(saved):
    with pytest.warns(UserWarning, match="3 rows of 2 columns"):
        read(saved("1,2\n4,3\n0,6\n"), (1, 6))
    with pytest.raises(DataError, match="2 column"):  # one channel
        read(saved("1,2\n4,3\n0,6\n"), (1, 1, 6), op="conv")


def test_a_clock_is_known_by_its_steps_and_a_temperature_is_no_clock(saved):
    rows = [[str(100 + 20 * i), str(20 + i % 3), str(i % 2)] for i in range(20)]
    for header in ([], [["stamp", "T", "b"]]):
        assert pairs(read(saved(joined(header + rows)), (1, 20, 2)))[0][0][:4] == [20, 0, 21, 1]


def test_a_class_is_its_windows_commonest_and_a_value_its_last(saved):
    path = saved("a,label\n1,average\n5,average\n2,good\n3,good\n0,average\n4,average\n")
    assert [label for _, label in pairs(read(path, (1, 3)))] == [0, 0]
    path = saved("a;target\n1;0,5\n5;0,5\n2;-1,25\n")
    assert pairs(read(path, (1, 3), outputs=1)) == [([1, 5, 2], -1.25)]


def test_a_folder_for_each_class_and_no_window_across_files(saved, tmp_path):
    saved("a,b\n1,2\n3,4\n5,6\n", "idle/one.csv")
    saved("B;A\n8;7\n0;9\n", "wave/two.csv")
    saved("Recorded in 2024, 3 people\n", "README.txt")
    assert pairs(read(tmp_path, (1, 2, 2))) == [([1, 2, 3, 4], 0), ([7, 8, 9, 0], 1)]
    saved("a,c\n1,2\n3,4\n", "wave/three.csv")
    with pytest.raises(DataError, match=r"three\.csv has other columns"):
        read(tmp_path, (1, 2, 2))


@pytest.mark.parametrize(("hop", "most"), [(1, 1024), (1, 64), (4, 1024), (16, 1024), (40, 20)])
def test_no_row_is_in_two_parts(saved, monkeypatch, hop, most):
    monkeypatch.setattr(tables, "_BLOCK_CHARACTERS", 700)
    batch = read(
        saved("a\n" + joined([[str(i)] for i in range(1000)])), (1, 16), hop=hop, most=most
    )
    windows, parts = batch.arguments["x"][:, 0], np.array(batch.parts)
    assert (np.diff(windows) == 1).all() and not (windows[:, 0] % hop).any()
    rows = [set(windows[parts == part].ravel()) for part in ("calibration", "scoring", "held_out")]
    assert not any(one & other for one, other in itertools.combinations(rows, 2))
    assert 0.15 < np.mean(parts == "held_out") < 0.35
    assert len(windows) >= 0.75 * min(most, 984 // hop + 1)
    assert windows.min() < 150 and windows.max() > 850


def test_memory_does_not_grow_with_the_table(saved, monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK_CHARACTERS", 2**15)
    peaks = []
    for rows in (20_000, 200_000):
        path = saved("a,b\n" + "1.5,2\n3,4.25\n" * (rows // 2))
        tracemalloc.start()
        read(path, (1, 8, 2), most=16)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.25 * peaks[0]


def test_limits_are_refused(saved):
    with pytest.raises(DataError, match="more than 4,194,304 characters"):
        read(saved("1" * (bounds.LINE.most + 1)), (1, 2))
    with pytest.raises(DataError, match="more than 65,536 columns"):
        read(saved("1," * (bounds.COLUMNS.most + 1)), (1, 2))


def ramp(rows, first=0):
    return "a,b\n" + "".join(f"{(n * 7 + first) % 11},{n % 3}\n" for n in range(rows))


def test_no_file_of_a_class_goes_unseen(tmp_path):
    for name in ("idle/1.csv", "idle/2.csv", "walk/1.txt", "walk/2.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(ramp(4))
    (tmp_path / "walk/notes.txt").write_text("Recorded on 3 days")
    assert sorted(read(tmp_path, (1, 4, 2)).labels) == [0, 0, 1, 1]
    (tmp_path / "walk/2.csv").write_text(ramp(3))
    with pytest.warns(UserWarning, match=r"1 file.s. have fewer than the 4 rows.*2\.csv"):
        assert sorted(read(tmp_path, (1, 4, 2)).labels) == [0, 0, 1]
    (tmp_path / "walk/1.txt").rename(tmp_path / "walk/3.xlsx")
    with pytest.warns(UserWarning, match="3.xlsx"), pytest.raises(DataError, match="walk has"):
        read(tmp_path, (1, 4, 2))
    (tmp_path / "walk/2.csv").unlink()
    (tmp_path / "walk/3.xlsx").rename(tmp_path / "walk/1.xlsx")  # numbered as in idle/
    for classes in (None, "idle,walk"):
        assert "'walk' has only files" in read(tmp_path, (1, 4, 2), classes=classes).labels.cause


def test_a_column_is_never_taken_for_another(tmp_path):
    (path := tmp_path / "pandas.csv").write_text("0,1,2\n5,6,7\n")
    with pytest.raises(DataError, match="name of column 3 and the number of another"):
        read(path, (1, 2), columns="2,1")
    assert pairs(read(path, (1, 2), columns="#2,#1")) == [([6, 5], None)]
    with pytest.raises(DataError, match="both an input and the label"):
        read(path, (1, 2), columns="#2,#1", label_column="#1")


@pytest.mark.parametrize(
    "form", ["13.01.2024 12:{:02}:00", "01/13/2024 1:{:02} PM", "2024/01/{:02}", "{}.02.24", "{}0"]
)
def test_the_newest_row_on_top_is_refused_in_any_form_of_time(tmp_path, form):
    rows = [f"{form.format(n)},{n * 7 % 11}\n" for n in range(1, 21)]
    (path := tmp_path / "log.csv").write_text("millis,x\n" + "".join(rows))
    assert len(pairs(read(path, (1, 4), columns="x"))) == 5
    path.write_text("millis,x\n" + "".join(reversed(rows)))
    with pytest.raises(DataError, match="'millis' runs backwards"):
        read(path, (1, 4), columns="x")


def test_a_last_row_of_sums_needs_no_name(tmp_path):
    (path := tmp_path / "a.csv").write_text(ramp(33))
    clean = pairs(read(path, (1, 2)))
    path.write_text(ramp(33) + "165,33\n")
    assert pairs(read(path, (1, 2))) == clean and len(clean) == 33


@pytest.mark.parametrize(
    "header",
    [
        "# t ax ay temp",
        "#t ax ay temp",
        "% t (s) ax ay temp [C]",
        "Logged on the left wrist of a runner\nt ax ay temp",
        "# t,ax,ay,temp",
        "# ax ay temp",  # here the sign names the rows' numbers
    ],
)
def test_signs_and_units_in_a_header_shift_no_column(tmp_path, header):
    rows = "0 1.5 2.5 21\n1 3.5 4.5 21\n".replace(" ", "," if "," in header else " ")
    (path := tmp_path / "log.txt").write_text(f"{header}\n{rows}")
    assert pairs(read(path, (1, 2, 2), columns="ax,ay")) == [([1.5, 2.5, 3.5, 4.5], None)]


def test_a_name_with_a_blank_is_refused_between_blanks(tmp_path):
    (path := tmp_path / "log.txt").write_text("wall clock ax ay\n0 1.5 2.5\n1 3.5 4.5\n")
    with pytest.raises(DataError, match="4 words, but its rows have 3 cells"):
        read(path, (1, 2, 2), columns="clock,ax")


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize("note", ["", ",ok"])
def test_a_row_that_lost_a_cell_is_refused(tmp_path, separator, note):
    rows = ["ax,ay,temp" + ",note" * bool(note), *[f"1.5,2.5,21{note}"] * 8]
    rows[6] = f"2.5,21{note}"
    (path := tmp_path / "log.csv").write_text("\n".join(rows).replace(",", separator))
    with pytest.raises(DataError, match=r"Line 7 .* fewer than"):
        read(path, (1, 2, 2), columns="ax,ay")


def test_an_unused_column_may_have_gaps(tmp_path):
    (path := tmp_path / "log.csv").write_text("ax,ay,temp\n" + "1,2,21\n1,2,21\n3,4,\n" * 2)
    assert len(read(path, (1, 3, 2), columns="ax,ay").arguments["x"]) == 2


def test_rows_out_of_time_order_are_refused(tmp_path):
    def table(times):
        rows = "".join(f"{time},{n % 5},{n % 3}\n" for n, time in enumerate(times))
        (path := tmp_path / "log.csv").write_text("time,a,b\n" + rows)
        return path

    stamps = [str(datetime(2026, 3, 1) + timedelta(seconds=n / 4)) for n in range(40)]
    for times in (stamps, [20, 21, 19, 20] * 10, [n % 25 for n in range(40)]):
        assert len(read(table(times), (1, 4, 2)).arguments["x"]) == 10
    with pytest.raises(DataError, match="runs backwards"):
        read(table(stamps[::-1]), (1, 4, 2))
    with pytest.raises(DataError, match="out of order"):
        read(table(np.random.default_rng(0).permutation(stamps)), (1, 4, 2))


def test_axes_are_known_in_any_part_of_a_name(tmp_path):
    (path := tmp_path / "log.csv").write_text("Z-axis (g),Y-axis (g),X-axis (g)\n1,2,3\n")
    with pytest.raises(DataError, match="unusual order"):
        read(path, (1, 3))


def test_tables_in_other_units_are_not_pooled(tmp_path):
    for name, unit in (("a", "m/s^2"), ("b", "m/s²")):
        (tmp_path / f"{name}.csv").write_text(f"ax,ay\n{unit},{unit}\n1,2\n3,4\n", "utf-8")
    assert len(read(tmp_path, (1, 2, 2)).arguments["x"]) == 2
    (tmp_path / "c.csv").write_text("ax,ay\ng,g\n1,2\n3,4\n")
    with pytest.raises(DataError, match=r"'ax' is in m/s.2 in .* but in g in"):
        read(tmp_path, (1, 2, 2))


@pytest.mark.parametrize("place", ["subject{0}/{1}", "{1}/{0}"])
def test_as_many_subjects_as_classes_are_not_taken_for_them(tmp_path, place):
    for subject in (0, 1):
        for label, name in enumerate(("idle", "walk")):
            (folder := tmp_path / place.format(subject, name)).mkdir(parents=True)
            (folder / "log.csv").write_text(f"a,b\n{label},{subject}\n")
    assert "--classes" in read(tmp_path, (1, 2)).labels.cause
    found = pairs(read(tmp_path, (1, 2), classes="idle,walk"))
    assert found == [([0, 0], 0), ([0, 1], 0), ([1, 0], 1), ([1, 1], 1)]


BOOT = "rst:0x1 (POWERON),boot:0x13\nclk_drv:0x00,q_drv:0x00,d_drv:0x00,hd_drv:0x00\n"


@pytest.mark.parametrize(
    ("above", "row", "between"),
    [
        ("", "12:00:00.010 -> {},{}", ""),
        ("", "12:00:00.010 > {}, {}", ""),
        ("", "I (120) imu: {},{}", ""),
        ("", "{},{};", ""),
        (BOOT, "{},{}", ""),
        ("Found the sensor\n", "{} {}", ""),
        ("# rate: 100 Hz\n", "{},{}", "# button pressed\n"),
        ("t,ax,ay\n", "0,{},{}", "#0,99,99\n"),
        (".5\n", "{},{}", ""),
    ],
)
def test_a_serial_capture_gives_the_clean_samples(tmp_path, above, row, between):
    values = np.arange(16).reshape(8, 2) * 7 % 5 + 0.5
    rows = [row.format(*each) + "\n" for each in values]
    (path := tmp_path / "log.txt").write_text("".join([above, *rows[:3], between, *rows[3:]]))
    found = read(path, (1, 8, 2), columns="ax,ay" if "ax" in above else None)
    assert pairs(found) == [(values.ravel().tolist(), None)]


@pytest.mark.parametrize("title", [BOOT, "# device: nano, rate: 100 Hz\n", "Left,wrist\n"])
def test_no_line_above_the_header_takes_its_place(tmp_path, title):
    (path := tmp_path / "log.csv").write_text(f"{title}ay,ax\n1.5,2.5\n3.5,4.5\n")
    assert pairs(read(path, (1, 2, 2), columns="ax,ay")) == [([2.5, 1.5, 4.5, 3.5], None)]


def test_values_that_carry_their_names_are_refused_as_such(tmp_path):
    (path := tmp_path / "log.txt").write_text("ax:1.5,ay:-2\n" * 4)
    with pytest.raises(DataError, match="each value carries its name"):
        read(path, (1, 2, 2))


@pytest.mark.parametrize("suffix", [".csv", ""])
def test_a_label_tables_row_numbers_name_no_files(tmp_path, suffix):
    (folder := tmp_path / "logs").mkdir()
    for number in range(3):
        (folder / f"{number}.csv").write_text(f"a,b\n{number},5\n")
    table = f",file,label\n0,2{suffix},1\n1,0{suffix},0\n2,1{suffix},0\n"
    (labels := tmp_path / "labels.csv").write_text(table)
    assert pairs(read(folder, (1, 2), labels=labels)) == [([0, 5], 0), ([1, 5], 0), ([2, 5], 1)]


def test_one_column_with_decimal_commas_may_end_in_a_semicolon(tmp_path):
    (path := tmp_path / "log.csv").write_text("x;\n1,5;\n2,5;\n3,5;\n4,5;\n")
    assert pairs(read(path, (1, 4, 1))) == [([1.5, 2.5, 3.5, 4.5], None)]
