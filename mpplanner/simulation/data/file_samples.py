"""Reading `Files` for a model: a draw of its samples, with their labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mpplanner._util import cautions
from mpplanner.errors import DataError
from mpplanner.graph.model import Graph
from mpplanner.simulation.data import user_files
from mpplanner.simulation.data.binding import Batch, Origin, Signature
from mpplanner.simulation.data.drawing import Drawn, Reservoir, drawn_streams
from mpplanner.simulation.data.file_labels import (
    class_by_place,
    labelled_files,
    labels_of,
    stated_classes,
)
from mpplanner.simulation.data.files import Files, find
from mpplanner.simulation.data.label_cells import are_numbers, label_numbers
from mpplanner.simulation.data.labels import Unusable
from mpplanner.simulation.data.recordings import Recording, open_sounds, open_tables
from mpplanner.simulation.data.windows import Rows, cut

_MOST_NAMES = 2**14  # of classes; labels that are measurements differ in every row
_FILES_KEPT_WHOLE = 8
Offer = tuple[int, Callable[[int], Drawn]]  # so many samples, each made only if it is wanted


@dataclass(frozen=True)
class _Cells:
    """A window's labels: the class that most of its rows have, or the values at its end."""

    commonest: tuple[str, ...]
    last: tuple[str, ...]


class FileSamples:
    """Of more than `most` files, a random `most` are read."""

    def __init__(self, files: Files, signature: Signature, graph: Graph, most: int) -> None:
        self._files, self._signature, self._graph = files, signature, graph
        self._kind, folder = find(files)
        self._folder, self._file_labels = labelled_files(files, folder)
        self._paths, self._most = self._folder.files[:most], most
        self._classes = stated_classes(files)
        self._seen: set[str] = set()
        self._how = ""

    def batches(self, splits: bool = True) -> list[Batch]:
        """One with all the samples or, for a model with state, one for each stream. A search
        `splits` them into parts, at the cost of those that lie across a border."""
        offers = self._users_offers() if self._kind == "files" else self._window_offers()
        if self._graph.states:
            return self._streams(offers)
        reservoir = Reservoir(self._most)
        for count, make in offers:
            reservoir.offer(count, make)
        parts, drawn = zip(*reservoir.parted(), strict=True) if splits else ((), reservoir.whole())
        labels = self._own_labels(drawn)
        if labels is None or self._file_labels is not None:
            paths = [self._paths[x.file] for x in drawn]
            labels = labels_of(paths, self._folder, self._file_labels, self._files, self._graph)
        amount = f"{len(drawn):,} of {reservoir.offered:,} samples"
        origin = self._origin(amount, drawn, labels)
        return [Batch(_stacked(drawn), labels, "listed", parts, origin)]

    def _streams(self, offers: Iterable[Offer]) -> list[Batch]:
        """A whole file's label says nothing of its single steps, and is left out."""
        steps = (make(index) for count, make in offers for index in range(count))
        streams = drawn_streams(steps, self._most)
        drawn = [step for stream in streams for step in stream]
        labels = self._own_labels(drawn)
        amount = f"{len(streams):,} stream(s) of {len(drawn):,} steps in all"
        origin = self._origin(amount, drawn, labels)
        ends = np.cumsum([len(stream) for stream in streams])[:-1]
        parted = (
            np.split(labels, ends) if isinstance(labels, np.ndarray) else [labels] * len(streams)
        )
        return [
            Batch({n: x[None] for n, x in _stacked(stream).items()}, own, "listed", origin=origin)
            for stream, own in zip(streams, parted, strict=True)
        ]

    def _origin(self, amount: str, drawn: Sequence[Drawn], labels: object) -> Origin:
        path = Path(self._files.path).expanduser().absolute()
        place = f"{len(self._paths):,} file(s) in {path.name}" if path.is_dir() else path.name
        classes = {}
        if isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind == "i":
            pairs = zip(labels.tolist(), map(self._written_label, drawn), strict=True)
            classes = {number: name for number, name in pairs if name}
        return Origin(f"{amount} from {place}, {self._how}", classes=classes)

    def _written_label(self, sample: Drawn) -> str | None:
        """None for a label that the user's function made."""
        path = self._paths[sample.file]
        if self._file_labels is not None:
            return self._file_labels[path][0]
        if isinstance(sample.label, _Cells):
            return sample.label.commonest[0]
        return class_by_place(path, self._folder, self._classes) if sample.label is None else None

    def _users_offers(self) -> Iterator[Offer]:
        self._how = f"made by {getattr(self._files.preprocess, '__name__', 'your function')}."
        total = 0
        for file, path in enumerate(self._paths):
            count = 0
            for stacks, labels in user_files.stacks(
                self._files, path, self._signature, self._graph
            ):
                length = len(next(iter(stacks.values())))
                # How far its samples overlap is the function's secret.
                reach = 2**62 if len(self._paths) >= _FILES_KEPT_WHOLE else 1 + min(8, length // 8)
                reach = 1 if self._graph.states else reach
                yield length, partial(_users_sample, file, count, reach, stacks, labels)
                count += length
            total += count
        if not total:
            raise DataError(f"--preprocess gave no sample for {self._files.path}. Return an array.")

    def _window_offers(self) -> Iterator[Offer]:
        opened = open_sounds if self._kind == "sounds" else open_tables
        lengths = dict.fromkeys(self._paths, 0)
        for file, recording in enumerate(opened(self._files, self._paths, self._graph)):
            length = recording.window.rows
            hop = self._files.hop or length
            for first, rows, starts in cut(self._noted(recording.blocks), length, hop):
                yield len(starts), partial(_window, file, recording, first, rows, starts)
                lengths[self._paths[file]] = first + len(rows)
            self._how = recording.described(hop)
        self._check_lengths(lengths, length)

    def _check_lengths(self, lengths: Mapping[Path, int], window: int) -> None:
        """Files that are too short give no sample, and must not take a whole class with them."""

        def group(path: Path) -> str:
            if self._file_labels is not None and not are_numbers(self._file_labels[path]):
                return f"The class {self._file_labels[path][0]!r}"
            is_class = self._files.classes is not None and path.parent == self._folder.path
            return str(path if is_class else path.parent)

        longest: Counter[str] = Counter()
        for path, rows in lengths.items():
            longest[group(path)] = max(longest[group(path)], rows)
        place, most = longest.most_common()[-1]
        if most < window:
            raise DataError(
                f"{place if len(longest) > 1 else self._files.path} has at most {most:,} rows in a "
                f"file, but the model takes {window:,} at once. Give a longer recording, or other "
                "--columns."
            )
        if short := [path for path, rows in lengths.items() if rows < window]:
            cautions.warn(
                f"{len(short):,} file(s) have fewer than the {window:,} rows that the model takes, "
                f"and are left out, such as {min(short)}."
            )

    def _noted(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        for block in blocks:
            if block.labels is not None and len(self._seen) < _MOST_NAMES:
                self._seen.update(block.labels.ravel().tolist())
            yield block

    def _own_labels(self, drawn: Sequence[Drawn]) -> np.ndarray | Unusable | None:
        """From a table's column, or from the user's function."""
        given = [x.label for x in drawn]
        if any(label is None for label in given):
            return None
        if not isinstance(given[0], _Cells):
            return np.stack(given)
        cells = [x.last for x in given]
        is_class = self._graph.tensors[self._graph.outputs[0]].elements > len(cells[0])
        if is_class or self._files.classes or not are_numbers([row[0] for row in cells]):
            cells = [x.commonest for x in given]
        for sample in (x for x, row in zip(drawn, cells, strict=True) if "" in row):
            return Unusable(
                f"{self._paths[sample.file]} has no label in the window that ends at its row "
                f"{sample.stop:,} of values. Fill it in, or remove those rows."
            )
        return label_numbers(cells, self._seen, self._files, self._graph)


def _stacked(drawn: Sequence[Drawn]) -> dict[str, np.ndarray]:
    return {name: np.stack([x.inputs[name] for x in drawn]) for name in drawn[0].inputs}


def _window(
    file: int, recording: Recording, first: int, rows: Rows, starts: np.ndarray, index: int
) -> Drawn:
    start, length = int(starts[index]), recording.window.rows
    window, label = rows[start : start + length], None
    if window.labels is not None:
        cells = [tuple(cell.strip() for cell in row) for row in window.labels.tolist()]
        label = _Cells(Counter(cells).most_common(1)[0][0], cells[-1])
    inputs = {recording.input: recording.window(window.values), **recording.others}
    return Drawn(file, first + start, first + start + length, inputs, label)


def _users_sample(
    file: int,
    first: int,
    reach: int,
    stacks: dict[str, np.ndarray],
    labels: np.ndarray | None,
    index: int,
) -> Drawn:
    inputs = {name: stack[index].copy() for name, stack in stacks.items()}
    label = None if labels is None else labels[index].copy()
    return Drawn(file, first + index, first + index + reach, inputs, label)
