"""From labels as they are written, names or numbers, to the numbers that a model gives."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from mpplanner.errors import DataError, first_few
from mpplanner.graph.model import Graph
from mpplanner.simulation.data.cells import LIKE_NUMBER, decimal_mark, folded, number
from mpplanner.simulation.data.files import Files, listed
from mpplanner.simulation.data.folders import numberings
from mpplanner.simulation.data.labels import Unusable

_IN_ORDER = "Give the model's classes in its own order, with --classes."


def class_name(cell: str) -> str:
    """Letter case tells classes apart only where they are letters."""
    return cell.strip() if len(cell.strip()) == 1 else folded(cell)


def class_counts(graph: Graph) -> list[int]:
    """How many classes each output could stand for. A single score tells two apart."""
    return [max(2, graph.tensors[name].elements) for name in graph.outputs]


def are_numbers(cells: Collection[str]) -> bool:
    """Most are, in a form that may or may not be readable. "1st" is a name."""
    alike = (cell for cell in cells if LIKE_NUMBER.fullmatch(cell) and not cell[-1].isalpha())
    return 2 * sum(1 for _ in alike) > len(cells)


def label_numbers(
    cells: Sequence[Sequence[str]],
    seen: Collection[str],
    files: Files,
    graph: Graph,
) -> np.ndarray | Unusable:
    """`cells` has a row for each sample. `seen` also has those of samples that were not drawn."""
    written = [cell.strip() for row in cells for cell in row]
    every, classes = sorted({*written, *map(str.strip, seen)} - {""}), listed(files.classes)
    if classes is None and are_numbers(written):
        decimal = files.decimal or decimal_mark([every], files.labels or files.path)
        return _numbers(cells, every, decimal, graph)
    if len(written) > len(cells):
        return Unusable("Several columns of labels must hold numbers. Name one --label-column.")
    numbers = _numbering(set(map(class_name, every)), classes, graph)
    if isinstance(numbers, Unusable):
        return numbers
    return np.array([numbers[class_name(cell)] for cell in written])


def _numbers(
    cells: Sequence[Sequence[str]], every: list[str], decimal: str, graph: Graph
) -> np.ndarray | Unusable:
    """Class numbers from 0, also where they are written from 1; or else the values as they are."""
    if other := next((cell for cell in every if number(cell, decimal) is None), None):
        return Unusable(
            f"The label {other!r} is not a number as the others are. Write it as in "
            f"-1234{decimal}5, without thousands separators."
        )
    values = np.array([[number(cell, decimal) for cell in row] for row in cells], float)
    found = np.array([number(cell, decimal) for cell in every], float)
    scores = graph.tensors[graph.outputs[0]].elements
    if values.shape[1] > 1:
        return values
    if scores == 1 or (found % 1).any():
        return values[:, 0]
    return values[:, 0].astype(np.int64) - int(found.min() >= 1 and found.max() == scores)


def _numbering(
    names: set[str], classes: Sequence[str] | None, graph: Graph
) -> dict[str, int] | Unusable:
    counts = class_counts(graph)
    if classes is not None:
        numbers = {class_name(name): index for index, name in enumerate(classes)}
        if len(numbers) != len(classes) or len(classes) not in counts:
            raise DataError(
                f"--classes has {len(numbers)} different names, but the model has {counts[0]} "
                "classes. Name each once, in the order of its outputs."
            )
        if unknown := sorted(names - set(numbers)):
            raise DataError(f"The label {unknown[0]!r} is not among --classes. Repair it, or them.")
        return numbers
    found = (numbering for count in counts for numbering in numberings(names, names, count))
    return next(found, None) or Unusable(
        f"The data has {len(names)} classes ({first_few([*map(repr, sorted(names))], 8)}), but the "
        f"model has {counts[0]}. {_IN_ORDER}"
    )
