"""The forms that `data_gen` takes, as one stream of batches."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from mpplanner.data.binding import Batch, Signature, bind, is_array
from mpplanner.errors import DataError

_PIECE_ELEMENTS = 2**23


class Feed:
    """Reads `data_gen` once. Looking at the first batch does not use it up."""

    def __init__(self, data_gen: Any, most_samples: int | None = None) -> None:
        self._data_gen, self._most_samples = data_gen, most_samples
        self._rest: Iterator[tuple[str, Any]] | None = None
        self._first: list[tuple[str, Any]] = []

    def first_batch(self, signature: Signature) -> Batch | None:
        if self._data_gen is None:
            return None
        self._start()
        where, batch = self._first[0]
        return bind(batch, signature, where.capitalize())

    def batches(self, signature: Signature) -> Iterator[tuple[str, Batch]]:
        """Each batch, after the words that name it in an error."""
        if self._data_gen is None:
            raise DataError("Calibration needs data. Pass some typical inputs as data_gen.")
        for where, batch in itertools.chain(self._first, self._start()):
            yield where, bind(batch, signature, where.capitalize())

    def _start(self) -> Iterator[tuple[str, Any]]:
        if self._rest is None:
            self._rest = self._open()
            self._first.extend(itertools.islice(self._rest, 1))
        if not self._first:
            raise DataError(
                "The data is empty: there is no batch 0. If it is a generator, an earlier call may "
                "have used it up; pass a list, or a function that returns a new generator."
            )
        return self._rest

    def _open(self) -> Iterator[tuple[str, Any]]:
        data = self._data_gen() if callable(self._data_gen) else self._data_gen
        if is_array(data) or isinstance(data, Mapping):
            return _pieces(data, self._most_samples)
        if isinstance(data, str | os.PathLike) or not isinstance(data, Iterable):
            raise DataError(
                f"data_gen gives a {type(data).__name__}. Pass an array or tensor of samples, an "
                "iterable of batches, or a function that returns one."
            )
        return ((f"batch {index}", batch) for index, batch in enumerate(data))


def _pieces(data: Any, most_samples: int | None) -> Iterator[tuple[str, Any]]:
    """A large array in small batches, thinned evenly if it has more samples than are wanted."""
    named = dict(data) if isinstance(data, Mapping) else {"": data}
    arrays = {key: value for key, value in named.items() if is_array(value) and value.ndim}
    lengths = {len(array) for array in arrays.values()}
    count = lengths.pop() if len(lengths) == 1 else 0
    elements = sum(int(np.prod(array.shape)) for array in arrays.values())
    wanted = min(count, most_samples or count)
    if wanted == count and (count <= 2 or elements <= _PIECE_ELEMENTS):
        yield "batch 0", named if isinstance(data, Mapping) else data
        return
    chosen = np.linspace(0, count - 1, wanted).round().astype(int)
    step = max(2, _PIECE_ELEMENTS * count // max(1, elements))
    for index, start in enumerate(range(0, wanted, step)):
        rows = chosen[start : start + step].tolist()
        piece = named | {key: array[rows] for key, array in arrays.items()}
        where = f"batch {index} (rows {rows[0]} to {rows[-1]})"
        yield where, piece if isinstance(data, Mapping) else piece[""]
