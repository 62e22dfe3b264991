"""Checked samples, split three ways and kept on disk once they are many."""

from __future__ import annotations

import hashlib
import itertools
import random
import tempfile
import weakref
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from mpplanner._util import cautions
from mpplanner.errors import DataError
from mpplanner.graph.masks import find_masks
from mpplanner.graph.model import Graph
from mpplanner.simulation.data.binding import Batch, Origin, is_array, leaves, to_numpy
from mpplanner.simulation.data.labels import Unusable, class_labels
from mpplanner.simulation.data.order import LabelOrder
from mpplanner.simulation.data.real_labels import real_labels, stacked
from mpplanner.simulation.data.stacking import stack_inputs

Stacks = dict[str, np.ndarray]
_IN_MEMORY_BYTES = 2**24
FEWEST_SAMPLES = 8  # different ones; fewer leave at most two to measure on


class SampleStore:
    """Samples that can be read many times, in chunks of any size, in flat memory."""

    def __init__(self) -> None:
        self.labels: list[int | None] = []
        self.real_labels: list[np.ndarray | None] = []  # where the labels are no classes
        self.digests: list[bytes] = []
        self._layout: dict[str, tuple[tuple[int, ...], np.dtype]] = {}
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self.labels)

    def append(self, sample: Mapping[str, np.ndarray], label: int | None) -> None:
        self.put(len(self), sample, label)

    def put(self, row: int, sample: Mapping[str, np.ndarray], label: int | None) -> None:
        """Replace a sample, or add one after the last."""
        self._layout = {name: (array.shape, array.dtype) for name, array in sample.items()}
        content = b"".join(array.tobytes() for array in sample.values())
        self._file.seek(row * len(content))
        self._file.write(content)
        self.digests[row : row + 1] = [hashlib.sha256(content).digest()]
        self.labels[row : row + 1] = [label]
        self.real_labels[row : row + 1] = [None]

    def insert(self, row: int, sample: Mapping[str, np.ndarray], label: int | None) -> None:
        """Add a sample in the place of another, which goes to the end."""
        (moved,) = itertools.islice(self.chunks(1), row, row + 1)
        self.append({name: stack[0] for name, stack in moved.items()}, self.labels[row])
        self.put(row, {name: sample[name] for name in self._layout}, label)

    def chunks(self, size: int) -> Iterator[Stacks]:
        """Stacks of at most `size` samples, as even in length as they can be."""
        position, pieces = 0, -(-len(self) // size)
        for piece in range(pieces):
            count = (len(self) + piece) // pieces
            stacks = {n: np.empty((count, *shape), t) for n, (shape, t) in self._layout.items()}
            self._file.seek(position)
            for row in range(count):
                for stack in stacks.values():
                    self._file.readinto(stack[row : row + 1].reshape(-1).view(np.uint8).data)
            position = self._file.tell()
            yield stacks


@dataclass(frozen=True)
class Samples:
    """Half calibrates, a quarter scores and a quarter is held out.

    Scores taken on the calibration samples would flatter the narrow widths, whose rounding was
    fitted to them. With fewer than three samples, the parts have to overlap.
    """

    calibration: SampleStore
    scoring: SampleStore
    held_out: SampleStore
    unusable: Unusable | None = None  # why the labels that came with them were dropped
    is_prefix: bool = False  # of data in an unknown order, which may go on
    origin: Origin = field(default_factory=Origin)

    @property
    def stores(self) -> tuple[SampleStore, ...]:
        """Each once."""
        return tuple(dict.fromkeys((self.held_out, self.scoring, self.calibration)))

    @property
    def digest(self) -> str:
        """Of the inputs that rounding and scores are taken from."""
        parts = (self.calibration, self.scoring)
        return "".join(hashlib.sha256(b"".join(part.digests)).hexdigest() for part in parts)

    @property
    def different(self) -> int:
        return len({digest for store in self.stores for digest in store.digests})

    @property
    def is_held_out(self) -> bool:
        """False if the samples are very few, or if calibration saw copies of most held-out ones."""
        seen = set(self.calibration.digests)
        copies = sum(digest in seen for digest in self.held_out.digests)
        return self.different >= FEWEST_SAMPLES and 2 * copies <= len(self.held_out)

    def without_labels(self, unusable: Unusable) -> Samples:
        """Tells the user why."""
        cautions.warn(f"The labels are not used, so no accuracy is measured. {unusable.cause}")
        for store in self.stores:
            store.labels, store.real_labels = [None] * len(store), [None] * len(store)
        return replace(self, unusable=unusable)


def collect(batches: Iterable[tuple[str, Batch]], graph: Graph, most: int, seed: int) -> Samples:
    """Read and check up to `most` samples.

    They are the first, unless the batches are a list or come sorted by class. Then every sample
    has the same chance to be among them (reservoir sampling).
    """
    calibration, scoring, held_out = SampleStore(), SampleStore(), SampleStore()
    shuffler, order, masks = random.Random(seed), LabelOrder(), find_masks(graph)
    stores = _dealt([calibration, held_out, scoring, calibration], shuffler)
    parts = {"calibration": calibration, "scoring": scoring, "held_out": held_out}
    places: list[tuple[SampleStore, int]] = []
    count, unusable, is_prefix = 0, None, False
    for where, batch in batches:
        stacks = _stacks(graph, batch, where, masks)
        length = len(next(iter(stacks.values())))
        if not length:
            raise DataError(f"{where.capitalize()} is empty. Give it at least one sample.")
        labels = class_labels(batch.labels, length, graph, where)
        reals = real_labels(batch.labels, length, graph)
        if isinstance(labels, Unusable):
            unusable, labels = labels, [None] * length
        for row, label in enumerate(labels):
            if count < most:
                store = parts[batch.parts[row]] if batch.parts else next(stores)
                places.append((store, len(store)))
            if (place := count if count < most else shuffler.randrange(count + 1)) < most:
                store, slot = places[place]
                store.put(slot, {name: stack[row] for name, stack in stacks.items()}, label)
                store.real_labels[slot] = reals[row]
            count += 1
        order.add(labels, sum(stack.nbytes for stack in stacks.values()))
        if count >= most and batch.order != "listed":
            is_prefix = batch.order == "unknown" and not order.needs_more()
            if is_prefix or batch.order == "shuffled":
                break
    samples = Samples(
        calibration, scoring or calibration, held_out or calibration, is_prefix=is_prefix
    )
    is_real = stacked([x for store in samples.stores for x in store.real_labels]) is not None
    if unusable is not None and not is_real:
        return samples.without_labels(unusable)
    for store in samples.stores:
        if unusable is None:
            store.real_labels = [None] * len(store)
        else:
            store.labels = [None] * len(store)
    return samples


def _stacks(graph: Graph, batch: Batch, where: str, masks: Container[str]) -> Stacks:
    given = {k: to_numpy(v) if is_array(v) else v for k, v in leaves(batch.arguments).items()}
    stacks = stack_inputs(graph, given, where)
    return {name: _checked(graph, name, x, where, name in masks) for name, x in stacks.items()}


def _dealt(block: list[SampleStore], shuffler: random.Random) -> Iterator[SampleStore]:
    """Shuffled within each four, so that data in a repeating order is still split fairly."""
    while True:
        yield from block
        shuffler.shuffle(block)


def _checked(graph: Graph, name: str, stack: np.ndarray, where: str, is_mask: bool) -> np.ndarray:
    dtype = graph.tensors[name].dtype
    if stack.dtype.kind not in "biuf":
        raise DataError(f"Input {name!r} of {where} holds {stack.dtype}, not real numbers.")
    with np.errstate(over="ignore", invalid="ignore"):
        cast = stack.astype("float32" if "float" in dtype else dtype, copy=False)
    if cast.dtype.kind == "f":
        wrong, fault = np.isnan(cast) if is_mask else ~np.isfinite(cast), "NaN or infinity"
    else:
        wrong, fault = cast != stack, f"a value that is not {dtype}"
    if wrong.any():
        sample = int(np.argwhere(wrong)[0][0])
        raise DataError(
            f"Input {name!r} of {where} holds {fault}, in sample {sample}. "
            "Remove or repair that sample."
        )
    return cast
