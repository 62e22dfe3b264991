"""Samples in files that need reading: tables of numbers, sounds, or whatever a function reads."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal

from mpplanner._util.units import is_count
from mpplanner.errors import ArgumentError, DataError
from mpplanner.simulation.data.folders import PICTURES, Folder
from mpplanner.simulation.data.preprocessing import Normalization
from mpplanner.simulation.data.table_layout import read_layout

TABLES, SOUNDS = (".csv", ".tsv"), (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")
PLAIN_TABLES = (".txt", ".dat", ".log")  # in a folder, more often notes about the data
FileKind = Literal["tables", "sounds", "files"]

_NOT_FOR: dict[FileKind, tuple[str, ...]] = {
    "tables": ("rate",),
    "sounds": ("columns",),
    "files": ("columns", "rate", "hop"),
}


@dataclass(frozen=True)
class Files:
    """A file or a folder, to pass as a call's data. docs/data.md describes how each is read.

    hop: rows or audio samples from one window's start to the next; by default, a window's length.
    columns: of a table, by name or by number from 1, in the order that the model takes them.
    label_column: of a table or of `labels`; several for a model that gives several values.
    labels: a table of file names and their labels, in place of class folders.
    classes: the names of the model's classes, in its order; by default, alphabetical.
    decimal: a table's decimal mark, where its values leave that open.
    rate: the model's sample rate, in Hz.
    preprocess: takes a file's path, and returns one or more samples, or None to pass it over.
    scale, mean, std: values go in as (x * scale - mean) / std, in all or for each column.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    hop: int | None = None
    columns: str | Sequence[str | int] | None = None
    label_column: str | int | Sequence[str | int] | None = None
    labels: str | os.PathLike[str] | None = None
    classes: str | Sequence[str] | None = None
    decimal: str | None = None
    rate: int | None = None
    preprocess: Callable[[Path], Any] | None = None
    scale: float = 1.0
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0

    def __post_init__(self) -> None:
        for name in ("hop", "rate"):
            if (value := getattr(self, name)) is not None and not is_count(value):
                raise ArgumentError(f"{name} must be a positive integer, not {value!r}.")
        if self.decimal not in (None, ".", ","):
            raise ArgumentError(f"decimal is '.' or ',', not {self.decimal!r}.")
        if self.preprocess is not None and not callable(self.preprocess):
            raise ArgumentError("preprocess must be a function that takes a file's path.")
        _ = self.normalization  # a wrong one fails now
        for path in filter(None, (self.path, self.labels)):
            if not os.path.exists(os.path.expanduser(path)):
                raise DataError(f"The data {path} does not exist. Check the path.")

    @property
    def normalization(self) -> Normalization:
        return Normalization.of(self.scale, self.mean, self.std)


def listed(names: str | int | Sequence[str | int] | None) -> list[str] | None:
    """Names from a list, or from text with commas between them."""
    if names is None:
        return None
    items = str(names).split(",") if isinstance(names, str | int) else names
    return [str(item).strip() for item in items]


def find(files: Files) -> tuple[FileKind, Folder]:
    """The files to read. A single one stands as its folder's only file."""
    path = Path(os.path.expanduser(files.path))
    every = Folder.of_all(path) if path.is_dir() else Folder(path.parent, (path,), ())
    if files.labels is not None:
        labels = Path(os.path.expanduser(files.labels))
        every = every.where(lambda file: file.name != labels.name or not file.samefile(labels))
    kind, suffixes = _kind(every, files.preprocess is not None)
    alike = _plain_tables_beside(every, files.decimal) if suffixes == TABLES else set()
    if not (found := every.of_kind(lambda x: x.suffix.lower() in suffixes or x in alike)).files:
        raise DataError(
            f"{path} holds no tables or sounds ({', '.join(TABLES + SOUNDS)}). Check the path, or "
            "give --preprocess a function that reads such files."
        )
    unsuited = [name for name in _NOT_FOR[kind] if getattr(files, name) is not None]
    if kind != "tables" and files.label_column is not None and files.labels is None:
        unsuited.append("label-column")
    if unsuited:
        read = "files that --preprocess reads" if kind == "files" else kind
        raise DataError(f"--{unsuited[0]} does not apply to {read}. Leave it out.")
    return kind, found


def _kind(folder: Folder, is_preprocessed: bool) -> tuple[FileKind, Sequence[str]]:
    suffixes = [file.suffix.lower() for file in folder.files]
    if not is_preprocessed:
        if set(suffixes) & set(SOUNDS):
            return "sounds", SOUNDS
        return "tables", TABLES if set(suffixes) & set(TABLES) else PLAIN_TABLES
    # Annotations may lie beside each picture or sound.
    known = next((group for group in (SOUNDS, PICTURES) if set(group) & set(suffixes)), ())
    commonest = Counter(sorted(suffixes)).most_common(1)
    is_known = commonest and 2 * sum(x in known for x in suffixes) >= commonest[0][1]
    return "files", known if is_known else [suffix for suffix, _ in commonest]


def _plain_tables_beside(folder: Folder, decimal: str | None) -> set[Path]:
    """Those that have as many columns as the first table, and so are no notes."""

    def width(path: Path) -> int:
        try:
            return len(read_layout(path, decimal).kinds)
        except DataError:
            return 0

    plain = [file for file in folder.files if file.suffix.lower() in PLAIN_TABLES]
    wanted = plain and width(min(x for x in folder.files if x.suffix.lower() in TABLES))
    return {file for file in plain if wanted and width(file) == wanted}
