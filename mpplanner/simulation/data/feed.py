"""The forms that `data_gen` takes, as one stream of batches."""

from __future__ import annotations

import copy
import itertools
import numbers
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpplanner.errors import DataError
from mpplanner.simulation.data.binding import Batch, Order, Origin, Signature, bind, is_array
from mpplanner.simulation.data.files import Files
from mpplanner.simulation.synthetic.settings import SYNTHETIC, Synthetic

_PIECE_ELEMENTS = 2**23


@dataclass(frozen=True)
class Shuffled:
    """Batches in a random order, so that the first stand for all."""

    batches: Iterator[Any]

    def __iter__(self) -> Iterator[Any]:
        return self.batches


class Feed:
    """Reads `data_gen` once. Looking at the first batch does not use it up."""

    def __init__(self, data_gen: Any, most_samples: int | None = None) -> None:
        if isinstance(data_gen, str) and data_gen == SYNTHETIC:
            data_gen = Synthetic()
        # Data that becomes samples only once the model has been read, which then sets `make`.
        self.recipe = data_gen if isinstance(data_gen, Files | Synthetic) else None
        self.make: Callable[[int | None], list[Batch]] | None = None
        self._made: list[Batch] = []
        if data_gen is not None and self.recipe is None and not callable(data_gen):
            _check_kind(data_gen)  # now, since a model that carries its shapes never reads it
        self._data_gen, self._most_samples = data_gen, most_samples
        self._rest: Iterator[tuple[str, Any]] | None = None
        self._first: list[tuple[str, Any]] = []
        self._order: Order = "listed"
        self.check: Callable[[Batch], None] = lambda batch: None  # of the first of `batches`

    def first_batch(self, signature: Signature) -> Batch | None:
        if self._data_gen is None:
            return None
        if self.recipe is not None:
            if not self._made and self.make is not None:
                self._made = self.make(self._most_samples)
            return next(iter(self._made), None)
        self._start(signature)
        where, batch = self._first[0]
        return bind(batch, signature, where.capitalize())

    def batches(self, signature: Signature) -> Iterator[tuple[str, Batch]]:
        """Each batch, after the words that name it in an error."""
        if self._data_gen is None:
            raise DataError("Calibration needs data. Pass some typical inputs as data_gen.")
        if self.recipe is not None:
            assert self.make is not None
            self.first_batch(signature)
            yield from (("the samples", batch) for batch in self._made)
            return
        for index, (where, batch) in enumerate(
            itertools.chain(self._first, self._start(signature))
        ):
            bound = bind(batch, signature, where.capitalize())
            if not index:
                self.check(bound)
            yield where, replace(bound, order=self._order)

    @property
    def origin(self) -> Origin:
        """Known once a batch has been read."""
        return self._made[0].origin if self._made else Origin()

    def unthinned(self) -> Feed:
        """The same data with no rows left out, for a model to which their order matters."""
        if isinstance(self._data_gen, Iterator) or self.recipe is not None:
            return self
        feed = copy.copy(self)
        feed._most_samples, feed._rest, feed._first = None, None, []
        return feed

    def _start(self, signature: Signature) -> Iterator[tuple[str, Any]]:
        if self._rest is None:
            self._rest = self._open(signature)
            self._first.extend(itertools.islice(self._rest, 1))
        if not self._first:
            raise DataError(
                "The data is empty: there is no batch 0. If it is a generator, an earlier call may "
                "have used it up; pass a list, or a function that returns a new generator."
            )
        return self._rest

    def _open(self, signature: Signature) -> Iterator[tuple[str, Any]]:
        data = self._data_gen() if callable(self._data_gen) else self._data_gen
        _check_kind(data)
        if is_array(data):
            return ((w, piece[0]) for w, piece in _pieces({0: data}, self._most_samples))
        if isinstance(data, Mapping):
            return _pieces(data, self._most_samples)
        if (columns := _columns(data, signature)) is not None:
            pieces = _pieces(dict(enumerate(columns)), self._most_samples)
            return ((where, tuple(piece.values())) for where, piece in pieces)
        self._order, batches = _ordered(data, self._most_samples)
        return ((f"batch {index}", batch) for index, batch in enumerate(batches))


def _ordered(data: Any, most_samples: int | None) -> tuple[Order, Any]:
    """A DataLoader that goes through its data set in order gives an even spread of it instead."""
    if isinstance(data, list | tuple | Shuffled):
        return "shuffled" if isinstance(data, Shuffled) else "listed", data
    torch_data = sys.modules.get("torch.utils.data")
    if torch_data is None or type(data) is not torch_data.DataLoader or not data.batch_size:
        return "unknown", data
    if type(data.sampler) is not torch_data.SequentialSampler:
        return "shuffled" if type(data.sampler) is torch_data.RandomSampler else "unknown", data
    if not most_samples or len(data.sampler) <= most_samples:
        return "listed", data
    kept = ("batch_size", "collate_fn", "num_workers", "worker_init_fn", "multiprocessing_context")
    rows = _spread(len(data.sampler), most_samples)
    settings = {name: getattr(data, name) for name in kept}
    return "listed", torch_data.DataLoader(data.dataset, sampler=rows, **settings)


def _spread(count: int, wanted: int) -> list[int]:
    return [round(row) for row in np.linspace(0, count - 1, wanted)]


def _check_kind(data: Any) -> None:
    is_listed = is_array(data) or isinstance(data, Iterable)
    is_target = hasattr(data, "operator_sets")
    if isinstance(data, str | bytes | os.PathLike) or is_target or not is_listed:
        raise DataError(
            f"data_gen gives a {type(data).__name__}. Pass an array or tensor of samples, an "
            "iterable of batches, a function that returns one, mpplanner.Files(path), or "
            "'synthetic'. A target goes in tpc=, and a budget in target_ru=."
        )


def _columns(data: Any, signature: Signature) -> list[Any] | None:
    """The arrays of `(x, y)` and the like: a sequence whose items cannot each be a batch."""
    if not isinstance(data, list | tuple) or len(data) < 2 or not is_array(data[0]):
        return None
    items = [np.array(item) if _is_numbers(item) else item for item in data]
    if not all(map(is_array, items)) or len(items) > max(1, len(signature.required)) + 1:
        return None
    first, last = (tuple(item.shape) for item in (items[0], items[-1]))
    # A list is more often one of batches, of which one has the wrong shape.
    is_paired = isinstance(data, tuple) and first[:1] == last[:1] and first != last
    return items if len(signature.required) > 1 or len(first) != len(last) or is_paired else None


def _is_numbers(item: Any) -> bool:
    return isinstance(item, list | tuple) and all(isinstance(x, numbers.Real) for x in item)


def _pieces(named: Mapping[Any, Any], most_samples: int | None) -> Iterator[tuple[str, Any]]:
    """Large arrays in small batches, thinned evenly if they have more samples than are wanted."""
    arrays = {key: value for key, value in named.items() if is_array(value) and value.ndim}
    lengths = {len(array) for array in arrays.values()}
    count = lengths.pop() if len(lengths) == 1 else 0
    elements = sum(int(np.prod(array.shape)) for array in arrays.values())
    wanted = min(count, most_samples or count)
    if wanted == count and (count <= 2 or elements <= _PIECE_ELEMENTS):
        yield "batch 0", dict(named)
        return
    chosen = _spread(count, wanted)
    step = max(2, _PIECE_ELEMENTS * count // max(1, elements))
    for index, start in enumerate(range(0, wanted, step)):
        rows = chosen[start : start + step]
        piece = dict(named) | {key: array[rows] for key, array in arrays.items()}
        yield f"batch {index} (rows {rows[0]} to {rows[-1]})", piece
