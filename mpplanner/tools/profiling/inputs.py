"""Inputs to time a model on: the first batch of the user's data, or else made-up values."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from mpplanner.errors import DataError
from mpplanner.graph.model import Graph
from mpplanner.readers.pytorch.example import arrays, made_up
from mpplanner.readers.pytorch.reader import TorchSource
from mpplanner.readers.rewritten import as_read, with_state_outside
from mpplanner.readers.source import Source
from mpplanner.simulation.data.feed import Feed
from mpplanner.simulation.data.samples import collect
from mpplanner.simulation.data.stacking import unstack
from mpplanner.simulation.program import Values
from mpplanner.simulation.stream_samples import gather_samples

_MOST_SAMPLES = 16


@dataclass(frozen=True, eq=False)
class Inputs:
    """A few samples, repeated to fill a batch of any size."""

    graph: Graph
    samples: Values

    def stacks(self, count: int) -> Values:
        if count > 1 and all(self.graph.sample_axis(name) is None for name in self.samples):
            raise DataError("The model's inputs have no batch axis.")
        return {name: x[torch.arange(count) % len(x)] for name, x in self.samples.items()}

    def batches(self, count: int) -> Values:
        """As the model's callers pass them, in the order of its inputs."""
        batches = {}
        for name, stack in self.stacks(count).items():
            axis = self.graph.sample_axis(name)
            batches[name] = stack[0] if axis is None else unstack(stack, axis).contiguous()
        return batches


def inputs_for(source: Source, feed: Feed) -> Inputs:
    graph, batch = with_state_outside(source).graph, feed.first_batch(source.signature)
    if batch is not None:
        if source.graph.states:
            store = gather_samples(
                feed, source.signature, source.program(), _MOST_SAMPLES, 0
            ).calibration
        else:
            store = collect([("batch 0", batch)], graph, _MOST_SAMPLES, seed=0).calibration
        stacks = next(store.chunks(_MOST_SAMPLES))
        return Inputs(graph, {name: torch.from_numpy(stacks[name]) for name in graph.inputs})
    if isinstance(source := as_read(source), TorchSource):
        example = arrays(source.sample.arguments)
        return Inputs(graph, {name: example[name][None] for name in graph.inputs})
    tensors = (graph.tensors[name] for name in graph.inputs)
    return Inputs(graph, {t.name: made_up((1, *t.shape), getattr(torch, t.dtype)) for t in tensors})
