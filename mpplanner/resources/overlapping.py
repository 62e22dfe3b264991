"""Placing blocks of which some overlap: an output and the input that it follows, or its parts."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence

from mpplanner.resources.packing import Allocation, height

_TRIES = 200


def pack_overlapping(
    blocks: Sequence[Allocation],
    gaps: Mapping[tuple[int, int], int],
    inside: Mapping[int, tuple[int, int]],
    goal: int,
) -> list[int]:
    """`gaps` says, by (output, input), how far above the output the input must begin. `inside` has,
    for each part, the block that it lies in and its offset there.

    Each block takes the lowest place that is left, in orders that lean towards late and large
    blocks, until one reaches the `goal`.
    """
    neighbours = [
        [
            at
            for at, x in enumerate(blocks)
            if x is not own and x.first <= own.last and own.first <= x.last
        ]
        for own in blocks
    ]

    def outermost(block: int) -> tuple[int, int]:
        outer, offset = outermost(inside[block][0]) if block in inside else (block, 0)
        return outer, offset + (inside[block][1] if block in inside else 0)

    places = list(map(outermost, range(len(blocks))))
    groups: dict[int, list[tuple[int, int]]] = {}  # of the blocks that move together
    for block, (outer, offset) in enumerate(places):
        groups.setdefault(outer, []).append((block, offset))

    def placed(order: Sequence[int]) -> list[int]:
        offsets: dict[int, int] = {}
        for group in (groups[x] for x in dict.fromkeys(places[block][0] for block in order)):
            barred = sorted(
                (
                    start - offset - gaps.get((own, other), blocks[own].size),
                    start - offset + gaps.get((other, own), blocks[other].size),
                )
                for own, offset in group
                for other in neighbours[own]
                if (start := offsets.get(other)) is not None and blocks[other].size
            )
            lowest = 0
            for below, above in barred:
                if below < lowest < above:
                    lowest = above
            offsets |= {own: lowest + offset for own, offset in group}
        return [offsets[at] for at in range(len(blocks))]

    chance, written = random.Random(0), {output for output, _ in gaps}
    best = placed(sorted(range(len(blocks)), key=lambda at: -blocks[at].first))
    for _ in range(_TRIES):
        if height(blocks, best) <= goal:
            break
        priority = [
            x.size * chance.uniform(0.2, 1) * 4 ** (at in written) for at, x in enumerate(blocks)
        ]
        trial = placed(sorted(range(len(blocks)), key=lambda at: -priority[at]))
        best = min(best, trial, key=lambda offsets: height(blocks, offsets))
    return best
