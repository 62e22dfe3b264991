"""Stretches: operators that run row by row, so that the tensors between them are never whole.

Each row is made once, when a reader first needs it, and lies in a ring buffer until none does.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mpplanner._util.units import whole_bytes

STRETCH_KERNEL = "mp_run_stretch"


@dataclass(frozen=True)
class Reach:
    """The rows of one input that a stage reads: `span` of them, from `stride` * row - `top`."""

    tensor: str
    height: int
    span: int = 1
    stride: int = 1
    top: int = 0
    starts: tuple[int, ...] = ()  # the first for each row, where they follow no stride
    view: str = ""  # the operator's own input, if that is `tensor` with its rows in another shape

    def rows(self, row: int) -> range:
        start = self.starts[row] if self.starts else row * self.stride - self.top
        return range(min(max(start, 0), self.height - 1), min(start + self.span, self.height))

    def firsts(self, rows: np.ndarray) -> np.ndarray:
        if self.starts:
            return np.take(self.starts, rows, mode="clip")
        return np.clip(rows * self.stride - self.top, 0, self.height - 1)


@dataclass(frozen=True)
class RowStage:
    """An operator in `rows` steps. One that `accumulates` writes its output in the last.

    One without a name is the firmware, which hands over the model's input.
    """

    name: str
    output: str
    rows: int
    reads: tuple[Reach, ...]
    accumulates: bool = False


@dataclass(frozen=True)
class RowTrace:
    order: tuple[int, ...]  # the stage of each step, which makes its next row
    rings: Mapping[str, int]  # the rows that each inner tensor must hold
    progress: Mapping[str, np.ndarray]  # each stage's next row, as each row of the output is made
    hosts: Mapping[str, str]  # for each inner tensor, the one whose room it takes: mostly its own

    def guests(self, host: str) -> list[str]:
        return [name for name, own in self.hosts.items() if own == host]


@dataclass(frozen=True)
class Stretch:
    """Only the last stage's output is read outside it."""

    stages: tuple[RowStage, ...]
    overwrites: str = ""  # an input whose finished rows the output may take
    saved: int = 0  # bytes, against the largest cut of the same layers run whole
    seconds: float = 0  # that it takes longer than they

    @property
    def name(self) -> str:
        return self.layers[0].name

    @property
    def layers(self) -> tuple[RowStage, ...]:
        return tuple(stage for stage in self.stages if stage.name)

    @property
    def streamed(self) -> str | None:
        return None if self.stages[0].name else self.stages[0].output

    @property
    def trace(self) -> RowTrace:
        return trace_of(self.stages)


def row_bytes(shape: Sequence[int], bits: int) -> int:
    return whole_bytes(math.prod(shape[2:]) * bits)


def counter_bytes(stages: Sequence[RowStage]) -> int:
    return 4 * len(stages)


@lru_cache(maxsize=512)
def trace_of(stages: tuple[RowStage, ...]) -> RowTrace:
    makers = {stage.output: at for at, stage in enumerate(stages)}
    readers: list[list[tuple[int, Reach]]] = [[] for _ in stages]
    for at, stage in enumerate(stages):
        for reach in (x for x in stage.reads if x.tensor in makers):
            readers[makers[reach.tensor]].append((at, reach))
    made, held = [0] * len(stages), [1] * len(stages)
    order, progress = list[int](), list[list[int]]()

    def make(at: int) -> None:
        for reach in (x for x in stages[at].reads if x.tensor in makers):
            while made[makers[reach.tensor]] < reach.rows(made[at]).stop:
                make(makers[reach.tensor])
        waiting = (x.rows(made[n]).start for n, x in readers[at] if made[n] < stages[n].rows)
        held[at] = max(held[at], made[at] + 1 - min(waiting, default=made[at]))
        if at == len(stages) - 1:
            progress.append(made.copy())
        order.append(at)
        made[at] += 1

    for _ in range(stages[-1].rows):
        make(len(stages) - 1)
    if not stages[0].name:  # the firmware is asked for every row, read or not
        order += [0] * (stages[0].rows - made[0])
    rings = {stage.output: rows for stage, rows in zip(stages[:-1], held, strict=False)}
    columns = zip((stage.name for stage in stages), np.array(progress).T, strict=True)
    return RowTrace(tuple(order), rings, dict(columns), _hosts(stages, order, rings))


def _hosts(
    stages: Sequence[RowStage], order: Sequence[int], rings: Mapping[str, int]
) -> dict[str, str]:
    """Rings of one row share their room if they are never in use together.

    They choose from the last one back, so that none depends on the stages before it.
    """
    in_use = {name: bytearray(len(order)) for name, rows in rings.items() if rows == 1}  # by step
    written = dict.fromkeys(in_use, 0)
    touched = [{x.output, *(y.tensor for y in x.reads)} & in_use.keys() for x in stages]
    for step, at in enumerate(order):
        written[stages[at].output] = step
        for name in touched[at]:
            in_use[name][written[name] : step + 1] = b"\1" * (step + 1 - written[name])
    hosts, taken = {name: name for name in rings}, dict[str, int]()
    for name in reversed(in_use):
        steps = int.from_bytes(in_use[name])
        host = hosts[name] = next((x for x, used in taken.items() if not used & steps), name)
        taken[host] = taken.get(host, 0) | steps
    return hosts


def gap(stages: Sequence[RowStage], trace: RowTrace, tensor: str, given: int, made: int) -> int:
    """How many bytes before an input the output must begin, if it is to overlap it.

    `given` and `made` are the bytes of a row of each. The trace may be of a stretch that begins
    earlier: a stage's rows do not depend on what comes before it.
    """
    needed = (
        np.where(
            (rows := trace.progress[stage.name]) < stage.rows,
            reach.firsts(rows),
            reach.height,
        )
        for stage in stages
        for reach in stage.reads
        if reach.tensor == tensor
    )
    oldest = np.minimum.reduce(list(needed))
    return max(0, int((np.arange(1, len(oldest) + 1) * made - oldest * given).max()))


def is_picture(shape: Sequence[int]) -> bool:
    return len(shape) == 4 and shape[0] == 1 and shape[1] > 1
