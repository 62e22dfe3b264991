"""Check an arena by running the order step by step. Shares no logic with the allocator."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from mpplanner.resources.arena import Arena
from mpplanner.resources.dataflow import Dataflow


def faults(flow: Dataflow, order: Sequence[int], arena: Arena, alignment: int = 1) -> Iterator[str]:
    """Everything that is wrong with running `order` in `arena`; nothing for a valid one."""
    if sorted(order) != list(range(len(flow.tasks))):
        yield "the order does not hold each task exactly once"
        return
    reads_left = Counter(buffer for task in flow.tasks for buffer in task.reads)
    alive = set(range(len(flow.sizes))) - {b for task in flow.tasks for b in task.writes}
    for index in order:
        task = flow.tasks[index]
        for buffer in set(task.reads) - alive:
            yield f"task {index} reads buffer {buffer} before it is written"
        reads_left.subtract(task.reads)
        alive.update(task.writes)
        dead = {b for b in alive if not reads_left[b] and b not in flow.kept}
        replaced = [
            buffer
            for buffer in task.overwrites
            if buffer in dead and arena.offsets[buffer] == arena.offsets[task.writes[0]]
        ]
        spans = [(arena.offsets[b], flow.sizes[b], f"buffer {b}") for b in alive - {*replaced[:1]}]
        spans.append((arena.scratch_offsets[index], task.scratch, "scratch"))
        spans = sorted(span for span in spans if span[1])
        for offset, size, name in spans:
            if offset % alignment:
                yield f"{name} is not aligned"
            if offset < 0 or offset + size > arena.size:
                yield f"{name} lies outside the arena"
        for (offset, size, name), (following, _, other) in pairwise(spans):
            if offset + size > following:
                yield f"{name} and {other} overlap during task {index}"
        alive -= dead
