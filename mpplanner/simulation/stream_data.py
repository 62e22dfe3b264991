"""The user's data as streams, for a model with state. docs/streaming.md has their shapes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpplanner._util import cautions
from mpplanner.errors import DataError
from mpplanner.graph.model import Graph
from mpplanner.simulation.data.binding import Batch, is_array, leaves, to_numpy
from mpplanner.simulation.data.drawing import LONGEST_STREAM, MOST_STEPS
from mpplanner.simulation.data.labels import Unusable, class_labels


@dataclass(frozen=True, eq=False)
class Stream:
    """Successive calls, from a reset on. The steps before `first` only bring the state along."""

    inputs: Mapping[str, np.ndarray]  # (steps, *shape)
    labels: Sequence[int | None]
    where: str
    first: int = 0

    def __len__(self) -> int:
        return len(self.labels)

    def cut(self, start: int, stop: int) -> Stream:
        inputs = {name: steps[start:stop] for name, steps in self.inputs.items()}
        return Stream(inputs, self.labels[start:stop], self.where)


def read_streams(batches: Iterable[tuple[str, Batch]], graph: Graph, most: int) -> list[Stream]:
    """Streams of bounded length, spread evenly over data that is more than `most` samples need."""
    streams, frames, count = list[Stream](), list[Stream](), 0
    for where, batch in batches:
        found, is_frame = _streams_of(graph, batch, where)
        (frames if is_frame else streams).extend(found)
        count += sum(map(len, found))
        if count >= MOST_STEPS * most and batch.order != "listed":
            break
    if frames:
        inputs = {n: np.concatenate([x.inputs[n] for x in frames]) for n in graph.inputs}
        streams.append(Stream(inputs, [x.labels[0] for x in frames], "the data"))
    pieces = [piece for stream in streams for piece in _pieces(stream, LONGEST_STREAM * most)]
    wanted = max(1, min(len(pieces), len(pieces) * MOST_STEPS * most // count))
    chosen = np.linspace(0, len(pieces) - 1, wanted).round().astype(int)
    return [_checked(graph, pieces[index]) for index in chosen]


def _pieces(stream: Stream, longest: int) -> Iterator[Stream]:
    ends = np.linspace(0, len(stream), -(-len(stream) // longest) + 1).round().astype(int)
    return itertools.starmap(stream.cut, itertools.pairwise(ends))


def _streams_of(graph: Graph, batch: Batch, where: str) -> tuple[list[Stream], bool]:
    """With whether the batch is a lone frame, which goes on from the one before."""
    given, arrays, is_frame = leaves(batch.arguments), {}, True
    for name in graph.inputs:
        if not is_array(given.get(name)):
            raise DataError(
                f"Input {name!r} of {where} is missing, or is not a tensor or an array."
            )
        array, shape = to_numpy(given[name]), graph.tensors[name].shape
        arrays[name] = array.reshape(*_streams_and_steps(name, array.shape, shape, where), *shape)
        is_frame &= array.ndim <= len(shape) + 1 and arrays[name].shape[:2] == (1, 1)
    try:
        count, steps = np.broadcast_shapes(*(array.shape[:2] for array in arrays.values()))
    except ValueError:
        listed = ", ".join(f"{n!r} has {x.shape[0]} of {x.shape[1]}" for n, x in arrays.items())
        raise DataError(
            f"The inputs of {where} differ in their streams and steps: {listed}."
        ) from None
    if not count * steps:
        raise DataError(f"{where.capitalize()} is empty. Give it at least one step.")
    arrays = {n: np.broadcast_to(x, (count, steps, *x.shape[2:])) for n, x in arrays.items()}
    labels = _labels(graph, batch.labels, count * steps, where)
    return [
        Stream({n: x[row] for n, x in arrays.items()}, labels[row * steps :][:steps], where)
        for row in range(count)
    ], is_frame


def _streams_and_steps(
    name: str, given: tuple[int, ...], shape: tuple[int, ...], where: str
) -> tuple[int, ...]:
    """Axes of length 1 may be left out of the input's own shape."""
    own, found = ([size for size in sizes if size != 1] for sizes in (shape, given))
    for whole, part in ((list(given), list(shape)), (found, own)):
        leading = whole[: max(0, len(whole) - len(part))]
        if whole[len(leading) :] == part and len(leading) <= 2:
            return (1, 1, *leading)[-2:]
    step = "".join(f", {size}" for size in (shape[1:] if shape[:1] == (1,) else shape))
    raise DataError(
        f"Input {name!r} of {where} has the shape {given}, but one call takes {shape}. "
        f"Cut each recording into its successive calls: (steps{step}) for one stream, or "
        f"(streams, steps{step}) for several."
    )


def _labels(graph: Graph, given: object, count: int, where: str) -> Sequence[int | None]:
    if given is None:
        return [None] * count
    flat = to_numpy(given).reshape(-1) if is_array(given) else None
    found = class_labels(flat, count, graph, where) if np.size(flat) == count else None  # type: ignore[arg-type]
    if found is None or isinstance(found, Unusable):
        cautions.warn(
            "The labels are not used, so no accuracy is measured. A model with state takes one "
            "class number for each step. For another metric, pass evaluate=."
        )
        return [None] * count
    return found


def _checked(graph: Graph, stream: Stream) -> Stream:
    inputs = {}
    for name, steps in stream.inputs.items():
        tensor = graph.tensors[name]
        if steps.dtype.kind not in "biuf":
            raise DataError(f"Input {name!r} of {stream.where} holds {steps.dtype}, not numbers.")
        with np.errstate(over="ignore", invalid="ignore"):
            cast = inputs[name] = steps.astype(
                "float32" if tensor.is_real else tensor.dtype, copy=False
            )
        if not (np.isfinite(cast) if tensor.is_real else cast == steps).all():
            fault = "NaN or infinity" if tensor.is_real else f"a value that is not {tensor.dtype}"
            raise DataError(f"Input {name!r} of {stream.where} holds {fault}. Repair that stream.")
    return replace(stream, inputs=inputs)
