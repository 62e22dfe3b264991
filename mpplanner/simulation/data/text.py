"""Samples in text files."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mpplanner._util import cautions
from mpplanner.errors import DataError
from mpplanner.simulation.data.cells import TOTALS, number
from mpplanner.simulation.data.decoding import read_text

SUFFIXES = (".txt", ".tsv", ".csv")
_TEXT_COLUMNS = ("sentence", "text")
_DELIMITERS = ",\t;|"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')

Tokenizer = Callable[..., Any]  # called as those of the transformers package are


def windows(path: Path, tokenizer: Tokenizer, length: int) -> dict[str, np.ndarray]:
    """Running text, cut into full windows of `length` tokens."""
    text = read_text(path) if path.suffix.lower() == ".txt" else "\n".join(_rows(path)[0])
    tokens = tokenizer(text, verbose=False)["input_ids"]
    if len(tokens) < length:
        raise DataError(
            f"{path} has {len(tokens)} tokens, fewer than one window of {length}. "
            "Give more text, or a shorter --context-length."
        )
    return {"input_ids": np.array(tokens[: len(tokens) // length * length]).reshape(-1, length)}


def sentences(path: Path, tokenizer: Tokenizer, length: int) -> dict[str, np.ndarray]:
    """One sample per line or row, padded or cut to `length`, with any labels."""
    texts, labels = _rows(path)
    encoded = tokenizer(texts, padding="max_length", truncation=True, max_length=length)
    arrays = {name: np.array(encoded[name]) for name in ("input_ids", "attention_mask")}
    if others := [label for label in labels if _class_number(label) is None]:
        cautions.warn(
            f"{path} has the label {others[0]!r}, so no accuracy is measured. "
            "Give every row its class as a number from 0."
        )
    elif labels:
        arrays["labels"] = np.array([_class_number(label) for label in labels])
    return arrays


def _class_number(label: str) -> int | None:
    """A spreadsheet may write 1.0 or 1E+00."""
    value = number(label.replace(",", "."), ".")
    return int(value) if value is not None and 0 <= value < 2**31 and not value % 1 else None


def _rows(path: Path) -> tuple[list[str], list[str]]:
    text = unicodedata.normalize("NFC", read_text(path)).replace("\u00a0", " ")
    text = re.sub(r"\A```\w*(\n.*)\n```\s*\Z", r"\1", text, flags=re.DOTALL)  # a code fence
    if path.suffix.lower() == ".txt":
        return [line.strip() for line in text.split("\n") if line.strip()], []
    start, delimiter, header = _header(path, lines := text.split("\n"))
    column = next(header.index(name) for name in _TEXT_COLUMNS if name in header)
    texts, labels = [], []
    for line, cells in _cells(path, lines, start + 1, delimiter):
        if len(header) == 1:  # so a delimiter is part of the text
            cells = [delimiter.join(cells)]
        cells = [cell.strip() for cell in cells] + [""] * (len(header) - len(cells))
        if any(cells[len(header) :]):
            raise DataError(
                f"Line {line} of {path} has more cells than its header. Take {delimiter!r} out "
                "of its text, or save the table with every cell in quotes."
            )
        if cells[column] and [cell.lower() for cell in cells] != header:
            texts.append(cells[column])
            labels += [cells[header.index("label")]] if "label" in header else []
    if labels[1:] and TOTALS.fullmatch(texts[-1]):
        del texts[-1], labels[-1]
    if not texts:
        raise DataError(f"{path} has a header, but no rows below it. Give it some typical text.")
    return texts, labels


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names a text column, the delimiter with which it does, and its names."""
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            names = [cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)]
            if not set(names).isdisjoint(_TEXT_COLUMNS):
                is_tabbed = len(names) == 1 and path.suffix.lower() == ".tsv"
                return index, "\t" if is_tabbed else delimiter, names
    raise DataError(
        f"{path} needs a header with a column called 'sentence' or 'text', and rows below it. "
        "Class numbers go in a column called 'label'."
    )


def _cells(
    path: Path, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row after its line's number. Between tabs, a stray quote is a part of the text."""
    is_plain = delimiter == "\t" and '"' not in lines[start - 1]
    quoting: Any = csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL
    body = io.StringIO("\n".join(lines[start:]))
    reader = csv.reader(body, delimiter=delimiter, quoting=quoting, strict=True)
    try:
        for cells in reader:
            yield start + reader.line_num, [*map(_unquoted, cells)] if is_plain else cells
    except csv.Error as error:
        raise DataError(
            f"{path} is not a valid table at line {start + reader.line_num} ({error}). "
            "Check the quotes in that row and those before it."
        ) from error


def _unquoted(cell: str) -> str:
    return match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell
