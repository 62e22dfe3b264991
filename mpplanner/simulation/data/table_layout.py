"""What the first lines of a table of numbers say about it: its separator, header and columns."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TextIO

import numpy as np

from mpplanner._util import bounds
from mpplanner.errors import DataError
from mpplanner.simulation.data import serial_logs
from mpplanner.simulation.data.cells import (
    LABEL_NAMES,
    LIKE_NUMBER,
    axis_orders,
    decimal_mark,
    folded,
)
from mpplanner.simulation.data.decoding import OR_WINDOWS_1252, open_text

SPACES = " "  # as a separator, any run of blanks

_HEAD_LINES = 256
_SEPARATORS = ("\t", ";", "|", ",")
_MISSING = re.compile(r"[-+]?(nan|inf(inity)?)|n/?a|null|none|#.+[!?]|#n/a", re.IGNORECASE)
_DATE = re.compile(r".*\d:\d\d.*|\d{1,4}([-./ ])(\d\d?|[a-z]{3,9})\1\d{1,4}", re.IGNORECASE)
_TIME_NAME = re.compile(r"(date|time|date ?time|time ?stamp|unnamed 0)( (s|ms|us|ns|sec|utc))?")
# These also name measurements, such as a temperature, so their values must rise as well.
_LIKE_TIME_NAME = re.compile(
    r"|.*(time|elapsed|millis|micros|seconds|zeit).*|"
    r"(t|ts|ms|us|n|id|idx|index|sample|tick)s?( .*)?"
)
_COMMENT_SIGNS = ("#", "%", "//")  # as NumPy and MATLAB begin a header
_COMMENT = re.compile(rf"^({'|'.join(_COMMENT_SIGNS)})\s*(?=[^\W\d])")
_UNIT = re.compile(r"\(.*\)|\[.*\]")
_SETTING = re.compile(r":\s|:0x|=")  # as in a line about the device
_STEADY_ROWS = 16

ColumnKind = Literal["number", "time", "text", "empty"]
Row = list[str]


@dataclass(frozen=True)
class TableLayout:
    path: Path
    separator: str
    skipped: int  # lines above the first row of values
    header: tuple[str, ...] | None
    kinds: tuple[ColumnKind, ...]
    rows: Sequence[Row]  # the first of those with values, all as long as `kinds`
    cells: int  # in most rows
    units: Mapping[int, str]  # by column, from a row below the header
    ignored: tuple[str, ...]  # patterns of what is taken out of the rows' text

    def name(self, column: int) -> str:
        return (self.header and self.header[column]) or f"column {column + 1}"

    def find(self, name: str) -> int:
        """A column by its name, in any letter case, or by its number from 1, as in `3` or `#3`."""
        names, digits = [folded(x) for x in self.header or ()], name.strip().removeprefix("#")
        found = [i for i, x in enumerate(self.header or ()) if x == name.strip()]
        found = found or [i for i, x in enumerate(names) if x == folded(name)]
        if len(found) > 1:
            raise DataError(
                f"{self.path} has two columns called {name!r}. Give its number, from 1."
            )
        if digits.isdecimal() and 0 < int(digits) <= len(self.kinds):
            if found in ([], [int(digits) - 1]):
                return int(digits) - 1
            raise DataError(
                f"In {self.path}, {name!r} is the name of column {found[0] + 1} and the number of "
                f"another. Write '#{found[0] + 1}' for the first, or '#{digits}' for the second."
            )
        if not found:
            has = ", ".join(map(repr, self.header[:20])) if self.header else "no header"
            raise DataError(
                f"{self.path} has no column {name!r}; it has {has}. Give a column's name, or its "
                f"number from 1 to {len(self.kinds)}."
            )
        return found[0]

    def decimal_mark(self, columns: Sequence[int]) -> str:
        cells = [[row[column] for row in self.rows] for column in columns]
        return decimal_mark(cells, self.path, points_are_decimal=self.separator == ",")


def open_table(path: Path) -> TextIO:
    """A unit such as °C may be in any code page, and numbers are the same in all."""
    return open_text(path, OR_WINDOWS_1252)


def read_line(stream: TextIO, path: Path) -> str:
    line = stream.readline(bounds.LINE.most + 1)
    bounds.LINE.check(len(line), f"A line of {path}", DataError)
    return line


def read_layout(path: Path, decimal: str | None = None) -> TableLayout:
    bounds.FILE_BYTES.check(path.stat().st_size, path, DataError)
    lines = _first_lines(path)
    wrapping, comments = serial_logs.wrapping(lines), serial_logs.comments(lines)
    lines = [serial_logs.without(wrapping, line) for line in lines]
    serial_logs.refuse_named_values(path, lines)
    separator, rows = _split(path, lines, decimal)
    numeric = [row for row in rows if any(map(LIKE_NUMBER.fullmatch, row))]
    if not numeric:
        raise DataError(f"{path} has no rows of numbers. Check that it is the right file.")
    filled = _commonest([_filled(row) for row in numeric])
    typical = [row for row in numeric if _filled(row) == filled]
    bounds.COLUMNS.check(filled, path, DataError)
    typical = typical[len(typical) // 2 :]
    kinds = [_kind([row[column] for row in typical]) for column in range(filled)]
    rows = [_as_names(row, filled, separator) for row in rows]
    start, at = _start(rows, kinds, separator)
    if _is_title(path, separator, rows[:start], None if at is None else rows[at], typical):
        at = None
    header, cells = None if at is None else rows[at], _commonest([len(row) for row in typical])
    width = max(len(header or ()), cells)
    kept = (
        x
        for x, line in zip(rows[start:], lines[start:], strict=True)
        if serial_logs.without(comments, line)
    )
    body = [(row + [""] * width)[:width] for row in kept if any(row) and row != header]
    kinds += [_kind([row[column] for row in body]) for column in range(filled, width)]
    names = None if header is None else tuple((header + [""] * width)[:width])
    for column in range(width):
        if kinds[column] != "empty" and _is_time(column, names, body):
            kinds[column] = "time"
    below = rows[start - 1] if at is not None and at + 1 < start else ()
    units = {i: x for i, x in enumerate(below) if re.fullmatch(r"\D{1,8}\d?\W?", x)}
    return TableLayout(
        path, separator, start, names, tuple(kinds), body, cells, units, wrapping + comments
    )


def _as_names(row: Row, cells: int, separator: str) -> Row:
    """Without a comment sign. Between blanks, that and a name's unit are no cells of their own."""
    if not row or any(map(LIKE_NUMBER.fullmatch, row)):
        return row
    if separator == SPACES and len(row) > cells:
        names: Row = []
        for cell in row:
            is_unit = names and _UNIT.fullmatch(cell)
            names.append(f"{names.pop()} {cell}" if is_unit else cell)
        row = names[1:] if len(names) > cells and names[0] in _COMMENT_SIGNS else names
    return [_COMMENT.sub("", row[0]), *row[1:]]


def _first_lines(path: Path) -> list[str]:
    lines: list[str] = []
    with open_table(path) as stream:
        size = 0
        while len(lines) < _HEAD_LINES and (size < bounds.LINE.most or len(lines) < 8):
            if not (line := read_line(stream, path)):
                break
            lines.append("" if line.startswith("sep=") else line.rstrip("\n"))  # a hint to Excel
            size += len(line)
    return lines


def _split(path: Path, lines: list[str], decimal: str | None) -> tuple[str, list[Row]]:
    """By the separator that gives most rows several cells, and most cells a number."""

    def rows_by(separator: str) -> list[Row]:
        spaced = (" ".join(x.split()) if separator == SPACES else x for x in lines)
        rows = (next(csv.reader([x], delimiter=separator, skipinitialspace=True)) for x in spaced)
        return [[cell.strip() for cell in row] for row in rows]

    def merit(rows: list[Row]) -> float:
        filled = [row for row in rows if any(row)]
        last = filled[len(filled) // 2 :][-16:]
        cells = [cell for row in last for cell in row if cell]
        if 2 * sum(len(row) > 1 for row in last) <= len(last):
            return 0
        return sum(bool(LIKE_NUMBER.fullmatch(x) or _DATE.fullmatch(x)) for x in cells) / len(cells)

    text = "\n".join(lines)
    found = [x for x in _SEPARATORS if x in text and (x != decimal or '"' in text)]
    try:
        for candidates in (found, [SPACES]):
            tried = {separator: rows_by(separator) for separator in candidates}
            best = max(tried, key=lambda separator: merit(tried[separator]), default=None)
            if best is not None and merit(tried[best]):
                return best, tried[best]
        return "\t", rows_by("\t")  # one column
    except csv.Error as error:
        raise DataError(f"{path} is not a table ({error}). Save it as CSV.") from error


def _kind(cells: Sequence[str]) -> ColumnKind:
    given = [cell for cell in cells if cell]
    if not given:
        return "empty"
    if 2 * sum(bool(_DATE.fullmatch(cell)) for cell in given) > len(given):
        return "time"
    numbers = sum(bool(LIKE_NUMBER.fullmatch(cell) or _MISSING.fullmatch(cell)) for cell in given)
    return "number" if 2 * numbers >= len(given) else "text"


def _start(rows: list[Row], kinds: list[ColumnKind], separator: str) -> tuple[int, int | None]:
    """The first row of values, and the header's. Titles, groups and units may stand around that."""
    patterns = {i: {"number": LIKE_NUMBER, "time": _DATE}.get(x) for i, x in enumerate(kinds)}
    valued = {column: pattern for column, pattern in patterns.items() if pattern}

    def values_in(row: Row) -> int:
        return sum(bool(x.fullmatch(row[i])) for i, x in valued.items() if i < len(row))

    def is_words(row: Row) -> bool:
        cells = [cell for cell in row if cell]
        counted = [str(number) for number in range(len(cells))]  # as pandas names its columns
        if len(cells) > 1 and cells == counted and row is next(filter(any, rows)):
            return True
        if any(folded(x) in LABEL_NAMES or _TIME_NAME.fullmatch(_plain(x)) for x in cells):
            return True
        return not values_in([*map(folded, row)]) and not any(
            _MISSING.fullmatch(cell) or re.search(r"\s-?\d+[.,]\d+$", cell) for cell in cells
        )

    whole = (i for i, x in enumerate(rows) if values_in(x) == len(valued) and not is_words(x))
    first = next(whole, len(rows))
    words = [i for i in range(first) if any(rows[i]) and is_words(rows[i])]
    wide = [i for i in words if _filled(rows[i]) >= len(kinds) - 1 and _distinct(rows[i])]
    wide = [
        i for i in wide if 2 * _distinct(rows[i]) > len(kinds) or _filled(rows[i]) >= len(kinds)
    ]
    wide = [i for i in wide if _has_known_names(rows[i]) or not _SETTING.search(rows[i][0])]
    if not wide:  # rows that lack a value are still rows
        partial = (i for i in range(first) if len(rows[i]) >= len(kinds) and values_in(rows[i]))
        return next(partial, first), None
    gap = max((i for i in range(wide[-1]) if not any(rows[i])), default=-1)
    if separator == SPACES:  # a title's words are cells too
        wide = [i for i in wide if len(rows[i]) == len(kinds)] or wide
    chosen = max(
        wide,
        key=lambda i: (
            min(_distinct(rows[i]), len(kinds)),
            _has_known_names(rows[i]),
            _distinct(rows[i]),
            i > gap,
        ),
    )
    return max(i for i in words if i >= chosen) + 1, chosen


def _has_known_names(row: Row) -> bool:
    is_known = (folded(x) in LABEL_NAMES or _TIME_NAME.fullmatch(_plain(x)) for x in row)
    return any(is_known) or bool(axis_orders(row))


def _is_title(
    path: Path, separator: str, above: list[Row], header: Row | None, typical: list[Row]
) -> bool:
    """Whether the line is no header. Raises for one that is, and has too few or too many names.

    Between commas, a decimal comma makes two cells of one.
    """
    names = header or (above[-1] if above else [])
    cells = _filled(typical[0])
    is_split = separator == "," and not any("." in cell for row in typical for cell in row)
    is_whole = len(names) == cells or (len(names) > cells and separator != SPACES)
    if all(map(LIKE_NUMBER.fullmatch, names)) and not header:  # a capture begins within a row
        return True
    if not (is_whole or is_split or _has_known_names(names)):
        return True
    if any(names) and len(names) < cells and (len(names) > 1 or (is_split and cells == 2)):
        raise DataError(
            f"The header of {path} has {len(names)} name(s), but its rows have {cells} cells. "
            + ("If their commas are decimal marks, give --decimal , and " if is_split else "")
            + ("part the cells by semicolons." if is_split else "Give every column a name.")
        )
    if separator == SPACES and header and len(header) > cells:
        raise DataError(
            f"The header of {path} has {len(header)} words, but its rows have {cells} cells. "
            "Write each name without blanks, or remove that line if it is a title."
        )
    return False


def _is_time(column: int, names: tuple[str, ...] | None, rows: list[Row]) -> bool:
    name = _plain(names[column]) if names else None
    if name is not None and _TIME_NAME.fullmatch(name):
        return True
    if name is not None and _LIKE_TIME_NAME.fullmatch(name):
        steps = steps_of([row[column] for row in rows])
        rises = len(steps) and steps.any() and np.mean(steps >= 0) >= 0.9
        return bool(rises) or _is_steady(rows[::-1], column)
    others = (_is_steady(rows, other) for other in range(1, len(rows[0])))
    return column == 0 and len(rows[0]) > 1 and _is_steady(rows, 0) and not any(others)


def _is_steady(rows: list[Row], column: int) -> bool:
    """Whether it rises as a clock or a counter does."""
    steps = steps_of([row[column] for row in rows])
    if len(steps) < _STEADY_ROWS or (usual := np.median(steps)) <= 0:
        return False
    return bool(np.mean(abs(steps - usual) <= usual / 2) >= 0.9)


def steps_of(cells: Sequence[str]) -> np.ndarray:
    """From each number to the next."""
    texts = (cell.replace(",", ".") for cell in cells)
    return np.diff([float(x) for x in texts if re.fullmatch(r"-?\d+\.?\d*([eE][-+]?\d+)?", x)])


def _plain(name: str) -> str:
    """In lower case, with spaces for punctuation."""
    return " ".join(re.findall(r"[^\W_]+", folded(name)))


def _filled(row: Row) -> int:
    """Its length without the empty cells at its end."""
    return max((i + 1 for i, cell in enumerate(row) if cell), default=0)


def _distinct(row: Row) -> int:
    return len(set(row) - {""})


def _commonest(counts: list[int]) -> int:
    return Counter(reversed(counts)).most_common(1)[0][0]
