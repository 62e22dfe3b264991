"""Which runs of layers are worth putting in stripes: a shortest path for each cap on the peak.

The figures here are estimates that rank the options. What one takes is then counted in full.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from mpplanner.device.ops.convolution import Convolution
from mpplanner.device.ops.copies import Concatenation, Pad, Slice
from mpplanner.device.ops.depthwise import Depthwise
from mpplanner.device.program import Operator, ProgramOf
from mpplanner.device.tflite import stripes
from mpplanner.device.tflite.stripes import Run, Striping
from mpplanner.graph.layout import Shape

_LONGEST_RUN = 20  # operators
_COUNTS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 28)  # of stripes
_STEP = 0.98  # from one peak to the next cap
_DEEPEST_SUM = 65535  # products, beyond which CMSIS-NN fails at an odd number of positions
# About what TFLite Micro keeps, in bytes: for an operator and its output, and for a channel.
_OPERATOR_BYTES, _CHANNEL_BYTES = 100, 8
# About what an element of the output takes beside its products, in the time of one product.
_OUTPUT_WORK, _SLICE_WORK, _COPY_WORK, _CALL_WORK = 30, 23, 0.5, 500


class Option(NamedTuple):
    striping: Striping
    ram: int  # the peak, and the bookkeeping that the copies add
    work: float  # what they add
    operators: int  # that they add, which is what takes flash


class _Edge(NamedTuple):
    """The operators from `start` to before `stop`: one as it is, or a run."""

    start: int
    stop: int
    stripes: int
    peak: int
    bookkeeping: int = 0
    work: float = 0
    operators: int = 0


def options(
    program: ProgramOf[Any], order: Sequence[str], types: Mapping[str, str]
) -> list[Option]:
    """From the fastest on. `types` has the type of each tensor in the arena."""
    if program.states:  # stripes could read a state after it is overwritten
        return []
    straight = stripes.straightened(program, order)
    layers, found = straight.operators, []
    edges = list(_Estimates(straight, types).edges())
    for aim in ("work", "bookkeeping", "operators"):
        cap, weights = math.inf, [getattr(x, aim) + x.work * 1e-9 for x in edges]
        while path := _shortest(edges, weights, cap):
            runs = (x for x in path if x.stripes > 1)
            named = tuple(
                Run(layers[x.start].name, layers[x.stop - 1].name, x.stripes) for x in runs
            )
            peak = max(x.peak for x in path)
            ram = peak + sum(x.bookkeeping for x in path)
            if named or len(layers) < len(program.operators):
                added = sum(x.work for x in path), sum(x.operators for x in path)
                found.append(Option(Striping(tuple(order), named), ram, *added))
            cap = peak * _STEP
    best: list[Option] = []
    for option in sorted(found, key=lambda x: (x.work, x.ram)):
        best += [option] * all(option.ram < x.ram or option.operators < x.operators for x in best)
    return best


def frontier(offered: Iterable[Option]) -> list[Option]:
    """Those that are smaller than all before them."""
    best: list[Option] = []
    for option in offered:
        best += [option] * (not best or option.ram < best[-1].ram)
    return best


def _shortest(edges: Sequence[_Edge], weights: Sequence[float], cap: float) -> list[_Edge]:
    """The edges come in the order of their ends. Empty if no path keeps below the cap."""
    reached: dict[int, tuple[float, _Edge | None]] = {0: (0, None)}
    for edge, weight in zip(edges, weights, strict=True):
        if edge.peak < cap and edge.start in reached:
            total = reached[edge.start][0] + weight
            if edge.stop not in reached or total < reached[edge.stop][0]:
                reached[edge.stop] = total, edge
    path, at = [], edges[-1].stop if edges else 0
    while at in reached and (last := reached[at][1]):
        path.append(last)
        at = last.start
    return path[::-1]


def _loads(
    operators: Sequence[Operator], sizes: Mapping[str, int], kept: Iterable[str]
) -> list[int]:
    """For each operator, the bytes of `sizes` that are alive while it runs."""
    first = {each.output: at for at, each in enumerate(operators)}
    last = first | {name: at for at, each in enumerate(operators) for name in each.inputs}
    last |= dict.fromkeys(kept, len(operators) - 1)
    change = [0] * (len(operators) + 1)
    for name, size in sizes.items():
        change[first.get(name, 0)] += size
        change[last.get(name, 0) + 1] -= size
    return list(accumulate(change))[:-1]


class _Estimates:
    def __init__(self, program: ProgramOf[Any], types: Mapping[str, str]) -> None:
        self.layers, self.operands = program.operators, program.operands
        self.types = {name: kind for name, kind in types.items() if name in self.operands}
        self.sizes = {name: self._bytes(name, self.operands[name].shape) for name in self.types}
        ends = [port.buffer for port in program.outputs]
        self.loads = _loads(self.layers, self.sizes, ends)
        self.last_read = {x: at for at, each in enumerate(self.layers) for x in each.inputs}
        self.last_read |= dict.fromkeys(ends, len(self.layers))
        self.is_fit = list(map(self._can_be_striped, self.layers))

    def edges(self) -> Iterator[_Edge]:
        """No run is tried that could not lower the peak."""
        fixed = (load for load, is_fit in zip(self.loads, self.is_fit, strict=True) if not is_fit)
        floor = max([*fixed, max(self.loads, default=0) // 16])
        for last, layer in enumerate(self.layers):
            yield _Edge(last, last + 1, 1, self.loads[last])
            for start in range(last, max(-1, last - _LONGEST_RUN), -1):
                reader = self.last_read.get(self.layers[start].output, math.inf)
                if not self.is_fit[start] or (start < last < reader):
                    break
                if (whole := max(self.loads[start : last + 1])) <= floor:
                    continue
                height = self.operands[layer.output].shape[1]
                counts = (n for n in reversed(_COUNTS) if n * stripes.LEAST_ROWS <= height)
                for rows, count in {math.ceil(height / n): n for n in counts}.items():
                    edge = self._run(start, last + 1, count, rows)
                    if edge.peak >= whole:
                        break
                    yield edge

    def _run(self, start: int, stop: int, count: int, rows: int) -> _Edge:
        """By one stripe from the middle. The last one needs less, since it frees the input."""
        layers = self.layers[start:stop]
        result, height = self.sizes[layers[-1].output], self.operands[layers[-1].output].shape[1]
        top = (height - rows) // 2 if count > 2 else 0
        made = list(stripes.stripe(layers, range(top, top + rows), self.operands))
        sizes = {each.output: self._bytes(like, shape) for each, like, shape in made}
        inside = max(_loads([each for each, _, _ in made], sizes, ()))
        held = self.loads[start] - self.sizes[layers[0].output]
        ending = {x for each in layers[-1:] for x in each.inputs if self.last_read[x] < stop}
        after = self.loads[stop - 1] - sum(self.sizes.get(name, 0) for name in ending)
        peak = max(held + inside + result * (count - 2) // count, after + result)
        copies = [(each, shape) for each, _, shape in made]
        own = [(each, self.operands[each.output].shape) for each in layers]
        bookkeeping = count * _bookkeeping(copies) - _bookkeeping(own) + _OPERATOR_BYTES
        work = self._work(copies) * height / rows - self._work(own) + result * _COPY_WORK
        calls = count * len(made) * _CALL_WORK
        added = count * len(made) - len(layers) + 1
        return _Edge(start, stop, count, peak, bookkeeping, max(0, work) + calls, added)

    def _can_be_striped(self, layer: Operator) -> bool:
        """Stripes change the number of positions, and some of CMSIS-NN's faults need an odd one."""
        pictures = stripes.pictures_of(layer, self.operands)
        types = {self.types.get(name) for name in (*pictures, layer.output)}
        if not pictures or not types <= {"int8", "int16"}:
            return False
        if isinstance(layer.op, Convolution) and self.operands[layer.output].shape[2] % 2:
            return "int16" not in types and self._products(layer) <= _DEEPEST_SUM
        return True

    def _bytes(self, name: str, shape: Shape) -> int:
        return math.prod(shape) * {"int16": 2, "float32": 4}.get(self.types[name], 1)

    def _products(self, layer: Operator) -> int:
        """For one element of the output."""
        if isinstance(layer.op, Convolution):
            return int(math.prod(self.operands[layer.inputs[1]].shape[1:]))
        return int(layer.op.window.taps) if hasattr(layer.op, "window") else 0

    def _work(self, made: Iterable[tuple[Operator, Shape]]) -> float:
        def each(layer: Operator) -> float:
            if isinstance(layer.op, Pad | Concatenation):
                return _COPY_WORK
            is_slice = isinstance(layer.op, Slice)
            return _SLICE_WORK if is_slice else _OUTPUT_WORK + self._products(layer)

        return sum(each(layer) * math.prod(shape) for layer, shape in made)


def _bookkeeping(made: Iterable[tuple[Operator, Shape]]) -> int:
    return sum(
        _OPERATOR_BYTES + _CHANNEL_BYTES * shape[3] * isinstance(x.op, Convolution | Depthwise)
        for x, shape in made
    )
