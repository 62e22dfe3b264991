"""Entropy coding of int8 codes, as `c/rans.c` decodes it.

The common codes are coded with rANS (range asymmetric numeral systems), at frequencies out of 256.
One further symbol stands for all the others, the outliers, which lie apart as Exp-Golomb numbers.
A stream's size follows from its histogram alone, so it is known without coding anything.

A stream has, in order: the state (5 bytes), where the halfwords begin (3), the lowest common code,
how many there are, the order of the Exp-Golomb numbers, the frequencies, the outliers, and the
halfwords that refill the state.
"""

from __future__ import annotations

import math
import struct
from array import array
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpplanner._util.units import round_up

SLOTS = 256  # what the frequencies add up to
MOST_CODES = 2**23  # so that the outliers' length fits the header

_HEADER = struct.Struct("<IIbBB")
_CODES = np.arange(256, dtype=np.uint8).view(np.int8).astype(np.int64)  # by a histogram's index
_COMMON = range(-64, 64)  # the decoder finds an outlier by its top two bits
_ORDERS = np.arange(1, 8)[:, None]
_GAINS = np.log(np.arange(2, SLOTS) / np.arange(1, SLOTS - 1))  # of each further slot
_RAREST = (1 / 1500, 1 / 700, 1 / 350)  # shares at which the common codes may end
_OUTLIER_PRICE = 0.5  # bits that it is worth to spare the decoder one
_LEAST_STATE = 2**24
_STARTS = range(_LEAST_STATE, 2 * _LEAST_STATE, 2**20 + 1)


def histogram(codes: np.ndarray, length: int) -> np.ndarray:
    """Of int8 codes, by their bytes, with the zeros that pad them to `length`."""
    counts = np.zeros(256, np.int64)
    if codes.any():
        counts = np.bincount(codes.ravel("K").view(np.uint8), minlength=256)
    counts[0] += length - counts.sum()
    return counts


@dataclass(frozen=True, eq=False)
class CodeTable:
    """How the codes of one histogram are coded. Those from `lowest` to `highest` are common."""

    counts: np.ndarray
    lowest: int
    highest: int

    @classmethod
    def of(cls, counts: np.ndarray) -> CodeTable:
        frequent = (_CODES[counts >= share * counts.sum()] for share in _RAREST)
        inside = (x[(x >= _COMMON.start) & (x < _COMMON.stop)] for x in frequent)
        ends = dict.fromkeys((int(x.min(initial=0)), int(x.max(initial=0))) for x in inside)
        tables = (cls(counts, *each) for each in ends)
        return min(tables, key=lambda x: 8 * x.size + _OUTLIER_PRICE * x.outliers)

    @property
    def outliers(self) -> int:
        return int(self._symbol_counts[-1])

    @cached_property
    def size(self) -> int:
        """In bytes, which are whole words."""
        return round_up(self._halfwords_start + 2 * self._halfwords, 4)

    def encoded(self, codes: np.ndarray) -> bytes:
        """`codes` are flat, have this histogram, and fill whole groups of 8."""
        raw = np.ascontiguousarray(codes, np.int8).view(np.uint8)
        symbols, room = self._symbols[raw], self.size - self._halfwords_start
        outliers = self._outlier_bytes(raw[symbols == len(self._frequencies) - 1])
        for start in _STARTS:  # each rounds differently, and nearly always the first one fits
            state, halfwords = self._run(symbols, start)
            if len(halfwords) + 2 <= room:  # the decoder reads one ahead
                place = (state & 255) << 24 | self._halfwords_start // 2
                ends = (self.lowest, len(self._frequencies) - 1, self._order)
                table = self._frequencies[:-1].astype(np.uint8).tobytes()
                head = _HEADER.pack(state >> 8, place, *ends) + table
                body = (head + outliers).ljust(self._halfwords_start, b"\0") + halfwords
                return body.ljust(self.size, b"\0")
        raise AssertionError("coded weights take more bytes than their histogram allows")

    def _run(self, symbols: np.ndarray, state: int) -> tuple[int, bytes]:
        """From the last pair to the first. Each step needs the one before, so it is a loop."""
        sizes = self._frequencies.tolist()
        own = [(f, SLOTS - f, sum(sizes[:at])) for at, f in enumerate(sizes)]
        pairs = symbols.view("<u2")[::-1]
        steps: list[tuple[int, ...]] = [()] * (256 * len(sizes))
        for pair in np.flatnonzero(np.bincount(pairs)).tolist():
            second, first = own[pair >> 8], own[pair & 255]
            steps[pair] = (first[0] * second[0] * _LEAST_STATE, *second, *first)
        halfwords, each = array("H"), map(steps.__getitem__, pairs.astype(np.uint16).data)
        for full, size, rest, start, first_size, first_rest, first_start in each:
            if state >= full:
                halfwords.append(state >> 8 & 0xFFFF)
                state = state >> 24 << 8 | state & 255
            state += state // size * rest + start
            state += state // first_size * first_rest + first_start
        return state, np.asarray(halfwords, "<u2")[::-1].tobytes()

    def _outlier_bytes(self, raw: np.ndarray) -> bytes:
        numbers = (self._numbers[raw] + (1 << self._order)).astype(">u2")
        lengths = self._lengths[self._order - 1, raw]
        bits = np.unpackbits(numbers.view(np.uint8)).reshape(-1, 16)
        return np.packbits(bits[np.arange(16, 0, -1) <= lengths[:, None]]).tobytes()

    @cached_property
    def _symbols(self) -> np.ndarray:
        """Each code's. The last one is the outliers'."""
        last = self.highest - self.lowest + 1
        return np.where(self._numbers < 0, _CODES - self.lowest, last).astype(np.uint8)

    @cached_property
    def _symbol_counts(self) -> np.ndarray:
        return np.bincount(self._symbols, self.counts)

    @cached_property
    def _frequencies(self) -> np.ndarray:
        """Each symbol that occurs has a slot, and the others go where they save the most."""
        counts = self._symbol_counts
        least = (counts > 0).astype(np.int64)
        if least.sum() < 2:  # a frequency is one byte
            least[np.argmin(least)] = 1
        gains = counts[:, None] * _GAINS[: int(SLOTS * counts.max() / counts.sum()) + 8]
        best = np.argsort(-gains.ravel(), kind="stable")[: SLOTS - least.sum()]
        return least + np.bincount(best // gains.shape[1], minlength=len(counts))

    @cached_property
    def _numbers(self) -> np.ndarray:
        """Even for the outliers above, odd for those below, and negative for common codes."""
        return np.maximum(2 * (_CODES - self.highest - 1), 2 * (self.lowest - 1 - _CODES) + 1)

    @cached_property
    def _lengths(self) -> np.ndarray:
        """The bits of each code as an outlier, at each order."""
        digits = np.frexp(self._numbers.clip(0) + (1 << _ORDERS))[1]
        return (2 * digits - 1 - _ORDERS) * (self._numbers >= 0)

    @cached_property
    def _order(self) -> int:
        return int(np.argmin(self._lengths @ self.counts)) + 1

    @cached_property
    def _halfwords_start(self) -> int:
        outliers = math.ceil(self._lengths[self._order - 1] @ self.counts / 8)
        return round_up(_HEADER.size + len(self._frequencies) - 1 + outliers, 2)

    @property
    def _halfwords(self) -> int:
        """A step's rounding lengthens or shortens the stream a little, most for rare symbols.

        The allowance is for the order of codes in which they lengthen it most. One more halfword
        is for reading ahead.
        """
        sizes = self._frequencies.clip(1)
        bits = self._symbol_counts @ (np.log2(SLOTS / sizes) + 0.033 / sizes**2 + 0.0005 / sizes)
        return max(2, int(bits + 4) // 16 + 1)
