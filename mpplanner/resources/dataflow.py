"""Tasks and buffers as plain numbers, and what is alive at each step of an order.

A step is a position in the order. Lifetimes include both their first and their last step.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate


@dataclass(frozen=True)
class Task:
    """One step of work, over buffers named by their index in `Dataflow.sizes`."""

    reads: tuple[int, ...]
    writes: tuple[int, ...]
    # Reads of the same size as writes[0], which it may take over at their last use.
    overwrites: tuple[int, ...] = ()
    scratch: int = 0  # bytes alive only while it runs
    # A read that ends here, which writes[0] may overlap if it begins so many bytes before it.
    overlap: tuple[int, int] | None = None
    # Reads that end here and lie inside writes[0], each so many bytes from its start.
    parts: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Dataflow:
    """Each buffer has at most one writer; one with none is alive from the first step."""

    sizes: tuple[int, ...]
    tasks: tuple[Task, ...]  # in an order that runs
    kept: frozenset[int]  # alive until the last step
    # Pairs of kept buffers. The first takes no room: it is written over the second, a state.
    carried: tuple[tuple[int, int], ...] = ()

    @cached_property
    def writers(self) -> dict[int, int]:
        return {buffer: index for index, task in enumerate(self.tasks) for buffer in task.writes}

    @cached_property
    def predecessors(self) -> tuple[tuple[int, ...], ...]:
        """For each task, those whose results it reads, or which read a state that it replaces."""
        writers = self.writers
        before = [[writers[b] for b in task.reads if b in writers] for task in self.tasks]
        for successor, state in self.carried:
            readers = (at for at, task in enumerate(self.tasks) if state in task.reads)
            before[writers[successor]].extend(readers)
        return tuple(tuple({x: None for x in own if x != at}) for at, own in enumerate(before))

    def runs_in(self, order: Sequence[int]) -> bool:
        """True if `order` holds each task once, after those that it depends on."""
        if sorted(order) != list(range(len(self.tasks))):
            return False
        step = {task: position for position, task in enumerate(order)}
        return all(step[p] < step[task] for task in order for p in self.predecessors[task])


@dataclass(frozen=True)
class Lifetimes:
    """Per buffer, its first and last step; and the buffer that takes each one over in place."""

    first: list[int]
    last: list[int]
    heirs: dict[int, int]

    def last_counted(self, buffer: int) -> int:
        """The last step at which the buffer takes memory that its heir does not."""
        return self.last[buffer] - (buffer in self.heirs)


def lifetimes(flow: Dataflow, order: Sequence[int]) -> Lifetimes:
    first = [0] * len(flow.sizes)
    last = [0] * len(flow.sizes)
    for step, index in enumerate(order):
        task = flow.tasks[index]
        for buffer in task.writes:
            first[buffer] = last[buffer] = step
        for buffer in task.reads:
            last[buffer] = step
    for buffer in flow.kept:
        last[buffer] = max(0, len(order) - 1)
    heirs = {}
    for step, index in enumerate(order):
        task = flow.tasks[index]
        for buffer in task.overwrites:
            if last[buffer] == step and buffer not in flow.kept:
                heirs[buffer] = task.writes[0]
                break
    return Lifetimes(first, last, heirs)


def cuts(flow: Dataflow, order: Sequence[int]) -> list[tuple[int, ...]]:
    """Per step, the buffers that occupy memory. One taken over in place is left out."""
    lives = lifetimes(flow, order)
    alive: list[list[int]] = [[] for _ in order]
    for buffer, first in enumerate(lives.first):
        for cut in alive[first : lives.last_counted(buffer) + 1]:
            cut.append(buffer)
    return [tuple(cut) for cut in alive]


def loads(flow: Dataflow, order: Sequence[int]) -> list[int]:
    """Per step, the bytes of its cut and its scratch."""
    lives = lifetimes(flow, order)
    change = [0] * (len(order) + 2)
    for buffer, size in enumerate(flow.sizes):
        change[lives.first[buffer]] += size
        change[lives.last_counted(buffer) + 1] -= size
    live = accumulate(change)
    tasks = (flow.tasks[index] for index in order)
    return [cut + x.scratch - overlapped(flow, x) for x, cut in zip(tasks, live, strict=False)]


def overlapped(flow: Dataflow, task: Task) -> int:
    """The bytes that a task's output and inputs can share."""
    if task.overlap is None:
        return sum(flow.sizes[part] for part, _ in task.parts)
    return shared_bytes(flow.sizes[task.overlap[0]], flow.sizes[task.writes[0]], task.overlap[1])


def shared_bytes(read: int, written: int, gap: int) -> int:
    return max(0, min(read, written - gap))


def peak(flow: Dataflow, order: Sequence[int]) -> int:
    """The largest load of any step. With no tasks, the buffers simply all exist."""
    return max(loads(flow, order), default=sum(flow.sizes))
