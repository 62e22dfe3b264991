"""Check an arena by running the order step by step. Shares no logic with the allocator."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from mpplanner.device.c.rows import Stretch
from mpplanner.resources.arena import Arena
from mpplanner.resources.dataflow import Dataflow


def faults(flow: Dataflow, order: Sequence[int], arena: Arena, alignment: int = 1) -> Iterator[str]:
    """Everything that is wrong with running `order` in `arena`; nothing for a valid one."""
    if sorted(order) != list(range(len(flow.tasks))):
        yield "the order does not hold each task exactly once"
        return
    yield from _state_faults(flow, order, arena)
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
        starts = {b: arena.offsets[b] for b in alive - {*replaced[:1]}}
        ends = {b: start + flow.sizes[b] for b, start in starts.items()}
        if task.overlap and task.overlap[0] in dead:
            (read, gap), written = task.overlap, task.writes[0]
            if starts[written] + gap <= starts[read] < ends[written]:  # they count as one
                ends[written] = max(ends[written], ends[read])
                del starts[read]
        taken = arena.offsets[task.writes[0]] if task.parts else 0
        for part, offset in sorted(task.parts, key=lambda pair: pair[1]):  # nothing copies them
            start, end = starts.pop(part, -1), ends.get(part, 0)
            if start != starts[task.writes[0]] + offset or start < taken or start % alignment:
                yield f"buffer {part} is not at its place in buffer {task.writes[0]}"
            if part not in dead or end > ends[task.writes[0]]:
                yield f"buffer {part} does not end with task {index} and inside its output"
            taken = end
        spans = [(start, ends[b] - start, f"buffer {b}") for b, start in starts.items()]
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


def _state_faults(flow: Dataflow, order: Sequence[int], arena: Arena) -> Iterator[str]:
    for successor, state in flow.carried:
        if state not in flow.kept or arena.offsets[successor] != arena.offsets[state]:
            yield f"the next call does not find buffer {successor} as buffer {state}"
        is_replaced = False
        for index in order:
            if is_replaced and state in flow.tasks[index].reads:
                yield f"task {index} reads buffer {state} after it is replaced"
            is_replaced |= successor in flow.tasks[index].writes


def row_faults(stretch: Stretch, rings: Mapping[str, tuple[int, int, int]]) -> Iterator[str]:
    """Run a stretch's steps on a memory that records which row each byte holds.

    `rings` has each tensor's offset, the bytes of one row, and the rows that it has room for.
    """
    memory = np.zeros(max(start + size * rows for start, size, rows in rings.values()), np.int32)
    tags: dict[tuple[str, int], int] = {}

    def held(tensor: str, row: int) -> tuple[np.ndarray, int]:
        start, size, rows = rings[tensor]
        start += row % rows * size
        return memory[start : start + size], tags.setdefault((tensor, row), len(tags) + 1)

    def lost(tensor: str, rows: range) -> Iterator[str]:
        for row in rows:
            if np.any(np.not_equal(*held(tensor, row))):
                yield f"row {row} of {tensor} is not there when it is needed"

    stages, made = stretch.stages, [0] * len(stretch.stages)
    for tensor in rings.keys() - {stage.output for stage in stages}:
        for row in range(rings[tensor][2]):
            np.copyto(*held(tensor, row))
    for at in stretch.trace.order:  # a row is written while its inputs are still being read
        np.copyto(*held(stages[at].output, 0 if stages[at].accumulates else made[at]))
        for reach in (x for x in stages[at].reads if x.tensor in rings):
            yield from lost(reach.tensor, reach.rows(made[at]))
        made[at] += 1
    yield from lost(stages[-1].output, range(rings[stages[-1].output][2]))
