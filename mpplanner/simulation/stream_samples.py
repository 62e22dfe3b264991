"""From streams to samples: steps, each with the state that the float model has there."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from mpplanner.errors import DataError
from mpplanner.graph.model import Kind
from mpplanner.simulation.chunks import LARGEST_TENSOR_BYTES, on_device
from mpplanner.simulation.data.binding import Batch, Signature, leaves, to_numpy
from mpplanner.simulation.data.feed import Feed
from mpplanner.simulation.data.samples import Samples, SampleStore, collect
from mpplanner.simulation.program import Program, Values
from mpplanner.simulation.spool import Spool
from mpplanner.simulation.stream_data import Stream, read_streams
from mpplanner.simulation.streaming import Streamer

_PARTS = 4  # one of so many streams is held out or, of fewer, the last such part of each
_MOST_ROWS = 512
_KEPT_BYTES = 2**25
_LATE = 0.8  # of a stream
Place = tuple[int, int]  # a stream's number, and a step of it


@dataclass(frozen=True, eq=False)
class _Stretch:
    """Some steps of some streams side by side. `rows` count, and lie at `places`."""

    inputs: Values
    streams: int
    is_start: bool
    rows: list[int]
    places: list[Place]


def _stretches(program: Program, streams: Sequence[Stream]) -> Iterator[_Stretch]:
    tensors = program.graph.tensors.values()
    largest = max(4 * max(1, x.elements) for x in tensors if x.kind is not Kind.CONSTANT)
    rows = max(1, min(_MOST_ROWS, LARGEST_TENSOR_BYTES // largest))
    longest_first = sorted(range(len(streams)), key=lambda index: -len(streams[index]))
    for first in range(0, len(streams), rows):
        group = longest_first[first : first + rows]
        length, size = len(streams[group[0]]), rows // len(group)
        for start in range(0, length, size):
            steps = np.arange(start, min(start + size, length))
            # A stream that has ended repeats its last step, which does not count.
            parts = [(streams[x], steps.clip(max=len(streams[x]) - 1)) for x in group]
            inputs = {
                name: np.concatenate(np.stack([x.inputs[name][taken] for x, taken in parts], 1))
                for name in program.graph.inputs
            }
            places = [(index, int(step)) for step in steps for index in group]
            counted = [
                row
                for row, (index, step) in enumerate(places)
                if streams[index].first <= step < len(streams[index])
            ]
            stacks = on_device(program, inputs)
            yield _Stretch(stacks, len(group), not start, counted, [places[x] for x in counted])


def run_streams(
    program: Program, streamer: Streamer, streams: Sequence[Stream]
) -> Iterator[tuple[list[Place], Values]]:
    """The steps that count, a few at a time, with the streamer's results there."""
    state: Values = {}
    for stretch in _stretches(program, streams):
        state = streamer.start(stretch.streams) if stretch.is_start else state
        with torch.no_grad():
            results, state = streamer.run(stretch.inputs, state)
        if stretch.rows:
            yield stretch.places, {name: stack[stretch.rows] for name, stack in results.items()}


class StreamStore(SampleStore):
    """Held-out steps, and the whole streams that they are from. Calibration has those in `seen`."""

    def __init__(self, streams: Sequence[Stream], seen: Sequence[Stream]) -> None:
        super().__init__()
        self.streams, self.seen = streams, seen
        self.late_peaks: dict[str, Stream] = {}  # state that goes furthest near this stream's end
        self._exact: dict[tuple[str, ...], tuple[Spool, list[Place]]] = {}

    def exact(self, program: Program, names: Sequence[str]) -> tuple[Spool, list[int | None]]:
        """The float model's results in the order of `run_streams`, and each step's label."""
        if tuple(names) not in self._exact:
            places: list[Place] = []

            def results() -> Iterator[Values]:
                for more, found in run_streams(program, Streamer(program, names), self.streams):
                    places.extend(more)
                    yield found

            self._exact[tuple(names)] = Spool(results(), program.device, _KEPT_BYTES), places
        spool, places = self._exact[tuple(names)]
        is_labelled = None not in self.labels
        return spool, [self.streams[x].labels[step] if is_labelled else None for x, step in places]


def gather_samples(
    feed: Feed, signature: Signature, program: Program, most: int, seed: int
) -> Samples:
    """Up to `most` samples. Those of a model with state are steps of its streams."""
    if not program.graph.states:
        batches = _with_fixed(feed.batches(signature), program)
        return replace(collect(batches, program.graph, most, seed), origin=feed.origin)
    batches = _with_fixed(feed.unthinned().batches(signature), program)
    seen, held = _divided(read_streams(batches, program.graph, most))
    rng, calibration, scoring = np.random.default_rng(seed), SampleStore(), SampleStore()
    held_out = StreamStore(held, seen)
    count = max(1, most // _PARTS)
    steps, peaks = _steps(program, seen, max(1, most - count), rng)
    held_out.late_peaks = {
        x: seen[at] for x, (at, step) in peaks.items() if step > _LATE * len(seen[at])
    }
    for index, (sample, label) in enumerate(steps):
        (scoring if index % 3 == 2 else calibration).append(sample, label)
    for sample, label in _steps(program, held, count, None)[0]:
        held_out.append(sample, label)
    return Samples(calibration, scoring or calibration, held_out, origin=feed.origin)


def _divided(streams: Sequence[Stream]) -> tuple[list[Stream], list[Stream]]:
    """What calibration may see, and what is held out. An end is run up to from its stream's start,
    so that it shows all the drift that there is."""
    if len(streams) >= _PARTS:
        # The place of the held-out one moves, so that data in a repeating order is split fairly.
        is_held = [
            (index + index // _PARTS) % _PARTS == _PARTS - 1 for index in range(len(streams))
        ]
        pairs = list(zip(streams, is_held, strict=True))
        return [x for x, held in pairs if not held], [x for x, held in pairs if held]
    held = [replace(x, first=len(x) - max(1, len(x) // _PARTS)) for x in streams]
    return [x.cut(0, max(1, x.first)) for x in held], held


def _steps(
    program: Program, streams: Sequence[Stream], count: int, rng: np.random.Generator | None
) -> tuple[list[tuple[dict[str, np.ndarray], int | None]], dict[str, Place]]:
    """About `count` steps, at random or else evenly and in order. Among them are those at which an
    input, an output or the state goes furthest. Beside them is that place of each state."""
    graph = program.graph
    places = [(i, step) for i, x in enumerate(streams) for step in range(x.first, len(x))]
    even = np.linspace(0, len(places) - 1, min(count, len(places))).round().astype(int)
    order = even if rng is None else rng.permutation(len(places))[:count]
    chosen: dict[Place, dict[str, np.ndarray]] = {places[index]: {} for index in order}
    extremes: dict[tuple[str, int], tuple[float, Place, dict[str, np.ndarray]]] = {}
    watched = [x for x in (*graph.entering, *graph.leaving) if graph.tensors[x].elements]
    for found, results in run_streams(program, Streamer(program, watched), streams):
        arrays = {name: to_numpy(stack) for name, stack in results.items()}
        for row in (row for row, place in enumerate(found) if place in chosen):
            chosen[found[row]] = _row(arrays, graph.entering, row)
        for name, sign in itertools.product(arrays, (1, -1)):
            reach = np.nan_to_num(sign * arrays[name].reshape(len(found), -1).astype(float)).max(1)
            row = int(reach.argmax())
            if (name, sign) not in extremes or reach[row] > extremes[name, sign][0]:
                extremes[name, sign] = reach[row], found[row], _row(arrays, graph.entering, row)
    furthest = {place: sample for _, place, sample in extremes.values()}
    ordered = [place for place in chosen if place not in furthest]
    if rng is None:
        ordered = sorted([*ordered, *furthest])
    else:  # at the places that go to calibration
        for index, place in enumerate(furthest):
            ordered.insert(min(3 * index, len(ordered)), place)
    chosen |= furthest
    states = (x for x in graph.states.values() if x in watched)
    peaks = {x: max(extremes[x, 1][:2], extremes[x, -1][:2])[1] for x in states}
    return [(chosen[x, step], streams[x].labels[step]) for x, step in ordered], peaks


def _row(arrays: dict[str, np.ndarray], names: Iterable[str], row: int) -> dict[str, np.ndarray]:
    return {name: np.array(arrays[name][row]) for name in names}


def _with_fixed(
    batches: Iterable[tuple[str, Batch]], program: Program
) -> Iterator[tuple[str, Batch]]:
    """An input that chose a branch of the model must choose it in all the data."""
    fixed = {k: x for k, x in program.fixed_arguments.items() if isinstance(x, np.ndarray)}
    for where, batch in batches:
        given = leaves(batch.arguments) if fixed else {}
        for name in fixed.keys() & given.keys():
            if not np.all(to_numpy(given[name]) == fixed[name]):
                raise DataError(
                    f"Input {name!r} is {fixed[name]} at the start of the data, which chose the "
                    f"branch that is planned, and has another value in {where}. Give it one value "
                    "throughout; or both in the first batch, to keep both branches in float."
                )
        yield where, batch
