"""Checked samples, split three ways and kept on disk once they are many."""

from __future__ import annotations

import hashlib
import random
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from mpplanner.data.binding import Batch, is_array, leaves, to_numpy
from mpplanner.data.labels import class_labels
from mpplanner.data.stacking import stack_inputs
from mpplanner.errors import DataError
from mpplanner.graph.masks import find_masks
from mpplanner.graph.model import Graph

Stacks = dict[str, np.ndarray]
_IN_MEMORY_BYTES = 2**24


class SampleStore:
    """Samples that can be read many times, in chunks of any size, in flat memory."""

    def __init__(self) -> None:
        self.labels: list[int | None] = []
        self.hash = hashlib.sha256()
        self._layout: dict[str, tuple[tuple[int, ...], np.dtype]] = {}
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self.labels)

    def append(self, sample: Mapping[str, np.ndarray], label: int | None) -> None:
        self._layout = {name: (array.shape, array.dtype) for name, array in sample.items()}
        for array in sample.values():
            content = array.tobytes()
            self._file.write(content)
            self.hash.update(content)
        self.labels.append(label)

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

    @property
    def digest(self) -> str:
        """Of the inputs that rounding and scores are taken from."""
        return self.calibration.hash.hexdigest() + self.scoring.hash.hexdigest()

    @property
    def is_held_out(self) -> bool:
        return self.held_out is not self.calibration


def collect(batches: Iterable[tuple[str, Batch]], graph: Graph, most: int, seed: int) -> Samples:
    """Read and check up to `most` samples."""
    calibration, scoring, held_out = SampleStore(), SampleStore(), SampleStore()
    stores = _dealt([calibration, held_out, scoring, calibration], random.Random(seed))
    masks, count = find_masks(graph), 0
    for where, batch in batches:
        given = {k: to_numpy(v) if is_array(v) else v for k, v in leaves(batch.arguments).items()}
        stacks = stack_inputs(graph, given, where)
        stacks = {
            name: _checked(graph, name, x, where, name in masks) for name, x in stacks.items()
        }
        length = len(next(iter(stacks.values())))
        if not length:
            raise DataError(f"{where.capitalize()} is empty. Give it at least one sample.")
        labels = class_labels(batch.labels, length, graph, where)
        for row in range(min(length, most - count)):
            next(stores).append({name: stack[row] for name, stack in stacks.items()}, labels[row])
        count += length
        if count >= most:
            break
    return Samples(calibration, scoring or calibration, held_out or calibration)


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
