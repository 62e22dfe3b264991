"""The label of each file in a folder: from a table that lists them, or from class folders."""

from __future__ import annotations

import csv
import io
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mpplanner._util import cautions
from mpplanner.errors import DataError
from mpplanner.graph.model import Graph
from mpplanner.simulation.data.cells import LABEL_NAMES, folded
from mpplanner.simulation.data.decoding import OR_WINDOWS_1252, read_text
from mpplanner.simulation.data.files import Files, listed
from mpplanner.simulation.data.folders import Folder
from mpplanner.simulation.data.label_cells import class_counts, class_name, label_numbers
from mpplanner.simulation.data.labels import Unusable

_SEPARATORS = "\t;|, "
Line = tuple[int, list[str]]
FileLabels = dict[Path, tuple[str, ...]]


def labelled_files(files: Files, folder: Folder) -> tuple[Folder, FileLabels | None]:
    """With a table of labels, the files that it lists, and what it says of each."""
    if files.labels is None:
        return folder, None
    path = Path(os.path.expanduser(files.labels))
    found = _read_labels(path, folder.path, folder.files, listed(files.label_column))
    return folder.where(found.__contains__), found


def labels_of(
    paths: Sequence[Path],
    folder: Folder,
    cells: FileLabels | None,
    files: Files,
    graph: Graph,
) -> np.ndarray | Unusable | None:
    """From a table of labels, or else from the folders that the files lie in."""
    if cells is None and files.classes is not None:
        known = stated_classes(files)
        cells = {x: (class_by_place(x, folder, known),) for x in folder.files}
        if not any(class_name(name) in known for (name,) in cells.values()):
            raise DataError(
                f"No file or folder of {files.path} is named after one of --classes. If a table's "
                "column holds the labels, name it with --label-column."
            )
        if lost := folder.lost_class(lambda name: class_name(name) in known):
            return lost
    if cells is not None:
        seen = {cell for row in cells.values() for cell in row}
        return label_numbers([cells[path] for path in paths], seen, files, graph)
    found = [folder.labellings(count) for count in class_counts(graph)]
    ways = next((x for x in found if isinstance(x, list) and x), None)
    if ways is None:
        return found[0] if isinstance(found[0], Unusable) else None
    numbers, *others = ways
    if any(len(set(zip(numbers, x, strict=True))) > len(set(numbers)) for x in others):
        return Unusable(
            f"Both the outer and the inner folders of {folder.path} could be the classes. "
            "Name them with --classes."
        )
    by_path = dict(zip(folder.files, numbers, strict=True))
    return np.array([by_path[path] for path in paths])


def stated_classes(files: Files) -> set[str]:
    return set(map(class_name, listed(files.classes) or ()))


def class_by_place(path: Path, folder: Folder, known: set[str]) -> str:
    """The innermost folder that is named after a class, or else the file's own."""
    places = path.relative_to(folder.path).parts[-2::-1] or (path.stem,)
    return next((name for name in places if class_name(name) in known), places[0])


def _read_labels(
    path: Path, folder: Path, files: Sequence[Path], columns: Sequence[str] | None
) -> dict[Path, tuple[str, ...]]:
    """The label cells of each file that has a row. Files are named by their paths' last parts."""
    named = _by_name(folder, files)
    text = read_text(path, OR_WINDOWS_1252)
    tried = [_lines(text, separator) for separator in _SEPARATORS if separator in text]
    lines = max(tried, key=lambda lines: _naming(lines, named)[1], default=[])
    column, count = _naming(lines, named)
    if not count:
        raise DataError(
            f"{path} names no file of {folder}. Give it a row for each file, with the file's name "
            "and its label. Check its quotes, and that its paths have no other folders."
        )
    suffixes = tuple({_key(x.suffix) for x in files} - {""})

    def is_file(key: str) -> bool:
        return key in named or (" " not in key and key.endswith(suffixes))

    start = next(i for i, (_, x) in enumerate(lines) if is_file(_key(_cell(x, column))))
    above, body = [cells for _, cells in lines[:start]], lines[start:]
    header, wanted = _label_columns(path, above, body, column, columns)
    width = len(header or body[0][1])
    labels: dict[Path, tuple[str, ...]] = {}
    for number, cells in (line for line in body if line[1] != header):
        found, label = named.get(_key(_cell(cells, column)), []), [_cell(cells, x) for x in wanted]
        fault = None
        if len(found) != 1:
            fault = f"names {_cell(cells, column)!r}, which fits {len(found)} files of {folder}"
        elif "" in label:
            fault = "has no label"
        elif any(cells[width:]):
            fault = "has more cells than the first row"
        elif labels.setdefault(found[0], tuple(label)) != tuple(label):
            fault = f"gives {found[0].name} a second label"
        if fault:
            raise DataError(f"Line {number} of {path} {fault}. Repair the row, or remove it.")
    if others := [file for file in files if file not in labels]:
        cautions.warn(
            f"{len(others):,} file(s) have no row in {path} and are left out, such as {others[0]}."
        )
    return labels


def _by_name(folder: Path, files: Sequence[Path]) -> dict[str, list[Path]]:
    named = defaultdict(list)
    for file in files:
        parts = file.absolute().parts
        tails = ["/".join(parts[start:]) for start in range(len(parts))]
        names = {
            *tails,
            *(tail.removesuffix(file.suffix) for tail in tails),
            file.absolute().as_posix(),
        }
        for key in set(map(_key, names)):
            named[key].append(file)
    return dict(named)


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./").casefold()


def _lines(text: str, separator: str) -> list[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        lines = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error:
        return []
    return [line for line in lines if any(line[1])]


def _naming(lines: list[Line], named: dict[str, list[Path]]) -> tuple[int, int]:
    """The column that names the files, and how many. Numbers of rows or of classes may equal
    files' stems, so whole names count first, and a column that only numbers the rows last."""
    found = {(i, x) for _, row in lines if row[1:] for i, x in enumerate(row) if _key(x) in named}
    counts = Counter(column for column, _ in sorted(found))
    whole = {i for i, x in found if _key(x).endswith(_key(named[_key(x)][0].name))}

    def merit(column: int) -> tuple[bool, int, bool]:
        is_index = folded(_cell(lines[0][1], column)) in ("", "#", "id", "index")
        return column in whole, counts[column], not is_index

    column = max(counts, key=merit, default=0)
    return column, counts[column]


def _label_columns(
    path: Path, above: list[list[str]], body: list[Line], naming: int, given: Sequence[str] | None
) -> tuple[list[str] | None, list[int]]:
    """The header, if there is one, and the numbers of the columns that hold the labels."""
    for names in [given] if given else [[name] for name in LABEL_NAMES]:
        for row in reversed(above):
            if set(map(folded, names)) <= set(cells := [*map(folded, row)]):
                return row, [cells.index(folded(name)) for name in names]
    if given and all(name.isdecimal() and 0 < int(name) <= len(body[0][1]) for name in given):
        return None, [int(name) - 1 for name in given]
    others = {i for _, cells in body for i, cell in enumerate(cells) if cell and i != naming}
    if given or len(others) != 1:
        raise DataError(
            f"{path} has no column called {', '.join(given or LABEL_NAMES[:1])}. Name the one "
            "with the labels, or give its number, with --label-column."
        )
    return None, list(others)


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""
