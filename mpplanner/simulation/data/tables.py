"""A table of numbers, a few thousand rows at a time."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from mpplanner._util import bounds
from mpplanner.errors import DataError
from mpplanner.simulation.data import serial_logs
from mpplanner.simulation.data.cells import LABEL_NAMES, TOTALS, axis_orders, folded
from mpplanner.simulation.data.label_cells import class_name
from mpplanner.simulation.data.table_layout import (
    SPACES,
    TableLayout,
    open_table,
    read_layout,
    read_line,
    steps_of,
)
from mpplanner.simulation.data.windows import Rows

_BLOCK_CHARACTERS = 2**21
_SHOWN_COLUMNS, _FEWEST_SUMMED, _FEWEST_INSTANTS = 12, 16, 16


@dataclass(frozen=True)
class NumberTable:
    """`inputs` and `labels` are the numbers of columns, from 0."""

    layout: TableLayout
    inputs: tuple[int, ...]
    labels: tuple[int, ...]
    decimal: str

    @classmethod
    def open(
        cls,
        path: Path,
        columns: Sequence[str] | None,
        label_columns: Sequence[str] | None,
        decimal: str | None,
        classes: Sequence[str] | None = None,
    ) -> NumberTable:
        layout = read_layout(path, decimal)
        inputs = None if columns is None else [layout.find(name) for name in columns]
        if label_columns is not None:
            labels = [layout.find(name) for name in label_columns]
        else:
            names = [folded(name) for name in layout.header or ()]
            found = [names.index(name) for name in LABEL_NAMES if name in names]
            found = found or _holding(layout, classes or ())
            labels = [x for x in found if x not in (inputs or ())][:1]
        if inputs is None:
            numbers = (i for i, kind in enumerate(layout.kinds) if kind == "number")
            inputs = [column for column in numbers if column not in labels]
            _check_order(path, [layout.name(column) for column in inputs])
        for column in set(inputs) & set(labels):
            raise DataError(
                f"In {path}, {layout.name(column)!r} is both an input and the label. Leave it out "
                "of --columns, or choose another --label-column."
            )
        if not inputs:
            raise DataError(
                f"{path} has no column of numbers beside its time and its labels. Name the "
                "model's inputs with --columns."
            )
        return cls(layout, tuple(inputs), tuple(labels), decimal or layout.decimal_mark(inputs))

    @property
    def names(self) -> list[str]:
        return [self.layout.name(column) for column in self.inputs]

    def described(self) -> str:
        layout, taken = self.layout, {*self.inputs, *self.labels}
        left = [i for i, kind in enumerate(layout.kinds) if i not in taken]
        left = [
            i for i in left if layout.kinds[i] != "empty" or (layout.header or [""] * (i + 1))[i]
        ]
        groups = {"Columns used": self.inputs, "Labels": self.labels, "Left out": left}
        return " ".join(
            f"{title}: {_listed([layout.name(x) for x in columns])}."
            for title, columns in groups.items()
            if columns
        )

    @property
    def units(self) -> list[str]:
        return [self.layout.units.get(column, "") for column in self.inputs]

    def check_time(self) -> None:
        """Raises if a time column only falls, or jumps about, however its dates are read."""
        layout = self.layout
        times = (i for i, kind in enumerate(layout.kinds) if kind == "time")
        for column in (i for i in times if i not in self.inputs):
            cells = [row[column] for row in layout.rows if row[column]]
            readings = _readings(cells)
            falls = [(steps < 0).sum() > 2 and (steps <= 0).all() for steps in readings]
            rises = [(steps >= 0).all() for steps in readings]
            is_backwards = any(falls) and not any(rises)
            # Instants differ from one another, where intervals repeat.
            are_instants = len(set(cells)) > max(_FEWEST_INSTANTS, 0.9 * len(cells))
            jumps = are_instants and readings and all(np.mean(x < 0) > 0.25 for x in readings)
            if is_backwards or jumps:
                raise DataError(
                    f"In {layout.path}, {layout.name(column)!r} "
                    f"{'runs backwards' if is_backwards else 'is out of order'}. "
                    "Sort the oldest row to the top."
                )

    def blocks(self) -> Iterator[Rows]:
        """Without a last row that sums the others, which a spreadsheet adds with no word."""
        last, sums, count = None, np.zeros(len(self.inputs)), 0
        for block in (self._parsed(line, text) for line, text in self._texts() if text.strip()):
            if len(block):
                yield from () if last is None else (last,)
                last, sums, count = block, sums + block.values.sum(0, float), count + len(block)
        if last is not None:
            end = last.values[-1]
            is_sum = count > _FEWEST_SUMMED and end.any() and np.allclose(sums - end, end, 1e-4)
            yield last[:-1] if is_sum else last

    def _texts(self) -> Iterator[tuple[int, str]]:
        """Whole rows, after the number of their first line. An open quote takes no more memory."""
        path, line = self.layout.path, self.layout.skipped + 1
        with open_table(path) as stream:
            for _ in range(self.layout.skipped):
                stream.readline()
            while parts := [
                *filter(None, [stream.read(_BLOCK_CHARACTERS) + read_line(stream, path)])
            ]:
                quotes, more = parts[0].count('"'), 0
                while quotes % 2 and more < bounds.LINE.most and (rest := read_line(stream, path)):
                    parts.append(rest)
                    quotes, more = quotes + rest.count('"'), more + len(rest)
                yield line, (text := "".join(parts))
                line += text.count("\n")

    def _parsed(self, line: int, text: str) -> Rows:
        text = text.replace("\0", "\ufffd").replace("\u2212", "-")  # pandas ends a cell at a NUL
        text = serial_logs.without(self.layout.ignored, text)
        try:
            frame = self._frame(line, text, float)
            values = frame[list(self.inputs)].to_numpy(np.float32)
            is_clean = np.isfinite(values).all()
        except ValueError:
            is_clean = False
        if not is_clean or _ends_in_totals(frame):
            frame, values = self._mended(line, self._frame(line, text, str))
        self._check_cells(line, text, frame)
        labels = frame[list(self.labels)].fillna("").to_numpy(object) if self.labels else None
        return Rows(values, labels)

    def _check_cells(self, line: int, text: str, frame: pd.DataFrame) -> None:
        """In a row that has lost a cell, those after it stand in the wrong columns."""
        layout = self.layout
        last = max((i for i, x in enumerate(layout.kinds) if x == "number"), default=0)
        if last in self.inputs or last >= layout.cells:
            return
        ends = frame.loc[frame[layout.cells - 1].fillna("") == "", last].fillna("")
        if len(doubtful := ends.index[np.isnan(_numbers(ends.to_numpy(object), self.decimal))]):
            lines = io.StringIO(text)
            is_spaced = layout.separator == SPACES
            rows = (
                map(str.split, lines)
                if is_spaced
                else csv.reader(lines, delimiter=layout.separator, skipinitialspace=True)
            )
            counts = np.array([len(row) for row in rows])
            for row in doubtful[counts[doubtful] < layout.cells][:1]:
                raise DataError(
                    f"Line {line + row} of {layout.path} has fewer than the {layout.cells} cells "
                    "of the other rows. Repair it, or remove it."
                )

    def _frame(self, line: int, text: str, kind: type) -> pd.DataFrame:
        """Its index counts lines from the text's first. One more column shows cells too many."""
        layout, width = self.layout, len(self.layout.kinds)
        separator = r"\s+" if layout.separator == SPACES else layout.separator
        first = layout.separator.join(["0"] * (width + 1))  # which settles the width
        try:
            frame = pd.read_csv(
                io.StringIO(f"{first}\n{text}"),
                sep=separator,
                header=None,
                dtype={i: kind if i in self.inputs else str for i in range(width + 1)},
                decimal=self.decimal,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
            ).iloc[1:]
        except pd.errors.ParserError as error:
            if found := re.search(r"fields in line (\d+)", str(error)):
                raise self._too_long(line + int(found[1]) - 2) from error
            raise DataError(
                f"{layout.path} has a quote that is never closed, at or below line {line}. "
                "Close it, or remove it."
            ) from error
        frame.index -= 1
        if len(extra := frame[width].dropna()):
            raise self._too_long(line + extra.index[0])
        return frame.dropna(how="all")

    def _mended(self, line: int, frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
        """Without empty rows, a repeated header or a last row of totals. Other faults raise."""
        frame = frame.fillna("").apply(lambda column: column.str.strip())
        frame = frame[(frame != "").any(axis=1)]
        if header := self.layout.header:
            frame = frame[(frame.iloc[:, :-1] != list(header)).any(axis=1)]
        while _ends_in_totals(frame):
            frame = frame.iloc[:-1]
        cells = frame[list(self.inputs)].to_numpy(object)
        values = _numbers(cells, self.decimal).astype(np.float32)
        for row, column in np.argwhere(~np.isfinite(values))[:1]:
            cell, other = cells[row, column], "," if self.decimal == "." else "."
            raise DataError(
                f"Line {line + frame.index[row]} of {self.layout.path} has "
                f"{repr(cell[:40]) if cell else 'no value'} in {self.names[column]!r}, where a "
                "number is needed. "
                + (
                    f"Its decimal mark is taken to be {self.decimal!r}; --decimal sets another. "
                    "Save numbers without thousands separators."
                    if other in cell
                    else "Write it as in -12.5, remove the row, or choose other --columns."
                )
            )
        return frame, values

    def _too_long(self, line: int) -> DataError:
        return DataError(
            f"Line {line} of {self.layout.path} has more than the {len(self.layout.kinds)} cells "
            "of the other rows. Repair it, or remove it."
        )


def _numbers(cells: np.ndarray, decimal: str) -> np.ndarray:
    """NaN for a cell that is no number."""
    texts = pd.Series(cells.ravel(), dtype=str).str.strip()
    if decimal == ",":
        texts = texts.str.translate(str.maketrans(",.", ".,"))
    return pd.to_numeric(texts, errors="coerce").to_numpy(float).reshape(cells.shape)


def _readings(cells: Sequence[str]) -> list[np.ndarray]:
    """The steps between instants: as numbers, or as dates with the day or the month first."""
    if 2 * len(steps := steps_of(cells)) >= len(cells):
        return [steps]
    with warnings.catch_warnings(action="ignore"):
        dates = [pd.to_datetime(cells, "coerce", x, utc=True) for x in (False, True)]
        # Python leaves out the fraction of a whole second.
        dates.append(pd.to_datetime(cells, "coerce", utc=True, format="ISO8601"))
    return [np.diff(x.astype("int64")) for x in dates if len(x) > 1 and not x.hasnans]


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    """A word that other rows have too is a class."""
    last = frame.iloc[-1].items() if len(frame) else ()
    words = ((i, x) for i, x in last if isinstance(x, str) and TOTALS.fullmatch(x.strip()))
    return any((frame[column] == word).sum() == 1 for column, word in words)


def _holding(layout: TableLayout, classes: Sequence[str]) -> list[int]:
    """The column of words that holds these classes, if only one does."""
    known = set(map(class_name, classes))
    words = (column for column, kind in enumerate(layout.kinds) if kind == "text")
    found = [x for x in words if {class_name(row[x]) for row in layout.rows} <= known]
    return found if len(found) == 1 else []


def _check_order(path: Path, names: Sequence[str]) -> None:
    """A model does not know its inputs' names, so only an unusual order can be noticed."""
    numbers = [int(x[1]) for name in names if (x := re.fullmatch(r"\D+(\d+)", name))]
    falls = len(numbers) == len(names) > 1 and all(np.diff(numbers) == -1)
    if falls or any(order != sorted(order) for order in axis_orders(names)):
        raise DataError(
            f"{path} has its columns in an unusual order: {_listed(names)}. Give --columns, in "
            "the order that the model takes them."
        )


def _listed(names: Sequence[str]) -> str:
    if len(names) <= _SHOWN_COLUMNS:
        return ", ".join(names)
    return f"{', '.join(names[: _SHOWN_COLUMNS - 1])} and on to {names[-1]}, {len(names):,} in all"
