"""A fair draw from any number of samples, and its split into parts that share no row."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from mpplanner.simulation.data.binding import Part

# Steps for each sample that a search may use: in one stream, and in all of them.
LONGEST_STREAM, MOST_STEPS = 4, 16
_SHARES = dict(zip(get_args(Part), (2, 1, 1), strict=True))
_WINDOWS_PER_LOST = 4


@dataclass(frozen=True)
class Drawn:
    """A sample that was made from the rows `start` to `stop` of one file."""

    file: int
    start: int
    stop: int
    inputs: Any
    label: Any = None

    def overlaps(self, later: Drawn) -> bool:
        return self.file == later.file and later.start < self.stop


class Reservoir:
    """Keeps `most` of the samples that it is offered, each with the same chance."""

    def __init__(self, most: int) -> None:
        self.offered = 0
        self._most, self._random = most, np.random.default_rng(0)
        self._kept: list[tuple[float, int, Drawn]] = []

    def offer(self, count: int, make: Callable[[int], Drawn]) -> None:
        """`make` is called only for those of the `count` samples that are kept."""
        keys = self._random.random(count)
        for index in np.argsort(-keys)[: self._most].tolist():
            is_full = len(self._kept) == self._most
            if is_full and keys[index] <= self._kept[0][0]:
                break
            entry = (float(keys[index]), self.offered + index, make(index))
            (heapq.heapreplace if is_full else heapq.heappush)(self._kept, entry)
        self.offered += count

    def whole(self) -> tuple[Drawn, ...]:
        """In a random order."""
        return tuple(entry[2] for entry in sorted(self._kept, key=lambda entry: entry[:2]))

    def parted(self) -> list[tuple[Part, Drawn]]:
        """In a random order."""
        in_order = sorted(self._kept, key=lambda entry: entry[1])
        parts = _parts([drawn for _, _, drawn in in_order])
        pairs = sorted(zip(in_order, parts, strict=True), key=lambda pair: pair[0][:2])
        return [(part, entry[2]) for entry, part in pairs if part is not None]


def drawn_streams(steps: Iterable[Drawn], most: int) -> list[list[Drawn]]:
    """Each file's steps, cut where they are very many. A random choice of those, in their order."""
    random, count = np.random.default_rng(0), 0
    kept: list[tuple[float, int, list[Drawn]]] = []
    for _, of_file in itertools.groupby(steps, key=lambda step: step.file):
        for stream in _pieces(of_file, LONGEST_STREAM * most):
            heapq.heappush(kept, (random.random(), count, stream))
            count += 1
            while sum(len(entry[2]) for entry in kept) > MOST_STEPS * most:
                heapq.heappop(kept)
    return [entry[2] for entry in sorted(kept, key=lambda entry: entry[1])]


def _pieces(steps: Iterator[Drawn], longest: int) -> Iterator[list[Drawn]]:
    """No two share a row."""
    piece = list(itertools.islice(steps, longest))
    while piece:
        yield piece
        piece = list(itertools.islice(itertools.dropwhile(piece[-1].overlaps, steps), longest))


def _parts(samples: Sequence[Drawn]) -> list[Part | None]:
    """Samples that overlap go to one part. Where a run of them is cut, those across it are lost."""
    reaches = [
        sum(1 for _ in itertools.takewhile(sample.overlaps, samples[index + 1 :]))
        for index, sample in enumerate(samples)
    ]
    lost = max(reaches, default=0)
    longest = max(1, min(_WINDOWS_PER_LOST * lost, (len(samples) - 3 * lost) // 4))
    parts: list[Part | None] = []
    counts: Counter[Part] = Counter()
    part: Part = "calibration"
    last, run = None, 0
    for sample in samples:
        if last is None or not last.overlaps(sample):
            run, part = 0, min(_SHARES, key=lambda x: counts[x] / _SHARES[x])
        if run == longest:
            parts.append(None)
            continue
        last, run = sample, run + 1
        counts[part] += 1
        parts.append(part)
    return parts
